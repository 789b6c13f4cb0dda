"""Markers on the tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba_array

from variode._arrays import Floats, Indices
from variode._input.images import read_image
from variode._input.labels import Labels
from variode._input.table import Data
from variode._results.selection import Label, Where
from variode.pl import _style as style
from variode.pl._cells import Cells, cells_labelled
from variode.pl._comparisons import gene_title, title
from variode.pl._genes import Genes
from variode.pl._tests import Direction, Tests
from variode.pl._tissue import Tissue

_SECTIONS_OF_A_CONDITION = 4  # two conditions then fill the width of a page


def markers(
    adata: Data,
    group: Label | None = None,
    *,
    genes: Genes = None,
    n_genes: int = 3,
    direction: Direction = None,
    section: Label | Sequence[Label] | None = None,
    image: bool | str = True,
    spot_size: float = 1,
    outline: bool | None = None,
    cmap: str | None = None,
    where: Where = None,
    gene_symbols: str | None = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Show the labels on the tissue, and with them the top genes of one comparison.

    Colours are counts scaled to the median depth, on one scale in all sections. With `within`, only that stratum's
    cells are coloured. Over 20,000 cells are summed into pixels. All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    genes
        The genes to show; by default the first `n_genes` of :func:`variode.get.spatial_de_df`.
    section
        The section to show, a list to show side by side, or `"all"`. By default it is the one that holds most of both
        sides of the comparison or, if there are conditions, the four largest of each.
    image
        Whether to draw the section's image underneath, or the name of the one to draw. It is taken from
        ``uns["spatial"]``, where Visium's readers put it, or from the images of a SpatialData.
    spot_size
        A factor on the size of the spots or cells.
    outline
        Whether to draw a line round the group; by default only if its cells keep together. Scattered cells are
        shown dark on grey instead.
    cmap
        The colour map of expression.

    Returns
    -------
    Unless the figure is shown, the axes: the labels', then each gene's, with one for every section. Where whole
    sections have one label, the labels get no axes.
    """
    tests = Tests(adata, group, where=where, gene_symbols=gene_symbols, key=key, table_key=table_key)
    if tests.is_trend:
        raise ValueError(f"key={key!r} holds a trend, which has no groups to outline. Use vd.pl.trend.")
    shown = tests.pick(genes, n_genes, direction)
    cells = Cells(tests, shown["gene"])
    labels, study = cells.labels(), cells.study
    in_group = cells.used if tests.effect is None else cells_labelled(labels, shown["group"].iloc[0], tests.predictor)
    conditions = labels if tests.between_samples else study.conditions
    chosen = _choose_sections(cells, shown.iloc[0], in_group, conditions, section)
    style.check_panels(len(chosen) * (len(shown) + (not tests.between_samples)), "Ask for fewer genes or sections.")
    xy = cells.inputs.coordinates(cells.used & in_group & np.isin(study.sections.codes, chosen))
    slides = [_Slide.read(cells, code, xy, conditions, image, spot_size) for code in chosen]
    has_labels = not tests.between_samples or any(len(np.unique(labels.codes[slide.rows])) > 1 for slide in slides)

    has_group = tests.effect is not None and not tests.between_samples
    is_domain = [slide.tissue.is_domain(in_group[slide.rows]) for slide in slides]
    colours = style.category_colours(tests.adata, tests.predictor, labels.names)
    if has_group and not (outline or any(is_domain)):  # scattered cells would be lost among many colours
        labels = Labels(np.where(labels.codes < 0, -1, ~in_group), (shown["group"].iloc[0], "other labels"))
        colours = [style.INK, style.GREY]
    present = np.unique(labels.codes[np.concatenate([slide.rows for slide in slides])])
    entries = {labels.names[code]: style.swatch(colours[code]) for code in present if code >= 0 and has_labels}
    grid = _grid(ax, len(shown) + has_labels, slides, style.legend_width(list(entries)))
    _draw_genes(grid[int(has_labels) :], slides, cells, cmap)
    for slide, column, keeps_together in zip(slides, grid.T, is_domain, strict=True):
        if has_labels:
            painted = to_rgba_array([*colours, "none"])[labels.codes[slide.rows]]
            slide.tissue.draw_labels(column[0], painted, in_group[slide.rows])
        if tests.effect is not None and (keeps_together if outline is None else outline):
            slide.tissue.outline(list(column), in_group[slide.rows])
        for panel in column:
            slide.tissue.frame(panel)
    if has_labels:
        style.legend(grid[0, -1], entries, beside=True, columnspacing=0.5)
    _name_panels(grid, [title(shown)] * has_labels + [gene_title(row) for row in shown.itertuples()], slides)
    return style.finish(list(grid.ravel()), show)


