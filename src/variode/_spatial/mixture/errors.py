"""What errors in the proportions do to the rates. All genes share those errors, so the genes can measure them."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.mixture.rates import Counts, Design, dense, few_genes
from variode._trees import join_genes

# How far a type's share may be wrong on one side against the other, before the genes have spoken.
_PRIOR_SD = 0.15
# A gene counts for less the more standard errors it lies from the others, and for next to nothing at three times this.
_WIDTH = 2.0
# The second start, with a wide window, finds a large bias that the first would take for changes of single genes.
_WINDOWS = (np.ones(12), np.concatenate([np.geomspace(16, 1, 8), np.ones(8)]))
_MISFIT = 0.2  # share of a bias that may be wrong, since each gene weights the spots in its own way
_N_MARKERS = 3  # that measure one type's leak into another


class Bias(NamedTuple):
    """The false change of each type, as `slopes` (K, K) on a gene's rates, and their `covariance` (K, K, K)."""

    slopes: Floats
    covariance: Floats

    def of(self, rates: Floats) -> tuple[Floats, Floats]:
        """Return the false changes (K, G) of genes with these rates (K, G), and their variances."""
        bias = self.slopes @ rates
        return bias, np.maximum(((self.covariance @ rates) * rates).sum(axis=1), 0) + (_MISFIT * bias) ** 2


def fit_bias(changes: Floats, variances: Floats, rates: Floats, means: Floats, scatter: float) -> Bias:
    """Regress each type's `changes` (K, G) on all types' `rates`, following the bulk of the genes.

    If one side has more cells of type j than its proportions say, every gene seems to change in proportion to its rate
    in j. `scatter` is how much, of its rate, even an unchanged gene varies; it keeps any one gene from deciding.
    """
    seen = means > 0
    variances = variances + np.square(scatter * (np.maximum(rates, 0) + means))
    fits = []
    for change, error in zip(changes[:, seen], np.sqrt(variances[:, seen]), strict=True):
        tries = [_robust_fit(change / error, (rates[:, seen] / error).T, windows) for windows in _WINDOWS]
        fits.append(min(tries, key=lambda fit: fit[0])[1:])
    return Bias(*map(np.stack, zip(*fits, strict=True)))


def _robust_fit(values: Floats, design: Floats, windows: Floats) -> tuple[float, Floats, Floats]:
    """Descend Welsch's loss; every step lowers it, and the few left out would move the slopes within their error."""
    slopes, prior = np.zeros(design.shape[1]), np.eye(design.shape[1]) / _PRIOR_SD**2
    for window in windows:
        weights = np.exp(-np.square((values - design @ slopes) / (window * _WIDTH)) / 2)
        covariance = np.linalg.inv((design.T * weights) @ design + prior)
        slopes = covariance @ (design.T @ (weights * values))
    return float(_WIDTH**2 * (1 - weights).sum() + slopes @ prior @ slopes / 2), slopes, covariance


def measure_leaks(design: Design, counts: Counts) -> Floats:
    """Return (K, K): how much of the rate of type j (column) the fit may give to type k (row); NaN without markers.

    A gene that only j expresses would have the rate 0 in k. So the genes with the lowest ratio of the two rates show
    the leak: surely if that is negative, and at most if it is positive.
    """
    rates, errors = join_genes([_plain_fit(design, dense(part)) for part in few_genes(counts)])
    # Choosing by the ratio's upper bound keeps out the genes that are low by chance.
    is_clear = rates > 4 * errors
    bounds = ratio((rates + 2 * errors)[:, None], np.where(is_clear, rates - 2 * errors, 0)[None], np.inf)
    markers, kinds = np.argsort(bounds, axis=2, kind="stable")[:, :, :_N_MARKERS], np.arange(len(rates))
    found = is_clear[kinds[:, None], markers]
    taken, own = ((found * rates[rows, markers]).sum(axis=2) for rows in (kinds[:, None, None], kinds[:, None]))
    leaks = ratio(taken, own, np.nan)
    np.fill_diagonal(leaks, 0)
    return leaks


def _plain_fit(design: Design, counts: Floats) -> tuple[Floats, Floats]:
    """Return rates and their errors under weights that all genes share, since a marker's own would hide its leak."""
    rates = design.solver @ counts
    return rates, np.sqrt(design.solver**2 @ np.square((counts - design.columns @ rates) * design.unshrink[:, None]))


def leaked_share(changes: Floats, z: Floats, leaks: Floats) -> Floats:
    """Return the share of each type's change (K, G) that may have leaked from the clear changes of the others."""
    clear = changes * np.maximum(1 - ratio(np.array(4.0), z**2, 1.0), 0)
    leaked = np.maximum(leaks[:, :, None] * clear * np.sign(changes)[:, None], 0).sum(axis=1)
    return np.minimum(ratio(leaked, np.abs(changes)), 1)
