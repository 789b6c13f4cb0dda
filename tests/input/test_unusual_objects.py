"""Degenerate but ordinary data, and what happens to an object after a run."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import variode as vd
from variode._input.question import read_trend

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def tissue():
    yield vd.datasets.tissue(200, 18, n_domains=3)
    plt.close("all")


@pytest.fixture
def study():
    yield vd.datasets.study(60, 12, n_patients=2, n_domains=2)
    plt.close("all")


def test_a_label_named_rest_is_a_group_like_any_other(tissue):
    expected = vd.tl.spatial_de(tissue, "domain", copy=True)
    tissue.obs["domain"] = tissue.obs["domain"].cat.rename_categories({"D2": "rest"})
    found = vd.tl.spatial_de(tissue, "domain", copy=True)
    np.testing.assert_allclose(found["z"], expected["z"])
    assert set(vd.tl.spatial_de(tissue, "domain", reference=["rest"], copy=True)["group"]).isdisjoint({"rest"})


def test_strata_that_are_empty_or_have_one_label(tissue):
    strata = np.where(tissue.obs["domain"] == "D1", "pure", "mixed")
    tissue.obs["stratum"] = pd.Categorical(strata, ["empty", "pure", "mixed"])
    with pytest.warns(UserWarning, match="Not tested"):
        table = vd.tl.spatial_de(tissue, "domain", groups="D2", within="stratum", copy=True)
    assert set(table.query("within == 'pure'")["status"]) == {"too few cells"}
    assert table.query("within == 'mixed'")["pval"].notna().all()


def test_nullable_columns_read_as_their_plain_forms(tissue):
    known = np.arange(tissue.n_obs) % 9 > 0
    tissue.obs["inside"], tissue.obs["number"] = tissue.obs["domain"] == "D1", np.arange(tissue.n_obs) % 4
    expected = vd.tl.spatial_de(tissue, "inside", covariates="number", mask_obs=known, copy=True)
    tissue.obs["inside"] = tissue.obs["inside"].astype("boolean").where(known)
    tissue.obs["number"] = tissue.obs["number"].astype("Int64").where(known)
    pd.testing.assert_frame_equal(vd.tl.spatial_de(tissue, "inside", covariates="number", copy=True), expected)


@pytest.mark.parametrize("tool", [vd.tl.spatial_de, vd.tl.zero_inflation_test, vd.tl.split_counts])
def test_one_gene_is_not_its_own_depth(tissue, tool):
    gene = tissue[:, :1].copy()
    del gene.obs["total_counts"]
    with pytest.raises(ValueError, match="one gene.*library_size="):
        tool(gene, "domain")


def test_variogram_whose_first_bin_holds_only_coincident_cells(tissue):
    tissue.obsm["spatial"] = np.c_[np.arange(tissue.n_obs) % 20, np.zeros(tissue.n_obs)]
    curves = vd.tl.variogram(tissue, copy=True)
    assert curves["distance"].min() == 0
    assert np.isfinite(curves["exponential"]).all()


def test_later_steps_use_the_cells_of_a_mask_given_as_an_array(tissue):
    mask, sets = np.arange(tissue.n_obs) >= 60, {"some": tissue.var_names[:6]}
    subset = tissue[mask].copy()
    tissue.obsm["spatial"][0] = np.nan
    vd.tl.spatial_de(tissue, "domain", groups="D2", mask_obs=mask)
    vd.tl.spatial_de(subset, "domain", groups="D2")
    pd.testing.assert_frame_equal(*(vd.tl.gsea(data, sets, min_size=3, copy=True) for data in (tissue, subset)))
    vd.tl.zero_inflation_test(tissue, mask_obs=mask)
    assert sum(bar.get_height() for bar in vd.pl.count_fit(tissue, "gene01", show=False).containers[0]) == mask.sum()


@pytest.mark.parametrize(
    "rerun",
    [
        lambda adata, **keys: vd.tl.spatial_de(adata, "domain", joint=True, **keys),
        vd.tl.zero_inflation_test,
        vd.tl.variogram,
    ],
)
def test_a_rerun_leaves_nothing_of_the_earlier_result(study, rerun):
    vd.tl.spatial_de(study, "domain", library_key="sample")
    assert "spatial_de_sections" in study.uns
    rerun(study, library_key="sample", key_added="spatial_de")
    assert "spatial_de_sections" not in {*study.uns, *study.varm}


def test_a_result_whose_key_ends_in_sections_is_kept(tissue):
    vd.tl.spatial_trend(tissue, "distance", key_added="spatial_de_sections")
    vd.tl.spatial_de(tissue, "domain")
    assert len(vd.get.spatial_de_df(tissue, key="spatial_de_sections")) == tissue.n_vars


@pytest.mark.parametrize(("n_groups", "width"), [(300, 130), (310, 3), (100, 700)])
def test_many_or_long_labels_can_be_saved(tmp_path, n_groups, width):
    adata = vd.datasets.tissue(2 * n_groups, 3)
    adata.obs["niche"] = [str(cell % n_groups).zfill(width) for cell in range(adata.n_obs)]
    vd.tl.spatial_de(adata, "niche")
    adata.write_h5ad(tmp_path / "saved.h5ad")
    assert vd.get.spatial_de_df(ad.read_h5ad(tmp_path / "saved.h5ad"))["group"].nunique() == n_groups


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_genes_renamed_alike_after_a_run_are_refused_where_names_matter(study):
    vd.tl.spatial_de(study, "domain", library_key="sample")
    vd.tl.zero_inflation_test(study, "domain", library_key="sample")
    study.var_names = ["twin", "twin", *study.var_names[2:]]
    for read in (vd.pl.dotplot, vd.pl.forest, vd.get.zero_inflation_ratios):
        with pytest.raises(ValueError, match="var_names_make_unique"):
            read(study)


def test_count_tables_are_read_from_a_spatialdata(tissue):
    spatialdata = pytest.importorskip("spatialdata")
    data = spatialdata.SpatialData(tables={"cells": spatialdata.models.TableModel.parse(tissue)})
    vd.tl.zero_inflation_test(data, "domain", table_key="cells")
    for read in (vd.get.zero_inflation_df, vd.get.zero_inflation_summary, vd.get.zero_inflation_ratios):
        pd.testing.assert_frame_equal(read(data, table_key="cells"), read(data.tables["cells"]))


def test_strata_whose_labels_join_to_the_same_text(tissue):
    odd = np.arange(tissue.n_obs) % 2 == 1
    tissue.obs["first"], tissue.obs["second"] = np.where(odd, "a", "a | b"), np.where(odd, "b | c", "c")
    table = vd.tl.spatial_de(tissue, "domain", groups="D1", within=["first", "second"], copy=True)
    for stratum, cells in (("'a' | 'b | c'", odd), ("'a | b' | 'c'", ~odd)):
        expected = vd.tl.spatial_de(tissue, "domain", groups="D1", mask_obs=cells, copy=True)
        np.testing.assert_allclose(table["z"][table["within"] == stratum], expected["z"], atol=1e-4)


@pytest.mark.parametrize("wild", [1e6, -999, 30])
def test_one_wild_value_makes_no_trend(tissue, wild):
    tissue.obs["noise"] = np.r_[wild, np.random.default_rng(0).random(tissue.n_obs - 1)]
    tissue.X = tissue.X.toarray()
    tissue.X[0, :4] += 4
    masks = None, np.arange(tissue.n_obs) > 0
    found, clean = (vd.tl.spatial_trend(tissue, "noise", mask_obs=m, copy=True).set_index("gene")["z"] for m in masks)
    assert (found - clean).abs().max() < 1


def test_a_predictor_that_is_mostly_zero_or_skewed_is_left_alone():
    rng = np.random.default_rng(0)
    for values in (np.r_[np.zeros(990), rng.random(10)], rng.exponential(size=1000), np.arange(1000) < 15):
        adata = ad.AnnData(np.ones((1000, 1)), obs={"x": values})
        np.testing.assert_array_equal(read_trend(adata, "x").values, values)
    adata.obs["x"] = np.arange(1000) < 1
    with pytest.raises(ValueError, match="only in a few cells"):
        read_trend(adata, "x")
