"""Expression along a gradient."""

import numpy as np
from matplotlib.axes import Axes

from variode import get
from variode._arrays import Floats, Indices, ratio, renumber
from variode._input.question import read_trend
from variode._input.table import Data, open_table
from variode._results.store import read_params
from variode.pl import _style as style
from variode.pl._cells import read_counts, read_stratum
from variode.pl._comparisons import Genes, Where, gene_title, one_comparison, pick_genes


def trend(
    adata: Data,
    genes: Genes = None,
    *,
    n_genes: int = 4,
    n_bins: int = 20,
    where: Where = None,
    key: str = "spatial_trend",
    table_key: str | None = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Plot expression along the predictor of :func:`variode.tl.spatial_trend`, with the fitted slope.

    Points are counts over those expected from depth and each section's mean, with no adjustment for covariates. With
    `condition_key`, each condition has its own points and no slope. All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    genes
        The genes to show; by default the `n_genes` with the strongest trend in either direction.
    n_bins
        Number of points, each of about as many cells.

    Returns
    -------
    Unless the figure is shown, the axes, one per gene.
    """
    table = open_table(adata, table_key)
    params = read_params(table, key)
    if params["groupby"] is not None:
        raise ValueError(f"key={key!r} compares groups. Run vd.tl.spatial_trend, or use vd.pl.markers.")
    if n_bins < 2:
        raise ValueError(f"n_bins must be at least 2; got {n_bins}.")
    rows = one_comparison(get.spatial_de_df(table, key=key), where)
    shown, along = pick_genes(rows, genes, n_genes, either_sign=True), read_trend(table, params["along"])
    (study, cells), counts = read_stratum(table, params, rows), read_counts(table, params, shown["gene"])
    cells &= counts.used & along.known
    series = {"observed": (cells, style.BLUE)}
    if (conditions := study.conditions) is not None:
        colours = style.category_colours(table, params["condition_key"], conditions.names)
        series = {name: (cells & (conditions.codes == i), colours[i]) for i, name in enumerate(conditions.names)}

    axes, entries = style.panels(ax, len(shown), (2.9, 2.9), margin=style.legend_width(list(series)) + 0.3), {}
    for name, (chosen, colour) in series.items():
        if not chosen.any():
            continue
        x, depth, samples = along.values[chosen], counts.depth[chosen], study.samples.codes[chosen]
        bins = renumber(np.quantile(x, np.arange(1, n_bins) / n_bins).searchsorted(x))[1]
        centres = np.bincount(bins, x * depth) / np.bincount(bins, depth)
        for panel, row, values in zip(axes, shown.itertuples(), counts.values[:, chosen], strict=True):
            flat = _expected(values, depth, samples, bins)
            (entries[name],) = panel.plot(centres, ratio(np.bincount(bins, values), flat, np.nan), "o", ms=4, c=colour)
            if conditions is None and np.isfinite(row.log2fc):
                sloped = _expected(values, depth * np.exp2(row.log2fc * (x - x.mean())), samples, bins)
                (entries["fitted"],) = panel.plot(centres, ratio(sloped, flat, np.nan), color=style.INK)
    for panel, row in zip(axes, shown.itertuples(), strict=True):
        panel.axhline(1, color=style.GREY, linewidth=0.8, zorder=0)
        panel.set(xlabel=style.plain(along.key), ylim=(0, None))
        panel.set_title(gene_title(row), fontsize="medium")
    axes[0].set_ylabel(
        "expression over its mean" + f"\nin {style.plain(rows.iloc[0].get('within'))}" * ("within" in rows)
    )
    style.legend(axes[-1], entries, beside=True)
    return style.finish(axes, show)


def _expected(values: Floats, weights: Floats, samples: Indices, bins: Indices) -> Floats:
    """Share each sample's total among its cells by weight, and add the shares up by bin."""
    return np.bincount(bins, weights * ratio(np.bincount(samples, values), np.bincount(samples, weights))[samples])
