"""A test of whether the zeros that a fitted model cannot place gather in space.

Each section is cut into tiles, and each tile's number of zeros is compared with the number that the fit expects from
its cells' depths. Zeros that fall at random, dropout included, give a chi-squared sum of deviances.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from variode._counts.compiled import vectorised
from variode._tiles import partition

_CELLS_PER_TILE = 8
_TILES_PER_RUN = 128
_TILES_PER_SECTION = 32  # however many sections share the run
_MEAN_VARIANCE = 2.0  # tiles are merged until their number of zeros has this variance on average
_LEAST_VARIANCE = 0.5  # a tile with less says too little to count as a degree of freedom


@dataclass(frozen=True)
class Tiling:
    """The tiles of one section in one run."""

    tiles: slice  # of the layout's tiles
    members: np.ndarray | sp.csr_array  # (points, tiles) cells that each point stands for in each tile
    features: np.ndarray  # (features, tiles) sums over each tile's cells: of 1, of log depth, of each covariate


def cut_tiles(xy: np.ndarray, n_sections: int) -> np.ndarray:
    """Each cell's tile. A power of two is asked for, so that consecutive tiles merge into compact larger ones."""
    wanted = min(len(xy) // _CELLS_PER_TILE, max(_TILES_PER_RUN // n_sections, _TILES_PER_SECTION))
    return partition(xy, np.ones(len(xy)), 1 << max(wanted.bit_length() - 1, 0))


def zero_deviance(
    tilings: list[Tiling], bounds: np.ndarray, nonzero: np.ndarray, in_tiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the statistic and its degrees of freedom, summed over sections.

    `nonzero` (genes, points) is the fitted chance of a count, and `in_tiles` (tiles, genes) the cells that have one.
    """
    deviance, freedom = np.zeros(len(nonzero)), np.zeros(len(nonzero))
    for section, tiling in enumerate(tilings):
        p = nonzero[:, bounds[section] : bounds[section + 1]]
        sums = (in_tiles[tiling.tiles].T, p @ tiling.members, (p - p * p) @ tiling.members)
        found, expected, variance = (np.ascontiguousarray(a, dtype=float) for a in sums)
        work = np.empty((len(tiling.features) + 1, found.shape[1]))
        _add_section(found, expected, variance, tiling.features, work, deviance, freedom)
    return deviance, freedom


@vectorised
def _add_section(
    found: np.ndarray,
    expected: np.ndarray,
    variance: np.ndarray,
    features: np.ndarray,
    work: np.ndarray,
    deviance: np.ndarray,
    freedom: np.ndarray,
) -> None:
    n_features, n_tiles = features.shape
    for gene in range(len(found)):
        total, width = 0.0, 1
        for tile in range(n_tiles):
            total += variance[gene, tile]
        while width < n_tiles and total * width < _MEAN_VARIANCE * n_tiles:
            width *= 2

        kept = 0
        for first in range(0, n_tiles, width):
            y = e = v = 0.0
            for j in range(n_features):
                work[j, kept] = 0.0
            for tile in range(first, min(first + width, n_tiles)):
                y, e, v = y + found[gene, tile], e + expected[gene, tile], v + variance[gene, tile]
                for j in range(n_features):
                    work[j, kept] += features[j, tile]
            n = work[0, kept]
            if v < _LEAST_VARIANCE or not 0 < e < n:
                continue
            # A binomial deviance, rescaled for unequal chances within the tile and for its small-sample mean.
            half = y * math.log(max(y, 1.0) / e) + (n - y) * math.log(max(n - y, 1.0) / (n - e))
            spread = e * (n - e) / (n * n)
            bartlett = min(1 + (1 - spread + 1 / v) / (6 * v), 1.15 + spread)
            work[n_features, kept] = math.copysign(math.sqrt(abs(2 * half) * n * spread / (v * bartlett)), y - e)
            for j in range(n_features):
                work[j, kept] *= math.sqrt(v) / n
            kept += 1

        # Take out what an error in the level, or in the trend with depth or a covariate, could explain (Gram-Schmidt).
        remaining = kept
        for j in range(n_features + 1):
            norm = 0.0
            for i in range(kept):
                norm += work[j, i] * work[j, i]
            if j == n_features:
                if remaining > 0:
                    deviance[gene] += norm
                    freedom[gene] += remaining
            elif norm > 1e-14 * total:
                remaining -= 1
                for k in range(j + 1, n_features + 1):
                    product = 0.0
                    for i in range(kept):
                        product += work[j, i] * work[k, i]
                    for i in range(kept):
                        work[k, i] -= product / norm * work[j, i]
