"""Users' objects as they come, through the public tools: one answer however the same data is held."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp

import variode as vd

TOOLS = {
    "rate": partial(vd.tl.spatial_de, groupby="domain"),
    "lmm": partial(vd.tl.spatial_de, groupby="domain", method="lmm"),
    "trend": partial(vd.tl.spatial_trend, along="distance", covariates=["domain"]),
    "counts": partial(vd.tl.zero_inflation_test),
    "counts with covariates": partial(vd.tl.zero_inflation_test, groupby="domain", covariates=["distance"]),
}


@pytest.fixture(params=TOOLS)
def tool(request):
    return TOOLS[request.param]


def stored_table(tool, adata):
    read = vd.get.zero_inflation_df if tool.func is vd.tl.zero_inflation_test else vd.get.spatial_de_df
    return read(adata, key="result")


def assert_same(table, expected):
    keys = [key for key in ("group", "gene") if key in expected]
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


@pytest.mark.parametrize("form", FORMS)
def test_one_answer(tool, adata, form, tmp_path):
    expected = tool(adata, copy=True)
    held = FORMS[form](adata, tmp_path)
    tool(held, key_added="result")
    assert_same(stored_table(tool, held), expected)


def test_view_gives_the_answer_of_a_copy(tool, adata):
    view = adata[50:, 5:]
    expected = tool(view.copy(), copy=True)
    with pytest.warns(ad.ImplicitModificationWarning):
        tool(view, key_added="result")
    assert_same(stored_table(tool, view), expected)
    assert not adata.uns
    assert not adata.varm


def test_masks_give_the_answer_of_a_subset(tool, adata):
    cells, genes = np.arange(300) % 5 > 0, np.arange(60) % 3 == 0
    assert_same(tool(adata, mask_obs=cells, mask_var=genes, copy=True), tool(adata[cells][:, genes], copy=True))


def test_raw_is_not_read(tool, adata):
    adata.raw = adata
    assert set(tool(adata[:, :10], copy=True)["gene"]) == set(adata.var_names[:10])


def test_large_float32_counts(tool, adata):
    counts = np.random.default_rng(0).normal(10_000, 1, adata.shape).round()
    adata.obs["total_counts"], adata.X = 1e6, counts
    expected = tool(adata, copy=True)
    adata.X = counts.astype(np.float32)
    assert_same(tool(adata, copy=True), expected)


def test_spatialdata(tool, adata):
    spatialdata = pytest.importorskip("spatialdata")
    expected = tool(adata, copy=True)
    circles = spatialdata.models.ShapesModel.parse(adata.obsm.pop("spatial"), geometry=0, radius=25)
    adata.obs["region"], adata.obs["instance"] = pd.Categorical(["spots"] * 300), np.arange(300)
    table = spatialdata.models.TableModel.parse(adata, region="spots", region_key="region", instance_key="instance")
    sdata = spatialdata.SpatialData(shapes={"spots": circles}, tables={"counts": table})
    tool(sdata, table_key="counts", key_added="result")
    assert_same(stored_table(tool, sdata.tables["counts"]), expected)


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
            adata.obs["sample"] = np.arange(300) % 2


@pytest.mark.parametrize("cure", ["layer=", "var_names_make_unique", "in 1 rows", "library_size=", "library_key="])
@pytest.mark.parametrize("name", ["rate", "trend", "counts"])
def test_errors_leave_the_object_as_it_was(adata, name, cure):
    spoil(adata, cure)
    with pytest.raises(ValueError, match=cure):
        TOOLS[name](adata)
    assert not adata.uns
    assert not adata.varm


def test_n_jobs_changes_no_digit(tool, adata):
    pd.testing.assert_frame_equal(tool(adata, copy=True, n_jobs=1), tool(adata, copy=True, n_jobs=3), check_exact=True)


def test_two_threads(tool, adata):
    expected = tool(adata, copy=True, n_jobs=1)
    with ThreadPoolExecutor(2) as pool:
        for table in pool.map(lambda _: tool(adata, copy=True, n_jobs=2), range(2)):
            # Overlapping calls share BLAS, whose thread count changes the rounding.
            assert_same(table, expected)


def test_inside_a_process_pool(adata):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for tool in TOOLS.values():
            assert_same(pool.apply_async(tool, [adata], {"copy": True}).get(300), tool(adata, copy=True))


def test_on_a_cluster(adata, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected = [tool(adata, copy=True) for tool in TOOLS.values()]
    stored = lazy(adata, tmp_path)
    stored.X = stored.X.rechunk((100, 30))
    with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for tool, table in zip(TOOLS.values(), expected, strict=True):
            assert_same(tool(stored, copy=True), table)
