"""Markers on the tissue."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from numpy.typing import NDArray

from variode._input.columns.labels import Labels
from variode._input.table import Data
from variode._kinds import Kind
from variode._results.selection import Label, Where
from variode.pl import _style as style
from variode.pl._cells import ShownCells, cells_labelled
from variode.pl._comparisons import gene_title, title
from variode.pl._genes import Genes
from variode.pl._maps import Maps, named_sections
from variode.pl._tests import Direction, Tests

_MOST_SECTIONS = 8  # fill the width of a page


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

    Colours are counts scaled to the median depth, on one scale in all sections, and cells with under a quarter of that
    depth fade. With `within`, only that stratum's cells are coloured. Over 20,000 cells are summed into pixels. All
    other parameters are those of :func:`volcano`.

    Parameters
    ----------
    genes
        The genes to show; by default the first `n_genes` of :func:`variode.get.spatial_de_df`.
    section
        The section to show, a list to show side by side, or `"all"`. By default it is the one that holds most of both
        sides of the comparison or, if there are conditions, up to eight, the largest of each.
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
    cells = ShownCells(tests, shown["gene"])
    labels, row = cells.labels(), shown.iloc[0]
    has_group = tests.effect is not None and row["test"] != Kind.CONTRAST
    in_group = cells_labelled(labels, row["group"], tests.predictor) if has_group else cells.used
    conditions = labels if tests.between_samples else cells.study.conditions
    if section is None:
        chosen = _best_sections(cells, row, in_group, conditions)
    else:
        chosen = named_sections(cells.study.sections, cells.used, section)
        chosen = _by_condition(cells, chosen, conditions) if isinstance(section, str) and conditions else chosen
    maps = Maps(cells.inputs, cells.used, chosen, image=image, spot_size=spot_size, conditions=conditions)
    held = [np.unique(labels.codes[slide.rows]) for slide in maps.slides]
    has_labels = not tests.between_samples or max(map(len, held)) > 1

    is_domain = [slide.tissue.is_domain(in_group[slide.rows]) for slide in maps.slides]
    colours = style.category_colours(tests.adata, tests.predictor, labels.names)
    present = np.unique(np.concatenate(held))
    if has_group and not (tests.between_samples or outline or any(is_domain)):
        # Scattered cells would be lost among many colours.
        labels = Labels(np.where(labels.codes < 0, -1, ~in_group), (row["group"], "other labels"))
        colours, present = [style.INK, style.GREY], np.arange(2)
    entries = {labels.names[code]: style.swatch(colours[code]) for code in present if code >= 0 and has_labels}
    grid = maps.grid(ax, len(shown) + has_labels, style.legend_width(list(entries)))
    maps.draw_genes(grid[int(has_labels) :], cells.values(), cmap, is_signed=cells.is_signed)
    for slide, column, keeps_together in zip(maps.slides, grid.T, is_domain, strict=True):
        if has_labels:
            painted = to_rgba_array([*colours, "none"])[labels.codes[slide.rows]]
            slide.tissue.draw_labels(column[0], painted, in_group[slide.rows])
        if has_group and (keeps_together if outline is None else outline):
            slide.tissue.outline(list(column), in_group[slide.rows])
    if has_labels:
        style.legend(grid[0, -1], entries, beside=True, columnspacing=0.5)
    maps.frame(grid, [title(shown)] * has_labels + [gene_title(gene) for gene in shown.itertuples()])
    return style.finish(list(grid.ravel()), show)


def _best_sections(
    cells: ShownCells, row: pd.Series, in_group: NDArray[np.bool_], conditions: Labels | None
) -> list[int]:
    """Choose sections by their numbers of cells. A choice by expression would flatter the result."""
    sections, sides, most = cells.study.sections, [cells.used], 1
    if conditions is not None:
        pair = row[["reference_condition", "condition"] if "condition" in row else ["reference", "group"]].tolist()
        names = pair if set(pair) <= set(conditions.names) else conditions.names
        if len(names) > _MOST_SECTIONS:  # the values of a measurement
            names = [names[place] for place in np.linspace(0, len(names) - 1, _MOST_SECTIONS).astype(int)]
        sides = [cells.used & (conditions.codes == conditions.names.index(name)) for name in names]
        most = max(_MOST_SECTIONS // len(sides), 1)
    codes = []
    for side in sides:
        inside, outside = (
            np.bincount(sections.codes[side & part], minlength=len(sections.names)) for part in (in_group, ~in_group)
        )
        best = np.lexsort((inside + outside, np.minimum(inside, outside)))[::-1]
        codes += sorted(best[(inside + outside)[best] > 0][:most].tolist())
    return list(dict.fromkeys(codes))


def _by_condition(cells: ShownCells, codes: list[int], conditions: Labels) -> list[int]:
    first = pd.Series(conditions.codes[cells.used]).groupby(cells.study.sections.codes[cells.used]).min()
    return sorted(codes, key=lambda code: first[code])
