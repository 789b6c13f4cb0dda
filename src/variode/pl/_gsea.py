"""Enriched gene sets."""

from collections.abc import Sequence
from os.path import commonprefix

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from variode import get
from variode._input.table import Data
from variode._results.selection import Label, Where, label_columns, rows_where
from variode.pl import _style as style
from variode.pl._comparisons import candidates, comparisons, short_names, title


def gsea(
    adata: Data,
    group: Label | Sequence[Label] | None = None,
    *,
    n_sets: int = 15,
    alpha: float = 0.05,
    where: Where = None,
    key: str = "gsea",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the top sets of :func:`variode.tl.gsea`, in one comparison or across several.

    Several comparisons give a table of sets by groups, coloured by the normalised enrichment score, with a dot where
    the adjusted p-value is below `alpha`; an untested set is grey. One comparison gives a dot for each set, filled if
    it is below `alpha`, under the non-spatial ranking too if that was run. A prefix of all names, such as `HALLMARK_`,
    is left out. All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    group
        The group or groups to show; by default all.
    n_sets
        How many sets to show. Each comparison in turn gives the set with its lowest p-value.
    """
    if n_sets < 1:
        raise ValueError(f"n_sets must be at least 1; got {n_sets}.")
    table = get.gsea_df(adata, group, key=key, table_key=table_key)
    rows = candidates(table[rows_where(table, where)], "set")
    terms = rows["term"].unique()
    n_cut = commonprefix(list(terms)).rfind("_") + 1 if len(terms) > 1 else 0
    rows = rows.assign(name=[term[n_cut:] or term for term in rows["term"]])
    draw = _draw_table if len(comparisons(rows)) > 1 else _draw_one
    return style.finish(draw(rows, n_sets, alpha, ax, figsize), show)


def _draw_table(rows: pd.DataFrame, n_sets: int, alpha: float, ax: Axes | None, figsize: style.FigSize) -> Axes:
    rows = rows[rows["ranking"] == "spatial"]
    by_comparison, columns = rows.groupby(label_columns(rows), observed=True, sort=False), short_names(rows)
    rows = rows.assign(x=by_comparison.ngroup(), turn=by_comparison["pval"].rank(method="first"))
    top = rows.sort_values(["turn", "pval"])["name"].unique()[:n_sets]
    scores, pvals = (rows.pivot(index="name", columns="x", values=name).loc[top] for name in ("nes", "pval_adj"))
    order = np.lexsort((-scores.max(axis=1), scores.idxmax(axis=1)))  # by the group in which they are highest

    style.rows_height(len(columns), "Choose fewer with group= or where=.")
    size = (0.3 * len(columns), style.rows_height(len(top), "Lower n_sets.") - 0.6 + style.text_width(columns))
    (ax,) = style.panels(ax, 1, size, figsize, margin=1.1 * style.text_width(top) + 2.2)
    style.label_rows(ax, top[order])
    is_found = pvals.to_numpy()[order] < alpha
    style.colour_table(ax, scores.to_numpy()[order], is_found, alpha, "RdBu_r", "normalised enrichment score")
    ax.set_xticks(range(len(columns)), map(style.plain, columns), rotation=90, fontsize="small")
    return ax


def _draw_one(rows: pd.DataFrame, n_sets: int, alpha: float, ax: Axes | None, figsize: style.FigSize) -> Axes:
    top = rows.groupby("name", sort=False)["pval"].min().nsmallest(n_sets).index
    names = rows[rows["name"].isin(top)].drop_duplicates("name").sort_values("nes", ascending=False)["name"]
    height = 0.6 + style.rows_height(len(names), "Lower n_sets.")
    (ax,), entries = style.panels(ax, 1, (4, height), figsize, margin=1.1 * style.text_width(names)), {}
    rankings = rows.groupby("ranking", observed=True)
    for (ranking, found), marker, shift in zip(rankings, "oD", (-0.17, 0.17), strict=False):
        places = np.arange(len(names)) + shift * (len(rankings) > 1)
        found, colour = found.set_index("name").reindex(names), style.TEST_COLOURS[str(ranking)]
        faces = np.where(found["pval_adj"] < alpha, colour, "none")
        ax.scatter(found["nes"], places, 24, marker=marker, facecolors=faces, edgecolors=colour, zorder=3)
        entries[style.TEST_NAMES[str(ranking)]] = style.swatch(colour, marker)
    entries[f"adjusted p ≥ {alpha:g}"] = style.swatch(style.INK, markerfacecolor="none")
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.grid(axis="y", color=style.PALE)
    style.label_rows(ax, names)
    ax.set(xlabel="normalised enrichment score", title=title(rows))
    style.legend_below(ax, entries, ncols=3)
    return ax
