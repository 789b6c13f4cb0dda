"""The interface of `tl.zero_inflation_test` and its tables: groups, storage, invariances and errors."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import variode as vd
from variode._analysis import count_models
from variode._counts import passes
from variode._matrix import containers, grid, in_memory, jobs

LABELS = ["L2/3", "01 stroma", "épithélium"]
DESIGNS = {"plain": {}, "adjusted": {"covariates": ["distance"], "library_key": "half"}}
DESIGNS["levels"] = {"covariates": ["fifth"]}


@pytest.fixture
def adata():
    adata = vd.datasets.tissue(600, 40, n_domains=3, mean_count=4, n_markers=18, log2fc=2.5, n_dropout_genes=4)
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(LABELS)
    adata.obs["half"] = np.arange(600) % 2
    adata.obs["fifth"] = pd.Categorical(np.arange(600) % 5)
    return adata


def everything(adata, groupby="domain", **options):
    """Every fit, the baselines included, in an order that does not depend on the input's."""
    vd.tl.zero_inflation_test(adata, groupby, library_size="total_counts", **options)
    tables = [
        vd.get.zero_inflation_df(adata, baseline=baseline).assign(baseline=baseline) for baseline in (False, True)
    ]
    return pd.concat(tables).astype({"group": str, "gene": str}).set_index(["baseline", "group", "gene"]).sort_index()


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_groups_equal_separate_runs(adata, design):
    vd.tl.zero_inflation_test(adata, "domain", **design)
    assert list(vd.get.zero_inflation_df(adata)["group"].unique()) == ["all cells", *LABELS]
    for group, mask in {"all cells": None, "L2/3": (adata.obs["domain"] == "L2/3").to_numpy()}.items():
        alone = vd.tl.zero_inflation_test(adata, mask_obs=mask, copy=True, **design)
        assert_same(vd.get.zero_inflation_df(adata, group).drop(columns="group"), alone)


def test_summary(adata):
    adata.X = sp.csr_array(adata.X.toarray() * (np.arange(40) < 39))
    vd.tl.zero_inflation_test(adata, "domain")
    summary, counts = vd.get.zero_inflation_summary(adata), adata.X.toarray()
    tissue, genes = summary.iloc[0], vd.get.zero_inflation_df(adata, "all cells")
    assert genes["status"].tolist() == ["ok"] * 39 + ["no counts"]
    assert summary["scope"].tolist() == ["tissue"] + ["group"] * 3 + ["shuffled"] * 3
    assert summary["n_cells"].tolist() == [600] + [200] * 6
    assert tissue["median_depth"] == adata.obs["total_counts"].median()
    assert tissue["zero_fraction"] == pytest.approx((counts == 0).mean())
    ratio = counts[:, :39].var(axis=0, ddof=1) / counts[:, :39].mean(axis=0)
    assert tissue["median_variance_to_mean"] == pytest.approx(np.median(ratio))
    assert tissue["share_variance_above_mean"] == pytest.approx((ratio > 1).mean())
    assert tissue["share_best_nb"] == pytest.approx((genes["best_model"] == "nb").sum() / 39)
    assert tissue["n_significant_nb_zinb"] == genes["zero_inflated"].sum()
    dispersed, inflated = genes["pval_adj_poisson_nb"] < 0.05, genes["pval_adj_poisson_zip"] < 0.05
    assert tissue["share_overdispersed_also_inflated"] == pytest.approx(inflated[dispersed].mean())
    assert tissue["share_inflated_also_overdispersed"] == pytest.approx(dispersed[inflated].mean())


@pytest.mark.parametrize(
    ("overdispersion", "n_dropout_genes", "model"),
    [(0, 0, "poisson"), (0.5, 0, "nb"), (0, 20, "zip"), (0.5, 20, "zinb")],
)
def test_the_true_model_is_recommended(overdispersion, n_dropout_genes, model):
    truth = {"overdispersion": overdispersion, "n_dropout_genes": n_dropout_genes}
    adata = vd.datasets.tissue(1000, 50, mean_count=6, field_strength=0, n_markers=0, **truth)
    vd.tl.zero_inflation_test(adata)
    assert vd.get.zero_inflation_summary(adata)["recommended_model"].item() == model


