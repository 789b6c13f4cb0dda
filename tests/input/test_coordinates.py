import anndata as ad
import numpy as np
import pandas as pd
import pytest

import variode as vd
from variode._input.columns.labels import read_labels
from variode._input.space.coordinates import has_coordinates, read_coordinates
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


def test_sections_under_any_name_are_told_from_sorted_cell_types(adata):
    other = adata.copy()
    other.obsm["spatial"] = adata.obsm["spatial"] + np.random.default_rng(0).normal(0, 10, (300, 2))
    both = ad.concat([adata, other], label="origin", index_unique="-")
    with pytest.raises(ValueError, match="'origin'.*on top of each other.*library_key="):
        coordinates(both)
    both.obsm["spatial"] = np.random.default_rng(0).random((600, 2))
    assert coordinates(both).shape == (600, 2)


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


def test_spatialdata_ids_that_match_no_shape(adata):
    spatialdata = pytest.importorskip("spatialdata")
    circles = spatialdata.models.ShapesModel.parse(adata.obsm.pop("spatial"), geometry=0, radius=1)
    adata.obs["region"], adata.obs["instance"] = pd.Categorical(["spots"] * 300), np.arange(300) + 20
    table = spatialdata.models.TableModel.parse(adata, region="spots", region_key="region", instance_key="instance")
    with pytest.raises(ValueError, match="instance ids of 20 rows.*match no shape"):
        coordinates(spatialdata.SpatialData(shapes={"spots": circles}, tables={"counts": table}), "counts")


@pytest.fixture
def folded():
    """Two slides of nine fields of view, with positions local to each field, and the slides' own positions."""
    slide = np.random.default_rng(0).uniform(0, 300, (2000, 2))
    slide = slide[np.lexsort([(slide // 100) @ [1, 3], np.arange(2000) // 1000])]
    adata = ad.AnnData(np.ones((2000, 2)), obsm={"spatial": slide % 100})
    adata.obs["fov"], adata.obs["run"] = (slide // 100) @ [1, 3], np.arange(2000) // 1000
    return adata, slide


@pytest.mark.parametrize("key", ["spatial_fov", "global", "columns"])
@pytest.mark.parametrize("by_slide", [False, True])
def test_positions_local_to_fields_of_view(folded, key, by_slide):
    adata, slide = folded
    sections = read_labels(adata, "run", argument="library_key") if by_slide else None
    with pytest.raises(ValueError, match=r"spatial_fov.*global.*library_key='fov'"):
        coordinates(adata, sections=sections)
    if key == "columns":
        adata.obs[["CenterX_global_px", "CenterY_global_px"]] = slide
    else:
        adata.obsm[key] = slide
    np.testing.assert_array_equal(coordinates(adata, sections=sections), slide)


def test_local_positions_do_not_replace_the_slides(folded):
    adata, slide = folded
    local = coordinates(adata, sections=read_labels(adata, "fov", argument="library_key"))
    adata.obsm["spatial"], adata.obsm["spatial_fov"] = slide, local
    np.testing.assert_array_equal(coordinates(adata), slide)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda xy: xy * 0 + 5, "one position"),
        (lambda xy: xy * 1e200, "as large as"),
        (lambda xy: np.vstack([[1e10, 1e10], xy[1:]]), "1 cells over"),
        (lambda xy: np.vstack([np.zeros((4, 2)), xy[4:] + 1e6]), "4 cells over"),
    ],
)
def test_positions_that_cannot_carry_a_field(adata, spoil, message):
    adata.obsm["spatial"] = spoil(adata.obsm["spatial"])
    with pytest.raises(ValueError, match=rf"obsm\['spatial'\].*{message}"):
        coordinates(adata)


@pytest.mark.parametrize(("n_far", "widths"), [(1, 10), (120, 1000)])
def test_far_pieces_are_brought_near_and_keep_their_shape(adata, n_far, widths):
    xy, width = adata.obsm["spatial"], np.ptp(adata.obsm["spatial"])
    xy[:n_far, 0] += widths * width
    found = coordinates(adata)
    assert np.ptp(found) < 3.5 * width
    for piece in (slice(0, n_far), slice(n_far, None)):
        np.testing.assert_allclose(found[piece] - found[piece][0], xy[piece] - xy[piece][0], atol=1e-6)


def test_two_sections_on_one_grid(adata):
    with pytest.raises(ValueError, match="occur 2 times.*library_key="):
        coordinates(ad.concat([adata, adata[:250]], index_unique="-"))
    for rows in (
        np.arange(300).repeat(2),
        np.random.default_rng(0).integers(300, size=900),
    ):  # segments; cells in spots
        xy = adata.obsm["spatial"][rows]
        np.testing.assert_array_equal(coordinates(ad.AnnData(np.ones((len(xy), 1)), obsm={"spatial": xy})), xy)
