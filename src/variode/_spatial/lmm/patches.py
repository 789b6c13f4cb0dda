"""A sample cut into patches of a few dozen cells, each with its smooth and its rough patterns."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, Map, between, spans
from variode._spatial.field.covariance import Correlation
from variode._tiles import partition

_PATCH_CELLS = 64


class Patches:
    """Cells in the order of their patches, with an orthonormal frame for each patch.

    Attributes
    ----------
    position
        Where each of the given cells stands in that order.
    cells, smooth_frames, rough_frames
        Each patch's cells, and its patterns as rows, smoothest first.
    lags
        The distances from each patch's cells to all cells up to its last, over `reach`.
    smooth, rough
        All patches' first patterns, `share` of them, and their others: sparse, (patterns, cells).
    """

    def __init__(self, xy: Floats, correlation: Correlation, *, share: float, reach: float, parallel: Map) -> None:
        patch = partition(xy, np.ones(len(xy)), -(-len(xy) // _PATCH_CELLS))
        order = np.argsort(patch, kind="stable")
        self.position: Indices = np.argsort(order)
        self.xy, self.correlation, self.reach = xy[order], correlation, reach
        # Coincident cells stay in one tile, however many they are.
        self.cells = [
            run
            for tile in between([0, *np.bincount(patch).cumsum()])
            for run in spans(tile.stop, 4 * _PATCH_CELLS, tile.start)
        ]
        self.lags = parallel(lambda cells: self.distances(cells, slice(cells.stop)) / reach, self.cells)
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
        from scipy.spatial.distance import cdist  # which the default test does without

        return np.asarray(cdist(self.xy[first], self.xy[second]))

    def correlate(self, values: Floats, reach: float) -> Floats:
        """Multiply values (cells, k) by the correlation matrix."""
        product = np.zeros_like(values)
        for cells, strip in self._lower_triangle(reach):
            product[cells] += strip @ values[: cells.stop]
            product[: cells.stop] += strip.T @ values[cells]
        return product

    def covariance(self, extra: Floats, reach: float) -> Floats:
        """Return the field's covariance (m, m) among the smooth patterns and then the columns of `extra`."""
        # The lower triangle of the correlation matrix, multiplied from the left by all these patterns.
        product, start = np.zeros((self.smooth.shape[0] + extra.shape[1], len(self.xy))), 0
        for frame, (cells, strip) in zip(self.smooth_frames, self._lower_triangle(reach), strict=True):
            rows = np.concatenate([frame, extra[cells].T]) @ strip
            product[start : start + len(frame), : cells.stop] = rows[: len(frame)]
            product[self.smooth.shape[0] :, : cells.stop] += rows[len(frame) :]
            start += len(frame)
        half: Floats = np.hstack([product @ self.smooth.T, product @ extra])
        return half + half.T

    def _lower_triangle(self, reach: float) -> Iterator[tuple[slice, Floats]]:
        """Yield each patch's rows of L, where the correlation matrix is L + L'.

        Single precision would make the extra directions, and so `z`, depend on the order of the cells.
        """
        for cells, lags in zip(self.cells, self.lags, strict=True):
            strip = self.correlation(lags * float(self.reach / reach))
            strip[:, cells] /= 2
            yield cells, strip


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
