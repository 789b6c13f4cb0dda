"""Enriched gene sets."""

from os.path import commonprefix

import numpy as np
from matplotlib.axes import Axes

from variode import get
from variode._input.table import Data
from variode._results.selection import Label, Where
from variode.pl import _style as style
from variode.pl._comparisons import candidates, one_comparison, title


def gsea(
    adata: Data,
    group: Label | None = None,
    *,
    n_sets: int = 15,
    alpha: float = 0.05,
    where: Where = None,
    key: str = "gsea",
    table_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the top sets of :func:`variode.tl.gsea`, under the non-spatial ranking too if that was run.

    A dot is filled if its adjusted p-value is below `alpha`. A prefix of all names, such as `HALLMARK_`, is left out.
    All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    n_sets
        How many sets to show: those with the lowest p-value under either ranking.

    Returns
    -------
    The axes, unless the figure is shown.
    """
    if n_sets < 1:
        raise ValueError(f"n_sets must be at least 1; got {n_sets}.")
    rows = candidates(one_comparison(get.gsea_df(adata, group, key=key, table_key=table_key), where), "set")
    top = rows.groupby("term", sort=False)["pval"].min().nsmallest(n_sets).index
    terms = rows[rows["term"].isin(top)].drop_duplicates("term").sort_values("nes", ascending=False)["term"]
    prefix = commonprefix(rows["term"].tolist())
    names = [term[prefix.rfind("_") + 1 :] or term for term in terms] if len(terms) > 1 else list(terms)

    height = 0.6 + style.rows_height(len(terms), "Lower n_sets.")
    (ax,), entries = style.panels(ax, 1, (4, height), margin=1.1 * style.text_width(names)), {}
    rankings = rows.groupby("ranking", observed=True)
    for (ranking, found), marker, shift in zip(rankings, "oD", (-0.17, 0.17), strict=False):
        places = np.arange(len(terms)) + shift * (len(rankings) > 1)
        found, colour = found.set_index("term").reindex(terms), style.TEST_COLOURS[str(ranking)]
        faces = np.where(found["pval_adj"] < alpha, colour, "none")
        ax.scatter(found["nes"], places, 24, marker=marker, facecolors=faces, edgecolors=colour, zorder=3)
        entries[style.TEST_NAMES[str(ranking)]] = style.swatch(colour, marker)
    entries[f"adjusted p ≥ {alpha:g}"] = style.swatch(style.INK, markerfacecolor="none")
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.grid(axis="y", color="#EEEEEE")
    style.label_rows(ax, names)
    ax.set(xlabel="normalised enrichment score", title=title(rows))
    style.legend_below(ax, entries, ncols=3)
    return style.finish(ax, show)
