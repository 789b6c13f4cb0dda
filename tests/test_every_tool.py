"""One battery over every public tool: one answer however the same data is held. A new tool adds a line to `TOOLS`."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp

import variode as vd

SETS = {f"set{start}": [f"gene{number:02}" for number in range(start, start + 20)] for start in (1, 21, 41)}


def gsea(adata, *, copy=False, key_added="gsea", n_jobs=None, **where):
    adata = adata.copy() if copy else adata
    vd.tl.spatial_de(adata, "domain", groups="D1", **where)
    return vd.tl.gsea(adata, SETS, n_permutations=100, copy=copy, key_added=key_added, n_jobs=n_jobs, **where)


def split_counts(adata, *, copy=False, key_added="test", n_jobs=None, **where):
    parts = vd.tl.split_counts(adata, layers_added=("train", key_added), copy=copy, n_jobs=n_jobs, **where)
    return split_totals(parts[1], None) if copy else None


def split_totals(adata, key):
    return pd.DataFrame({"gene": adata.var_names, "total": np.ravel(adata.layers[key].sum(axis=0))})


de, trend = partial(vd.tl.spatial_de, groupby="domain"), partial(vd.tl.spatial_trend, along="distance")
counts = partial(vd.tl.zero_inflation_test)
#: Tools with a row for each gene, and then the others; each with the reader of its stored table.
BY_GENE = {
    "rate": (de, vd.get.spatial_de_df),
    "lmm": (partial(de, method="lmm"), vd.get.spatial_de_df),
    "joint": (partial(de, joint=True), vd.get.spatial_de_df),
    "clustered": (partial(de, clustered=True), vd.get.spatial_de_df),
    "mixed spots": (partial(de, proportions="shares", groups="D1"), vd.get.spatial_de_df),
    "trend": (partial(trend, covariates=["domain"]), vd.get.spatial_de_df),
    "curve": (partial(trend, shape="smooth"), vd.get.spatial_de_df),
    "table": (partial(trend, along="shares"), vd.get.spatial_de_df),
    "variable": (partial(vd.tl.spatially_variable_genes), vd.get.spatially_variable_genes_df),
    "counts": (counts, vd.get.zero_inflation_df),
    "counts with covariates": (partial(counts, groupby="domain", covariates=["distance"]), vd.get.zero_inflation_df),
}
TOOLS = BY_GENE | {
    "values": (partial(de, values="shares"), vd.get.spatial_de_df),
    "null check": (partial(vd.tl.null_check, n_draws=1), vd.get.null_check_df),
    "variogram": (partial(vd.tl.variogram, genes=["gene10", "gene20"], n_bins=5), vd.get.variogram_df),
    "gsea": (partial(gsea), vd.get.gsea_df),
    "split": (partial(split_counts), split_totals),
}
every_tool = pytest.mark.parametrize("name", TOOLS)
pytestmark = pytest.mark.filterwarnings("ignore:Some clusters are hardly found again")


@pytest.fixture
def adata():
    adata = vd.datasets.tissue(300, 60, n_domains=3)
    adata.obsm["shares"] = np.random.default_rng(0).dirichlet([1, 1, 1], 300)
    return adata


@pytest.fixture
def tool(name):
    return TOOLS[name][0]


def stored_table(name, adata):
    return TOOLS[name][1](adata, key="result")


def test_every_public_tool_is_in_the_battery():
    assert {tool.func.__name__ for tool, _ in TOOLS.values()} == set(vd.tl.__all__)


def assert_same(table, expected):
    keys = [key for key in ("group", "cell_type", "gene", "term", "test", "shape", "distance") if key in expected]
    table, expected = (frame.sort_values(keys, ignore_index=True) for frame in (table, expected))
    atol = 1e-4
    if "coef" in expected:
        # lmm reports the likelihood's optimum. Where that is flat, the rounding of float32 decides the range.
        for name in ("range", "spatial_fraction"):
            assert np.isclose(table.pop(name), expected.pop(name), rtol=1e-2, equal_nan=True).mean() > 0.98
        atol = 1e-3
    pd.testing.assert_frame_equal(table, expected, rtol=1e-3, atol=atol, check_dtype=False)


def with_matrix(convert):
    def form(adata, folder):
        adata.X = convert(adata.X)
        return adata

    return form


def log_normalised(adata, folder):
    sc.pp.normalize_total(adata)
    return sc.pp.log1p(adata, copy=True)


def backed(adata, folder):
    adata.write_h5ad(folder / "data.h5ad")
    return ad.read_h5ad(folder / "data.h5ad", backed="r")


def lazy(adata, folder):
    pytest.importorskip("xarray")
    adata.write_zarr(folder / "data.zarr")
    return ad.experimental.read_lazy(folder / "data.zarr")


def dask_columns(adata, folder):
    adata.X = pytest.importorskip("dask.array").from_array(adata.X.toarray(), chunks=(100, 25))
    return adata


def text_coordinates(adata, folder):
    adata.obsm["spatial"] = pd.DataFrame(adata.obsm["spatial"].astype(str), index=adata.obs_names)
    return adata


def repeated_barcodes(adata, folder):
    adata.obs.index = pd.Index([f"cell{i % 100}" for i in range(adata.n_obs)])
    return adata


def genes_reversed(adata, folder):
    return adata[:, ::-1].copy()


def with_empty_cells(adata, folder):
    empty = adata[:5].copy()
    empty.X, empty.obs["total_counts"], empty.obsm["spatial"] = empty.X * 0, 0, np.full((5, 2), np.nan)
    return ad.concat([empty, adata], index_unique="-")


FORMS = {
    "dense integers": with_matrix(lambda x: x.toarray().astype(np.uint16)),
    "csc array": with_matrix(sp.csc_array),
    **{
        form.__name__: form
        for form in (
            log_normalised,
            backed,
            lazy,
            dask_columns,
            text_coordinates,
            repeated_barcodes,
            genes_reversed,
            with_empty_cells,
        )
    },
}


# Random draws follow the order of the genes, and a cell without counts still has its scores.
@pytest.mark.parametrize(
    ("name", "form"), sorted(set(product(TOOLS, FORMS)) - {("split", "genes_reversed"), ("values", "with_empty_cells")})
)
def test_one_answer(name, tool, adata, form, tmp_path):
    expected = tool(adata, copy=True)
    held = FORMS[form](adata, tmp_path)
    tool(held, key_added="result")
    assert_same(stored_table(name, held), expected)


@every_tool
def test_view_gives_the_answer_of_a_copy(name, tool, adata):
    view = adata[50:, 5:]
    expected = tool(view.copy(), copy=True)
    with pytest.warns(ad.ImplicitModificationWarning):
        tool(view, key_added="result")
    assert_same(stored_table(name, view), expected)
    assert not adata.uns
    assert not adata.varm


@pytest.mark.parametrize("name", sorted(set(BY_GENE) - {"clustered", "mixed spots"}))  # these learn from all genes
def test_masks_give_the_answer_of_a_subset(tool, adata):
    cells, genes = np.arange(300) % 5 > 0, np.arange(60) % 3 == 0
    assert_same(tool(adata, mask_obs=cells, mask_var=genes, copy=True), tool(adata[cells][:, genes], copy=True))


@pytest.mark.parametrize("name", BY_GENE)
def test_raw_is_not_read(tool, adata):
    adata.raw = adata
    assert set(tool(adata[:, :10], copy=True)["gene"]) == set(adata.var_names[:10])


@pytest.mark.parametrize("name", BY_GENE)
def test_large_float32_counts(tool, adata):
    counts = np.random.default_rng(0).normal(10_000, 1, adata.shape).round()
    adata.obs["total_counts"], adata.X = 1e6, counts
    expected = tool(adata, copy=True)
    adata.X = counts.astype(np.float32)
    assert_same(tool(adata, copy=True), expected)


@every_tool
def test_spatialdata(name, tool, adata):
    spatialdata = pytest.importorskip("spatialdata")
    expected = tool(adata, copy=True)
    circles = spatialdata.models.ShapesModel.parse(adata.obsm.pop("spatial"), geometry=0, radius=25)
    adata.obs["region"], adata.obs["instance"] = pd.Categorical(["spots"] * 300), np.arange(300)
    table = spatialdata.models.TableModel.parse(adata, region="spots", region_key="region", instance_key="instance")
    sdata = spatialdata.SpatialData(shapes={"spots": circles}, tables={"counts": table})
    tool(sdata, table_key="counts", key_added="result")
    assert_same(stored_table(name, sdata.tables["counts"]), expected)


def spoil(adata, fault):
    match fault:
        case "layer=":
            sc.pp.scale(adata, zero_center=False)
        case "var_names_make_unique":
            adata.var_names = ["twin", "twin", *adata.var_names[2:]]
        case "in 1 rows":
            adata.obsm["spatial"][7] = np.nan
        case "library_size=":
            adata.var["highly_variable"] = True
            del adata.obs["total_counts"]
        case "library_key=":
            adata.obsm["spatial"][150:] = adata.obsm["spatial"][:150]


@pytest.mark.parametrize("cure", ["layer=", "var_names_make_unique", "in 1 rows", "library_size=", "library_key="])
@pytest.mark.parametrize("name", ["rate", "trend", "variable", "counts", "null check", "variogram"])
def test_errors_leave_the_object_as_it_was(adata, name, cure):
    spoil(adata, cure)
    with pytest.raises(ValueError, match=cure):
        TOOLS[name][0](adata)
    assert not adata.uns
    assert not adata.varm


@every_tool
def test_n_jobs_changes_no_digit(tool, adata):
    pd.testing.assert_frame_equal(tool(adata, copy=True, n_jobs=1), tool(adata, copy=True, n_jobs=3), check_exact=True)


@every_tool
def test_two_threads(tool, adata):
    expected = tool(adata, copy=True, n_jobs=1)
    with ThreadPoolExecutor(2) as pool:
        for table in pool.map(lambda _: tool(adata, copy=True, n_jobs=2), range(2)):
            # Overlapping calls share BLAS, whose thread count changes the rounding.
            assert_same(table, expected)


def test_inside_a_process_pool(adata):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for tool, _ in BY_GENE.values():
            assert_same(pool.apply_async(tool, [adata], {"copy": True}).get(300), tool(adata, copy=True))


def test_on_a_cluster(adata, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected = [tool(adata, copy=True) for tool, _ in BY_GENE.values()]
    stored = lazy(adata, tmp_path)
    stored.X = stored.X.rechunk((100, 30))
    with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for (tool, _), table in zip(BY_GENE.values(), expected, strict=True):
            assert_same(tool(stored, copy=True), table)
