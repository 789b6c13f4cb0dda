"""The top markers of every comparison."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from variode import get
from variode._input.table import Data, open_table
from variode._input.values import check_gene_names
from variode.pl import _style as style
from variode.pl._comparisons import (
    Genes,
    Label,
    Where,
    candidates,
    comparisons,
    describe,
    effect_label,
    narrow,
    pick_genes,
    top_markers,
)

_FULL_DOT = 110  # in square points
_GENES_IN_ALL, _MOST_GENES = 40, 200


def dotplot(
    adata: Data,
    groups: Label | Sequence[Label] | None = None,
    *,
    genes: Genes = None,
    n_genes: int | None = None,
    alpha: float = 0.05,
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each comparison's top markers in all comparisons.

    A dot's area is the share of the group's cells with a count, its colour is the fold change, and it has a ring if
    the adjusted p-value is below `alpha`. All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    groups
        The groups whose comparisons to show; by default all.
    genes
        The genes to show; by default each comparison's `n_genes` discoveries at `alpha` with the largest lower 95%
        confidence bound of `log2fc`. If there are too few, the genes with the highest `z` follow.
    n_genes
        By default 5, or fewer if there are many comparisons.

    Returns
    -------
    The axes, unless the figure is shown.
    """
    adata = open_table(adata, table_key)
    check_gene_names(adata)
    table = narrow(get.spatial_de_df(adata, groups, key=key), where)
    tested = comparisons(candidates(table))
    height = style.rows_height(len(parts := comparisons(table)), "Choose fewer with groups= or where=.")
    if genes is None:
        n_genes = int(np.clip(_GENES_IN_ALL // len(tested), 1, 5)) if n_genes is None else n_genes
        genes = [gene for rows in tested for gene in top_markers(rows, n_genes, alpha)["gene"]]
    names = pick_genes(parts[0], genes, 0)["gene"].tolist()
    if len(names) > _MOST_GENES:
        raise ValueError(f"That would be {len(names)} genes; the limit is {_MOST_GENES}. Lower n_genes, or name fewer.")
    dots = pd.concat(
        rows[rows["gene"].isin(names)].assign(x=lambda rows: pd.Index(names).get_indexer(rows["gene"]), y=number)
        for number, rows in enumerate(parts)
    ).dropna(subset="log2fc")
    labels = [" ".join(describe(rows, brief=True)) for rows in parts]

    size = (max(0.21 * len(names), 1.5), max(height - 0.8, 2.4) + style.text_width(names))
    (ax,) = style.panels(ax, 1, size, margin=style.text_width(labels) + 2.4)
    limit = np.quantile(dots["log2fc"].abs(), 0.98) if len(dots) else 1
    # Sparse data would otherwise have only specks.
    full = min(np.ceil(np.max(dots["pct_group"].to_numpy(), initial=0.01) * 5) / 5, 1)
    painted = ax.scatter(
        dots["x"],
        dots["y"],
        s=_FULL_DOT * dots["pct_group"] / full,
        c=dots["log2fc"],
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        edgecolors=np.where(dots["pval_adj"] < alpha, style.INK, "#DDDDDD").tolist(),
        linewidths=0.7,
    )
    style.label_rows(ax, labels)
    ax.set_xticks(range(len(names)), map(style.plain, names), rotation=90, fontsize="small")
    ax.set_xlim(-0.7, len(names) - 0.3)
    entries = {
        f"{share * full:.0%}": style.swatch(style.GREY, markersize=np.sqrt(_FULL_DOT * share), markeredgewidth=0)
        for share in (0.25, 0.5, 1)
    }
    entries[f"adjusted p < {alpha:g}"] = style.swatch(style.INK, markerfacecolor="none", markersize=8)
    style.legend(ax, entries, beside=True, title="cells with a count")
    width, height = np.array(ax.bbox.size) / ax.figure.dpi
    place = ax.inset_axes((1 + 0.2 / width, 0.02, 1.1 / width, 0.1 / height))
    ax.figure.colorbar(painted, cax=place, orientation="horizontal", extend="both").ax.tick_params(labelsize="small")
    place.set_title(effect_label(table), fontsize="small")
    return style.finish(ax, show)
