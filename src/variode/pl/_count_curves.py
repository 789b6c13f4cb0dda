"""Zero share and variance against the mean."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from variode import get
from variode._counts.curves import variance_curve, zero_curve
from variode._input.table import Data, open_table
from variode._results.selection import Label
from variode.pl import _style as style
from variode.pl._comparisons import candidates


def count_curves(
    adata: Data,
    group: Label | None = None,
    *,
    key: str = "zero_inflation",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Plot each gene's share of zeros, and its variance, against its mean, with the Poisson and NB curves.

    All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    group
        A label of the test's `groupby`; by default the whole tissue.
    key
        The `key_added` of :func:`variode.tl.zero_inflation_test`.

    Returns
    -------
    Unless the figure is shown, the two axes.
    """
    table = open_table(adata, table_key)
    fits, name = group_fits(table, key, group)
    genes, summary = candidates(fits), get.zero_inflation_summary(table, key=key)
    fitted = summary.iloc[0] if name is None else summary[summary["group"] == name].iloc[0]
    means = np.geomspace(genes["mean"].min(), genes["mean"].max(), 200)
    axes = style.panels(ax, 2, (3.8, 3.4), figsize)
    curves = (("zero_fraction", "zeros", zero_curve), ("variance", "variance", variance_curve))
    for panel, (column, kind, curve) in zip(axes, curves, strict=True):
        theta = fitted[f"phi_{kind}"]
        style.scatter(panel, genes["mean"], genes[column], style.GREY)
        entries = {
            label: panel.plot(means, curve(means, value), color=style.MODEL_COLOURS[model])[0]
            for model, label, value in (("poisson", "Poisson", np.inf), ("nb", f"NB, θ = {theta:.3g}", theta))
        }
        panel.set(xscale="log", xlabel="mean count", title="" if name is None else style.plain(name))
        style.legend(panel, entries, loc="upper left" if kind == "variance" else "lower left")
    axes[0].set(ylabel="share of zeros", ylim=(-0.03, 1.03))
    axes[1].set(ylabel="variance", yscale="log")
    return style.finish(axes, show)


def group_fits(
    adata: AnnData, key: str, group: Label | None, *, baseline: bool = False
) -> tuple[pd.DataFrame, str | None]:
    """Return the rows of `group` and its stored name; without a group, the whole tissue's rows and `None`."""
    fits = get.zero_inflation_df(adata, group, key=key, baseline=baseline)
    if fits.empty:
        raise ValueError("None of the fitted genes is left in this object. Plot before dropping them.")
    if "group" not in fits:
        return fits, None
    name = fits["group"].iloc[0]
    return fits[fits["group"] == name], None if group is None else name
