"""What holds for every plot."""

from itertools import combinations

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from matplotlib.text import Text

import variode as vd

ODD = "_L2/3 $^$"
ARGUMENTS = {"volcano": [ODD], "markers": [ODD], "gsea": [ODD], "count_curves": [ODD], "count_fit": ["$a_$"]}
ARGUMENTS["explain"] = ["$a_$", ODD]
PLOTS = [name for name in vd.pl.__all__ if name not in ("forest", "power")]  # these need several sections


def draw(name, adata, **options):
    return getattr(vd.pl, name)(adata, *ARGUMENTS.get(name, []), **{"show": False} | options)


def pixels(axes):
    figure = np.ravel(axes)[0].figure
    figure.canvas.draw()
    return np.array(figure.canvas.buffer_rgba())


def assert_ticks_are_apart(axes):
    for ax in np.ravel(axes):
        low, high = sorted(ax.get_xlim())
        ticks = [tick for tick in ax.get_xticklabels(which="both") if low <= tick.get_position()[0] <= high]
        boxes = [tick.get_window_extent() for tick in ticks if ax.axison and tick.get_text()]
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


@pytest.fixture(scope="module")
def reloaded(analysed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    analysed.copy().write_h5ad(folder / "saved.h5ad")
    analysed.copy().write_zarr(folder / "saved.zarr")
    return ad.read_h5ad(folder / "saved.h5ad", backed="r"), ad.read_zarr(folder / "saved.zarr")


@pytest.mark.parametrize("name", PLOTS)
def test_same_picture_after_reloading_with_nothing_clipped_or_written(adata, reloaded, name):
    before = list(adata.uns)
    axes = draw(name, adata)
    expected, figure = pixels(axes), np.ravel(axes)[0].figure
    drawn = figure.get_tightbbox()
    assert (drawn.min >= -0.02).all()
    assert (drawn.max <= figure.get_size_inches() + 0.02).all()
    assert list(adata.uns) == before
    assert_ticks_are_apart(axes)
    # Plots share their readers, so the two formats take turns.
    np.testing.assert_array_equal(pixels(draw(name, reloaded[PLOTS.index(name) % 2])), expected)


@pytest.mark.parametrize("name", PLOTS)
def test_takes_the_users_size_or_axes(adata, name):
    own_axes = np.ravel(draw(name, adata, figsize=(11, 7)))
    assert own_axes[0].figure.get_size_inches().tolist() == [11, 7]
    n_panels = len(own_axes)
    plt.close("all")
    _, axes = plt.subplots(1, n_panels)
    assert list(np.ravel(draw(name, adata, ax=axes))) == list(np.ravel(axes))
    assert all(panel.has_data() for panel in np.ravel(axes))
    assert len(plt.get_fignums()) == 1
    with pytest.raises(ValueError, match=f"needs {n_panels} axes"):
        draw(name, adata, ax=plt.subplots(1, n_panels + 1)[1])


@pytest.mark.parametrize("name", PLOTS)
def test_a_missing_result_names_the_tool(name):
    with pytest.raises(KeyError, match=r"Run vd\.tl\."):
        draw(name, vd.datasets.tissue(20, 8))
    assert not plt.get_fignums()


def test_long_numbers_on_an_axis_do_not_collide(study):
    study = study.copy()
    study.obs["pixels"] = study.obs["distance"] * 20_000
    vd.tl.spatial_trend(study, "pixels", library_key="sample")
    for plot in (vd.pl.trend, vd.pl.forest, vd.pl.volcano):
        pixels(axes := plot(study, key="spatial_trend", show=False))
        assert_ticks_are_apart(axes)


def test_show_follows_scanpy(adata, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    for autoshow in (False, True):  # ends on scanpy's default
        sc.settings.autoshow = autoshow
        assert (vd.pl.null_check(adata) is None) == autoshow
    assert len(shown) == 1


@pytest.mark.parametrize("name", ["markers", "pvalue_comparison"])
def test_legends_keep_labels_and_the_users_colours(adata, name):
    legend = np.ravel(draw(name, adata))[0].get_legend()
    assert legend.get_texts()[1].get_text().startswith(r"_L2/3 \$^\$")
    assert [handle.get_color() for handle in legend.legend_handles] == adata.uns["domain_colors"]


def test_names_of_points_do_not_overlap(adata):
    ax = vd.pl.volcano(adata, "D1", genes=adata.var_names[:40], show=False)
    pixels(ax)
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) == 40
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(ax.bbox.y0 <= box.y0 and box.y1 <= ax.bbox.y1 for box in boxes)
