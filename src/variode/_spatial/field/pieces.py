"""The covariance of tiles that are not compact.

A centre and a spread describe a compact tile well. A tile that follows a border or a contour is thin, or in several
parts, and two such tiles with one centre would seem to share their whole field. So tiles are cut again, along compact
*regions*.
"""

import numpy as np

from variode._arrays import Floats, Indices, Map, Singles, renumber, spans, summing
from variode._spatial.field.covariance import Blobs, Correlation, Fields

# Hundreds of scattered labels would each have a piece in every region, so regions are joined until this many are left.
_MOST_PIECES = 2048
_AT_ONCE = 64  # pieces whose correlations with all others fit in the processor's cache


class Pieces:
    """The cells that a tile and a region have in common. `tiles` are the tiles as wholes."""

    def __init__(self, cells: Blobs, tile: Indices, region: Indices) -> None:
        n_regions = int(region.max()) + 1
        keys, piece = renumber(tile * n_regions + region)
        while len(keys) > max(_MOST_PIECES, 2 * (keys[-1] // n_regions + 1)):
            region = region // 2
            keys, piece = renumber(tile * n_regions + region)
        self.blobs, owner = cells.merged(piece, len(keys)), keys // n_regions
        self.tiles = self.blobs.merged(owner, owner[-1] + 1)
        self.averaging = summing(owner, owner[-1] + 1, self.blobs.mass / self.tiles.mass[owner]).astype(np.float32)

    def correlations(self, correlation: Correlation, ranges: Floats, parallel: Map) -> Singles:
        """Return the covariance of a unit field's means over the tiles, (ranges, tiles, tiles)."""
        blobs, fields = self.blobs, Fields(correlation, ranges, np.float32)

        def with_tiles(some: slice) -> Singles:
            of_pieces = blobs[some].correlations(blobs, np.arange(some.start, some.stop), blobs.squares[some], fields)
            return np.stack([(self.averaging @ table.T).T for table in of_pieces])

        halfway = np.concatenate(parallel(with_tiles, spans(len(blobs.mass), _AT_ONCE)), axis=1)
        return np.stack([self.averaging @ table for table in halfway])
