"""What clusters or covariates do to the number of overdispersed and zero-inflated genes."""

import numpy as np
from matplotlib.axes import Axes

from variode import get
from variode._input.table import Data, open_table
from variode.pl import _style as style

_SCOPES = {
    "tissue": ("whole tissue", style.GREEN),
    "group": ("groups", style.BLUE),
    "shuffled": ("shuffled groups", style.ORANGE),
}
_MEASURES = {f"best_{model}": f"prefers {name}" for model, name in style.MODEL_NAMES.items()}
_MEASURES |= {f"significant_{test}": name for test, name in style.COUNT_TEST_NAMES.items()}


def count_ratios(
    adata: Data,
    *,
    against: str | None = None,
    alpha: float = 0.05,
    key: str = "zero_inflation",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the ratios of :func:`variode.get.zero_inflation_ratios`: a dot for each group, and a bar at their median.

    The axis is logarithmic above 0.1. All other parameters are those of :func:`count_models`.

    Parameters
    ----------
    against
        The `key_added` of another run, as the "before".
    """
    ratios = get.zero_inflation_ratios(open_table(adata, table_key), key=key, against=against, alpha=alpha)
    scopes = [scope for scope in _SCOPES if (ratios["scope"] == scope).any()]
    ratios = ratios.assign(row=ratios["measure"].map({name: row for row, name in enumerate(_MEASURES)}).astype(float))
    (ax,), entries = style.panels(ax, 1, (6, 4.4), figsize), {}
    for number, scope in enumerate(scopes):
        (name, colour), rows = _SCOPES[scope], ratios[ratios["scope"] == scope]
        shift, medians = 0.28 * (number - (len(scopes) - 1) / 2), rows.drop_duplicates("measure")
        style.scatter(ax, rows["ratio"], rows["row"] + shift, colour, alpha=0.7, markersize=5, label=scope)
        if len(rows) > len(medians):
            ax.plot(medians["median_ratio"], medians["row"] + shift, "|", color=style.INK, ms=9, mew=1.5)
        entries[name] = style.swatch(colour)
    if "group" in scopes:
        entries["median"] = style.swatch(style.INK, "|")
    for row in ratios.groupby("row")["before"].max().loc[lambda most: most == 0].index:
        ax.text(0.02, row, "none before", va="center", color="grey", fontsize="small")
    ax.axvline(1, color=style.GREY, linewidth=0.8, zorder=0)
    ax.hlines(np.arange(1, len(_MEASURES)) - 0.5, 0, 1, style.PALE, transform=ax.get_yaxis_transform(), linewidth=0.8)
    ax.set_xscale("symlog", linthresh=0.1, linscale=0.5)
    ax.set_xticks([0, 0.1, 0.3, 1, 3, 10, 30, 100, 1000])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlim=(-0.01, 1.3 * np.nanmax([1, *ratios["ratio"]])), xlabel="genes after over genes before")
    style.label_rows(ax, _MEASURES.values())
    style.legend_below(ax, entries, ncols=4)
    return style.finish(ax, show)
