"""`method="lmm"` against dense REML.

At 3,000 cells that takes minutes, so its scores are saved. To renew them, run `python -m spatial.test_exact_reml` in
the folder of tests.
"""

from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import variode as vd
from reference.reml import CORRELATIONS, exact_reml, gls
from variode._spatial.models import lmm

EXACT_Z = Path(__file__).parents[1] / "reference" / "reml_3000_cells.txt"


def simulate(n_cells, covariance, ranges, ratios, *, n_genes, n_axes=2):
    """Three compact domains and one scattered label; half of the genes are raised in the first domain."""
    rng = np.random.default_rng(n_cells)
    xy = rng.random((n_cells, n_axes))
    labels = np.where(rng.random(n_cells) < 0.1, 3, cdist(xy, xy[:3]).argmin(axis=1))
    columns, distances = [], cdist(xy, xy)
    for reach in ranges:
        root = np.linalg.cholesky(CORRELATIONS[covariance](distances / reach) + 1e-8 * np.eye(n_cells))
        for ratio in ratios:
            field, noise = rng.normal(size=(2, n_cells, n_genes))
            columns.append(np.sqrt(ratio) * root @ field + noise + np.outer(labels == 0, np.arange(n_genes) % 2) / 2)
    logged = 6 + np.hstack(columns) / 4  # in the range of logarithms, which are taken as they are
    adata = ad.AnnData(logged, obs={"label": labels}, obsm={"spatial": xy}, uns={"log1p": {"base": None}})
    return adata, (labels[:, None] == np.arange(4)).astype(float)


def fitted(adata, column, **options):
    table = vd.tl.spatial_de(adata, "label", method="lmm", copy=True, **options)
    return table.pivot(index="gene", columns="group", values=column).loc[adata.var_names].to_numpy()


def large_section():
    return simulate(3000, "exponential", (0.02, 0.1, 0.4), (0.05, 1, 20), n_genes=2)


def test_z_matches_at_3000_cells_with_weak_and_strong_fields():
    errors = np.abs(fitted(large_section()[0], "z") - np.loadtxt(EXACT_Z))
    assert np.median(errors) <= 0.05
    assert np.quantile(errors, 0.95) <= 0.2


@pytest.mark.parametrize(("covariance", "n_axes"), [("exponential", 3), ("matern32", 2), ("gaussian", 2)])
@pytest.mark.parametrize("n_cells", [60, 500])
def test_each_covariance_matches(n_cells, covariance, n_axes):
    adata, predictors = simulate(n_cells, covariance, (0.1, 0.3), (0.2, 3), n_genes=2, n_axes=n_axes)
    exact = exact_reml(adata.X, predictors, adata.obsm["spatial"], covariance=covariance, n_ranges=40)
    # The Gaussian's fit changes fastest with the range, so the grid of ranges costs it most.
    slack = 2 if covariance == "gaussian" else 1
    assert np.median(np.abs(fitted(adata, "z", covariance=covariance) - exact["z"])) <= 0.05 * slack
    assert np.median(np.abs(fitted(adata, "coef", covariance=covariance) - exact["coef"])) <= 0.0025 * slack
    assert np.median(np.abs(fitted(adata, "aic_spatial", covariance=covariance) - exact["deviance"] - 10)) <= (
        0.1 * slack if n_cells < 256 else 1
    )


def test_nonspatial_model_is_least_squares():
    adata, predictors = simulate(700, "exponential", (0.1,), (1,), n_genes=3)
    ones = np.ones(adata.n_obs)
    exact = [[gls(y, np.column_stack([ones, x]), ones) for x in predictors.T] for y in adata.X.T]
    np.testing.assert_allclose(fitted(adata, "z_nonspatial"), [[fit["z"] for fit in row] for row in exact], atol=1e-3)
    deviances = np.array([[fit["deviance"] for fit in row] for row in exact])
    np.testing.assert_allclose(fitted(adata, "aic_nonspatial"), deviances + 6, atol=0.02)


def test_tiles_of_large_sections_stay_near_the_resolved_fit(monkeypatch):
    adata, _ = simulate(2000, "exponential", (0.1, 0.3), (0.05, 0.5), n_genes=8)
    resolved = fitted(adata, "z")
    monkeypatch.setattr(lmm, "MOST_RESOLVED_CELLS", 1000)
    assert np.median(np.abs(fitted(adata, "z") - resolved)) <= 0.15


def test_counts_are_log_normalised_as_published():
    counts = vd.datasets.tissue(200, 10)
    counts.obs["label"] = counts.obs["domain"]
    logged = counts.copy()
    # The shift keeps the values from being recognised as counts, and changes no difference.
    logged.X = np.log1p(1e4 * counts.X.toarray() / counts.obs[["total_counts"]].to_numpy(float)) + np.pi
    np.testing.assert_allclose(fitted(counts, "z"), fitted(logged, "z"), atol=1e-3)


if __name__ == "__main__":
    section, indicators = large_section()
    np.savetxt(EXACT_Z, exact_reml(section.X, indicators, section.obsm["spatial"], n_ranges=17)["z"], fmt="%.5f")
