"""Log fold changes and slopes, estimated within samples so that samples' baselines cancel.

Shapes: S samples, U units of samples, C comparisons, K levels of the predictor, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, ratio, summing
from variode._spatial.scores import Effects

_LONGEST_STEP = 2.0
_TOLERANCE = 1e-5  # the step that passes it is still taken, and leaves about its square
_MOST_STEPS = 50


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
        self.units, self.matrix, self.common = units, summing(units, units.max() + 1), common

    def __call__(self, values: Floats) -> Floats:
        """Turn (S, ...) into (U, ...)."""
        if len(self.units) == 1:
            return values
        return (self.matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def estimate_effects(tables: Tables, pool: Pool) -> Effects:
    """Maximise each unit's Poisson likelihood, given each sample's total and weighting it by its precision.

    Half a count at each end of the scores keeps the estimate finite, never changes its sign, and shifts no more than
    half a count. It is the log-F(1, 1) prior of Greenland and Mansournia.
    """
    scores, totals = tables.scores[..., None], tables.counts.sum(axis=2)
    inflation = np.maximum(tables.inflation, 1)
    observed = (tables.counts * scores).sum(axis=2)

    def moments(effect: Floats) -> tuple[Floats, Floats]:
        tilted = tables.exposure * np.exp(effect[:, :, None] * scores)
        size = np.maximum(tilted.sum(axis=2), 1e-300)
        mean = (tilted * scores).sum(axis=2) / size
        return observed - totals * mean, totals * (tilted * (scores - mean[:, :, None]) ** 2).sum(axis=2) / size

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

    estimate = np.zeros_like(linear)
    for _ in range(_MOST_STEPS):
        pull = np.tanh(estimate / 2)
        prior = (1 - pull**2) / 4
        curvature = pool(weights * information) + prior
        step = np.clip((pool(weights * gradient) - pull / 2) / (curvature + 1e-300), -_LONGEST_STEP, _LONGEST_STEP)
        estimate += step
        if np.abs(step).max() < _TOLERANCE:
            break
        gradient, information = moments(estimate[pool.units])
    return Effects(estimate, (sandwich(weights, information) + prior) / curvature**2, linear, null_variance)
