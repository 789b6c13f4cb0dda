"""The top markers of every comparison."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from variode._input.table import Data
from variode._results.selection import Label, Where, label_columns
from variode._results.verdicts import ALPHA
from variode._status import Status
from variode.pl import _style as style
from variode.pl._comparisons import short_names
from variode.pl._genes import Genes
from variode.pl._tests import Direction, Tests

_FULL_DOT = 110  # in square points
_SHARES = {"pct_group": "cells with a count", "type_share": "type's share of the gene"}


def dotplot(
    adata: Data,
    groups: Label | Sequence[Label] | None = None,
    *,
    genes: Genes = None,
    n_genes: int | None = None,
    direction: Direction = None,
    alpha: float = ALPHA,
    where: Where = None,
    gene_symbols: str | None = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each comparison's top discoveries in all comparisons.

    A dot's area is the share of the group's cells with a count or, in mixed spots, the cell type's share of the gene's
    counts. Its colour is the effect, and it has a ring if the adjusted p-value is below `alpha`. An effect that
    neighbours' transcripts explain is a cross. All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    groups
        The groups whose comparisons to show; by default all.
    genes
        The genes to show, as a list or as a dict of lists by heading; by default each comparison's first discoveries.
    n_genes
        The most from one comparison; by default 5, fewer if there are many comparisons, and 20 if there is one.
    """
    tests = Tests(adata, groups, where=where, gene_symbols=gene_symbols, key=key, table_key=table_key)
    effect, names = tests.need_effect("vd.pl.heatmap"), short_names(tests.table)
    shown = tests.pick_for_all(genes, n_genes, direction, alpha)
    size = style.genes_size(shown, len(names), "Choose fewer with groups= or where=.")
    if shown.empty:
        return style.finish(style.nothing_found(ax, figsize, alpha), show)
    rows = tests.table.groupby(label_columns(tests.table), observed=True, sort=False).ngroup()
    dots = tests.table.assign(y=rows).merge(shown[["gene"]].reset_index(names="x")).dropna(subset=effect)
    is_explained = dots["status"] == Status.SPILLOVER
    crosses, dots = dots[is_explained], dots[~is_explained]

    (ax,) = style.panels(ax, 1, size, figsize, margin=style.text_width(names) + 2.6)
    limit = np.quantile(dots[effect].abs(), 0.98) if len(dots) else 1
    column = next((name for name in _SHARES if name in dots), None)
    shares, entries = dots.get(column), {}
    if shares is not None:
        # Sparse data would otherwise have only specks.
        full = min(np.ceil(np.max(shares.to_numpy(), initial=0.01) * 5) / 5, 1)
        entries = {
            f"{share * full:.0%}": style.swatch(style.GREY, markersize=np.sqrt(_FULL_DOT * share), markeredgewidth=0)
            for share in (0.25, 0.5, 1)
        }
    painted = ax.scatter(
        dots["x"],
        dots["y"],
        s=_FULL_DOT if shares is None else _FULL_DOT * shares / full,
        c=dots[effect],
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        edgecolors=np.where(dots["pval_adj"] < alpha, style.INK, "#DDDDDD").tolist(),
        linewidths=0.7,
    )
    entries[f"adjusted p < {alpha:g}"] = style.swatch(style.INK, markerfacecolor="none", markersize=8)
    if len(crosses):
        (entries["from neighbours"],) = ax.plot(crosses["x"], crosses["y"], "x", color=style.GREY, markersize=4)
    style.label_rows(ax, names)
    style.label_genes(ax, shown)
    ax.set_xlim(-0.7, len(shown) - 0.3)
    style.legend(ax, entries, beside=True, title=column and _SHARES[column])
    style.colour_key(ax, painted, tests.effect_label())
    return style.finish(ax, show)
