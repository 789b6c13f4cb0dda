"""Expression along a gradient."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from variode import get
from variode._arrays import Floats
from variode._diagnostics.profiles import mean_level, profile
from variode._input.table import Data
from variode._results.selection import Label, Where, label_columns, rows_where
from variode._results.verdicts import effect_column
from variode.pl import _style as style
from variode.pl._cells import ShownCells
from variode.pl._comparisons import gene_title, in_stratum
from variode.pl._genes import Genes
from variode.pl._tests import Direction, Tests

_NORMAL_95 = 1.96
_CURVE_POINTS = 100


def trend(
    adata: Data,
    genes: Genes = None,
    *,
    group: Label | None = None,
    n_genes: int = 4,
    n_bins: int = 20,
    direction: Direction = None,
    where: Where = None,
    gene_symbols: str | None = None,
    key: str = "spatial_trend",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Plot expression along the predictor of :func:`variode.tl.spatial_trend`, with the fitted curve and its band.

    Points are counts per depth, with each section's baseline taken out and no adjustment for covariates. They are open
    where fewer than half of the sections reach. With `condition_key`, each condition has points and no curve.
    :func:`markers` maps the same genes. All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    genes
        The genes to show; by default the first `n_genes` of those that rise and those that fall, in turn.
    group
        If `along` was a table, the column to follow. Its curve is adjusted for the others, and the points are not.
    n_bins
        Number of points, each of about as many cells.

    Returns
    -------
    Unless the figure is shown, the axes, one per gene.
    """
    if n_bins < 2:
        raise ValueError(f"n_bins must be at least 2; got {n_bins}.")
    tests = Tests(adata, group, where=where, gene_symbols=gene_symbols, key=key, table_key=table_key)
    if not tests.is_trend:
        raise ValueError(f"key={key!r} compares groups. Run vd.tl.spatial_trend, or use vd.pl.markers.")
    shown = tests.pick(genes, n_genes, direction)
    cells = ShownCells(tests, shown["gene"])
    study, (bin_of, centres) = cells.study, cells.bins(n_bins)
    names, colours, series_of = ["observed"], [style.BLUE], np.zeros_like(bin_of)
    if study.conditions is not None:
        names, series_of = list(study.conditions.names), study.conditions.codes
        colours = style.category_colours(tests.adata, tests.params["condition_key"], names)
    totals, depth, (samples, bins, series) = cells.totals(study.samples.codes, bin_of, series_of)
    to_axis = np.asarray if cells.is_signed else np.exp2

    axes = style.panels(ax, len(shown), (2.9, 2.9), figsize, margin=style.legend_width(names) + 0.8)
    entries: dict[str, Artist] = {}
    for code in np.unique(series):
        parts = series == code
        levels = profile(totals[:, parts], depth[parts], samples[parts], bins[parts], is_signed=cells.is_signed)
        n_sections = np.bincount(bins[parts])
        x, is_sparse = centres[: len(n_sections)], (n_sections > 0) & (n_sections < len(set(samples[parts])) / 2)
        for panel, y in zip(axes, to_axis(levels), strict=True):
            (entries[names[code]],) = panel.plot(x, y, "o", ms=4, color=colours[code])
            if is_sparse.any():
                (entries["in few sections"],) = panel.plot(
                    x[is_sparse], y[is_sparse], "o", ms=4, mfc="w", c=colours[code]
                )
    if study.conditions is None:
        x = np.linspace(centres[0], centres[-1], _CURVE_POINTS)
        curves, errors = _curves(tests, shown, x, centres.mean())
        # The fit gives a shape and no level, so it is shifted to the points' mean.
        at_points = np.array([np.interp(centres, x, curve) for curve in curves])
        level = mean_level(at_points, np.bincount(bins, depth).astype(float), is_signed=cells.is_signed)
        for panel, curve, reach in zip(axes, curves - level[:, None], _NORMAL_95 * errors, strict=True):
            if np.isfinite(reach).all():
                (entries["fitted"],) = panel.plot(x, to_axis(curve), color=style.INK)
                band = to_axis([curve - reach, curve + reach])
                entries["95% band"] = panel.fill_between(x, *band, color=style.GREY, alpha=0.4, linewidth=0)
    for panel, row in zip(axes, shown.itertuples(), strict=True):
        panel.axhline(float(to_axis(0)), color=style.GREY, linewidth=0.8, zorder=0)
        panel.set_xlabel(style.plain(tests.predictor))
        panel.set_title(gene_title(row), fontsize="medium")
        if not cells.is_signed:
            # The band of a curve near zero is very wide on the log scale, and must not set the axis.
            highest = np.nanmax(np.concatenate([np.asarray(line.get_ydata(), dtype=float) for line in panel.lines]))
            panel.set_ylim(0, min(panel.get_ylim()[1], 1.6 * highest))
    axes[0].set_ylabel(in_stratum("value less its mean" if cells.is_signed else "expression over its mean", shown))
    style.legend(axes[-1], entries, beside=True)
    return style.finish(axes, show)


def _curves(tests: Tests, shown: pd.DataFrame, x: Floats, centre: float) -> tuple[Floats, Floats]:
    """Return each gene's fitted effect at `x`, and its standard error. A straight line passes 0 at the `centre`."""
    if tests.effect is not None:
        return np.outer(shown[tests.effect], x - centre), np.outer(shown[f"{tests.effect}_se"], abs(x - centre))
    points = get.trend_curves_df(tests.adata, shown["gene"].tolist(), key=tests.key)
    points = points[rows_where(points, {name: shown[name].iloc[0] for name in label_columns(points)})]
    effect, curves = effect_column(points.columns), [points[points["gene"] == gene] for gene in shown["gene"]]
    heights, errors = ([np.interp(x, one["along"], one[name]) for one in curves] for name in (effect, f"{effect}_se"))
    return np.array(heights), np.array(errors)
