"""Error rates, power and intervals of the default test, on simulated tissue."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial import KDTree

import variode as vd
from reference.rate import plain_test, rate_test
from variode._diagnostics.blind import SHAPES, draw_domains
from variode._spatial.field import tiling
from variode._spatial.field.pieces import Pieces


def run(adata, groupby="domain", **options):
    return vd.tl.spatial_de(adata, groupby, copy=True, **options)


def truth(adata, table):
    var = adata.var.loc[table["gene"]]
    return np.where(var["marker_of"].astype(str).to_numpy() == table["group"].to_numpy(), var["log2fc"], np.nan)


@pytest.mark.parametrize("labels", ["domains", "scattered"])
def test_agrees_with_dense_algebra(labels, monkeypatch):
    adata = vd.datasets.tissue(900, 90, n_markers=30, n_domains=3, field_strength=0.35, log2fc=0.8)
    if labels == "scattered":
        adata.obs["domain"] = np.random.default_rng(0).permutation(adata.obs["domain"].to_numpy())
    cuts = []
    monkeypatch.setattr(tiling, "Pieces", lambda cells, *codes: cuts.extend(codes) or Pieces(cells, *codes))
    table = run(adata, groups=["D1"], library_size="total_counts").set_index("gene").loc[adata.var_names]

    counts, depth = adata.X.toarray() * 1.0, adata.obs["total_counts"].to_numpy() * 1.0
    inside = (adata.obs["domain"] == "D1").to_numpy()
    tile, region = cuts
    labels = adata.obs["domain"].to_numpy(str)
    z, dof = rate_test(counts, depth, adata.obsm["spatial"] * 1.0, labels, "D1", tile, tile * 100 + region)
    np.testing.assert_allclose(table["z_nonspatial"], plain_test(counts, depth, inside), atol=1e-6)
    gaps = np.abs(table["z"] - z) / np.maximum(np.abs(z), 2)
    assert gaps.median() < 0.02
    assert gaps.quantile(0.95) < 0.1
    assert gaps.max() < 0.25
    assert np.abs(table["dof"] / dof - 1).median() < 0.1


def test_a_groups_result_does_not_depend_on_which_others_are_named():
    adata = vd.datasets.tissue(600, 40, n_domains=5)
    every, alone = (run(adata, groups=groups).query("group == 'D2'") for groups in (None, ["D2"]))
    pd.testing.assert_frame_equal(
        *(t.select_dtypes("number").reset_index(drop=True) for t in (every, alone)), atol=1e-4
    )


def test_another_labels_step_is_not_taken_for_field():
    adata = vd.datasets.tissue(1500, 200, n_markers=0, n_domains=5, field_strength=0, mean_count=10)
    keep = adata.obs["domain"].map({"D1": 1, "D2": 1, "D3": 0.1, "D4": 0.5, "D5": 0.1}).to_numpy(float)
    adata.X = np.random.default_rng(0).binomial(adata.X.toarray().astype(int), keep[:, None])
    table = run(adata, groups=["D1"], library_size="total_counts")
    assert table["spatial_fraction"].median() < 0.08
    assert table["z"].quantile(0.1) > 4.5


@pytest.mark.parametrize("are_serial", [True, False])
def test_sections_count_for_less_only_if_they_share_their_field(are_serial):
    rng, shape = np.random.default_rng(0), {"n_markers": 0, "n_domains": 3, "field_strength": 0.5, "mean_count": 12}
    first, sections = vd.datasets.tissue(400, 500, **shape), {}
    is_marker = np.outer(first.obs["domain"] != "D1", np.arange(500) < 40)
    for name in "abcd":
        counts = first.X.toarray().astype(int)
        counts = counts if are_serial else counts[:, rng.permutation(500)]
        obs = first.obs[["domain", "total_counts"]]
        sections[name] = ad.AnnData(rng.binomial(counts, np.where(is_marker, 0.125, 0.25)), obs=obs, obsm=first.obsm)
    adata = ad.concat(sections, label="sample", index_unique="-")
    table = run(adata, groups=["D1"], library_key="sample", library_size="total_counts")
    is_null = table["gene"].astype(int) >= 40
    assert (table["pval"][is_null] < 0.05).mean() < 0.07
    assert (table["pval"][~is_null] < 0.001).mean() > (0.3 if are_serial else 0.9)


def test_a_short_border_has_fewer_degrees_of_freedom():
    adata = vd.datasets.tissue(2000, 50, n_markers=0)
    xy = adata.obsm["spatial"]
    place = np.linalg.norm(xy - xy.mean(axis=0), axis=1).argsort().argsort()
    dofs = [
        run(ad.AnnData(adata.X, obs={"domain": place < size}, obsm={"spatial": xy}), groups=[True])["dof"].median()
        for size in (15, 800)
    ]
    assert 15 < dofs[0] < 25 < dofs[1]


def test_a_gene_with_hot_spots_has_fewer_degrees_of_freedom():
    rng, n_cells = np.random.default_rng(0), 2500
    xy, depth = rng.random((n_cells, 2)), np.ones(n_cells)
    is_hot = (rng.random((n_cells, 60)) < 0.004) & (np.arange(60) < 30)
    counts, label = rng.poisson(np.where(is_hot, 100, 5)), rng.random(n_cells) < 0.03
    adata = ad.AnnData(counts, obs={"domain": label, "depth": depth}, obsm={"spatial": xy})
    dof = run(adata, groups=[True], library_size="depth").set_index("gene").loc[adata.var_names, "dof"]
    assert dof[:30].median() < 0.8 * dof[30:].median()


def test_a_large_section_spends_its_extra_tiles_on_the_border(monkeypatch):
    xy = np.random.default_rng(0).random((400_000, 2))
    from_border = np.linalg.norm(xy - 0.5, axis=1) - 0.3
    adata = ad.AnnData(np.ones((len(xy), 1)), obs={"domain": from_border < 0, "depth": 1.0}, obsm={"spatial": xy})
    cuts = []
    monkeypatch.setattr(tiling, "Pieces", lambda cells, *codes: cuts.extend(codes) or Pieces(cells, *codes))
    run(adata, library_size="depth")
    size = np.bincount(cuts[0])[cuts[0]]
    assert np.median(size[np.abs(from_border) < 0.005]) < 250
    assert np.median(size[np.abs(from_border) > 0.1]) < 1.1 * len(xy) / 256


def test_blind_domains_on_real_tissue_have_no_markers(shared_data):
    rng, p = np.random.default_rng(0), []
    for name in ("visium_dlpfc_151510_500genes", "visium_hcc1", "xenium_breast_crop", "slideseqv2_hippocampus_crop"):
        adata = shared_data(name)
        adata.obs["depth"] = adata.obs.get("total_counts", np.ravel(adata.X.sum(axis=1)))
        adata = adata[adata.obs["depth"] > 0, np.flatnonzero(np.ravel(adata.X.sum(axis=0)) >= 30)[:500]].copy()
        for shape in SHAPES * 3:
            adata.obs["blind"] = draw_domains(adata.obsm["spatial"] * 1.0, shape, rng)
            table = run(adata, "blind", groups=[0, 1, 2, 3], library_size="depth", cell_type_key=False)
            p += table[["pval", "pval_nonspatial"]].to_numpy().tolist()
    spatial, nonspatial = np.transpose(p)
    assert 0.03 < np.mean(spatial < 0.05) < 0.07
    assert np.mean(spatial < 0.001) < 0.005
    assert np.mean(nonspatial < 0.001) > 0.03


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
    assert (0.02 if settings["n_cells"] > 100 else 0.015) < (table["pval"] < 0.05).mean() < 0.07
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
    assert rates.between(0.005, 0.075).all()  # shallow cells have less overdispersion than the test allows for


def test_wide_tiles_of_a_scattered_label_do_not_raise_patchy_genes():
    adata = vd.datasets.tissue(
        6000, 400, layout="cells", n_markers=0, field_strength=1, field_range=(0.02, 0.04), mean_count=3
    )
    adata.obs["type"] = np.random.default_rng(0).choice(3, adata.n_obs, p=[0.05, 0.25, 0.7])
    table = run(adata, "type", library_size="total_counts")
    assert (table["pval"] < 0.05).groupby(table["group"]).mean().max() < 0.075
    assert (table["border_log2fc"] / table["border_log2fc_se"]).groupby(table["group"]).mean().abs().max() < 0.35


def test_a_marker_that_varies_much_inside_its_domain_is_found():
    adata = vd.datasets.tissue(2000, 60, n_markers=0, field_strength=1, mean_count=5)
    inside = (adata.obs["domain"] == "D1").to_numpy()
    adata.X = sp.csr_matrix(adata.X.multiply(inside[:, None]))
    assert run(adata, groups=["D1"], library_size="total_counts")["z"].quantile(0.1) > 4


def test_the_border_has_the_whole_of_a_sharp_step_and_less_of_a_gradual_one():
    adata = vd.datasets.tissue(3000, 200, n_markers=0, n_domains=3, field_strength=0.3, mean_count=8)
    xy, inside = adata.obsm["spatial"], (adata.obs["domain"] == "D1").to_numpy()
    levels = {"sharp": inside, "gradual": inside[KDTree(xy).query(xy, 300)[1]].mean(axis=1)}
    counts, tables = adata.X.toarray().astype(int), {}
    for name, level in levels.items():
        adata.X = np.random.default_rng(0).binomial(counts, (0.5 + 0.5 * level)[:, None])
        tables[name] = run(adata, groups=["D1"], library_size="total_counts")
    sharp, gradual = tables.values()
    assert sharp["border_log2fc"].median() == pytest.approx(1, abs=0.06)
    assert (np.abs(sharp["border_log2fc"] - 1) < 1.96 * sharp["border_log2fc_se"]).mean() > 0.9
    assert sharp["border_log2fc_se"].median() < sharp["log2fc_se"].median()
    assert gradual["border_log2fc"].median() < 0.8 * gradual["log2fc"].median()


def test_the_filter_looks_at_a_genes_total_alone():
    adata = vd.datasets.tissue(1000, 400, n_markers=40, mean_count=0.03)
    table = run(adata, groups=["D1"]).set_index("gene").loc[adata.var_names]
    totals, is_filtered = np.ravel(adata.X.sum(axis=0)), (table["status"] == "too few counts").to_numpy()
    np.testing.assert_allclose(table["mean_expression"], totals / adata.n_obs)
    assert 50 < is_filtered.sum() < 350
    assert totals[is_filtered].max() < totals[table["status"] == "ok"].min()
    assert table["pval"][is_filtered].notna().all()
    assert table["pval_adj"][is_filtered].isna().all()


def test_costs_little_power_without_a_field():
    adata = vd.datasets.tissue(2000, 1000, n_markers=1000, field_strength=0, log2fc=0.25, mean_count=1)
    table = run(adata)
    markers = table[np.isfinite(truth(adata, table))]
    assert 2 < markers["z_nonspatial"].median() < 4  # where a loss would show most
    assert (markers["z"] / markers["z_nonspatial"]).median() > 0.76  # one section cannot rule out a long drift


@pytest.mark.parametrize(("field_strength", "mean_count"), [(0, 1), (0.3, 0.3), (0.3, 5)])
def test_intervals_cover_the_true_fold_change(field_strength, mean_count):
    adata = vd.datasets.tissue(1500, 800, n_markers=800, log2fc=1, field_strength=field_strength, mean_count=mean_count)
    table = run(adata)
    errors = ((table["log2fc"] - truth(adata, table)) / table["log2fc_se"]).dropna()
    # Real tissue drifts over longer ranges than this does, and the prior follows real tissue.
    assert 0.92 <= (errors.abs() < 1.96).mean() <= (0.997 if mean_count > 1 else 0.99)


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
    adata = ad.AnnData(6 + root @ rng.normal(size=(1500, 30)) + 0.3 * rng.normal(size=(1500, 30)), obsm={"spatial": xy})
    adata.uns["log1p"] = {"base": None}
    vd.tl.variogram(adata, adata.var_names, method="lmm")
    fits = vd.get.variogram_df(adata, table="fits").groupby("covariance")[["error", "range", "nugget", "sill"]].median()
    assert fits["error"].drop("matern32").idxmin() == covariance
    np.testing.assert_allclose(fits.loc[covariance, ["range", "sill"]], [0.07, 1], rtol=0.25)
    assert fits.loc[covariance, "nugget"] == pytest.approx(0.09, abs=0.06)
