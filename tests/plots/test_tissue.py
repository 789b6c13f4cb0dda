"""Sections, images and outlines under the markers, and the heatmap's values."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import EllipseCollection
from matplotlib.contour import ContourSet

import variode as vd


def of_kind(ax, kind):
    return [drawn for drawn in ax.collections if isinstance(drawn, kind)]


def stained(adata, scale):
    """An image that is black under the spots of D1, and white elsewhere."""
    places = (adata.obsm["spatial"] * scale).astype(int)
    pixels = np.full((*places.max(axis=0)[::-1] + 3, 3), 255, dtype=np.uint8)
    x, y = places[adata.obs["domain"] == "D1"].T
    pixels[y, x] = 0
    return pixels


def assert_stain_lies_under_d1(ax, adata):
    (image,) = ax.images
    x, y = (image.get_transform() - ax.transData).inverted().transform(adata.obsm["spatial"]).astype(int).T
    assert image.get_extent()[:2] == [0, image.get_array().shape[1]]
    np.testing.assert_array_equal(image.get_array()[y, x, 0] == 0, adata.obs["domain"] == "D1")


def test_the_image_of_visiums_readers(adata):
    adata.obsm["spatial"] += 3.3
    factors = {"tissue_hires_scalef": 0.05, "spot_diameter_fullres": 55}
    adata.uns["spatial"] = {"slide": {"images": {"hires": stained(adata, 0.05)}, "scalefactors": factors}}
    for ax in vd.pl.markers(adata, "D1", n_genes=1, spot_size=2, show=False):
        assert_stain_lies_under_d1(ax, adata)
        assert of_kind(ax, EllipseCollection)[-1].get_widths() == pytest.approx(110)
    assert not vd.pl.markers(adata, "D1", n_genes=1, image=False, show=False)[0].images
    with pytest.raises(KeyError, match="image='lowres'"):
        vd.pl.markers(adata, "D1", image="lowres")
    adata.uns["spatial"]["1"], adata.obs["in_tissue"] = adata.uns["spatial"]["slide"], 1
    assert not vd.pl.markers(adata, "D1", n_genes=1, show=False)[0].images
    adata.obs["library"] = "slide"  # as in one section of a merged object
    assert_stain_lies_under_d1(vd.pl.markers(adata, "D1", n_genes=1, show=False)[0], adata)


@pytest.mark.parametrize("scale_factors", [None, [2]])
def test_the_image_of_a_spatialdata(adata, scale_factors):
    spatialdata = pytest.importorskip("spatialdata")
    from spatialdata.models import Image2DModel, ShapesModel, TableModel
    from spatialdata.transformations import Scale

    adata.obsm["spatial"] += 3.3
    spots = ShapesModel.parse(
        adata.obsm["spatial"], geometry=0, radius=20, transformations={"slide": Scale([2, 2], ("x", "y"))}
    )
    image = Image2DModel.parse(
        stained(adata, 0.05),
        dims=("y", "x", "c"),
        scale_factors=scale_factors,
        transformations={"slide": Scale([40, 40], ("x", "y"))},
    )
    adata.obs["region"], adata.obs["spot"] = pd.Categorical(["spots"] * adata.n_obs), np.arange(adata.n_obs)
    cells = TableModel.parse(adata, region="spots", region_key="region", instance_key="spot")
    sdata = spatialdata.SpatialData(images={"stain": image}, shapes={"spots": spots}, tables={"cells": cells})
    assert_stain_lies_under_d1(vd.pl.markers(sdata, "D1", n_genes=1, table_key="cells", show=False)[1], adata)


def annotating(adata, region):
    from spatialdata.models import TableModel

    adata.obs["region"], adata.obs["id"] = pd.Categorical([region] * adata.n_obs), 1 + np.arange(adata.n_obs)
    return {"cells": TableModel.parse(adata, region=region, region_key="region", instance_key="id")}


def test_the_image_of_visium_hd(adata):
    spatialdata = pytest.importorskip("spatialdata")
    from spatialdata.models import Image2DModel, ShapesModel
    from spatialdata.transformations import Identity, Scale

    xy = adata.obsm["spatial"] = adata.obsm["spatial"] + 3.3
    systems, images = {"S": Identity()}, {}
    for size, factor in (("lowres", 0.02), ("hires", 0.05)):
        scale = systems[f"S_downscaled_{size}"] = Scale([factor, factor], ("x", "y"))
        placed = {f"S_downscaled_{size}": Identity(), "S": scale.inverse()}
        images[f"S_{size}_image"] = Image2DModel.parse(stained(adata, factor), ("y", "x", "c"), transformations=placed)
    bins = ShapesModel.parse(xy, geometry=0, radius=4, index=1 + np.arange(adata.n_obs), transformations=systems)
    tables = annotating(adata, "S_square_008um")
    sdata = spatialdata.SpatialData(images=images, shapes={"S_square_008um": bins}, tables=tables)
    ax = vd.pl.markers(sdata, "D1", n_genes=1, table_key="cells", show=False)[1]
    assert_stain_lies_under_d1(ax, adata)
    assert ax.images[0].get_array().shape == stained(adata, 0.05).shape


def test_xeniums_mask_is_read_in_parts_and_its_rgba_stain_is_drawn(adata):
    spatialdata = pytest.importorskip("spatialdata")
    from spatialdata.models import Image2DModel, Labels2DModel
    from spatialdata.transformations import Scale

    xy = adata.obsm["spatial"] = adata.obsm["spatial"] // 20 * 20 + 30  # mid-pixel in the stain
    mask = np.zeros((3 * xy.max(axis=0)[::-1] + 50).astype(int), dtype=np.uint32)
    for cell, (x, y) in enumerate(3 * xy.astype(int), 1):
        mask[y - 6 : y + 6, x - 6 : x + 6] = cell
    stain = np.pad(stained(adata, 0.05), [(0, 0), (0, 0), (0, 1)], constant_values=255)
    images = {
        "he_image": Image2DModel.parse(stain, ("y", "x", "c"), transformations={"global": Scale([60, 60], ("x", "y"))}),
        "morphology_focus": Image2DModel.parse(np.zeros((4, 8, 8), dtype=np.uint16), ("c", "y", "x")),
    }
    labels = {"cell_labels": Labels2DModel.parse(mask, ("y", "x"), chunks=1024)}
    sdata = spatialdata.SpatialData(images=images, labels=labels, tables=annotating(adata, "cell_labels"))
    expected = vd.pp.distance_to_border(adata, "domain", "D1", copy=True) * [3, 1]
    tracemalloc.start()
    ax = vd.pl.markers(sdata, "D1", n_genes=1, table_key="cells", show=False)[1]
    del sdata["cells"].obsm["spatial"]
    from_mask = vd.pp.distance_to_border(sdata, "domain", "D1", table_key="cells", copy=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mask.nbytes / 2
    np.testing.assert_allclose(from_mask, expected)
    adata.obsm["spatial"] = xy
    assert_stain_lies_under_d1(ax, adata)


def test_maps_keep_a_gap_that_the_model_narrows(adata):
    adata.obsm["spatial"][adata.obs["domain"] == "D1", 0] += 20 * np.ptp(adata.obsm["spatial"])
    drawn = vd.pl.markers(adata, "D1", n_genes=1, show=False)[0].collections[1].get_offsets()
    np.testing.assert_array_equal(np.unique(drawn, axis=0), np.unique(adata.obsm["spatial"], axis=0))


def test_sections_side_by_side_share_a_scale(study):
    axes = np.reshape(vd.pl.markers(study, "D1", n_genes=1, section="all", show=False), (2, 4))
    assert [ax.get_title() for ax in axes[0]] == ["S1", "S2", "S3", "S4"]
    assert len({of_kind(ax, EllipseCollection)[-1].get_clim() for ax in axes[1]}) == 1
    assert vd.pl.markers(study, "D1", section=["S4", "S1"], show=False)[0].get_title() == "S4"


def test_conditions_show_their_controls(study):
    study = study.copy()
    vd.tl.spatial_de(study, "condition", library_key="sample")
    held = study.obs.drop_duplicates("sample").sort_values(["condition", "sample"])
    expected = [f"{row.sample} ({row.condition})" for row in held.itertuples()]
    assert [ax.get_title() for ax in vd.pl.markers(study, n_genes=1, show=False)] == expected
    assert [ax.get_title() for ax in vd.pl.markers(study, "D1", key="interaction", show=False)[:4]] == expected
    rows = vd.pl.heatmap(study, genes="gene01", show=False).get_yticklabels()
    assert [row.get_text() for row in rows] == [f"{row.condition}: {row.sample}" for row in held.itertuples()]


def test_scattered_cells_get_no_outline(adata):
    adata.obs["kind"] = np.random.default_rng(0).choice(["common", "rare"], adata.n_obs, p=[0.7, 0.3])
    vd.tl.spatial_de(adata, "kind")
    for kind in ("common", "rare"):
        axes = vd.pl.markers(adata, kind, n_genes=1, show=False)
        assert not of_kind(axes[1], ContourSet)
        assert (axes[0].collections[1].get_facecolors()[:, 0] < 0.5).sum() == (adata.obs["kind"] == kind).sum()
    assert of_kind(vd.pl.markers(adata, "common", n_genes=1, outline=True, show=False)[1], ContourSet)


def test_cells_of_one_type_are_enlarged_and_lie_over_the_outline():
    adata = vd.datasets.tissue(6000, 20, layout="cells", n_domains=2)
    adata.obs["kind"] = np.where(np.arange(adata.n_obs) % 20, "common", "rare")
    vd.tl.spatial_de(adata, "domain", groups="D1", within="kind", cell_type_key=False)
    ax = vd.pl.markers(adata, where={"within": "rare"}, n_genes=1, show=False)[1]
    (others, rare), (outline,) = of_kind(ax, EllipseCollection), of_kind(ax, ContourSet)
    assert len(rare.get_offsets()) == 300
    assert rare.get_widths() > 1.5 * others.get_widths()
    assert others.zorder < outline.zorder < rare.zorder


def test_the_heatmap_has_a_block_for_each_stratum(study):
    ax = vd.pl.heatmap(study, genes=["gene05", "gene01"], key="by_section", where={"within": ["S2", "S4"]}, show=False)
    assert [row.get_text() for row in ax.get_yticklabels()] == [f"D{d}, within S{s}" for s in "24" for d in "12"]
    tests = vd.get.spatial_de_df(study, "D1", key="by_section").set_index(["within", "gene"])
    levels = ax.images[0].get_array()
    for row, section in ((0, "S2"), (2, "S4")):
        expected = tests.loc[section].loc[["gene05", "gene01"], "log2fc"]
        np.testing.assert_allclose(levels[row] - levels[row + 1], expected, atol=0.05)
    marked = {tuple(place) for place in ax.lines[-1].get_xydata().tolist()}
    assert ((1, 0) in marked) == (tests.at[("S2", "gene01"), "pval_adj"] < 0.05)


def test_the_heatmap_takes_out_differences_between_sections(study):
    study = study.copy()
    study.obs["place"] = np.where((study.obs["sample"] == "S1") | (study.obs["domain"] == "D1"), "here", "there")
    study.obs["depth"] = 1.0
    study.X = study.X.toarray()
    study.X[:, 0] = np.where(study.obs["sample"] == "S1", 50, 1)
    vd.tl.spatial_de(study, "place", library_key="sample", library_size="depth")
    np.testing.assert_allclose(vd.pl.heatmap(study, genes="gene01", show=False).images[0].get_array(), 0, atol=1e-9)


def test_what_neighbours_explain_does_not_set_the_scale():
    adata = vd.datasets.tissue(4000, 40, layout="cells", n_domains=2, n_markers=0, n_cell_types=3, leakage=0.25)
    vd.tl.spatial_de(adata, "domain", groups="D1", within="cell_type", cell_type_key="cell_type")
    tests = vd.get.spatial_de_df(adata)
    explained = tests[tests["status"] == "explained by neighbours"]
    strongest = explained.loc[explained["z"].abs().idxmax()]
    where = {"within": strongest["within"]}
    ax = vd.pl.volcano(adata, where=where, show=False)
    others = vd.get.spatial_de_df(adata, where=where).query("status == 'ok'")
    assert ax.get_ylim()[1] == pytest.approx(1.05 * max(-np.log10(others["pval"].min()), 1))
    assert (ax.lines[0].get_label(), ax.lines[0].get_marker()) == ("explained by neighbours", "x")
    ax = vd.pl.dotplot(adata, genes=strongest["gene"], where=where, show=False)
    assert (len(ax.collections[0].get_offsets()), ax.lines[0].get_marker()) == (0, "x")


def test_shallow_cells_fade_and_do_not_set_the_scale(adata):
    adata.obs["depth"] = np.where(np.arange(adata.n_obs) < 30, 1.0, 1000.0)
    vd.tl.spatial_de(adata, "domain", groups="D1", library_size="depth")
    discs = of_kind(vd.pl.markers(adata, genes="gene001", show=False)[1], EllipseCollection)[-1]
    assert (discs.get_alpha() < 1).sum() == 30
    assert discs.get_clim()[1] <= adata[30:, "gene001"].X.max()


def test_scores_are_drawn_in_their_own_unit(adata):
    noise = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    scores = pd.DataFrame(noise, adata.obs_names, ["noise", "pathway"])
    scores["pathway"] += -10 + 3 * (adata.obs["domain"] == "D1")
    scores["slope"] = noise[:, 0] / 10 - 4 * adata.obs["distance"]
    adata.obsm["scores"] = scores
    vd.tl.spatial_de(adata, "domain", values="scores")
    painted = of_kind(vd.pl.markers(adata, "D1", n_genes=1, show=False)[1], EllipseCollection)[-1].get_array()
    np.testing.assert_allclose(painted, np.sort(scores["pathway"]))
    levels = vd.pl.heatmap(adata, genes=["slope", "pathway"], show=False).images[0].get_array()
    np.testing.assert_allclose(levels[:, 1], [2, -1, -1], atol=0.2)
    assert vd.pl.volcano(adata, "D1", show=False).get_xlabel() == "difference"
    assert len(vd.pl.dotplot(adata, genes="pathway", show=False).collections[0].get_offsets()) == 3
    with pytest.raises(ValueError, match="no fold change"):
        vd.get.spatial_de_df(adata, log2fc_min=1)

    vd.tl.spatial_trend(adata, "distance", values="scores")
    observed, fitted = (line.get_xydata() for line in vd.pl.trend(adata, "slope", show=False)[0].lines[:2])
    assert np.polyfit(*fitted.T, 1)[0] == pytest.approx(-4, abs=0.2)
    np.testing.assert_allclose(observed[:, 1], np.interp(observed[:, 0], *fitted.T), atol=0.1)


def test_scores_by_section_and_by_patient(study):
    study = study.copy()
    study.obs["score"] = np.random.default_rng(0).normal(5 * (study.obs["condition"] == "disease"))
    vd.tl.spatial_de(study, "domain", values=["score"], library_key="sample")
    assert vd.pl.forest(study, "D1", show=False)[0].get_xlabel() == "difference"
    vd.tl.spatial_de(study, "condition", values=["score"], library_key="sample")
    (ax,) = vd.pl.forest(study, show=False)
    drawn, means = np.sort(ax.collections[0].get_offsets()[:, 1]), study.obs.groupby("sample")["score"].mean()
    np.testing.assert_allclose(drawn, np.sort(means), atol=1e-3)
