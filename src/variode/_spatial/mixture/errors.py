"""What errors in the proportions do to the rates. All genes share those errors, so the genes can measure them."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.mixture.rates import CountArray, Design, dense, few_genes
from variode._trees import join_genes, stack

# Prior standard deviation of the error in a type's share on one side, relative to the other.
_PRIOR_SD = 0.15
# A gene counts for less the more standard errors it lies from the others, and for next to nothing at three times this.
_WIDTH = 2.0
# The second start, with a wide window, finds a large bias that the first would take for changes of single genes.
# The steps are fixed: the estimate is defined as where they end, and each of them already removes most of the bias.
_WINDOWS = (np.ones(12), np.concatenate([np.geomspace(16, 1, 8), np.ones(8)]))
SCATTER = 0.03  # of its rate, by which even an unchanged gene differs between two places
MISFIT = 0.2  # share of a bias that may be wrong, since genes weight the spots differently
_N_MARKERS = 3  # that measure one type's leak into another


class Bias(NamedTuple):
    """Each of R false changes as `slopes` (R, K) on a gene's rates, and the slopes' `covariance` (R, K, K)."""

    slopes: Floats
    covariance: Floats

    def of(self, rates: Floats) -> Floats:
        """Return the false changes (R, G) of genes with these rates (K, G)."""
        return self.slopes @ rates

    def variance(self, rates: Floats, covariance: Floats) -> Floats:
        """Return the variance of those, given that of the rates (G, K, K)."""
        of_slopes = ((self.covariance @ rates) * rates).sum(axis=1)
        of_rates = ((covariance @ self.slopes.T) * self.slopes.T).sum(axis=1).T
        variance: Floats = np.maximum(of_slopes + of_rates, 0) + (MISFIT * self.of(rates)) ** 2
        return variance


def fit_bias(changes: Floats, variances: Floats, rates: Floats, floor: Floats) -> Bias:
    """Regress each row of `changes` (R, G) on all types' `rates` (K, G), following the bulk of the genes.

    If one side has more cells of type j than its proportions say, every gene seems to change in proportion to its rate
    in j. `floor` is how much even an unchanged gene varies; it keeps any one gene from deciding.
    """
    precision = ratio(1, variances + floor**2)
    losses, slopes, covariances = stack([_descend(changes, precision, rates, windows) for windows in _WINDOWS])
    best = losses.argmin(axis=0), np.arange(len(changes))
    return Bias(slopes[best], covariances[best])


def _descend(values: Floats, precision: Floats, rates: Floats, windows: Floats) -> tuple[Floats, Floats, Floats]:
    """Take a step down Welsch's loss for each window; return each row's loss, slopes and their covariance."""
    size = len(rates)
    slopes, products = np.zeros((len(values), size)), (rates[:, None] * rates).reshape(size * size, -1)
    for window in windows:
        squares = np.square(values - slopes @ rates) * precision
        inlier = np.exp(-np.minimum(squares / (2 * (window * _WIDTH) ** 2), 50))  # denormal numbers are slow
        weights = inlier * precision
        covariance = np.linalg.inv((weights @ products.T).reshape(-1, size, size) + np.eye(size) / _PRIOR_SD**2)
        slopes = np.einsum("rij,rj->ri", covariance, (weights * values) @ rates.T)
    return _WIDTH**2 * (1 - inlier).sum(axis=1) + np.square(slopes / _PRIOR_SD).sum(axis=1) / 2, slopes, covariance


def measure_leaks(design: Design, counts: CountArray) -> Floats:
    """Return (K, K): how much of the rate of type j (column) the fit may give to type k (row); NaN without markers.

    A gene that only j expresses would have the rate 0 in k. So the genes with the lowest ratio of the two rates show
    the leak: surely if that is negative, and at most if it is positive.
    """
    rates, errors = join_genes([_plain_fit(design, dense(part)) for part in few_genes(counts)])
    # Choosing by the ratio's upper bound keeps out the genes that are low by chance.
    is_clear = rates > 4 * errors
    bounds = ratio((rates + 2 * errors)[:, None], np.where(is_clear, rates - 2 * errors, 0)[None], np.inf)
    markers, cell_types = np.argsort(bounds, axis=2, kind="stable")[:, :, :_N_MARKERS], np.arange(len(rates))
    found = is_clear[cell_types[:, None], markers]
    in_target, in_source = (
        (found * rates[rows, markers]).sum(axis=2) for rows in (cell_types[:, None, None], cell_types[:, None])
    )
    leaks = ratio(in_target, in_source, np.nan)
    np.fill_diagonal(leaks, 0)
    return leaks


def _plain_fit(design: Design, counts: Floats) -> tuple[Floats, Floats]:
    """Return rates and their errors under weights that all genes share, since a marker's weights hide its leak."""
    rates = design.solver @ counts
    return rates, np.sqrt(
        design.solver**2 @ np.square((counts - design.columns @ rates) * design.residual_scale[:, None])
    )


def leaked_share(changes: Floats, z: Floats, leaks: Floats) -> Floats:
    """Return the share of each type's change (K, G) that may have leaked from the clear changes of the others."""
    clear = changes * np.maximum(1 - ratio(np.array(4.0), z**2, 1.0), 0)
    leaked = np.maximum(leaks[:, :, None] * clear * np.sign(changes)[:, None], 0).sum(axis=1)
    return np.minimum(ratio(leaked, np.abs(changes)), 1)
