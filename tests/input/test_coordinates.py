import anndata as ad
import numpy as np
import pandas as pd
import pytest

import variode as vd
from variode._input.coordinates import has_coordinates, read_coordinates
from variode._input.labels import read_labels
from variode._input.table import open_table


def coordinates(data, table_key=None, used=None, sections=None):
    adata = open_table(data, table_key)
    used = np.ones(adata.n_obs, dtype=bool) if used is None else used
    return read_coordinates(data, adata, "spatial", used=used, sections=sections)


def test_containers_and_text(adata):
    xy = np.column_stack([adata.obsm["spatial"], np.arange(300)]).round()
    frame = pd.DataFrame(xy, index=adata.obs_names, columns=list("xyz"))
    for form in (xy, xy.astype(np.int32), xy.astype(str), frame, frame.astype(str), frame.astype("Int64")):
        adata.obsm["spatial"] = form
        found = coordinates(adata)
        assert found.dtype == np.float64
        np.testing.assert_array_equal(found, xy)


def test_bad_rows_are_counted_among_the_used(adata):
    adata.obsm["spatial"][:3, 0] = np.nan, np.inf, np.nan
    with pytest.raises(ValueError, match=r"obsm\['spatial'\].* 2 rows"):
        coordinates(adata, used=np.arange(300) > 0)
    assert np.isfinite(coordinates(adata, used=np.arange(300) > 2)[3:]).all()


@pytest.mark.parametrize(("values", "message"), [(np.full((300, 2), "a"), "numbers"), (np.ones((300, 5)), "columns")])
def test_not_coordinates(adata, values, message):
    adata.obsm["spatial"] = values
    with pytest.raises(ValueError, match=message):
        coordinates(adata)


def test_absent_key(adata):
    adata.obsm["X_spatial"] = adata.obsm.pop("spatial")
    assert not has_coordinates(adata, adata, "spatial")
    with pytest.raises(KeyError, match=r"spatial_key='spatial'.*X_spatial"):
        coordinates(adata)


def two_sections(column, shift=0):
    parts = [vd.datasets.tissue(300, 10, layout="cells", rng=seed) for seed in (0, 1)]
    parts[1].obsm["spatial"] += shift
    return ad.concat(parts, label=column, keys=["a", "b"], index_unique="-")


@pytest.mark.parametrize("column", ["sample", "library_id", "Slide", "batch", "orig.ident"])
def test_overlapping_sections(column):
    adata = two_sections(column)
    with pytest.raises(ValueError, match=f"{column}.*library_key="):
        coordinates(adata)
    assert coordinates(adata, sections=read_labels(adata, column, argument="library_key")).shape == (600, 2)
    assert coordinates(adata, used=np.arange(600) < 300).shape == (600, 2)


def test_repeated_array_positions():
    adata = two_sections("origin", shift=1e4)
    adata.obs["array_row"], adata.obs["array_col"] = np.divmod(np.arange(600) % 300, 20)
    with pytest.raises(ValueError, match=r"array_row.*library_key="):
        coordinates(adata)


def test_several_libraries_count_only_when_in_use():
    adata = two_sections("origin", shift=1e4)
    adata.uns["spatial"] = {"a": {}, "b": {}, "is_single": False}
    with pytest.raises(ValueError, match=r"uns\['spatial'\].*library_key="):
        coordinates(adata)
    assert coordinates(adata[:300]).shape == (300, 2)


def test_ordinary_columns_are_legal(adata):
    rng, xy = np.random.default_rng(0), adata.obsm["spatial"]
    for column in ("cell_type", "segment", "roi", "niche", "condition", "batch"):
        adata.obs[column] = rng.choice(["a", "b"], 300)
    adata.obs["fov"] = adata.obs["sample"] = (xy // 900) @ [1, 2]
    adata.obs["sample_id"] = adata.obs_names
    xy[1] = xy[0]
    np.testing.assert_array_equal(coordinates(adata), xy)


@pytest.mark.parametrize(
    ("name", "column"),
    [("geomx_kidney_dkd", "slide"), ("starmap_mpfc_3mice", "sample"), ("visium_dlpfc_4sections_100genes", "sample")],
)
def test_real_studies(shared_data, name, column):
    adata = shared_data(name)
    with pytest.raises(ValueError, match="library_key="):
        coordinates(adata)
    for section in adata.obs[column].unique():
        assert len(coordinates(adata, used=(adata.obs[column] == section).to_numpy())) == adata.n_obs


def test_spatialdata_table_takes_its_coordinates_from_shapes(adata):
    spatialdata = pytest.importorskip("spatialdata")
    from spatialdata.models import ShapesModel, TableModel
    from spatialdata.transformations import Scale

    xy, order = adata.obsm.pop("spatial"), np.random.default_rng(0).permutation(300)
    doubled = {"global": Scale([2, 2], axes=("x", "y"))}
    circles = ShapesModel.parse(xy[order] / 2, geometry=0, radius=1, index=order + 7, transformations=doubled)
    adata.obs["region"], adata.obs["instance"] = pd.Categorical(["spots"] * 300), np.arange(300) + 7
    table = TableModel.parse(adata, region="spots", region_key="region", instance_key="instance")
    sdata = spatialdata.SpatialData(shapes={"spots": circles}, tables={"counts": table})
    assert open_table(sdata, "counts") is sdata.tables["counts"]
    np.testing.assert_allclose(coordinates(sdata, "counts"), xy, atol=1e-9)
    with pytest.raises(ValueError, match=r"table_key=.*'counts'"):
        open_table(sdata, None)
