import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

from variode._results.adjust import METHODS, adjust_pvalues, check_correction


@pytest.mark.parametrize("method", METHODS)
def test_each_column_is_adjusted_over_its_finite_values(method):
    p = np.random.default_rng(0).random((40, 2)) ** 4
    p[:5, 0], p[:, 1], p[6:9, 0] = np.nan, np.nan, 0.01
    adjusted = adjust_pvalues(p, method)
    expected = multipletests(p[5:, 0], method=method.replace("benjamini-hochberg", "fdr_bh"))[1]
    np.testing.assert_allclose(adjusted[5:, 0], expected)
    np.testing.assert_array_equal(np.isnan(adjusted), np.isnan(p))
    np.testing.assert_array_equal(adjust_pvalues(p[:, 0], method), adjusted[:, 0])


def test_unknown_method():
    with pytest.raises(ValueError, match=r"corr_method='bh'.*benjamini-hochberg"):
        check_correction("bh")
