"""The REML optimum between the points of the grid."""

import numpy as np

from variode._arrays import Floats, Indices, ratio
from variode._jit import kernel


class Optimum:
    """Each gene's lowest deviance (R, L, G), found by a parabola over ratios at each range, then one over ranges."""

    def __init__(self, deviance: Floats) -> None:
        n_ranges, n_ratios, n_genes = deviance.shape
        self.gene = np.arange(n_genes)
        # Ratio 0 is no field, and stands apart from the geometric steps.
        ratios, ratio_weights, lowest = _parabola(deviance.transpose(1, 0, 2), first=1)
        ranges, range_weights, _ = _parabola(lowest, first=0)
        self.points = (ranges * n_ratios + ratios[:, ranges, self.gene]).reshape(9, n_genes)
        self.weights = (range_weights * ratio_weights[:, ranges, self.gene]).reshape(9, n_genes)

    def __call__(self, values: Floats) -> Floats:
        """Interpolate values that are given at each gene's `points`."""
        return (self.weights * values).sum(axis=0)


def minima(values: Floats) -> tuple[Indices, Floats]:
    """Return the first position of the minimum along axis 0, and its value; `argmin` would transpose the array."""
    best, lowest = np.zeros(values.shape[1:], dtype=np.intp), np.full(values.shape[1:], np.inf)
    _lower(np.ascontiguousarray(values).reshape(len(values), -1), best.ravel(), lowest.ravel())
    return best, lowest


@kernel
def _lower(values: Floats, best: Indices, lowest: Floats) -> None:
    for position in range(len(values)):
        row = values[position]
        for column in range(len(row)):
            is_lower = row[column] < lowest[column]
            best[column] = position if is_lower else best[column]
            lowest[column] = row[column] if is_lower else lowest[column]


def _parabola(values: Floats, first: int) -> tuple[Indices, Floats, Floats]:
    """Return three positions around the minimum along axis 0, their Lagrange weights at the vertex, and its height.

    A minimum at or beyond an end of the even steps, which start at `first`, stays where it is.
    """
    best = minima(values)[0]
    is_inner = (best > first) & (best < len(values) - 1)
    positions = np.stack([best - is_inner, best, best + is_inner])
    before, middle, after = heights = np.take_along_axis(values, positions, axis=0)
    shift = ratio(before - after, 2 * (before - 2 * middle + after) + 1e-6)
    weights = np.stack([shift * (shift - 1) / 2, 1 - shift**2, shift * (shift + 1) / 2])
    return positions, weights, (weights * heights).sum(axis=0)
