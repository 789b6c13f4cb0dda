"""Count models across genes, for groups or data sets side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from variode import get
from variode._input.table import Data, open_table
from variode.pl import _style as style

_CURE = "Test fewer groups, or pass fewer data sets."
_TEST_SYMBOLS = ((style.BLUE, "o"), (style.GREEN, "s"), (style.ORANGE, "^"), (style.PINK, "D"), (style.INK, "x"))


def count_models(
    adata: Data,
    *,
    alpha: float = 0.05,
    key: str = "zero_inflation",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Plot the shares of genes that prefer each model and that are significant in each test, in the tissue and groups.

    All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    alpha
        The adjusted p-value below which a test is significant.
    key
        The `key_added` of :func:`variode.tl.zero_inflation_test`.

    Returns
    -------
    Unless the figure is shown, the two axes.
    """
    summary = _summary(adata, table_key, key, alpha)
    size = (3.7, 0.7 + style.rows_height(len(summary), _CURE))
    axes = style.panels(ax, 2, size, figsize, margin=style.text_width(summary.index))
    _draw_shares(axes, summary)
    return style.finish(axes, show)


def count_datasets(
    datasets: Mapping[str, AnnData] | Data,
    *,
    alpha: float = 0.05,
    key: str = "zero_inflation",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Set data sets or sections side by side: the panels of :func:`count_models`, overdispersion, and zeros by depth.

    All other parameters are those of :func:`count_models`.

    Parameters
    ----------
    datasets
        Tested objects by name; or one object whose groups to compare, as after ``groupby="sample"``.

    Returns
    -------
    Unless the figure is shown, the four axes.
    """
    if isinstance(datasets, Mapping):
        if not datasets:
            raise ValueError("datasets is empty. Pass tested objects by name, as {'cortex': adata}.")
        summary = pd.DataFrame({name: _summary(one, table_key, key, alpha).iloc[0] for name, one in datasets.items()})
        summary = summary.T.infer_objects()
    else:
        summary = _summary(datasets, table_key, key, alpha)
        summary = summary.iloc[1:] if len(summary) > 1 else summary
    size = (4, 0.8 + style.rows_height(len(summary), _CURE))
    axes = style.panels(ax, 4, size, figsize, n_cols=2, margin=style.text_width(summary.index))
    _draw_shares(axes[:2], summary)
    axes[2].barh(range(len(summary)), summary["share_variance_above_mean"], color=style.BLUE)
    _share_axis(axes[2], summary, "genes with variance above the mean")

    depth, zeros, panel = summary["median_depth"], summary["zero_fraction"], axes[3]
    style.scatter(panel, depth, zeros, style.BLUE, markersize=6)
    panel.set(xscale="log", xlabel="median depth", ylabel="share of zeros")
    style.label_points(panel, depth, zeros, summary.index)
    style.number_log_axis(panel)
    return style.finish(axes, show)


def _summary(adata: Any, table_key: str | None, key: str, alpha: float) -> pd.DataFrame:
    summary = get.zero_inflation_summary(open_table(adata, table_key), key=key, alpha=alpha)
    return summary[summary["scope"].isin(["tissue", "group"])].set_index("group")


def _draw_shares(axes: list[Axes], summary: pd.DataFrame) -> None:
    rows, left, models = np.arange(len(summary)), np.zeros(len(summary)), {}
    for model, name in style.MODEL_NAMES.items():
        shares = summary[f"share_best_{model}"].to_numpy()
        models[name] = axes[0].barh(rows, shares, left=left, color=style.MODEL_COLOURS[model])
        left = left + shares
    _share_axis(axes[0], summary, "genes that prefer the model (AIC)")
    style.legend_below(axes[0], models, ncols=4)

    tests, shifts = {}, np.linspace(-0.22, 0.22, len(_TEST_SYMBOLS))
    for (test, name), (colour, marker), shift in zip(
        style.COUNT_TEST_NAMES.items(), _TEST_SYMBOLS, shifts, strict=True
    ):
        if np.isfinite(shares := summary[f"share_significant_{test}"].to_numpy()).any():
            (tests[name],) = axes[1].plot(shares, rows + shift, marker, color=colour, ms=4.5, clip_on=False)
    axes[1].hlines(rows[1:] - 0.5, 0, 1, color=style.PALE, linewidth=0.8)
    _share_axis(axes[1], summary, "genes significant in the test")
    axes[1].set_xlim(0, min(1, 1.1 * max(np.nanmax(summary.filter(like="share_significant").to_numpy()), 0.05)))
    axes[1].tick_params(labelleft=False)
    style.legend_below(axes[1], tests, ncols=2)


def _share_axis(ax: Axes, summary: pd.DataFrame, label: str) -> None:
    style.label_rows(ax, summary.index)
    ax.set(xlim=(0, 1), xlabel=label)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="x", steps=[1, 2, 5, 10])
