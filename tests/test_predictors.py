"""The distance to a border and the composition of neighbourhoods, against all pairwise distances."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import variode as vd


@pytest.fixture
def cells():
    """Three sections in one frame. The last has no tumour, and a few cells have no label."""
    rng = np.random.default_rng(0)
    xy, sample = rng.uniform(0, 100, (600, 2)), np.repeat(["a", "b", "c"], 200)
    kind = np.where((xy[:, 0] < 40) & (sample != "c"), "tumour", rng.choice(["stroma", "immune"], 600))
    obs = pd.DataFrame({"sample": sample, "kind": pd.Series(kind).mask(rng.random(600) < 0.05)}).rename(index=str)
    return ad.AnnData(obs=obs, obsm={"spatial": xy})


def between_labelled_cells_of_a_section(adata):
    sample, distances = adata.obs["sample"].to_numpy(), cdist(adata.obsm["spatial"], adata.obsm["spatial"])
    np.fill_diagonal(distances, np.inf)
    return np.where((sample[:, None] == sample) & adata.obs["kind"].notna().to_numpy(), distances, np.inf)


def test_distance_is_to_the_nearest_cell_across_the_border(cells):
    vd.pp.distance_to_border(cells, "kind", "tumour", library_key="sample", key_added="edge")
    inside, distances = (cells.obs["kind"] == "tumour").to_numpy(), between_labelled_cells_of_a_section(cells)
    expected = np.where(inside[:, None] != inside, distances, np.inf).min(axis=1) * np.where(inside, -1, 1)
    expected[np.isinf(expected) | cells.obs["kind"].isna()] = np.nan
    np.testing.assert_allclose(cells.obs["edge"], expected)
    spacing = np.median(distances.min(axis=1)[np.isfinite(expected)])
    np.testing.assert_allclose(cells.obs["log_edge"], np.sign(expected) * np.log2(1 + abs(expected) / spacing))


def test_log_distance_depends_on_neither_the_unit_nor_the_order(cells):
    first = vd.pp.distance_to_border(cells, "kind", ["tumour", "immune"], library_key="sample", copy=True)
    other = cells[::-1].copy()
    other.obsm["spatial"] = other.obsm["spatial"] / 1000 + 5
    second = vd.pp.distance_to_border(other, "kind", ["tumour", "immune"], library_key="sample", copy=True)
    np.testing.assert_allclose(second["log_border_distance"][::-1], first["log_border_distance"])
    assert "border_distance" not in cells.obs


def test_sections_that_overlap_are_found_without_being_named(cells):
    named = vd.pp.neighbourhood_composition(cells, "kind", library_key="sample", copy=True)
    pd.testing.assert_frame_equal(vd.pp.neighbourhood_composition(cells, "kind", copy=True), named)


def test_a_lone_drawn_region_and_a_wide_gap(cells, capsys, monkeypatch):
    cells = cells[:200].copy()
    cells.obs["drawn"] = np.where(cells.obsm["spatial"][:, 0] < 40, "tumour", None)
    cells.obsm["spatial"][cells.obs["drawn"].isna(), 0] += 1000
    monkeypatch.setattr(vd.settings, "verbose", True)
    vd.pp.distance_to_border(cells, "drawn", "tumour")
    assert "without a label count as outside" in capsys.readouterr().err
    assert cells.obs["border_distance"].abs().min(skipna=False) > 1000


def test_composition_counts_the_nearest_labelled_cells(cells):
    vd.pp.neighbourhood_composition(cells, "kind", n_neighbors=7, library_key="sample")
    nearest = between_labelled_cells_of_a_section(cells).argsort(axis=1)[:, :7]
    for kind, shares in cells.obsm["neighbourhood"].items():
        np.testing.assert_allclose(shares, (cells.obs["kind"] == kind).to_numpy()[nearest].mean(axis=1))


def test_ties_on_a_grid_share_the_last_places():
    xy = np.indices((9, 9)).reshape(2, -1).T * 0.1
    grid = ad.AnnData(obs={"kind": np.where(np.arange(81) == 30, "odd", "usual")}, obsm={"spatial": xy})
    shares = vd.pp.neighbourhood_composition(grid, "kind", n_neighbors=6, copy=True)
    np.testing.assert_allclose(shares["odd"].iloc[[30, 31, 40]], [0, 1 / 6, 0.5 / 6])
    np.testing.assert_allclose(shares.sum(axis=1), 1)


def test_any_label_can_be_saved(cells, tmp_path):
    cells.obs["kind"] = cells.obs["kind"].map({"tumour": "L2/3", "stroma": "L2_3", "immune": "_index"})
    vd.pp.neighbourhood_composition(cells, "kind", library_key="sample")
    cells.write_h5ad(tmp_path / "saved.h5ad")
    assert list(ad.read_h5ad(tmp_path / "saved.h5ad").obsm["neighbourhood"]) == ["L2_3", "L2_3-1", "_index_"]


def test_a_spatialdata_without_coordinates_in_its_table(cells):
    spatialdata = pytest.importorskip("spatialdata")
    cells = cells[:200].copy()
    expected = vd.pp.distance_to_border(cells, "kind", "tumour", copy=True)
    around = vd.pp.neighbourhood_composition(cells, "kind", copy=True)
    shapes = spatialdata.models.ShapesModel.parse(cells.obsm.pop("spatial")[::-1], geometry=0, radius=1)
    cells.obs["region"], cells.obs["cell"] = pd.Categorical(["shapes"] * 200), np.arange(200)[::-1]
    table = spatialdata.models.TableModel.parse(cells, region="shapes", region_key="region", instance_key="cell")
    sdata = spatialdata.SpatialData(shapes={"shapes": shapes}, tables={"cells": table})
    vd.pp.distance_to_border(sdata, "kind", "tumour", table_key="cells")
    vd.pp.neighbourhood_composition(sdata, "kind", table_key="cells")
    np.testing.assert_allclose(sdata["cells"].obs[expected.columns], expected)
    np.testing.assert_allclose(sdata["cells"].obsm["neighbourhood"], around)


def test_cells_without_a_position_can_be_masked(cells):
    cells.obsm["spatial"][0] = np.nan
    with pytest.raises(ValueError, match="mask_obs="):
        vd.pp.neighbourhood_composition(cells, "kind", library_key="sample")
    shares = vd.pp.neighbourhood_composition(
        cells, "kind", library_key="sample", mask_obs=np.arange(600) > 0, copy=True
    )
    assert shares["tumour"].isna().tolist() == [True] + [False] * 599


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("distance_to_border", {"groups": "tumor"}, "not among the labels"),
        ("distance_to_border", {"groups": "tumour", "key_added": "kind"}, "would replace"),
        ("distance_to_border", {"groups": "a", "groupby": "sample"}, "no border"),
        ("neighbourhood_composition", {"n_neighbors": 0}, "n_neighbors"),
        ("neighbourhood_composition", {"key_added": "spatial"}, "would replace"),
    ],
)
def test_refusals_leave_the_object_as_it_was(cells, function, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(vd.pp, function)(cells, **{"groupby": "kind", "library_key": "sample"} | options)
    assert (list(cells.obs), list(cells.obsm)) == (["sample", "kind"], ["spatial"])
