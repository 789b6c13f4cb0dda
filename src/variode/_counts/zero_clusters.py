"""A test of whether the zeros that a fitted model cannot place gather in space.

A cell's residual is whether it has a count, less the fitted chance of that. The statistic adds the product of
residuals over all pairs of cells in the same or in neighbouring tiles: the score for a smooth field in that chance.
It needs only sums over tiles, and its first three cumulants follow from the fit.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from variode._tiles import partition

_TILES_PER_RUN = 256
_TILES_PER_SECTION = 96  # however many sections share the run
_NEIGHBOURS = 6
_BATCH = 2**16  # tiles times genes in one array, which then stays in the cache
_LEAST_INFORMATION = 5.0  # variance of a gene's number of zeros; about as many zeros, or as many cells with a count
_LEAST_VARIANCE_LEFT = 0.1  # share of the statistic's variance that depth and covariates must leave


@dataclass(frozen=True)
class Tiling:
    """The tiles of one section in one run."""

    tiles: slice  # of the layout's tiles
    sizes: np.ndarray  # (tiles, 1) cells in each
    members: np.ndarray | sp.csr_array  # (tiles, points) cells that each point stands for
    trends: np.ndarray  # (tiles, trends) means of log depth and of each covariate
    pairs: sp.csr_array  # (tiles, tiles) share of the pairs of cells that count: 1, but for a cell with itself
    closure: np.ndarray  # (tiles,) share of a cell's pairs of partners that are partners themselves


def cut_tiles(xy: np.ndarray, n_sections: int) -> np.ndarray:
    """Return each cell's tile. In a small section every cell is one."""
    return partition(xy, np.ones(len(xy)), max(_TILES_PER_RUN // n_sections, _TILES_PER_SECTION))


def link_tiles(first: int, tile: np.ndarray, xy: np.ndarray, offset: np.ndarray, members: np.ndarray) -> Tiling:
    """Join each tile to its nearest neighbours, ties included, so that a grid has no preferred direction."""
    sizes = np.bincount(tile)
    means = np.array([np.bincount(tile, values - values.mean()) / sizes for values in (offset, *xy.T)]).T
    squared = np.square(means[:, None, 1:] - means[:, 1:]).sum(axis=2)
    near = squared <= np.sort(squared)[:, [min(_NEIGHBOURS, len(sizes) - 1)]] * (1 + 1e-5)
    pairs = (near | near.T) - np.diag(1 / sizes)
    closure = ((pairs @ pairs) * pairs).sum(axis=1) / np.maximum(pairs.sum(axis=1), 1) ** 2
    return Tiling(slice(first, first + len(sizes)), sizes[:, None], members, means[:, :1], sp.csr_array(pairs), closure)


def clustering(
    tilings: list[Tiling], bounds: np.ndarray, chance: np.ndarray, in_tiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardised statistic, pooled over sections, and its skewness; NaN where a gene tells too little.

    `chance` (genes, points) is the fitted chance of a count, and `in_tiles` (tiles, genes) the cells that have one.
    """
    sums = np.zeros((5, len(chance)))
    for section, tiling in enumerate(tilings):
        step = _BATCH // len(tiling.sizes)
        for genes in (slice(first, first + step) for first in range(0, len(chance), step)):
            own = chance[genes, bounds[section] : bounds[section + 1]]
            sums[:, genes] += _section_sums(tiling, own.T, in_tiles[tiling.tiles, genes])
    statistic, variance, full_variance, third, information = sums
    testable = (information >= _LEAST_INFORMATION) & (variance > _LEAST_VARIANCE_LEFT * full_variance)
    variance, full_variance = (np.where(testable, values, np.nan) for values in (variance, full_variance))
    return statistic / np.sqrt(variance), third / full_variance**1.5


def _section_sums(tiling: Tiling, chance: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the centred statistic, its variance with and without the trends, its third cumulant, and the information.

    Arrays are tiles by genes.
    """
    expected = tiling.members @ chance
    variance = np.maximum(tiling.members @ (chance - chance * chance), 0)
    residual, skew = found - expected, 1 - expected * (2 / tiling.sizes)
    nearby, third = tiling.pairs @ variance, variance * skew
    information, full_variance = variance.sum(axis=0), _dot(variance, nearby) / 2
    third_cumulant = _dot(third, tiling.pairs @ third) / 2 + tiling.closure @ (variance * nearby * nearby)

    # An error in the fitted level, or in the trend with depth or a covariate, is not clustering, even where depth
    # varies smoothly in space. Project these out, and allow for that in the mean and the variance.
    directions, shifts = _orthonormal_trends(tiling.trends, variance, information)
    mean, lost = np.zeros((2, len(information)))
    for k, (direction, shift) in enumerate(zip(directions, shifts, strict=True)):
        residual -= shift * _dot(direction, residual)
        spread = tiling.pairs @ shift
        overlaps = np.array([_dot(spread, other) for other in shifts[: k + 1]])
        mean -= (overlaps[k] + np.einsum("tg,tg,t->g", shift, shift, 1 / tiling.sizes[:, 0])) / 2
        lost += _dot(spread * spread, variance) - _dot(overlaps, overlaps) + overlaps[k] ** 2 / 2

    # A cell's product with itself is variance + skew * residual; what is subtracted here leaves the other pairs.
    partners = tiling.pairs @ residual + residual / tiling.sizes - skew
    statistic = (_dot(residual, partners) - information) / 2
    return statistic - mean, full_variance - lost, full_variance, third_cumulant, information


def _orthonormal_trends(
    trends: np.ndarray, variance: np.ndarray, information: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return a constant and the trends, orthonormal under each gene's `variance`; and the same times `variance`."""
    directions: list[np.ndarray] = []
    shifts: list[np.ndarray] = []
    for trend in (np.ones(len(trends)), *trends.T):
        direction = np.repeat(trend[:, None], len(information), axis=1)
        for earlier, shift in zip(directions, shifts, strict=True):
            direction -= earlier * (trend @ shift)
        norm = np.einsum("tg,tg,tg->g", direction, direction, variance)
        direction /= np.sqrt(np.where(norm > 1e-12 * (information + 1), norm, np.inf))
        directions.append(direction)
        shifts.append(direction * variance)
    return directions, shifts


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("tg,tg->g", first, second)
