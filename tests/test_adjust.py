import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

from variode._adjust import adjust_pvalues, check_correction


@pytest.mark.parametrize("method", ["benjamini-hochberg", "bonferroni", "holm", "hs", "hommel", "fdr_by", "fdr_gbs"])
def test_each_column_is_adjusted_over_its_finite_values(method):
    p = np.random.default_rng(0).random((40, 2)) ** 4
    p[:5, 0], p[:, 1], p[6:9, 0] = np.nan, np.nan, 0.01
    adjusted = adjust_pvalues(p, method)
    expected = multipletests(p[5:, 0], method=method.replace("benjamini-hochberg", "fdr_bh"))[1]
    np.testing.assert_allclose(adjusted[5:, 0], expected)
    np.testing.assert_array_equal(np.isnan(adjusted), np.isnan(p))
    np.testing.assert_array_equal(adjust_pvalues(p[:, 0], method), adjusted[:, 0])


@pytest.mark.parametrize("method", ["fdr_tsbh", "fdr_tsbky"])
@pytest.mark.parametrize("power", [1, 3, 30])
def test_two_stage_values_hold_at_every_level(method, power):
    p = np.random.default_rng(power).random(200) ** power
    p[:3], p[3:6] = (0, 1, 1), p[6]
    adjusted = adjust_pvalues(p, method)
    for level in np.geomspace(1e-4, 0.9, 30):
        np.testing.assert_array_equal(adjusted <= level, multipletests(p, level, method)[0])


def test_unknown_method():
    with pytest.raises(ValueError, match=r"corr_method='bh'.*benjamini-hochberg"):
        check_correction("bh")
