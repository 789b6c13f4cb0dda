"""The covariance of tiles that are not compact.

A centre and a spread describe a compact tile well. A tile that follows a contour is thin, or in several parts, and two
such tiles with one centre would seem to share their whole field. So tiles are cut again, along compact *regions*.
"""

import numpy as np

from variode._arrays import Floats, Indices, renumber, summing
from variode._spatial.field.covariance import Blobs, Fields

N_REGIONS = 64  # with 16, curves rejected a quarter more nulls; with 128, no fewer


class Pieces:
    """The cells that a tile and a region have in common."""

    def __init__(self, cells: Blobs, tile: Indices, region: Indices) -> None:
        n_regions = int(region.max()) + 1
        keys, piece = renumber(tile * n_regions + region)
        self.blobs, owner = cells.merged(piece, len(keys)), keys // n_regions
        self.averaging = summing(owner, owner[-1] + 1, self.blobs.mass / np.bincount(owner, self.blobs.mass)[owner])

    def own_correlations(self, fields: Fields) -> Floats:
        """Return the covariance of a unit field's means over the tiles, (ranges, tiles, tiles)."""
        return np.stack([self.averaging @ (self.averaging @ own).T for own in self.blobs.own_correlations(fields)])
