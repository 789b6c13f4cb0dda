"""A test of whether the zeros that a fitted model does not explain cluster in space.

A cell's residual is whether it has a count, less the fitted chance of that. The statistic adds the product of
residuals over all pairs of cells in the same or in neighbouring tiles: the score for a smooth field in that chance.
It needs only sums over tiles, and its first three cumulants follow from the fit.

The kernels' arrays are tiles by genes, and their innermost loops run over the genes.
"""

import numpy as np
from numpy.typing import NDArray

from variode._arrays import Floats, spans
from variode._counts.compiled import inner, vectorised
from variode._counts.tiling import LinkedTiles

_GENES = 64  # at a time, so that the arrays stay in the cache
_LEAST_INFORMATION = 5.0  # variance of a gene's number of zeros; about as many zeros, or as many cells with a count
_LEAST_VARIANCE_LEFT = 0.1  # share of the statistic's variance that depth and covariates must leave
# With more trends than this, which is half of a section's tiles, next to no variance is left, and the section is left
# out. That also bounds the time, which grows with the square of the trends.
_MOST_TRENDS = 128

type Pairs = tuple[NDArray[np.int32], NDArray[np.int32], Floats]


def clustering(tilings: list[LinkedTiles], chance: Floats, in_tiles: NDArray[np.int32]) -> tuple[Floats, Floats]:
    """Return the standardised statistic, pooled over sections, and its skewness; NaN where a gene tells too little.

    `chance` (genes, points) is the fitted chance of a count, and `in_tiles` (tiles, genes) the cells that have one.
    """
    sums = np.zeros((5, len(chance)))
    for tiling in (tiling for tiling in tilings if len(tiling.trends) <= _MOST_TRENDS):
        pairs = tiling.pairs.indptr.astype(np.int32), tiling.pairs.indices.astype(np.int32), tiling.pairs.data
        memory = np.empty((2 + 2 * len(tiling.trends)) * len(tiling.sizes) * _GENES)
        for genes in spans(len(chance), _GENES):
            at_points = np.ascontiguousarray(chance[genes, tiling.points].T)
            expected, variance = tiling.members @ at_points, tiling.members @ (at_points - at_points * at_points)
            work = memory[: len(memory) // _GENES * at_points.shape[1]].reshape(-1, *expected.shape)
            totals, residual = np.zeros((6, at_points.shape[1])), in_tiles[tiling.tiles, genes] - expected
            _section_sums(
                pairs, tiling.sizes, tiling.closure, tiling.trends, expected, variance, residual, work, totals
            )
            sums[:, genes] += totals[:5]
    statistic, lost, full_variance, third, information = sums
    variance = full_variance - lost
    testable = (information >= _LEAST_INFORMATION) & (variance > _LEAST_VARIANCE_LEFT * full_variance)
    variance, full_variance = (np.where(testable, values, np.nan) for values in (variance, full_variance))
    return statistic / np.sqrt(variance), third / full_variance**1.5


@inner
def _over_partners(pairs: Pairs, values: Floats, out: Floats) -> None:
    starts, partners, shares = pairs
    for t in range(len(out)):
        total = out[t]
        for g in range(len(total)):
            total[g] = 0.0
        for entry in range(starts[t], starts[t + 1]):
            share, other = shares[entry], values[partners[entry]]
            for g in range(len(total)):
                total[g] += share * other[g]


@inner
def _dot(first: Floats, second: Floats, out: Floats) -> None:
    for g in range(len(out)):
        out[g] = 0.0
    for t in range(len(first)):
        for g in range(len(out)):
            out[g] += first[t, g] * second[t, g]


@inner
def _subtract(values: Floats, part: Floats, amount: Floats) -> None:
    for t in range(len(values)):
        for g in range(len(amount)):
            values[t, g] -= amount[g] * part[t, g]


@inner
def _add_direction(trend: Floats, variance: Floats, information: Floats, basis: Floats, amount: Floats) -> None:
    """End `basis` with the trend made orthonormal to those before it, under `variance`, and that times `variance`."""
    direction, shift = basis[-2], basis[-1]
    for t in range(len(trend)):
        for g in range(len(amount)):
            direction[t, g] = trend[t]
    for earlier in range(0, len(basis) - 2, 2):
        _dot(direction, basis[earlier + 1], amount)
        _subtract(direction, basis[earlier], amount)
    for t in range(len(trend)):
        for g in range(len(amount)):
            shift[t, g] = direction[t, g] * variance[t, g]
    _dot(direction, shift, amount)
    for g in range(len(amount)):  # a trend that the earlier ones leave nothing of, beyond rounding, drops out
        amount[g] = 1 / np.sqrt(amount[g]) if amount[g] > 1e-12 * (information[g] + 1) else 0.0
    for t in range(len(trend)):
        for g in range(len(amount)):
            direction[t, g] *= amount[g]
            shift[t, g] *= amount[g]


@vectorised
def _section_sums(
    pairs: Pairs,
    sizes: Floats,
    closure: Floats,
    trends: Floats,
    expected: Floats,
    variance: Floats,
    residual: Floats,
    work: Floats,
    totals: Floats,
) -> None:
    """Fill the first five rows of `totals`, which are named below. The other arguments' arrays are overwritten."""
    statistic, lost, full_variance, third_cumulant, information = totals[0], totals[1], totals[2], totals[3], totals[4]
    amount, skew, third, nearby, basis = totals[5], expected, work[0], work[1], work[2:]
    n_tiles, n_genes = expected.shape
    for t in range(n_tiles):
        scale = 2 / sizes[t]
        for g in range(n_genes):
            variance[t, g] = max(variance[t, g], 0.0)
            skew[t, g] = 1 - skew[t, g] * scale
            third[t, g] = variance[t, g] * skew[t, g]
    _over_partners(pairs, third, nearby)
    _dot(third, nearby, amount)
    _over_partners(pairs, variance, nearby)
    for g in range(n_genes):
        third_cumulant[g] = amount[g] / 2
    for t in range(n_tiles):
        for g in range(n_genes):
            information[g] += variance[t, g]
            full_variance[g] += variance[t, g] * nearby[t, g] / 2
            third_cumulant[g] += closure[t] * variance[t, g] * nearby[t, g] ** 2

    # An error in the fitted level, or in the trend with depth or a covariate, is not clustering, even where depth
    # varies smoothly in space. Project these out, and allow for that in the mean and the variance.
    for k in range(len(trends)):
        _add_direction(trends[k], variance, information, basis[: 2 * k + 2], amount)
        direction, shift = basis[2 * k], basis[2 * k + 1]
        _dot(direction, residual, amount)
        _subtract(residual, shift, amount)
        _over_partners(pairs, shift, nearby)
        for earlier in range(k + 1):
            _dot(nearby, basis[2 * earlier + 1], amount)
            for g in range(n_genes):
                lost[g] -= amount[g] ** 2
        for g in range(n_genes):
            statistic[g] += amount[g] / 2
            lost[g] += amount[g] ** 2 / 2
        for t in range(n_tiles):
            scale = 0.5 / sizes[t]
            for g in range(n_genes):
                statistic[g] += shift[t, g] ** 2 * scale
                lost[g] += nearby[t, g] ** 2 * variance[t, g]

    # A cell's product with itself is variance + skew * residual; what is subtracted here leaves the other pairs.
    _over_partners(pairs, residual, nearby)
    for t in range(n_tiles):
        scale = 1 / sizes[t]
        for g in range(n_genes):
            partners = nearby[t, g] + residual[t, g] * scale - skew[t, g]
            statistic[g] += (residual[t, g] * partners - variance[t, g]) / 2
