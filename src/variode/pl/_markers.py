"""Markers on the tissue."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from variode._input.table import Data
from variode._results.selection import Label, Where
from variode.pl import _style as style
from variode.pl._cells import ShownCells
from variode.pl._comparisons import gene_title, title
from variode.pl._genes import Genes
from variode.pl._maps import Maps
from variode.pl._tests import Direction, Tests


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
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Map the top genes of one comparison or trend, beside its labels or predictor, or map the top variable genes.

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
    key
        The `key_added` of :func:`variode.tl.spatial_de`, :func:`variode.tl.spatial_trend` or
        :func:`variode.tl.spatially_variable_genes`.

    Returns
    -------
    Unless the figure is shown, the axes: those of the labels or the predictor, then each gene's, with one for every
    section. Variable genes, and labels that whole sections have, get only the genes' axes.
    """
    tests = Tests(
        adata, group, where=where, gene_symbols=gene_symbols, key=key, table_key=table_key, or_variable_genes=True
    )
    shown = tests.pick(genes, n_genes, direction)
    cells = ShownCells(tests, shown["gene"])
    maps = Maps(cells, shown.iloc[0], section=section, image=image, spot_size=spot_size, outline=outline)
    colours, entries = maps.label_colours()
    names = [title(shown)] if entries or cells.predictor is not None else []
    names += [gene_title(gene) for gene in shown.itertuples()]

    grid = maps.grid(ax, len(names), figsize, style.legend_width(list(entries)))
    if entries:
        for slide, panel in zip(maps.slides, grid[0], strict=True):
            slide.tissue.draw_labels(panel, colours[slide.rows], maps.in_group[slide.rows])
        style.legend(grid[0, -1], entries, beside=True, columnspacing=0.5)
    elif cells.predictor is not None:
        maps.paint(grid[0], cells.predictor, np.ones(len(cells.used)), "cividis", tests.predictor, is_signed=True)
    for panels, values in zip(grid[-len(shown) :], cells.values(), strict=True):
        maps.draw_gene(panels, values, cmap)
    maps.frame(grid, names)
    return style.finish(list(grid.ravel()), show)
