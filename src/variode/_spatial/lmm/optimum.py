"""The REML optimum between the points of the grid."""

import numpy as np

from variode._arrays import Floats, Indices, ratio
from variode._spatial.lmm.regression import Profile, Regression


class Optimum:
    """Each gene's lowest deviance, found by a parabola over ratios at each range, and then one over ranges.

    `points` (9, G) are the grid points around it, and `weights` interpolate between them.
    """

    def __init__(self, regression: Regression, profile: Profile) -> None:
        n_ranges, n_ratios = regression.spectrum.ratios.shape
        self.gene = gene = np.arange(profile.score.shape[1])
        # Ratio 0 is no field, and stands apart from the geometric steps.
        points = _around(profile.best_ratio, 1, n_ratios - 1) + n_ratios * np.arange(n_ranges)[:, None]
        deviance = regression.deviance(points, profile.residual[points, gene])
        ratio_weights = _at_vertex(deviance)
        lowest = (ratio_weights * deviance).sum(axis=0)
        ranges = _around(lowest.argmin(axis=0), 0, n_ranges - 1)
        self.points = points[:, ranges, gene].reshape(9, -1)
        self.weights = (_at_vertex(lowest[ranges, gene]) * ratio_weights[:, ranges, gene]).reshape(9, -1)

    def __call__(self, values: Floats) -> Floats:
        """Interpolate values that are given at each gene's `points`."""
        return (self.weights * values).sum(axis=0)


def _around(best: Indices, first: int, last: int) -> Indices:
    """Stack each position between its neighbours. One at or beyond an end of the even steps is repeated instead."""
    is_inner = (best > first) & (best < last)
    return np.stack([best - is_inner, best, best + is_inner])


def _at_vertex(heights: Floats) -> Floats:
    """Return the Lagrange weights of three evenly spaced points at the vertex of the parabola through them."""
    before, middle, after = heights
    shift = ratio(before - after, 2 * (before - 2 * middle + after) + 1e-6)
    return np.stack([shift * (shift - 1) / 2, 1 - shift**2, shift * (shift + 1) / 2])
