"""Normal scores against scipy's distributions."""

import numpy as np
import pytest
from scipy import stats

from variode._normal import score_of_t, skew_corrected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_of_t_have_its_sign_and_tail(dtype):
    t, dof = np.tile(np.linspace(-30, 30, 60), (7, 1)), np.array([0.5, 1, 3.9, 4, 12, 60, 3000])[:, None]
    z = score_of_t(t.astype(dtype), dof)
    assert z.dtype == dtype
    np.testing.assert_allclose(z, np.sign(t) * stats.norm.isf(stats.t.sf(np.abs(t), dof)), rtol=4e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mean", [4, 50, 10_000])
def test_the_skew_correction_gives_a_poisson_deviance(dtype, mean):
    counts = mean + np.arange(-1, 30)
    deviance = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, mean))
    z = skew_corrected(((counts - mean) / np.sqrt(mean)).astype(dtype), mean**-0.5)
    assert z.dtype == dtype
    np.testing.assert_allclose(z, np.sign(counts - mean) * np.sqrt(deviance), rtol=1e-4)
