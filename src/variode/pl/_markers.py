"""Markers on the tissue."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from variode import get
from variode._input.coordinates import read_coordinates
from variode._input.labels import read_labels
from variode._input.table import Data, open_table
from variode._results.store import read_params
from variode.pl import _style as style
from variode.pl._cells import cells_labelled, read_counts, read_stratum
from variode.pl._comparisons import Genes, Label, Where, gene_title, one_comparison, pick_genes, title, top_markers
from variode.pl._tissue import Tissue


def markers(
    adata: Data,
    group: Label | None = None,
    *,
    genes: Genes = None,
    n_genes: int = 3,
    section: Label | None = None,
    cmap: str = "YlOrRd",
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Show the groups on the tissue, and beside them one group's top markers, with that group outlined.

    Colours are counts scaled to the median depth. With `within`, only that stratum's cells are coloured. Over 20,000
    cells are summed into pixels. All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    genes
        The genes to show; by default the `n_genes` discoveries (adjusted p below 0.05) with the largest lower 95%
        confidence bound of `log2fc`. If there are too few, the genes with the highest `z` follow.
    section
        The section to show; by default the one where the smaller of the group and the rest has most cells.
    cmap
        The colour map of expression.

    Returns
    -------
    Unless the figure is shown, the axes: the groups' first, then one per gene.
    """
    table = open_table(adata, table_key)
    rows, params = one_comparison(get.spatial_de_df(table, group, key=key), where), read_params(table, key)
    if params["groupby"] is None:
        raise ValueError(f"key={key!r} holds a trend, which has no groups to outline. Use vd.pl.trend.")
    shown = top_markers(rows, n_genes) if genes is None else pick_genes(rows, genes, n_genes)
    labels = read_labels(table, params["groupby"], argument="groupby")
    in_group = cells_labelled(labels, rows["group"].iloc[0], params["groupby"])
    study, in_stratum = read_stratum(table, params, rows)
    counts, sections = read_counts(table, params, shown["gene"]), study.sections
    in_stratum &= counts.used
    if section is None:
        sizes = [
            np.bincount(sections.codes[side & in_stratum], minlength=len(sections.names))
            for side in (in_group, ~in_group)
        ]
        code = int(np.lexsort((sizes[0], np.minimum(*sizes)))[-1])
    else:
        code = sections.code(section, argument="section")
    cells = sections.codes == code
    if not (cells & in_stratum).any():
        raise ValueError(f"The section {sections.names[code]!r} has no cells of this comparison. Choose another.")
    separate = study.samples if study.has_sections else None
    xy = read_coordinates(adata, table, params["spatial_key"], used=cells & in_stratum & in_group, sections=separate)
    cells &= np.isfinite(xy).all(axis=1) & (counts.used if separate is None else True)

    tissue, colours = Tissue(xy[cells]), style.category_colours(table, params["groupby"], labels.names)
    present = np.unique(labels.codes[cells & (labels.codes >= 0)])
    entries = {labels.names[index]: style.swatch(colours[index]) for index in present}
    size = (3.1, 0.8 + 2.6 * np.clip(tissue.aspect, 0.5, 1.6))
    axes = style.panels(ax, len(shown) + 1, size, margin=style.legend_width(list(entries)))
    tissue.draw_labels(axes[0], to_rgba_array([*colours, "none"])[labels.codes[cells]])
    axes[0].set_title(title(rows) + f"\n{style.plain(sections.names[code])}" * study.has_sections, fontsize="medium")
    style.legend(axes[0], entries, beside=True, columnspacing=0.5)
    depth = (counts.depth * in_stratum)[cells] / np.median(counts.depth[in_stratum])
    for panel, row, values in zip(axes[1:], shown.itertuples(), counts.values, strict=True):
        painted = tissue.draw_rates(panel, values[cells], depth, cmap)
        bar = panel.figure.colorbar(painted, cax=panel.inset_axes((1.02, 0.2, 0.035, 0.6)), extend="max")
        bar.ax.tick_params(labelsize="small")
        panel.set_title(gene_title(row), fontsize="medium")
    bar.set_label("counts at median depth", fontsize="small")
    x, y, surface = tissue.membership(in_group[cells])
    for panel in axes:
        if surface.max() > 0.5:
            panel.contour(x, y, surface, [0.5], colors=style.INK, linewidths=0.9)
        tissue.frame(panel)
    return style.finish(axes, show)
