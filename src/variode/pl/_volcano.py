"""Effect against evidence."""

import numpy as np
from matplotlib.axes import Axes

from variode import get
from variode._input.table import Data
from variode.pl import _style as style
from variode.pl._comparisons import (
    Genes,
    Label,
    Where,
    candidates,
    effect_label,
    evidence,
    one_comparison,
    pick_genes,
    title,
)


def volcano(
    adata: Data,
    group: Label | None = None,
    *,
    genes: Genes = None,
    n_genes: int = 12,
    alpha: float = 0.05,
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each gene's fold change against its p-value, and name the strongest discoveries.

    Parameters
    ----------
    adata
        An AnnData, or a SpatialData with `table_key`.
    group
        The group whose comparison to show; not needed if there is only one.
    genes
        The genes to name; by default the `n_genes` strongest discoveries.
    n_genes
        How many to name.
    alpha
        The adjusted p-value below which a gene is coloured.
    where
        If a group has several comparisons, the labels that pick one, by their column in
        :func:`variode.get.spatial_de_df`: ``{"within": "T cell"}`` or ``{"reference": "L2"}``.
    key
        The `key_added` of :func:`variode.tl.spatial_de` or :func:`variode.tl.spatial_trend`.
    table_key
        The table of a SpatialData.
    ax
        The axes to draw on; by default those of a new figure. Plots with several panels take a sequence.
    show
        Whether to show the figure; by default ``scanpy.settings.autoshow``.

    Returns
    -------
    The axes, unless the figure is shown.
    """
    rows = one_comparison(get.spatial_de_df(adata, group, key=key, table_key=table_key), where)
    candidates(rows)
    rows = rows.assign(height=evidence(rows["z"]))
    named = pick_genes(rows, genes, max(n_genes, 1), either_sign=True).dropna(subset="z")
    named = named[named["pval_adj"] < alpha].head(n_genes) if genes is None else named
    is_found = rows["pval_adj"] < alpha
    kinds = {
        "not significant": (rows["pval_adj"] >= alpha, style.GREY),
        "down": (is_found & (rows["log2fc"] < 0), style.BLUE),
        "up": (is_found & (rows["log2fc"] >= 0), style.RED),
        "explained by neighbours": (rows["status"] == "explained by neighbours", style.GREEN),
    }

    (ax,) = style.panels(ax, 1, (5.2, max(4.2, 1 + 0.17 * len(named))))
    entries = {}
    for name, (chosen, colour) in kinds.items():
        if chosen.any():
            style.scatter(ax, rows["log2fc"][chosen], rows["height"][chosen], colour, label=name)
            entries[f"{name} ({chosen.sum():,})"] = style.swatch(colour)
    # The names stand in the margins, clear of the points.
    widths = [style.text_width(named["gene"][(named["log2fc"] >= 0) == is_up]) for is_up in (False, True)]
    margins = np.minimum(0.05 + np.array(widths) * ax.figure.dpi / ax.bbox.width, 0.3)
    ends = np.array([min(rows["log2fc"].min(), 0), max(rows["log2fc"].max(), 0)])
    ax.set_xlim(*(ends + margins * [-1, 1] * (np.ptp(ends) or 1) / (1 - margins.sum())))
    ax.set_ylim(0, 1.05 * max(rows["height"].max(), 1))
    for is_up, side in named.groupby(named["log2fc"] >= 0):
        style.label_points(ax, *(side[name].to_numpy() for name in ("log2fc", "height", "gene")), right=bool(is_up))
    ax.set(xlabel=effect_label(rows), ylabel="−log₁₀ p", title=title(rows))
    style.legend_below(ax, entries, ncols=3 if len(entries) < 4 else 2)
    return style.finish(ax, show)
