"""What `spatial_de` compares, stores and refuses, and what its answer must not depend on."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp

import variode as vd

NUMBERS = ["log2fc", "log2fc_se", "z", "z_nonspatial", "pct_group", "spatial_fraction"]
both_methods = pytest.mark.parametrize("method", ["rate", "lmm"])


@pytest.fixture
def adata():
    return vd.datasets.tissue(600, 24, n_domains=3)


def run(adata, groupby="domain", **options):
    return vd.tl.spatial_de(adata, groupby, copy=True, **options)


def assert_same(first, second, atol=2e-3):
    first, second = (
        table.astype({"group": str}).set_index(["gene", "group"]).sort_index() for table in (first, second)
    )
    pd.testing.assert_frame_equal(first[NUMBERS], second[NUMBERS], atol=atol, rtol=atol)


def shuffled(adata, rng):
    return adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)]


def moved(adata, rng):
    adata.obsm["spatial"] = adata.obsm["spatial"] * rng.lognormal(0, 4) + rng.normal(0, 100, 2)
    return adata


def relabelled(adata, rng):
    categories = ["unused", *rng.permutation(adata.obs["domain"].cat.categories)]
    adata.obs["domain"] = adata.obs["domain"].cat.set_categories(categories)
    return adata


def log_normalised(adata, rng):
    adata.X = sp.csr_matrix(
        np.log1p(adata.X.toarray() * 1e4 / adata.obs[["total_counts"]].to_numpy()), dtype=np.float32
    )
    return adata


def dense_integers(adata, rng):
    adata.X = adata.X.toarray().astype(np.int16)
    return adata


def with_bystanders(adata, rng):
    others = adata[:50].copy()
    others.obs["domain"] = others.obs["domain"].where(np.zeros(50, dtype=bool))
    others.obsm["spatial"] = np.full((50, 2), np.nan)
    return ad.concat([others, adata], index_unique="-")


@both_methods
@pytest.mark.parametrize("layout", ["spots", "cells"])
@pytest.mark.parametrize("change", [shuffled, moved, relabelled, log_normalised, dense_integers, with_bystanders])
def test_answer_ignores_how_the_data_is_held(change, layout, method):
    adata = vd.datasets.tissue(500, 12, n_domains=3, layout=layout, rng=1)
    assert_same(run(change(adata.copy(), np.random.default_rng(0)), method=method), run(adata, method=method))


@pytest.mark.parametrize(
    ("groupby", "options"),
    [
        ("domain", {"replicate_key": "patient", "covariates": ["distance", "cell_type"]}),
        ("domain", {"cell_type_key": "cell_type", "within": "cell_type", "groups": ["D1"]}),
        ("condition", {"replicate_key": "patient", "covariates": "distance", "cell_type_key": "cell_type"}),
    ],
)
def test_studies_ignore_order_and_container(groupby, options, tmp_path):
    adata = vd.datasets.study(300, 16, n_patients=2, n_cell_types=2, n_domains=2, layout="cells")
    expected = run(adata, groupby, library_key="sample", **options)
    shuffled(adata, np.random.default_rng(0)).copy().write_h5ad(tmp_path / "study.h5ad")
    found = run(ad.read_h5ad(tmp_path / "study.h5ad", backed="r"), groupby, library_key="sample", **options)
    pd.testing.assert_frame_equal(found, expected, atol=2e-3, rtol=2e-3)


@both_methods
def test_answer_ignores_threads_and_other_requests(method):
    adata = vd.datasets.tissue(400, 600, n_domains=3)
    table = run(adata, method=method)
    pd.testing.assert_frame_equal(run(adata, method=method, n_jobs=1), table, check_exact=True)
    few = run(adata, method=method, groups=["D2", "D3"], mask_var=np.arange(600) % 50 == 0)
    assert_same(few, table[table["gene"].isin(few["gene"]) & (table["group"] != "D1")])


@both_methods
def test_a_pair_uses_only_its_own_cells(adata, method):
    pairs = run(adata, pairwise=True, method=method)
    assert pairs[["group", "reference"]].drop_duplicates().to_numpy().tolist() == [
        ["D1", "D2"],
        ["D1", "D3"],
        ["D2", "D3"],
    ]
    assert_same(pairs.query("reference == 'D3'"), run(adata, reference="D3", method=method))
    assert_same(pairs.query("reference == 'D2'"), run(adata[adata.obs["domain"] != "D3"], groups="D1", method=method))


def test_integer_labels_match_as_numbers_or_text(adata):
    adata.obs["number"] = adata.obs["domain"].cat.codes
    adata.obs["text"] = adata.obs["number"].astype(str)
    pd.testing.assert_frame_equal(run(adata, "number", reference="1"), run(adata, "text", reference=1))


@both_methods
def test_untestable_rows_stay_with_a_reason(adata, method):
    counts = adata.X.toarray()
    counts[:, :2], counts[0, 1] = 0, 1
    adata.X = counts
    adata.obs["domain"] = ["lonely", *adata.obs["domain"].iloc[1:]]
    with pytest.warns(UserWarning, match="lonely") as caught:
        table = run(adata, method=method).set_index(["group", "gene"])
    assert len(caught) == 1
    assert set(table.loc["lonely", "status"]) == {"too few cells"}
    assert table.loc["D1"].loc[adata.var_names[:2], "status"].tolist() == ["no counts", "too few counts"]
    assert table["pval_adj"].isna().equals(table["status"] != "ok")
    assert table["pval"].isna().equals(~table["status"].isin(["ok", "too few counts"]))
    tested = table.loc["D1"].dropna(subset="pval_adj").sort_values("pval")
    assert tested["pval_adj"].iloc[0] <= tested["pval"].iloc[0] * (adata.n_vars - 1) * (1 + 1e-9)


@both_methods
@pytest.mark.parametrize("positions", ["in pairs", "on a line", "two far pieces"])
def test_degenerate_positions_give_sound_answers(positions, method):
    adata = vd.datasets.tissue(400, 200, n_domains=2, n_markers=4, field_strength=0)
    xy = adata.obsm["spatial"]
    adata.obsm["spatial"] = {
        "in pairs": xy[::2].repeat(2, axis=0),
        "on a line": np.column_stack([np.arange(400), np.zeros(400)]),
        "two far pieces": xy + 1e6 * (np.arange(400) % 2)[:, None],
    }[positions]
    table = run(adata, method=method, groups="D1").set_index("gene").loc[adata.var_names]
    assert (table.loc[adata.var["role"] == "marker", "pval"] < 0.01).all()
    assert (table.loc[adata.var["role"] == "none", "pval"] < 0.05).mean() < 0.11


def test_constant_and_large_values_under_lmm(adata):
    values = np.random.default_rng(0).normal(size=adata.shape)
    values[:, 0] = 0.5
    small, large = adata.copy(), adata.copy()
    large.X = (values / 1000 + 10).astype(np.float32)  # logarithms whose mean is 10,000 times their spread
    small.X = (large.X.astype(np.float64) - 9.99) * 1000
    small.uns["log1p"] = {}
    near, far = (run(data, method="lmm").set_index(["gene", "group"]).sort_index() for data in (small, large))
    np.testing.assert_allclose(far["z"], near["z"], atol=2e-3)
    assert set(far.loc[adata.var_names[0], "status"]) == {"no variation"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"groupby": "domian"}, KeyError, "Did you mean 'domain'"),
        ({"groups": ["D9"]}, ValueError, "'D1', 'D2', 'D3'"),
        ({"reference": "D9"}, ValueError, "reference='D9'"),
        ({"groups": ["D1"], "reference": "D1"}, ValueError, "nothing to compare"),
        ({"pairwise": True, "reference": "D1"}, ValueError, "leave out reference"),
        ({"method": "wilcoxon"}, ValueError, "'rate', 'lmm'"),
        ({"covariance": "spherical"}, ValueError, "matern32"),
        ({"spatial_key": "xy"}, KeyError, "spatial_key='xy'"),
        ({"spatial_key": "holed"}, ValueError, "in 1 rows"),
        ({"within": "domain"}, ValueError, "Too few cells"),
        ({"groupby": "distance"}, ValueError, "spatial_trend"),
        ({"groupby": "fifty", "pairwise": True}, ValueError, "the limit is 1000"),
        ({"groupby": "fifty", "within": "distance"}, ValueError, "the limits are 5,000 comparisons"),
        ({"condition_key": "fifty"}, ValueError, "library_key= or replicate_key="),
    ],
)
def test_bad_requests_fail_and_keep_the_earlier_result(adata, options, error, message):
    adata.obs["fifty"] = np.arange(adata.n_obs) % 50
    adata.obsm["holed"] = np.where(np.arange(adata.n_obs)[:, None] == 3, np.nan, adata.obsm["spatial"])
    vd.tl.spatial_de(adata, "domain")
    before = vd.get.spatial_de_df(adata)
    with pytest.raises(error, match=message):
        vd.tl.spatial_de(adata, **{"groupby": "domain"} | options)
    pd.testing.assert_frame_equal(vd.get.spatial_de_df(adata), before)


@pytest.mark.parametrize(("write", "read"), [("write_h5ad", ad.read_h5ad), ("write_zarr", ad.read_zarr)])
def test_results_survive_saving_and_follow_a_gene_subset(write, read, tmp_path):
    adata = vd.datasets.study(100, 12, n_patients=2, n_domains=3)
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(["L2/3", "01 stroma", "été $x$"])
    expected = run(adata, library_key="sample")
    assert not adata.varm.keys() | adata.uns.keys()
    vd.tl.spatial_de(adata, "domain", library_key="sample")
    effects = vd.get.section_effects_df(adata)
    getattr(adata, write)(tmp_path / "saved")
    adata = read(tmp_path / "saved")
    pd.testing.assert_frame_equal(vd.get.spatial_de_df(adata), expected)
    pd.testing.assert_frame_equal(vd.get.section_effects_df(adata), effects)
    kept = adata.var_names[::-3]
    subset = expected[expected["gene"].isin(kept) & (expected["group"] == "L2/3")]
    assert_same(vd.get.spatial_de_df(adata[:, kept], "L2/3"), subset, atol=0)


def test_scanpy_reads_and_plots_the_result(adata):
    sc.pp.log1p(adata)
    sc.pp.pca(adata, 5)
    sc.tl.dendrogram(adata, "domain", use_rep="X_pca")
    vd.tl.spatial_de(adata, "domain", mask_var=np.arange(adata.n_vars) < 20)
    ours, theirs = vd.get.spatial_de_df(adata, "D2"), sc.get.rank_genes_groups_df(adata, "D2", key="spatial_de")
    is_lowered = ours["z"] < 0  # scanpy reads these from the end, so the untested genes lie before them
    assert theirs["names"].tolist() == [*ours["gene"][~is_lowered], *adata.var_names[20:], *ours["gene"][is_lowered]]
    np.testing.assert_allclose(
        theirs[["scores", "logfoldchanges", "pvals_adj"]].dropna(), ours[["z", "log2fc", "pval_adj"]], rtol=1e-6
    )
    for suffix in ("", "_dotplot", "_matrixplot", "_heatmap", "_tracksplot", "_stacked_violin", "_violin"):
        assert getattr(sc.pl, f"rank_genes_groups{suffix}")(adata, key="spatial_de", n_genes=2, show=False)
    assert sc.pl.rank_genes_groups_dotplot(
        adata, key="spatial_de", n_genes=2, values_to_plot="logfoldchanges", show=False
    )
    plt.close("all")
