"""Signed values in place of counts."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.spatial.distance import cdist

import variode as vd

PATIENTS = {"library_key": "sample", "replicate_key": "patient"}


def with_scores(adata, scores):
    adata.obsm["scores"] = pd.DataFrame(scores, adata.obs_names).add_prefix("set/")
    return adata


def run(adata, groupby="domain", *, tool=vd.tl.spatial_de, **options):
    table = tool(adata, groupby, values="scores", copy=True, **options)
    return table.set_index("gene").loc[adata.obsm["scores"].columns]


@pytest.fixture
def field():
    """A section whose scores have an exponential field, and that field's covariance with the noise."""
    adata, rng = vd.datasets.tissue(700, 3), np.random.default_rng(0)
    xy = adata.obsm["spatial"]
    covariance = 0.5 * np.exp(-8 * cdist(xy, xy) / np.ptp(xy)) + np.eye(700)
    return with_scores(adata, np.linalg.cholesky(covariance) @ rng.normal(size=(700, 400))), covariance


def test_fields_make_no_differences(field):
    table = run(field[0])
    assert 0.025 < (table["pval"] < 0.05).mean() < 0.07
    assert (table["pval_nonspatial"] < 0.05).mean() > 0.3


def test_estimates_and_errors_match_dense_least_squares(field):
    adata, covariance = field
    x = (adata.obs["domain"] == "D1").to_numpy() * 1.0
    adata.obsm["scores"] = scores = adata.obsm["scores"].add(2 * x, axis=0) - 10
    table, design = run(adata, groups="D1"), sm.add_constant(x)
    plain = np.linalg.pinv(design)[1]
    np.testing.assert_allclose(table["difference"], plain @ scores, atol=1e-9)
    np.testing.assert_allclose(table["mean_group"] - table["mean_reference"], table["difference"], atol=1e-9)
    np.testing.assert_allclose(table["z_nonspatial"], stats.ttest_ind(scores[x == 1], scores[x == 0]).statistic)
    # The prior expects some drift across the section, which this field lacks.
    assert 0.9 < table["difference_se"].median() / np.sqrt(plain @ covariance @ plain) < 1.5
    weighted = np.linalg.solve(covariance, design)
    variance = np.linalg.inv(design.T @ weighted)
    assert table["border_difference_se"].median() == pytest.approx(np.sqrt(variance[1, 1]), rel=0.2)
    assert np.corrcoef(table["border_difference"], (variance @ weighted.T @ scores.to_numpy())[1])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("groupby", "options"),
    [
        ("domain", {"library_key": "sample", "groups": "D1", "covariates": "distance"}),
        ("domain", PATIENTS | {"groups": "D1"}),
        ("condition", PATIENTS),
        ("distance", {"tool": vd.tl.spatial_trend} | PATIENTS),
    ],
)
def test_each_score_may_have_any_unit_and_origin(groupby, options):
    adata, rng = vd.datasets.study(120, 3, n_domains=2), np.random.default_rng(1)
    obs, is_raised = adata.obs, np.arange(120) < 20
    x = {"domain": obs["domain"] == "D1", "condition": obs["condition"] == "disease"}.get(groupby, obs["distance"])
    scores = rng.normal(size=(adata.n_obs, 120)) + np.outer(x, is_raised)
    table = run(with_scores(adata, scores), groupby, **options)
    assert table["difference"][is_raised].median() == pytest.approx(1, abs=0.12)
    assert (table["pval"][is_raised] < 0.05).mean() > 0.9
    assert (table["pval"][~is_raised] < 0.05).mean() < 0.11
    units = rng.lognormal(0, 4, 120)
    moved = run(with_scores(adata, units * (scores - 50)), groupby, **options)
    np.testing.assert_allclose(moved["z"], table["z"], atol=5e-3)
    np.testing.assert_allclose(moved["difference_se"], units * table["difference_se"], rtol=5e-3)


def test_obs_columns_with_gaps_and_constants_are_stored_and_saved(tmp_path):
    adata = vd.datasets.tissue(300, 4)
    adata.obs["flat"], adata.obs["gappy"] = 3.3, adata.obs["distance"].mask(np.arange(300) < 7)
    vd.tl.spatial_de(adata, "domain", values=["gappy", "flat"])
    vd.tl.spatial_trend(adata, "distance", values="gappy", shape="smooth")
    adata[:, :2].copy().write_h5ad(tmp_path / "scores.h5ad")
    adata = ad.read_h5ad(tmp_path / "scores.h5ad")
    table = vd.get.spatial_de_df(adata, "D1")
    assert table["status"].tolist() == ["ok", "no variation"]
    assert table.loc[0, "n_group"] + table.loc[0, "n_reference"] == 293
    curve = vd.get.trend_curves_df(adata)
    assert np.corrcoef(curve["along"], curve["difference"])[0, 1] > 0.97


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"values": "scroes"}, KeyError, "Did you mean 'scores'"),
        ({"values": "domain"}, ValueError, "must hold numbers"),
        ({"values": "scores", "method": "lmm"}, ValueError, "Leave out method="),
        ({"values": "scores", "library_size": "total_counts"}, ValueError, "Leave out library_size="),
        ({"values": "scores", "cell_type_key": "domain"}, ValueError, "values= has none"),
    ],
)
def test_what_has_no_meaning_is_refused(field, options, error, message):
    with pytest.raises(error, match=message):
        vd.tl.spatial_de(field[0], "domain", **options)