def test_empty_genes_do_not_vote_for_the_poisson():
    rng = np.random.default_rng(0)
    mean = np.r_[np.full(30, 2.0), np.full(2000, 0.003)] * rng.gamma(2, 0.5, (1000, 2030))
    adata = ad.AnnData(sp.csr_array(rng.poisson(mean)))
    vd.tl.zero_inflation_test(adata, offset=False)
    tissue = vd.get.zero_inflation_summary(adata).iloc[0]
    assert tissue["share_significant_poisson_nb"] < 0.05
    assert tissue[["n_judged", "recommended_model", "zero_inflation"]].tolist() == [30, "nb", "none"]


@pytest.mark.parametrize(
    ("is_dropout", "options", "expected"),
    [
        (False, {"groupby": "side"}, ["nb", "explained by groups"]),
        (False, {"covariates": "side"}, ["nb", "explained by covariates"]),
        (False, {}, ["zinb", "clustered in space"]),
        (True, {"groupby": "side"}, ["zinb", "unexplained"]),
    ],
)
def test_the_summary_says_where_extra_zeros_come_from(is_dropout, options, expected):
    rng = np.random.default_rng(0)
    xy = rng.random((600, 2))
    is_on = rng.random((600, 30)) > 0.4 if is_dropout else xy[:, :1] > 0.4
    adata = ad.AnnData(rng.poisson(np.where(is_on, 8, 0.02) * rng.gamma(4, 0.25, (600, 30))), obsm={"spatial": xy})
    adata.obs["side"] = pd.Categorical(np.where(xy[:, 0] > 0.4, "right", "left"))
    vd.tl.zero_inflation_test(adata, offset=False, **options)
    assert vd.get.zero_inflation_summary(adata).loc[0, ["recommended_model", "zero_inflation"]].tolist() == expected


@pytest.mark.parametrize(("n_inflated", "model"), [(3, "nb"), (10, "zinb")])
def test_a_few_markers_of_subtypes_do_not_make_a_group_zero_inflated(n_inflated, model):
    rng = np.random.default_rng(0)
    mean = np.r_[np.full(15, 6.0), np.full(262, 0.05)] * rng.gamma(4, 0.25, (1000, 277))
    mean[:500, :n_inflated] = 0
    adata = ad.AnnData(rng.poisson(mean))
    vd.tl.zero_inflation_test(adata, offset=False)
    summary = vd.get.zero_inflation_summary(adata).iloc[0]
    assert summary[["n_significant_nb_zinb", "recommended_model"]].tolist() == [n_inflated, model]


def test_t_cells_of_a_breast_panel_are_not_zero_inflated(shared_data):
    adata = shared_data("xenium_breast_crop")
    vd.tl.zero_inflation_test(adata, mask_obs=(adata.obs["cell_type"] == "T_Cell").to_numpy())
    summary = vd.get.zero_inflation_summary(adata).iloc[0]
    assert summary[["n_significant_nb_zinb", "recommended_model"]].tolist() == [3, "nb"]


def test_genes_with_about_as_few_counts_as_covariates_get_no_test_of_extra_zeros():
    rng = np.random.default_rng(0)
    adata = ad.AnnData(rng.poisson(np.geomspace(0.01, 0.3, 60), (200, 60)), obsm={"scores": rng.normal(size=(200, 8))})
    table = vd.tl.zero_inflation_test(adata, covariates="scores", offset=False, copy=True)
    n_positive = (adata.X > 0).sum(axis=0)
    np.testing.assert_array_equal(table["pval_nb_zinb"].isna(), n_positive <= 16)
    assert table["pval_poisson_nb"][n_positive > 0].notna().all()


def test_slide_seq_is_overdispersed(shared_data):
    adata = shared_data("slideseqv2_hippocampus_crop")
    vd.tl.zero_inflation_test(adata, spatial_key=None)
    assert vd.get.zero_inflation_summary(adata)["recommended_model"].item() == "nb"


def test_ratios_tell_real_groups_from_small_ones():
    adata = vd.datasets.tissue(900, 60, n_domains=3, n_markers=60, overdispersion=0, field_strength=0, log2fc=2)
    vd.tl.zero_inflation_test(adata, "domain")
    ratios = vd.get.zero_inflation_ratios(adata).query("measure == 'significant_poisson_nb'").set_index("scope")
    assert (ratios.loc["group", "median_ratio"] < 0.1).all()
    assert (ratios.loc["shuffled", "median_ratio"] > 0.8).all()
    assert (ratios.loc["shuffled", "median_ratio"] == ratios.loc["shuffled", "ratio"].median()).all()
    assert ratios["after"].tolist() == vd.get.zero_inflation_summary(adata)["n_significant_poisson_nb"][1:].tolist()


