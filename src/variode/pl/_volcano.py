"""Effect against evidence."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from variode._docs import with_shared_parameters
from variode._input.table import Data
from variode._results.selection import Label, Where
from variode._results.verdicts import ALPHA
from variode._status import Status
from variode.pl import _style as style
from variode.pl._comparisons import candidates, evidence, one_comparison, title
from variode.pl._genes import Genes
from variode.pl._tests import Direction, Tests


@with_shared_parameters
def volcano(
    adata: Data,
    group: Label | None = None,
    *,
    genes: Genes = None,
    n_genes: int = 12,
    direction: Direction = "both",
    alpha: float = ALPHA,
    where: Where = None,
    gene_symbols: str | None = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each gene's effect against its p-value, and name the most significant genes.

    Genes that neighbours' transcripts explain are pale crosses, at the edge if they lie beyond the others.

    Parameters
    ----------
    group
        The group whose comparison to show; not needed if there is only one.
    genes
        The genes to name; by default those with the smallest p-values.
    n_genes
        How many to name.
    direction
        Choose raised genes (`"up"`), lowered ones (`"down"`) or `"both"` in turn. Where it is `None`, domains get their
        raised genes, and trends and conditions both.
    alpha
        The adjusted p-value below which a gene is coloured.
    where
        If a group has several comparisons, the labels that pick one, by their column in
        :func:`variode.get.spatial_de_df`: ``{"within": "T cell"}`` or ``{"reference": "L2"}``.
    gene_symbols
        The column of `var` by which genes are shown, and named in `genes`.
    key
        The `key_added` of :func:`variode.tl.spatial_de` or :func:`variode.tl.spatial_trend`.
    figsize
        The width and height of a new figure, in inches; by default they follow its contents.
    ax
        The axes to draw on; by default those of a new figure. Plots with several panels take a sequence.
    show
        Whether to show the figure, in place of returning its axes; by default ``scanpy.settings.autoshow``.
    """
    tests = Tests(adata, group, where=where, gene_symbols=gene_symbols, key=key, table_key=table_key)
    effect, rows = tests.need_effect("vd.pl.heatmap"), one_comparison(tests.table)
    if genes is None:
        ranked = tests.ranked(direction, alpha).sort_values("z", key=abs, ascending=False)
        # Raised and lowered discoveries take turns, and the other genes follow.
        turn = ranked.groupby(ranked["z"] > 0).cumcount().where(ranked["pval_adj"] < alpha)
        named = ranked.iloc[np.argsort(turn.to_numpy(), kind="stable")[: max(n_genes, 0)]]
    else:
        named = tests.pick(genes, n_genes, direction).dropna(subset="z")
    # Genes that cannot be discoveries do not set the scale.
    ok = pd.concat([candidates(rows), named])
    ends = np.array([min(ok[effect].min(), 0), max(ok[effect].max(), 0)])
    top = max(evidence(ok["z"]).max(), 1)
    is_found, is_explained = rows["pval_adj"] < alpha, rows["status"] == Status.SPILLOVER
    rows = rows.assign(x=rows[effect], y=evidence(rows["z"]))
    rows.loc[is_explained, ["x", "y"]] = rows.loc[is_explained, ["x", "y"]].clip([ends[0], 0], [ends[1], top])
    named = rows.set_index("gene").loc[named["gene"]]
    cross: dict[str, Any] = {"marker": "x", "markeredgewidth": 0.7}
    is_left_out = rows["pval_adj"].isna() & rows["z"].notna() & ~is_explained
    kinds = {
        "explained by neighbours": (is_explained, style.GREY, cross),
        " or ".join(rows["status"][is_left_out].unique()): (is_left_out, "#E0E0E0", {}),
        "not significant": (rows["pval_adj"] >= alpha, style.GREY, {}),
        "down": (is_found & (rows["z"] < 0), style.BLUE, {}),
        "up": (is_found & (rows["z"] > 0), style.RED, {}),
    }

    (ax,) = style.panels(ax, 1, (5.2, max(4.2, 1 + 0.17 * len(named))), figsize)
    entries = {}
    for name, (chosen, colour, look) in kinds.items():
        if chosen.any():
            style.scatter(ax, rows["x"][chosen], rows["y"][chosen], colour, label=name, **look)
            entries[f"{name} ({chosen.sum():,})"] = style.swatch(colour, **look)
    ax.set(xlim=ends if np.ptp(ends) else (-1, 1), ylim=(0, 1.05 * top))
    style.label_points(ax, named["x"], named["y"], named["name"], on_right=named["x"].to_numpy() >= 0)
    ax.set(xlabel=tests.effect_label(), ylabel="−log₁₀ p", title=title(rows))
    style.legend_below(ax, entries, ncols=3 if len(entries) < 4 else 2)
    return style.finish(ax, show)
