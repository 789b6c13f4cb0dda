"""Conditions, with a point for each replicate."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from variode._arrays import Floats
from variode._input.columns.labels import read_labels
from variode.pl import _style as style
from variode.pl._comparisons import gene_title, in_stratum, interval
from variode.pl._tests import Tests

_MOST_COLUMNS = 8  # of a formula's settings; more are a measurement, or a term for each patient
_SPREAD = 0.18  # of the points about their column, in columns


def draw_replicates(
    tests: Tests, shown: pd.DataFrame, levels: pd.DataFrame, ax: style.Panels, figsize: style.FigSize
) -> list[Axes]:
    """Draw a panel for each gene `shown`, from its rows of :func:`variode.get.section_effects_df`."""
    units = levels[levels["gene"] == shown["gene"].iloc[0]].reset_index(drop=True)
    names, x = _places(units, shown.iloc[0])
    conditions = read_labels(tests.adata, tests.predictor, argument="groupby").names
    palette = dict(zip(conditions, style.category_colours(tests.adata, tests.predictor, conditions), strict=True))
    colours = [palette.get(level, style.GREY) for level in units["level"]] if names else style.BLUE
    quantity, label = ("mean", "mean value") if "mean" in levels else ("log2_rate", "log₂ expression over its mean")

    width = max(2.3, 0.5 * len(names))
    is_upright = bool(names) and style.text_width(names) > (width - 0.6) / len(names)
    axes = style.panels(
        ax, len(shown), (width, 3.2 + is_upright * style.text_width(names)), figsize, n_cols=6, margin=0.5
    )
    for panel, row in zip(axes, shown.itertuples(), strict=True):
        y = levels.loc[levels["gene"] == row.gene, quantity].to_numpy()
        panel.scatter(x, y, 26, colours, edgecolors="white", linewidths=0.5, zorder=3)
        for places in units.groupby("replicate", observed=True).indices.values():
            if len(places) > 1:
                along = places[np.argsort(x[places])]
                panel.plot(x[along], y[along], color=style.GREY, linewidth=0.8)
        if names:
            means = pd.Series(y).groupby(x.round()).mean()
            panel.hlines(means, means.index - 1.5 * _SPREAD, means.index + 1.5 * _SPREAD, color=style.INK, zorder=4)
            panel.set_xticks(range(len(names)), [style.plain(name) for name in names], rotation=90 * is_upright)
            panel.set_xlim(-0.6, len(names) - 0.4)
        panel.set_title(gene_title(row) + _effect_line(tests, row), fontsize="medium")
        panel.set_xlabel("" if names else style.plain(tests.predictor))
    axes[0].set_ylabel(in_stratum(label, shown))
    return axes


def _places(units: pd.DataFrame, labels: pd.Series) -> tuple[list[str], Floats]:
    """Return the names of the columns, none along a measurement, and each unit's place."""
    has_settings = "setting" in units and units["setting"].nunique() <= min(_MOST_COLUMNS, len(units) - 1)
    column = units["setting" if has_settings else "level"].astype(str)
    numbers = pd.to_numeric(column, errors="coerce")
    if numbers.notna().all() and column.nunique() > _MOST_COLUMNS:
        return [], numbers.to_numpy(dtype=float)
    order = np.lexsort((column, numbers, units["level"] == labels["group"], units["level"] != labels["reference"]))
    names = list(dict.fromkeys(column.iloc[order]))
    by_name = column.groupby(column)
    spread = (by_name.cumcount() + 0.5) / by_name.transform("size") * 2 - 1
    return names, np.asarray(pd.Index(names).get_indexer(pd.Index(column)) + _SPREAD * spread)


def _effect_line(tests: Tests, row: Any) -> str:
    estimate, reach = interval(row, str(tests.effect))
    name = "log₂ FC" if tests.effect == "log2fc" else "difference"
    return f"\n{name} {estimate:.2g} ± {reach:.2g}".replace("-", "−") if np.isfinite(reach) else ""
