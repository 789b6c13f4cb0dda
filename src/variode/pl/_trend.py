"""Expression along a gradient."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from variode import get
from variode._arrays import Floats
from variode._diagnostics.profiles import expected_totals, profile
from variode._input.table import Data
from variode._results.selection import Label, Where, effect_column, label_columns, rows_where
from variode.pl import _style as style
from variode.pl._cells import ShownCells
from variode.pl._comparisons import describe, gene_title
from variode.pl._genes import Genes
from variode.pl._tests import Direction, Tests

_NORMAL_95 = 1.96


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
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Plot expression along the predictor of :func:`variode.tl.spatial_trend`, with the fitted curve and its band.

    Points are counts over those expected from depth and each section's mean, with no adjustment for covariates. With
    `condition_key`, each condition has its own points and no curve. All other parameters are those of :func:`volcano`.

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
    study, (bin_of, centres) = cells.study, cells.stretches(n_bins)
    names, colours, series_of = ["observed"], [style.BLUE], np.zeros_like(bin_of)
    if study.conditions is not None:
        names, series_of = list(study.conditions.names), study.conditions.codes
        colours = style.category_colours(tests.adata, tests.params["condition_key"], names)
    totals, depth, (samples, bins, series) = cells.totals(study.samples.codes, bin_of, series_of)

    def heights(values: Floats, parts: np.ndarray) -> Floats:
        levels = profile(values[:, parts], depth[parts], samples[parts], bins[parts], is_signed=cells.is_signed)
        return levels if cells.is_signed else np.exp2(levels)

    axes = style.panels(ax, len(shown), (2.9, 2.9), margin=style.legend_width(names) + 0.4)
    entries: dict[str, Artist] = {}
    for code in np.unique(series):
        for panel, points in zip(axes, heights(totals, series == code), strict=True):
            (entries[names[code]],) = panel.plot(centres[: len(points)], points, "o", ms=4, c=colours[code])
    if study.conditions is None:
        curves, errors = _curves(tests, shown, centres)
        fitted = expected_totals(curves[:, bins], totals, depth, samples, is_signed=cells.is_signed)
        for panel, line, reach in zip(axes, heights(fitted, series == 0), _NORMAL_95 * errors, strict=True):
            if np.isfinite(reach).all():
                band = (line - reach, line + reach) if cells.is_signed else line * np.exp2([-reach, reach])
                (entries["fitted"],) = panel.plot(centres, line, color=style.INK)
                entries["95% band"] = panel.fill_between(centres, *band, color=style.GREY, alpha=0.4, linewidth=0)
    for panel, row in zip(axes, shown.itertuples(), strict=True):
        panel.axhline(0 if cells.is_signed else 1, color=style.GREY, linewidth=0.8, zorder=0)
        panel.set_xlabel(style.plain(tests.predictor))
        if (
            not cells.is_signed
        ):  # where a curve nears zero, its band is wide on the log scale, and must not set the axis
            highest = np.nanmax(np.concatenate([np.asarray(line.get_ydata(), dtype=float) for line in panel.lines]))
            panel.set_ylim(0, min(panel.get_ylim()[1], 1.6 * highest))
        panel.set_title(gene_title(row), fontsize="medium")
    quantity = "value less its mean" if cells.is_signed else "expression over its mean"
    place = [style.plain(phrase) for phrase in describe(shown.iloc[0]) if phrase.startswith("in ")]
    axes[0].set_ylabel("\n".join([quantity, *place]))
    style.legend(axes[-1], entries, beside=True)
    return style.finish(axes, show)


def _curves(tests: Tests, shown: pd.DataFrame, x: Floats) -> tuple[Floats, Floats]:
    """Return each gene's fitted effect at `x`, about its mean, and the standard error."""
    if tests.effect is not None:
        return np.outer(shown[tests.effect], x - x.mean()), np.outer(shown[f"{tests.effect}_se"], abs(x - x.mean()))
    points = get.trend_curves_df(tests.adata, shown["gene"].tolist(), key=tests.key)
    points = points[rows_where(points, {name: shown[name].iloc[0] for name in label_columns(points)})]
    effect, genes = effect_column(points.columns), [points[points["gene"] == gene] for gene in shown["gene"]]
    heights, errors = ([np.interp(x, own["along"], own[name]) for own in genes] for name in (effect, f"{effect}_se"))
    return np.array(heights), np.array(errors)
