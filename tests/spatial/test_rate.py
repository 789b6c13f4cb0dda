"""Error rates, power and intervals of the default test, on simulated tissue."""

import anndata as ad
import numpy as np
import pytest

import variode as vd


def run(adata, groupby="domain", **options):
    return vd.tl.spatial_de(adata, groupby, copy=True, **options)


def truth(adata, table):
    var = adata.var.loc[table["gene"]]
    return np.where(var["marker_of"].astype(str).to_numpy() == table["group"].to_numpy(), var["log2fc"], np.nan)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_cells": 1500},
        {"n_cells": 1500, "domain_shape": "layers", "field_range": (0.1, 0.3)},
        {"n_cells": 6000, "layout": "cells", "mean_count": 0.2},
        {"n_cells": 36, "n_domains": 3, "mean_count": 100, "depth_sd": 1.0},
    ],
    ids=["spots", "long ranges", "sparse cells", "three dozen deep regions"],
)
def test_fields_make_no_markers(settings):
    table = run(vd.datasets.tissue(n_genes=800, n_markers=0, field_strength=0.4, **settings))
    assert 0.025 < (table["pval"] < 0.05).mean() < 0.07
    assert (table["pval"] < 0.001).mean() < 0.004
    if settings["n_cells"] > 100:
        assert (table["pval_nonspatial"] < 0.05).mean() > 0.15


def test_rare_genes_in_tiny_domains_make_no_markers():
    adata = vd.datasets.tissue(2000, 1500, n_markers=0, n_domains=100, mean_count=0.02)
    table = run(adata, groups=["D1", "D20", "D50", "D70"])
    assert (table["pval"] < 0.001).mean() < 0.002
    assert not (table["pval_adj"] < 0.01).any()


def test_scattered_labels_that_differ_in_depth_make_no_markers():
    adata = vd.datasets.tissue(3000, 800, layout="cells", n_markers=0, overdispersion=1.0, depth_sd=0.7)
    noisy = np.log(adata.obs["total_counts"]) + np.random.default_rng(0).normal(0, 0.5, adata.n_obs)
    adata.obs["type"] = np.digitize(noisy, np.quantile(noisy, [0.15, 0.5, 0.85]))
    rates = (run(adata, "type").set_index("group")["pval"] < 0.05).groupby("group").mean()
    assert rates.between(0.02, 0.075).all()


def test_costs_next_to_no_power_without_a_field():
    adata = vd.datasets.tissue(2000, 1000, n_markers=1000, field_strength=0, log2fc=0.25, mean_count=1)
    table = run(adata)
    markers = table[np.isfinite(truth(adata, table))]
    assert 2 < markers["z_nonspatial"].median() < 4  # where a loss would show most
    assert (markers["z"] / markers["z_nonspatial"]).median() > 0.9


@pytest.mark.parametrize(("field_strength", "mean_count"), [(0, 1), (0.3, 0.3), (0.3, 5)])
def test_intervals_cover_the_true_fold_change(field_strength, mean_count):
    adata = vd.datasets.tissue(1500, 800, n_markers=800, log2fc=1, field_strength=field_strength, mean_count=mean_count)
    table = run(adata)
    errors = ((table["log2fc"] - truth(adata, table)) / table["log2fc_se"]).dropna()
    assert 0.92 <= (errors.abs() < 1.96).mean() <= 0.98


def test_markers_lead_and_z_has_the_sign_of_the_fold_change():
    adata = vd.datasets.tissue(1500, 100)
    table = run(adata)
    assert (table["z"] * table["log2fc"] >= 0).all()
    assert np.isfinite(truth(adata, table.groupby("group").head(2))).all()
    is_marker = (table["pval_adj"] < 0.05) & (table["z"] > 0)
    assert is_marker.groupby(table["group"]).is_monotonic_decreasing.all()
    assert table[is_marker].groupby("group")["z_nonspatial"].is_monotonic_decreasing.all()
    assert table[~is_marker].query("status == 'ok'").groupby("group")["z"].is_monotonic_decreasing.all()


