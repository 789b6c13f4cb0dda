"""The tiles over which the clustering of zeros is measured."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, renumber
from variode._tiles import partition

# Tiles are then a sixteenth of a section's width, and few enough that the test costs less than the fits.
_TILES_PER_RUN = 256
_TILES_PER_SECTION = 96  # however many sections share the run; with fewer the statistic is too skewed for its tail
_NEIGHBOURS = 6  # as on a hexagonal grid
_DENSE_SHARE = 0.1  # of entries that are filled, above which a dense product is the quicker
# Share of a contrast of levels that must vary between tiles for its fit to matter there. Below it, leaving the contrast
# in the residuals lowers the statistic by under 0.03 standard deviations.
_SPATIAL_SHARE = 0.25


@dataclass(frozen=True)
class LinkedTiles:
    """The tiles of one section in one run."""

    tiles: slice  # of the placement's tiles
    sizes: Floats  # (tiles,) cells in each
    trends: Floats  # (trends, tiles) a constant, and the means of log depth and of each covariate
    pairs: sp.csr_array  # (tiles, tiles) share of the pairs of cells that count: 1, but for a cell with itself
    closure: Floats  # (tiles,) share of a cell's pairs of partners that are partners themselves
    points: slice  # of the run's points
    members: Floats | sp.csr_array  # (tiles, points) cells that each point stands for

    def with_members(self, members: sp.coo_array) -> "LinkedTiles":
        """Say how many of each tile's cells each of the run's points stands for."""
        tile, point = members.coords
        first, stop = int(point.min()), int(point.max()) + 1
        table = sp.coo_array((members.data, (tile, point - first)), shape=(len(self.sizes), stop - first))
        is_dense = table.nnz > _DENSE_SHARE * np.prod(table.shape)
        return replace(self, points=slice(first, stop), members=table.toarray() if is_dense else table.tocsr())

    def with_trends(self, *trends: Floats) -> "LinkedTiles":
        """Add trends (tiles, trends) that the model fits."""
        return replace(self, trends=np.ascontiguousarray(np.vstack([self.trends, *(more.T for more in trends)])))


def cut_tiles(xy: Floats, n_sections: int) -> Indices:
    """Return each cell's tile. In a small section every cell is one."""
    return partition(xy, np.ones(len(xy)), max(_TILES_PER_RUN // n_sections, _TILES_PER_SECTION))


def link_tiles(first: int, tile: Indices, xy: Floats, offset: Floats) -> LinkedTiles:
    """Join each tile to its nearest neighbours, ties included, so that a grid has no preferred direction."""
    sizes = np.bincount(tile).astype(float)
    depth, *centres = (np.bincount(tile, values - values.mean()) / sizes for values in (offset, *xy.T))
    squared = np.sum([np.square(axis[:, None] - axis) for axis in centres], axis=0)
    last = min(_NEIGHBOURS, len(sizes) - 1)
    near = squared <= np.partition(squared, last)[:, [last]] * (1 + 1e-5)
    dense = (near | near.T) - np.diag(1 / sizes)
    pairs = sp.csr_array(dense)
    closure = np.einsum("st,st->s", pairs @ dense, dense) / np.maximum(dense.sum(axis=1), 1) ** 2
    trends = np.array([np.ones(len(sizes)), depth])
    return LinkedTiles(slice(first, first + len(sizes)), sizes, trends, pairs, closure, slice(0), dense[:, :0])


def level_trends(tile: Indices, level: Indices) -> Floats:
    """Return the tiles' means (tiles, contrasts) of those contrasts between levels that are spatial."""
    names, level = renumber(level)
    sizes = np.bincount(tile)
    if len(names) == 1:
        return np.empty((len(sizes), 0))
    table = np.bincount(tile * len(names) + level, minlength=len(sizes) * len(names)).reshape(len(sizes), -1)
    expected = np.outer(sizes, table.sum(axis=0))
    # A correspondence analysis: each squared singular value is the share of a contrast that lies between tiles.
    patterns, strengths, _ = np.linalg.svd((table - expected / len(tile)) / np.sqrt(expected), full_matrices=False)
    return np.asarray(patterns[:, strengths**2 > _SPATIAL_SHARE] * np.sqrt(len(tile) / sizes)[:, None])
