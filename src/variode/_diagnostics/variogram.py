"""Empirical semivariograms from sampled pairs of cells, and each covariance's curve through them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from variode._arrays import Floats, Indices, ratio, summing
from variode._spatial.field.covariance import Correlation
from variode._spatial.values import TARGET_SUM

_PAIRS = 200_000  # bounds the cost per gene, which all pairs would make quadratic in the cells
_N_RANGES = 80  # the fit searches only these, so they lie close together


def sample_pairs(xy: Floats, share: float, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """Return distinct pairs (2, k), spread evenly over distances up to a third of the diameter, and those distances.

    `share` is this section's part of all the pairs to draw.
    """
    order = np.lexsort(xy.T)  # so that the draw ignores the order of cells
    points = xy[order]
    longest, n_pairs = np.linalg.norm(np.ptp(points, axis=0)) / 3, int(_PAIRS * share) + 1
    first, steps = rng.integers(len(points), size=n_pairs), rng.normal(size=(n_pairs, xy.shape[1]))
    steps *= np.ptp(points, axis=0) > 0
    steps *= ratio(longest * rng.random(n_pairs), np.linalg.norm(steps, axis=1))[:, None]
    second = KDTree(points, balanced_tree=False).query(points[first] + steps, distance_upper_bound=longest / 10)[1]
    found = (second < len(points)) & (first != second)
    keys = np.unique((np.minimum(first, second) * len(points) + np.maximum(first, second))[found])
    pairs = np.stack(np.divmod(keys, len(points)))
    distances = np.linalg.norm(points[pairs[0]] - points[pairs[1]], axis=1)
    return order[pairs[:, distances <= longest]], distances[distances <= longest]


@dataclass(frozen=True)
class Semivariogram:
    """Half the mean squared difference in each bin of distance, of values less their group's mean.

    Attributes
    ----------
    cells, depth, groups
        Rows of the matrix that take part, and their depth and group.
    pairs, bins
        Positions in `cells` (2, k), and each pair's bin.
    scale
        `"rate"` for counts per depth over their mean, `"log"` for log-normalised counts, or `"stored"`.
    """

    cells: Indices
    depth: Floats
    groups: Indices
    pairs: Indices
    bins: Indices
    scale: str

    def __call__(self, block: sp.csr_array, genes: slice) -> Floats:
        """Return the semivariance, (bins, genes)."""
        values, weights = block[self.cells].toarray(), np.ones(len(self.cells))
        if self.scale == "rate":
            values, weights = ratio(values / self.depth[:, None], values.sum(axis=0) / self.depth.sum()), self.depth
        elif self.scale == "log":
            values = np.log1p(values * (TARGET_SUM / self.depth[:, None]))
        values -= (_averaging(self.groups, weights) @ values)[self.groups]
        first, second = self.pairs
        halves = np.square(values[first] - values[second]) / 2
        return np.asarray(_averaging(self.bins, 1 / (1 / weights[first] + 1 / weights[second])) @ halves)


def fit_curves(distances: Floats, semivariance: Floats, n_pairs: Floats, correlation: Correlation) -> dict[str, Floats]:
    """Fit nugget + sill × (1 - correlation) to each gene's row by least squares, with neither term negative.

    `error` is the root mean square residual relative to the gene's mean semivariance, and `curve` the fit at each bin.
    """
    nearest = distances[distances > 0][0]  # the first bin may hold only cells that share a position
    ranges, weights = np.geomspace(nearest / 3, 4 * distances[-1], _N_RANGES), n_pairs / n_pairs.sum()
    rise = 1 - correlation(distances / ranges[:, None])
    centred = rise - (rise @ weights)[:, None]
    sill = np.maximum(ratio((semivariance * weights) @ centred.T, centred**2 @ weights), 0)
    nugget = (semivariance @ weights)[:, None] - sill * (rise @ weights)
    sill = np.where(nugget < 0, (semivariance * weights) @ rise.T / (rise**2 @ weights), sill)
    nugget = np.maximum(nugget, 0)
    curves = nugget[:, :, None] + sill[:, :, None] * rise
    errors = np.square(curves - semivariance[:, None]) @ weights
    best = np.arange(len(errors)), errors.argmin(axis=1)
    return {
        "nugget": nugget[best],
        "sill": sill[best],
        "range": np.where(sill[best] > 0, ranges[best[1]], np.nan),
        "error": ratio(np.sqrt(errors[best]), semivariance @ weights, np.nan),
        "curve": curves[best],
    }


def _averaging(groups: Indices, weights: Floats) -> sp.csr_array:
    return summing(groups, groups.max() + 1, weights / np.bincount(groups, weights)[groups])
