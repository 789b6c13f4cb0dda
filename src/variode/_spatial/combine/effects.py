"""Log fold changes and slopes, estimated within samples so that samples' baselines cancel.

Shapes: S samples, U units of samples, C comparisons, K levels of the predictor, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, ratio, summing
from variode._jit import kernel
from variode._spatial.scores import Effects

_LONGEST_STEP = 2.0  # on the log scale, where Newton's quadratic picture still holds
_TOLERANCE = 1e-4  # the step that passes it is still taken, and leaves about its square
_MOST_STEPS = 50  # a gene that still moves after them is reported as failed


class Tables(NamedTuple):
    """Counts against exposure at each level of each predictor.

    Attributes
    ----------
    counts, exposure
        (S, C, K, G); zero, like all the others, where a sample cannot make a comparison.
    scores
        The predictor at each level, (S, C, K), running from about 0 to about 1.
    inflation, excess
        (S, C, G): see `CovariateFit` and `Fit`.
    """

    counts: Floats
    exposure: Floats
    scores: Floats
    inflation: Floats
    excess: Floats


class Pool:
    """Adds arrays over the samples of each unit. `common` (1, C, G) is the leading effect over all units, if known."""

    def __init__(self, units: Indices, common: Floats | float = 0.0) -> None:
        self.units, self.common, self.n_units = units, common, int(units.max()) + 1
        self.are_samples = np.array_equal(units, np.arange(len(units)))
        self.matrix = None if self.are_samples or self.n_units == 1 else summing(units, self.n_units)

    def __call__(self, values: Floats) -> Floats:
        """Turn (S, ...) into (U, ...)."""
        if self.matrix is None:
            return values if self.are_samples else values.sum(axis=0, keepdims=True)
        sums: Floats = (self.matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
        return sums


def estimate_effects(tables: Tables, pool: Pool) -> Effects:
    """Maximise each unit's Poisson likelihood, given each sample's total and weighting it by its precision.

    Half a count at each end of the scores keeps the estimate finite, never changes its sign, and shifts no more than
    half a count. It is the log-F(1, 1) prior of Greenland and Mansournia.
    """
    exposure = np.array(np.broadcast_to(tables.exposure, tables.counts.shape), order="C")
    counts, scores = np.ascontiguousarray(tables.counts), np.ascontiguousarray(tables.scores)
    totals, rises = counts.sum(axis=2), (scores[:, :, 1:] - scores[:, :, :1])[..., None]
    inflation = np.maximum(tables.inflation, 1)

    def moments(effect: Floats) -> tuple[Floats, Floats]:
        gradient, information = np.zeros((2, *totals.shape))
        _moments(counts, exposure, scores, np.exp(effect[:, :, None] * rises), gradient, information)
        return gradient, information

    def sandwich(weights: Floats, information: Floats) -> Floats:
        return pool(weights**2 * information * inflation * (1 + information * tables.excess))

    def weigh(information: Floats) -> Floats:
        weights = (information > 0) / (inflation * (1 + information * tables.excess))
        return weights * ratio(pool(information), pool(weights * information))[pool.units]

    gradient, information = moments(np.zeros_like(totals) + pool.common)
    weights = weigh(information)
    linear = pool.common + ratio(pool(weights * gradient), pool(information))
    null_variance = ratio(sandwich(weights, information), pool(information) ** 2, np.inf)
    if np.any(pool.common):
        gradient, information = moments(np.zeros_like(totals))
        weights = weigh(information)

    estimate = _first_guess(counts, exposure, scores, weights, pool)
    for _ in range(_MOST_STEPS):
        gradient, information = moments(estimate[pool.units])
        pull = np.tanh(estimate / 2)
        prior = (1 - pull**2) / 4
        curvature = pool(weights * information) + prior
        step = np.clip((pool(weights * gradient) - pull / 2) / (curvature + 1e-300), -_LONGEST_STEP, _LONGEST_STEP)
        estimate += step
        if np.abs(step).max() < _TOLERANCE:
            break
    else:
        estimate[np.abs(step) >= _TOLERANCE] = np.nan  # which the status reports
    return Effects(estimate, (sandwich(weights, information) + prior) / curvature**2, linear, null_variance)


def _first_guess(counts: Floats, exposure: Floats, scores: Floats, weights: Floats, pool: Pool) -> Floats:
    """Solve for the effect as if each unit were one sample with two levels, which is exact if it is."""
    if scores.shape[2] != 2:
        return np.zeros((pool.n_units, *weights.shape[1:]))
    low, high = (pool(weights * counts[:, :, level]) for level in range(2))
    upper = pool(weights * counts.sum(axis=2) * ratio(exposure[:, :, 1], exposure.sum(axis=2)))
    odds = ratio(upper, low + high - upper, 1.0)
    # With the prior, the likelihood equation is a quadratic in the ratio of rates.
    square, middle, constant = odds * (low + 0.5), odds * (low - 0.5) - (high - 0.5), high + 0.5
    root = np.sqrt(middle**2 + 4 * square * constant)
    guess: Floats = np.log(
        np.where(middle > 0, ratio(2 * constant, root + middle), ratio(root - middle, 2 * square, 1.0))
    )
    return guess


@kernel
def _moments(
    counts: Floats, exposure: Floats, scores: Floats, tilts: Floats, gradient: Floats, information: Floats
) -> None:
    """Write each sample's derivatives (S, C, G), if the levels after the first have `tilts` times its rate."""
    for sample, comparison in np.ndindex(counts.shape[:2]):
        total, size = counts[sample, comparison, 0].copy(), exposure[sample, comparison, 0].copy()
        observed, first, second = gradient[sample, comparison], np.zeros(len(size)), information[sample, comparison]
        for level in range(1, counts.shape[2]):
            count, own = counts[sample, comparison, level], exposure[sample, comparison, level]
            tilt, rise = (
                tilts[sample, comparison, level - 1],
                scores[sample, comparison, level] - scores[sample, comparison, 0],
            )
            for gene in range(len(size)):
                total[gene] += count[gene]
                observed[gene] += count[gene] * rise
            for gene in range(len(size)):
                size[gene] += own[gene] * tilt[gene]
                first[gene] += own[gene] * tilt[gene] * rise
                second[gene] += own[gene] * tilt[gene] * rise * rise
        for gene in range(len(size)):
            inverse = 1 / max(size[gene], 1e-300)
            observed[gene] -= total[gene] * first[gene] * inverse
            second[gene] = total[gene] * max(second[gene] * inverse - (first[gene] * inverse) ** 2, 0)
