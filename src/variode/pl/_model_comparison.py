"""The spatial model beside the non-spatial one."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from variode import get
from variode._input.table import Data, as_keys, open_table
from variode._results.selection import Where
from variode._results.store import read_params
from variode.pl import _style as style
from variode.pl._comparisons import candidates, evidence

_MOST_TRENDS = 48
_TREND_BINS = 12


def model_preference(
    adata: Data,
    *,
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the share of tests in which the spatial model has the lower AIC, for high and for low expression.

    There is a pair of bars for each stratum of `within` (test with ``within="sample"`` for sections), or else for each
    group. Expression is high if the share of cells with a count is above that pair's median. The parameters are
    those of :func:`volcano`.
    """
    tests, by = _tests(open_table(adata, table_key), key, where, ["aic_spatial", "aic_nonspatial", "pct_group"])
    with_count = tests["pct_group"] * tests["n_group"] + tests["pct_reference"] * tests["n_reference"]
    detected = (with_count / (tests["n_group"] + tests["n_reference"])).round(9)
    is_high = detected > detected.groupby(tests[by], observed=True).transform("median")
    prefers = tests["aic_spatial"] < tests["aic_nonspatial"]
    shares = prefers.groupby([tests[by], is_high], observed=True).mean().unstack().reindex(columns=[True, False])

    height = 0.5 + style.rows_height(len(shares), "Choose fewer with where=.") + 0.08 * len(shares)
    (ax,) = style.panels(ax, 1, (4, height), figsize, margin=style.text_width(shares.index))
    bars = {"high expression": (True, -0.2, style.BLUE), "low expression": (False, 0.2, "#9ECAE1")}
    entries = {
        name: ax.barh(np.arange(len(shares)) + shift, shares[level].to_numpy(), 0.4, color=colour)
        for name, (level, shift, colour) in bars.items()
    }
    style.label_rows(ax, shares.index)
    ax.set(xlim=(0, 1), xlabel="tests that favour the spatial model (AIC)")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    style.legend_below(ax, entries, ncols=2)
    return style.finish(ax, show)


def pvalue_comparison(
    adata: Data,
    *,
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the spatial test's p-values against the non-spatial one's, with the share that grew.

    A running median is drawn for each stratum of `within` (test with ``within="sample"`` for sections), or else for
    each group. Both axes are logarithmic above about 1. The parameters are those of :func:`volcano`.
    """
    table = open_table(adata, table_key)
    tests, by = _tests(table, key, where, ["z", "z_nonspatial"])
    points = pd.DataFrame({"x": evidence(tests["z_nonspatial"]), "y": evidence(tests["z"])}, tests.index).clip(lower=0)
    parts = dict(list(points.groupby(tests[by], observed=True)))
    parts = parts if len(parts) <= _MOST_TRENDS else {"all": points}
    column = as_keys(read_params(table, key)["within" if by == "within" else "groupby"])
    colours = style.category_colours(table, next(iter(column), None), list(parts))

    margin = style.legend_width([f"{name} (100%)" for name in parts]) + 0.4
    (ax,), entries = style.panels(ax, 1, (4.4, 4.2), figsize, margin=margin), {}
    top = 1.05 * max(float(points.to_numpy().max()), 1)
    # Points that would fall on one pixel are drawn once.
    pixels = (np.log1p(points) / np.log1p(top) * 600).astype(int) @ [601, 1]
    distinct = points[~pixels.duplicated()]
    style.scatter(ax, distinct["x"], distinct["y"], style.GREY)
    for (name, part), colour in zip(parts.items(), colours, strict=True):
        bins = part.groupby((np.log1p(part["x"]) / np.log1p(top) * _TREND_BINS).astype(int))
        medians = bins.median()[bins.size() >= 5]
        (line,) = ax.plot(medians["x"], medians["y"], color=colour, label=name)
        entries[f"{name} ({_share_grown(part):.0%})"] = line
    ax.plot([0, top], [0, top], color=style.INK, linewidth=0.8, linestyle="--")
    ticks = (0, 1, 3, 10, 30, 100, 300) if top < 1000 else (0, 10, 100, 1000, 10_000, 100_000)
    for set_scale, axis in ((ax.set_xscale, ax.xaxis), (ax.set_yscale, ax.yaxis)):
        set_scale("function", functions=(lambda value: np.log1p(np.maximum(value, -0.5)), np.expm1))
        axis.set_ticks(ticks)
    ax.set(xlim=(0, top), ylim=(0, top), xlabel="non-spatial −log₁₀ p", ylabel="spatial −log₁₀ p")
    ax.set_title(f"p grew in {_share_grown(points):.0%} of {len(points):,} tests")
    style.legend(ax, entries, beside=True, title="median (share that grew)")
    return style.finish(ax, show)


def _tests(adata: AnnData, key: str, where: Where, needed: list[str]) -> tuple[pd.DataFrame, str]:
    """Return the tests that have both models, and the column to split them by."""
    tests = candidates(get.spatial_de_df(adata, where=where, key=key))
    is_known = tests.reindex(columns=needed).notna()
    tests = tests[is_known.all(axis=1)]
    if tests.empty:
        raise ValueError(
            f"key={key!r} has no {is_known.sum().idxmin()!s}, as with conditions. Plot a test of genes in domains."
        )
    return tests, "within" if "within" in tests else "group"


def _share_grown(points: pd.DataFrame) -> float:
    return float((points["y"] < points["x"]).mean())
