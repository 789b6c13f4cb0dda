"""The trends across genes."""

import numpy as np
import pytest
from scipy import stats

from variode._counts.curves import fit_curves

MEAN = np.geomspace(0.01, 50, 200)


@pytest.mark.parametrize("phi", [0.05, 2.0, 300.0])
def test_phi_is_recovered(phi):
    law = stats.nbinom(phi, phi / (phi + MEAN))
    curves = fit_curves(MEAN, law.var(), law.pmf(0))
    assert [curves["phi_zeros"], curves["phi_variance"]] == pytest.approx([phi, phi], rel=1e-3)
    assert curves["mse_zeros_poisson"] == pytest.approx(np.mean((law.pmf(0) - np.exp(-MEAN)) ** 2))
    assert curves["mse_variance_poisson"] == pytest.approx(np.mean(np.log(law.var() / MEAN) ** 2))
    assert curves["mse_variance_nb"] < 1e-6 * curves["mse_variance_poisson"]


def test_underdispersed_genes_give_the_poisson_curve():
    curves = fit_curves(MEAN, 0.8 * MEAN, np.exp(-1.1 * MEAN))
    assert curves["phi_zeros"] == curves["phi_variance"] == np.inf
    assert curves["mse_zeros_nb"] == curves["mse_zeros_poisson"]


def test_no_genes():
    assert np.isnan(list(fit_curves(*np.empty((3, 0))).values())).all()
