"""A sample cut into patches of a few dozen cells, each with its smooth and its rough patterns."""

import numpy as np
import scipy.sparse as sp

from variode._arrays import Each, Floats, Indices, between, spans
from variode._spatial.field.covariance import Correlation, squared_distances
from variode._tiles import partition

_PATCH_CELLS = 64
_ROWS_AT_ONCE = 64


class Patches:
    """Cells in the order of their patches, with an orthonormal frame for each patch.

    Attributes
    ----------
    position
        Where each of the given cells stands in that order.
    cells, frames
        Each patch's cells, and its patterns as rows, smoothest first.
    smooth, rough
        All patches' first patterns, `share` of them, and their others: sparse, (patterns, cells).
    """

    def __init__(self, xy: Floats, correlation: Correlation, *, share: float, reach: float) -> None:
        patch = partition(xy, np.ones(len(xy)), -(-len(xy) // _PATCH_CELLS))
        order = np.argsort(patch, kind="stable")
        self.position: Indices = np.argsort(order)
        self.xy, self.correlation = xy[order], correlation
        # Coincident cells stay in one tile, however many they are.
        self.cells = [
            run
            for tile in between([0, *np.bincount(patch).cumsum()])
            for run in spans(tile.stop, 4 * _PATCH_CELLS, tile.start)
        ]
        frames = [_frame(self.distances(cells, cells) / reach, share) for cells in self.cells]
        self.smooth_frames = [smooth for smooth, _ in frames]
        self.smooth, self.rough = (
            sp.block_diag(list(map(sp.coo_array, part)), "csr") for part in zip(*frames, strict=True)
        )
        self.rough_frames = [rough for _, rough in frames]

    def rough_variances(self, reach: float) -> Floats:
        """Return the field's variance along each rough pattern."""
        pairs = zip(self.cells, self.rough_frames, strict=True)
        blocks = ((frame, self.correlation(self.distances(cells, cells) / reach)) for cells, frame in pairs)
        return np.concatenate([np.einsum("pc,pc->p", frame @ block, frame) for frame, block in blocks])

    def distances(self, first: slice | Indices, second: slice | Indices) -> Floats:
        """Return the distances between two sets of cells."""
        return np.sqrt(squared_distances(self.xy[first], self.xy[second]))

    def correlate(self, values: Floats, reach: float) -> Floats:
        """Multiply values (cells, k) by the correlation matrix, a few rows of it at a time."""
        product = np.zeros_like(values)
        for rows in spans(len(values), _ROWS_AT_ONCE):
            block = self.correlation(self.distances(rows, slice(rows.stop)) / reach)
            product[rows] += block @ values[: rows.stop]
            product[: rows.start] += block[:, : rows.start].T @ values[rows]
        return product

    def covariances(self, extra: Floats, ranges: Floats, each: Each) -> Floats:
        """Return the field's covariance (R, m, m) among the smooth patterns and then the columns of `extra`."""

        def strip(patch: int) -> Floats:
            # The matrix is symmetric, so its lower triangle of patches does, with half of the diagonal.
            cells, frame = self.cells[patch], self.smooth_frames[patch]
            distances, smooth = self.distances(slice(cells.stop), cells), self.smooth[:, : cells.stop]
            patterns = np.empty((len(ranges), smooth.shape[0] + extra.shape[1], len(frame.T)))
            for target, reach in zip(patterns, ranges, strict=True):
                block = self.correlation(distances * (1 / reach))
                block[cells] /= 2
                target[:] = np.concatenate([smooth @ block, extra[: cells.stop].T @ block])
            products: Floats = patterns @ np.concatenate([frame.T, extra[cells]], axis=1)
            return products

        n_smooth = self.smooth.shape[0]
        lower, start = np.zeros((len(ranges), *[n_smooth + extra.shape[1]] * 2)), 0
        for frame, part in zip(self.smooth_frames, each(strip, range(len(self.cells))), strict=True):
            lower[:, :, start : start + len(frame)] = part[:, :, : len(frame)]
            lower[:, :, n_smooth:] += part[:, :, len(frame) :]
            start += len(frame)
        whole: Floats = lower + lower.mT
        return whole


def _frame(lags: Floats, share: float) -> tuple[Floats, Floats]:
    """Return a patch's smooth patterns, of which the first is constant, and its rough ones."""
    # The exponential orders patterns by roughness as any correlation does, and has no run of zero eigenvalues.
    local = np.exp(-lags)
    local -= local.mean(axis=0)
    local -= local.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(-local - 2)
    n_smooth = int(np.ceil(share * len(values) - 1e-9))
    if n_smooth < len(values):
        # Symmetric grids have equal eigenvalues, whose vectors are arbitrary unless they stay together.
        n_smooth = max(1, int((values < values[n_smooth] * (1 + 1e-6) - 1e-10).sum()))
    return np.ascontiguousarray(vectors.T[:n_smooth]), vectors.T[n_smooth:]