def test_a_gene_absent_from_a_domain_has_a_finite_significant_fold_change():
    adata = vd.datasets.tissue(1000, 10, n_markers=0)
    counts, inside = adata.X.toarray(), (adata.obs["domain"] == "D1").to_numpy()
    counts[:, 0] = np.where(
        inside, 0, np.random.default_rng(0).poisson(adata.obs["total_counts"] / adata.obs["total_counts"].mean())
    )
    adata.X = counts
    row = run(adata, groups=["D1"]).set_index("gene").loc[adata.var_names[0]]
    assert row["log2fc"] == pytest.approx(np.log2(0.5 / inside.sum()), abs=0.3)
    assert row["pval_adj"] < 1e-6
    assert row["pct_group"] == 0


def test_stronger_markers_stay_ahead_where_p_underflows():
    rng = np.random.default_rng(0)
    label = rng.random(20_000) < 0.5
    counts = rng.poisson(np.where(label[:, None], [3, 10, 30, 100], 1))
    adata = ad.AnnData(
        counts, obs={"label": label, "area": np.ones(len(label))}, obsm={"spatial": rng.random((len(label), 2))}
    )
    table = run(adata, "label", groups=[True], library_size="area")
    assert (table["pval_nonspatial"] == 0).all()
    assert (table["pval"] < 1e-50).all()
    assert table["gene"].tolist() == ["3", "2", "1", "0"]
    assert np.isfinite(table["z"]).all()


def test_dominant_genes_do_not_push_the_others_down():
    adata = vd.datasets.tissue(1500, 200, n_markers=0, field_strength=0)
    counts = adata.X.toarray()
    counts[:, :3] = np.random.default_rng(0).poisson(np.where(adata.obs[["domain"]] == "D1", 100, 25), (adata.n_obs, 3))
    panel = ad.AnnData(counts, obs=adata.obs[["domain"]], obsm=adata.obsm)
    table = run(panel, groups=["D1"]).set_index("gene")
    assert (table.loc[panel.var_names[3:], "pval"] < 0.05).mean() < 0.1


def test_null_check_tells_the_two_tests_apart(tmp_path):
    adata = vd.datasets.tissue(1000, 200, n_markers=0, field_strength=0.5)
    vd.tl.null_check(adata, n_draws=4)
    adata.write_h5ad(tmp_path / "checked.h5ad")
    adata = ad.read_h5ad(tmp_path / "checked.h5ad")
    summary = vd.get.null_check_df(adata).set_index(["shape", "test"]).loc["all"]
    assert summary["n_domains"].tolist() == [19, 19]
    assert summary.loc["spatial", "p_below_0.05"] < 0.075
    assert summary.loc["nonspatial", "p_below_0.05"] > 0.15
    quantiles = vd.get.null_check_df(adata, table="quantiles").query("test == 'spatial' and expected > 0.01")
    np.testing.assert_allclose(np.log10(quantiles["observed"]), np.log10(quantiles["expected"]), atol=0.4)


@pytest.mark.parametrize("covariance", ["exponential", "gaussian"])
def test_variogram_finds_the_shape_of_the_field(covariance):
    rng = np.random.default_rng(0)
    xy = rng.random((1500, 2))
    lags = np.linalg.norm(xy[:, None] - xy, axis=2) / 0.07
    root = np.linalg.cholesky(np.exp(-(lags ** (2 if covariance == "gaussian" else 1))) + 1e-6 * np.eye(1500))
    adata = ad.AnnData(
        20 + root @ rng.normal(size=(1500, 30)) + 0.3 * rng.normal(size=(1500, 30)), obsm={"spatial": xy}
    )
    vd.tl.variogram(adata, adata.var_names, method="lmm")
    fits = vd.get.variogram_df(adata, table="fits").groupby("covariance")[["error", "range", "nugget", "sill"]].median()
    assert fits["error"].drop("matern32").idxmin() == covariance
    np.testing.assert_allclose(fits.loc[covariance, ["range", "sill"]], [0.07, 1], rtol=0.25)
    assert fits.loc[covariance, "nugget"] == pytest.approx(0.09, abs=0.06)