@dataclass(frozen=True)
class _Slide:
    """One section: its caption, its `rows` of obs, and their drawing."""

    caption: str
    rows: Indices
    tissue: Tissue

    @classmethod
    def read(
        cls, cells: Cells, code: int, xy: Floats, conditions: Labels | None, image: bool | str, spot_size: float
    ) -> "_Slide":
        study, tests = cells.study, cells.tests
        name = study.sections.names[code] if study.has_sections else None
        # Without named sections, the cells outside the mask may lie on other slides.
        is_drawn = study.has_sections | cells.inputs.expression.used | cells.used
        rows = np.flatnonzero((study.sections.codes == code) & np.isfinite(xy).all(axis=1) & is_drawn)
        held = [] if conditions is None else [conditions.names[i] for i in np.unique(conditions.codes[rows]) if i >= 0]
        caption = style.plain(name or "") + (f" ({style.plain(held[0])})" if len(held) == 1 else "")
        picture = None
        # An image lies in the coordinates that came with it, and in no others.
        if isinstance(image, str) or (image and tests.params["spatial_key"] == "spatial"):
            wanted = image if isinstance(image, str) else None
            picture = read_image(tests.data, tests.adata, wanted, section=name, cells=rows, xy=xy[rows])
        return cls(caption, rows, Tissue(xy[rows], image=picture, spot_size=spot_size))


def _choose_sections(
    cells: Cells, row: pd.Series, in_group: np.ndarray, conditions: Labels | None, asked: object
) -> list[int]:
    sections = cells.study.sections

    def sizes(chosen: np.ndarray) -> Indices:
        return np.bincount(sections.codes[chosen & cells.used], minlength=len(sections.names))

    if asked is not None and not (isinstance(asked, str) and asked == "all" and asked not in sections.names):
        codes = sections.codes_of(asked, argument="section")
        if empty := [sections.names[code] for code in codes if sizes(cells.used)[code] == 0]:
            raise ValueError(f"The section {empty[0]!r} has no cells of this comparison. Choose another.")
        return codes
    if conditions is None:
        sides = [cells.used]
    else:
        pair = (
            (row["reference_condition"], row["condition"]) if "condition" in row else (row["reference"], row["group"])
        )
        names = pair if set(pair) <= set(conditions.names) else conditions.names
        sides = [conditions.codes == conditions.names.index(name) for name in names]
    codes = []
    for side in sides:
        inside, outside = sizes(side & in_group), sizes(side & ~in_group)
        best = np.lexsort((inside + outside, np.minimum(inside, outside)))[::-1]
        most = None if asked is not None else 1 if conditions is None else _SECTIONS_OF_A_CONDITION
        codes += sorted(best[(inside + outside)[best] > 0][:most].tolist())
    return list(dict.fromkeys(codes))


def _grid(ax: style.Panels, n_rows: int, slides: list[_Slide], margin: float) -> np.ndarray:
    """Return axes as (rows, sections). The rows of a single section are laid out side by side."""
    aspect = np.clip(max(slide.tissue.aspect for slide in slides), 0.5, 1.6)
    if len(slides) == 1:
        axes = style.panels(ax, n_rows, (3.2, 0.8 + 2.6 * aspect), margin=margin)
    else:
        width = float(np.clip(11 / len(slides), 1.5, 2.6))
        size = (width, 0.3 + 0.95 * width * aspect)
        axes = style.panels(ax, n_rows * len(slides), size, n_cols=len(slides), margin=max(margin, 0.8) + 0.6)
    return np.array(axes, dtype=object).reshape(n_rows, len(slides))


def _draw_genes(grid: np.ndarray, slides: list[_Slide], cells: Cells, cmap: str | None) -> None:
    depth = cells.depth * cells.used / np.median(cells.depth[cells.used])
    for panels, values in zip(grid, cells.values(), strict=True):
        rates = [slide.tissue.rates(values[slide.rows], depth[slide.rows]) for slide in slides]
        together = np.concatenate(rates)
        # The few highest would otherwise leave all others pale.
        low, high = np.nanquantile(together, [0.01, 0.99])
        norm = Normalize(low, high) if cells.is_signed else Normalize(0, high or np.nanmax(together) or 1)
        usual = "viridis" if cells.is_signed or any(slide.tissue.image for slide in slides) else "YlOrRd"
        for panel, slide, own in zip(panels, slides, rates, strict=True):
            painted = slide.tissue.draw_rates(panel, own, cmap or usual, norm)
        place = panel.inset_axes((1.03, 0.15, 0.04, 0.7))
        bar = panel.figure.colorbar(painted, cax=place, extend="both" if cells.is_signed else "max")
        bar.ax.tick_params(labelsize="small")
        bar.set_label(cells.unit, fontsize="small")


def _name_panels(grid: np.ndarray, names: list[str], slides: list[_Slide]) -> None:
    if len(slides) == 1:
        names[0] = f"{names[0]}\n{slides[0].caption}".strip()
        for panel, name in zip(grid[:, 0], names, strict=True):
            panel.set_title(name, fontsize="medium")
        return
    for panel, slide in zip(grid[0], slides, strict=True):
        panel.set_title(slide.caption, fontsize="medium")
    look: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "center", "multialignment": "center"}
    for panel, name in zip(grid[:, 0], names, strict=True):
        panel.text(-0.04, 0.5, name, transform=panel.transAxes, fontsize="small", **look)
