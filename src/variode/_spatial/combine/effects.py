"""Log fold changes and slopes, estimated within samples so that samples' baselines cancel.

Shapes: S samples, U units of samples, C comparisons, K levels of the predictor, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, ratio, summing
from variode._jit import kernel
from variode._spatial.scores import Effects

_LONGEST_STEP = 2.0  # on the log scale, within which the quadratic approximation holds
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

    @classmethod
    def of_all(cls, n_samples: int) -> "Pool":
        """Make one unit of all samples."""
        return cls(np.zeros(n_samples, dtype=np.intp))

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
        if pool.are_samples:
            return np.ones((1, 1, 1))
        weights = (information > 0) / (inflation * (1 + information * tables.excess))
        return weights * ratio(pool(information), pool(weights * information))[pool.units]

    gradient, information = moments(np.zeros_like(totals) + pool.common)
    weights = weigh(information)
    linear = pool.common + ratio(pool(weights * gradient), pool(information))
    null_variance = ratio(sandwich(weights, information), pool(information) ** 2, np.inf)
    if np.any(pool.common) and not pool.are_samples:
        weights = weigh(moments(np.zeros_like(totals))[1])

    estimate = _first_guess(counts, exposure, scores, weights, pool)
    for _ in range(_MOST_STEPS):
        gradient, information = moments(estimate[pool.units])
        prior_gradient = -np.tanh(estimate / 2) / 2
        prior_information = 1 / 4 - prior_gradient**2
        curvature = pool(weights * information) + prior_information
        step = ((pool(weights * gradient) + prior_gradient) / (curvature + 1e-300)).clip(-_LONGEST_STEP, _LONGEST_STEP)
        estimate += step
        if np.abs(step).max() < _TOLERANCE:
            break
    else:
        estimate[np.abs(step) >= _TOLERANCE] = np.nan  # which the status reports
    variance = (sandwich(weights, information) + prior_information) / curvature**2
    return Effects(estimate, variance, linear, null_variance)


def _first_guess(counts: Floats, exposure: Floats, scores: Floats, weights: Floats, pool: Pool) -> Floats:
    """Solve for the effect as if each unit were one sample with two levels, which is exact if it is."""
    if scores.shape[2] != 2:
        return np.zeros((pool.n_units, counts.shape[1], counts.shape[3]))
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
    counts: Floats, exposure: Floats, scores: Floats, factors: Floats, gradient: Floats, information: Floats
) -> None:
    """Write each sample's derivatives (S, C, G), if the levels after the first have `factors` times its rate."""
    for at in np.ndindex(counts.shape[:2]):
        total, size = counts[at][0].copy(), exposure[at][0].copy()
        observed, first_moment, second_moment = gradient[at], np.zeros(len(size)), information[at]
        for level in range(1, counts.shape[2]):
            count, base, factor = counts[at][level], exposure[at][level], factors[at][level - 1]
            rise = scores[at][level] - scores[at][0]
            for gene in range(len(size)):
                total[gene] += count[gene]
                observed[gene] += count[gene] * rise
            for gene in range(len(size)):
                size[gene] += base[gene] * factor[gene]
                first_moment[gene] += base[gene] * factor[gene] * rise
                second_moment[gene] += base[gene] * factor[gene] * rise * rise
        for gene in range(len(size)):
            inverse = 1 / max(size[gene], 1e-300)
            mean = first_moment[gene] * inverse
            observed[gene] -= total[gene] * mean
            second_moment[gene] = total[gene] * max(second_moment[gene] * inverse - mean**2, 0)
