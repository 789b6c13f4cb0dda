"""One gene's counts against its four fits."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from scipy.special import betainc, pdtr

from variode._arrays import Floats, ratio
from variode._input.columns.covariates import have_covariates
from variode._input.columns.labels import read_labels
from variode._input.table import Data, open_table
from variode._results.selection import Label
from variode._results.store import read_params
from variode._results.zero_inflation import KIND
from variode.pl import _style as style
from variode.pl._cells import cells_labelled, dense_values, read_genes
from variode.pl._comparisons import candidates
from variode.pl._count_curves import group_fits
from variode.pl._genes import find_genes

_BARS = 24
_EXPOSURES = 500  # quantiles of the depth, over which the expected counts are averaged
# A zero-inflated fit often equals the plain one, which must still show beneath it.
_PLAIN: dict[str, Any] = {"linewidth": 3, "alpha": 0.7}
_INFLATED: dict[str, Any] = {"linewidth": 1.2, "linestyle": "--", "marker": "."}


def count_fit(
    adata: Data,
    gene: str,
    *,
    group: Label | None = None,
    key: str = "zero_inflation",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot a gene's histogram with what the four models expect, given each cell's depth.

    Coefficients are not stored, so with covariates these are the fits without them, and with `library_key` sections'
    rates are in the proportions of their counts per depth. All other parameters are those of :func:`count_curves`.

    Parameters
    ----------
    gene
        The gene's name.
    """
    table = open_table(adata, table_key)
    params = read_params(table, key, KIND)
    if params["covariates"] and group is not None:
        raise ValueError("With covariates, only the whole tissue's fits can be drawn. Leave out group=.")
    fits, name = group_fits(table, key, group, baseline=bool(params["covariates"]))
    fit = candidates(fits.iloc[find_genes(fits["gene"], gene)]).iloc[0]
    counts, exposure = _read_cells(table, key, fit, name)
    # Zeros have a bar of their own, and the last one takes the tail.
    step = max(int(np.ceil(np.quantile(counts, 0.99) / _BARS)), 1)
    tops = step * np.arange(max(np.ceil(np.quantile(counts, 0.99) / step), min(counts.max(), 3)) + 1)
    observed, places = np.bincount(tops.searchsorted(counts), minlength=len(tops) + 1), np.arange(len(tops) + 1)

    (ax,) = style.panels(ax, 1, (5.2, 3.6), figsize)
    entries: dict[str, Any] = {"observed": ax.bar(places, observed, color="#DDDDDD")}
    least = min(fit[f"aic_{model}"] for model in style.MODEL_NAMES)
    for model, label in style.MODEL_NAMES.items():
        expected = len(counts) * np.diff(_share_at_most(tops, exposure, fit, model), prepend=0, append=1)
        look = _INFLATED if f"pi_{model}" in fit else _PLAIN
        (line,) = ax.plot(places, expected, color=style.MODEL_COLOURS[model], **look)
        entries[f"{label} (ΔAIC {fit[f'aic_{model}'] - least:,.0f})"] = line
    ticks = places[: -1 - len(tops) // 10 : -(-len(tops) // 8)]
    ax.set_xticks([*ticks, len(tops)], [*(f"{top:.0f}" for top in tops[ticks]), f">{tops[-1]:.0f}"])
    ax.set(xlabel="count" if step == 1 else f"count (bars of {step}, up to the value shown)", ylabel="cells")
    notes = f" in {style.plain(name)}" * (name is not None) + ", without covariates" * bool(params["covariates"])
    ax.set(title=style.plain(gene) + notes, ylim=(0, None))
    style.legend(ax, entries, loc="best")
    return style.finish(ax, show)


def _read_cells(adata: AnnData, key: str, fit: pd.Series, group: str | None) -> tuple[Floats, Floats]:
    """Return the counts that were fitted, and the exposures of a few hundred cells that stand for them all."""
    params, read = read_params(adata, key, KIND), read_genes(adata, adata, key, KIND, [fit["gene"]])
    used, sections = read.used.copy(), np.zeros(adata.n_obs, dtype=np.intp)
    if params["groupby"] is not None:
        labels = read_labels(adata, params["groupby"], argument="groupby")
        used &= labels.codes >= 0 if group is None else cells_labelled(labels, group, params["groupby"])
    if params["library_key"] is not None:
        sections = read_labels(adata, params["library_key"], argument="library_key").codes
        used &= sections >= 0
    used &= have_covariates(adata, params["covariates"])
    counts, sections = dense_values(read)[0, used], sections[used]
    depth = read.depth[used] if params["offset"] else np.ones(len(counts))
    if not np.allclose([counts.mean(), fit["rate_poisson"] * depth.mean()], fit["mean"], rtol=1e-4):
        raise ValueError(
            "These are no longer the cells or the depths that were fitted. Run the test again; "
            "to keep the depths when genes are dropped, store them as obs['total_counts'] first."
        )
    exposure = depth * ratio(np.bincount(sections, counts), np.bincount(sections, depth))[sections]
    exposure = np.sort(exposure * depth.sum() / counts.sum())
    n = min(len(exposure), _EXPOSURES)
    return counts, exposure[((np.arange(n) + 0.5) * len(exposure) / n).astype(int)]


def _share_at_most(tops: Floats, exposure: Floats, fit: pd.Series, model: str) -> Floats:
    mean = fit[f"rate_{model}"] * exposure[:, None]
    theta, pi = fit.get(f"theta_{model}", np.inf), fit.get(f"pi_{model}", 0)
    shares = pdtr(tops, mean) if np.isinf(theta) else betainc(theta, tops + 1, theta / (theta + mean))
    return np.asarray(pi + (1 - pi) * shares.mean(axis=0))