def test_ratios_after_covariates_equal_those_between_two_runs(adata):
    adata.obsm["types"] = pd.get_dummies(adata.obs["domain"]).to_numpy(float)
    vd.tl.zero_inflation_test(adata, covariates=["types"])
    vd.tl.zero_inflation_test(adata, key_added="plain")
    ratios = vd.get.zero_inflation_ratios(adata)
    pd.testing.assert_frame_equal(ratios, vd.get.zero_inflation_ratios(adata, against="plain"))
    assert ratios.set_index("measure").loc["significant_spatial", "ratio"] < 0.7
    assert_same(vd.get.zero_inflation_df(adata, baseline=True), vd.get.zero_inflation_df(adata, key="plain"))
    with pytest.raises(ValueError, match="against="):
        vd.get.zero_inflation_ratios(adata, key="plain")


def test_sections_side_by_side_need_no_baseline(adata):
    vd.tl.zero_inflation_test(adata, "half", library_key="half")
    assert vd.get.zero_inflation_summary(adata)["group"].tolist() == ["all cells", "0", "1"]
    assert_same(vd.get.zero_inflation_df(adata, 1), vd.get.zero_inflation_df(adata, "1"))


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
@pytest.mark.parametrize("seed", range(2))
def test_order_unit_and_origin_do_not_matter(adata, design, seed):
    rng = np.random.default_rng(seed)
    other = adata[rng.permutation(600), rng.permutation(40)].copy()
    other.obsm["spatial"] = other.obsm["spatial"] * rng.lognormal(0, 3) + rng.normal(0, 1000, 2)
    other.obs["domain"] = other.obs["domain"].astype(str)
    other.obs["half"] = 1 - other.obs["half"]
    other.obs["distance"] = 5 - 1e4 * other.obs["distance"]
    other.X = other.X.toarray().astype(np.int64)
    assert_same(everything(other, **design), everything(adata, **design))


def test_without_coordinates_the_rest_still_runs(adata):
    expected = everything(adata).loc[False]
    del adata.obsm["spatial"]
    table, spatial = everything(adata), ["zero_clustering", "pval_spatial", "pval_adj_spatial"]
    assert table[spatial].isna().all(axis=None)
    assert_same(table.loc[False].drop(columns=spatial), expected.drop(columns=spatial))
    assert_same(everything(adata[::-1].copy()), table)
    assert vd.get.zero_inflation_summary(adata)["share_significant_spatial"].isna().all()


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
@pytest.mark.parametrize("container", ["csc", "backed", "dask", "cluster"])
def test_containers_and_block_sizes_do_not_matter(adata, design, container, tmp_path, monkeypatch, request):
    adata.X = sp.csr_array(adata.X.toarray() * np.where(np.arange(40) == 3, 1000, 1).astype(np.float32))
    expected = everything(adata.copy(), **design)
    for module in (containers, grid, in_memory, jobs):
        for name, size in {"SMALL_BLOCK": 1000, "LARGE_BLOCK": 3000}.items():
            monkeypatch.setattr(module, name, size, raising=False)
    monkeypatch.setattr(passes, "_BATCH", 500)
    if container == "csc":
        adata.X = adata.X.tocsc()
    elif container == "backed":
        adata.obs["domain"] = adata.obs["domain"].astype("category")
        adata.write_h5ad(tmp_path / "section.h5ad")
        adata = ad.read_h5ad(tmp_path / "section.h5ad", backed="r")
    else:
        adata.X = pytest.importorskip("dask.array").from_array(adata.X.toarray(), chunks=(170, 25))
    if container == "cluster":
        options = {"n_workers": 1, "processes": False, "dashboard_address": None, "host": "127.0.0.1"}
        request.addfinalizer(pytest.importorskip("distributed").Client(protocol="tcp", **options).close)
    assert_same(everything(adata, **design), expected)


def test_threads_change_no_digit(adata):
    pd.testing.assert_frame_equal(everything(adata, n_jobs=1), everything(adata, n_jobs=3), check_exact=True)


def test_log_normalised_counts_give_the_same_answer(adata):
    adata.obs["total_counts"] = np.asarray(adata.X.sum(axis=1)).ravel()
    logged = adata.copy()
    logged.X = sp.csr_array(np.log1p(1e4 * adata.X.toarray() / adata.obs[["total_counts"]].to_numpy()))
    assert_same(everything(logged), everything(adata))


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_results_survive_saving_and_follow_a_gene_subset(adata, form, tmp_path):
    table = vd.tl.zero_inflation_test(adata, "domain", covariates="distance", copy=True)
    assert "zero_inflation" not in adata.uns
    vd.tl.zero_inflation_test(adata, "domain", covariates="distance")
    getattr(adata, f"write_{form}")(tmp_path / f"section.{form}")
    loaded = getattr(ad, f"read_{form}")(tmp_path / f"section.{form}")
    pd.testing.assert_frame_equal(vd.get.zero_inflation_df(loaded), table)
    for read in (vd.get.zero_inflation_summary, vd.get.zero_inflation_ratios):
        pd.testing.assert_frame_equal(read(loaded), read(adata))
    genes = list(adata.var_names[[9, 2]])
    subset = vd.get.zero_inflation_df(loaded[:, genes], "L2/3").set_index("gene")
    assert_same(
        subset.drop(columns="group"), table[table["group"] == "L2/3"].set_index("gene").loc[genes].drop(columns="group")
    )


def test_unlabelled_and_empty_cells_take_no_part(adata):
    expected = everything(adata[20:].copy())
    adata.obs.loc[adata.obs_names[:10], "domain"] = np.nan
    adata.obs.loc[adata.obs_names[10:20], "total_counts"] = 0
    assert_same(everything(adata), expected)


def test_a_tiny_group_is_named_once_and_left_out(adata):
    adata.obs["domain"] = ["speck", *adata.obs["domain"][1:].astype(str).replace("L2/3", "all cells")]
    with pytest.warns(UserWarning, match="'speck'") as caught:
        vd.tl.zero_inflation_test(adata, "domain", shuffled_baseline=False)
    summary = vd.get.zero_inflation_summary(adata).set_index("group")
    assert len(caught) == 1
    assert set(summary.index) == {"(all cells)", "all cells", *LABELS[1:]}
    assert summary.loc["(all cells)", "n_cells"] == 600


def test_a_matrix_of_zeros_has_a_reason_in_every_row(adata):
    adata.X = sp.csr_array(adata.shape, dtype=np.float32)
    assert (everything(adata)["status"] == "no counts").all()
    assert vd.get.zero_inflation_summary(adata)["recommended_model"].isna().all()
    assert vd.get.zero_inflation_ratios(adata)["ratio"].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"null": "exact"}, "'boundary' or 'chi2'"),
        ({"corr_method": "none"}, "corr_method"),
        ({"groupby": "domian"}, "domain"),
        ({"groupby": "everywhere"}, "two groups"),
        ({"groupby": "distance"}, "the limit is 100"),
        ({"groupby": "domain"}, "shuffled_baseline=False"),
        ({"covariates": ["age"]}, "age"),
        ({"spatial_key": "positions"}, "positions"),
        ({"mask_obs": np.arange(600) < 3}, "at least 4"),
        ({"layer": "smoothed"}, "layer="),
        ({"layer": "huge"}, "mask_var="),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(adata, options, message, monkeypatch):
    monkeypatch.setattr(count_models, "MAX_GROUPS", 100)
    monkeypatch.setattr(count_models, "MAX_FITS", 200)
    adata.obs["everywhere"] = "tissue"
    adata.layers["smoothed"] = adata.X.toarray() + np.random.default_rng(0).random(adata.shape)
    adata.layers["huge"] = adata.X.astype(float) * 1e12
    vd.tl.zero_inflation_test(adata)
    before = vd.get.zero_inflation_df(adata)
    with pytest.raises((ValueError, KeyError), match=message):
        vd.tl.zero_inflation_test(adata, library_size="total_counts", **options)
    pd.testing.assert_frame_equal(vd.get.zero_inflation_df(adata), before)


def test_bad_requests_for_tables(adata):
    with pytest.raises(KeyError, match="vd.tl.zero_inflation_test"):
        vd.get.zero_inflation_df(adata)
    vd.tl.zero_inflation_test(adata, "domain", shuffled_baseline=False)
    for options, message in [({"group": "L9"}, "L2/3"), ({"alpha": 5}, "alpha"), ({"baseline": True}, "no baseline")]:
        with pytest.raises(ValueError, match=message):
            vd.get.zero_inflation_df(adata, **options)
