"""The likelihood of what the smooth patterns leave out, patch by patch.

A patch's rough patterns are taken given its smooth ones and a halo of cells from earlier patches, as in Vecchia's
approximation. That conditional density is the joint one of patch and halo over the joint one of smooth patterns and
halo, and each of the two is diagonal in its own eigenvectors: a sum of squares with signs.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from variode._arrays import Floats, Indices, Map, Singles
from variode._spatial.lmm.patches import Patches

_HALO_CELLS = 20
# A patch's eigenvectors change slowly with the range. Each key is a range whose vectors serve a run of ranges.
_SHARING = {1: slice(0, 2), 2: slice(2, 3), 3: slice(3, 4), 5: slice(4, None)}
_NEGLIGIBLE = 1e-10  # squared singular value, relative to the largest


class Detail:
    """Reduces genes to the energies of a few bands. The directions in `extra` (cells, k) are left to the summaries."""

    def __init__(self, patches: Patches, extra: Floats, ranges: Floats, parallel: Map) -> None:
        has_rough = [patch for patch, frame in enumerate(patches.rough_frames) if len(frame)]
        terms: list[_Term] = parallel(lambda patch: _term(patches, patch, extra, ranges), has_rough)
        self.cells, self.vectors = [term.cells for term in terms], [term.vectors for term in terms]
        self.values = np.hstack([np.zeros((len(ranges), 0)), *(term.values for term in terms)]).clip(0)
        self.signs = np.hstack([[], *(term.signs for term in terms)])
        self.sizes = np.hstack([np.zeros((len(_SHARING), 0)), *(term.sizes for term in terms)])
        self.mixers: list[np.ndarray] = []

    def bands(self, ratios: Floats) -> tuple[Floats, Floats]:
        """Choose the bands for a grid of ratios; return their weights (R, L, B) and the log determinant (R, L).

        Weights change smoothly over the grid, so a few mixtures of the squares reproduce them all.
        """
        log_det, loadings = np.zeros(ratios.shape), []
        if not self.cells:
            return np.zeros((*ratios.shape, 1)), log_det
        for ranges, sizes in zip(_SHARING.values(), self.sizes, strict=True):
            variances = 1 + ratios[ranges, :, None] * self.values[ranges, None]
            log_det[ranges] = np.log(variances) @ sizes
            weights = (self.signs / variances).reshape(ratios[ranges].size, -1)
            norms = np.linalg.norm(weights, axis=1, keepdims=True)
            weights /= norms
            strengths, directions = np.linalg.eigh(weights @ weights.T)
            directions = directions[:, strengths > _NEGLIGIBLE * strengths[-1]]
            loadings.append(directions * norms)
            self.mixers.append((directions.T @ weights).astype(np.float32))
        return block_diag(*loadings).reshape(*ratios.shape, -1), log_det

    def energies(self, values: Singles) -> Floats:
        """Return the bands (B, G) of centred values (cells, G) that have nothing along `extra`."""
        totals, start = [np.zeros((len(mixer), values.shape[1])) for mixer in self.mixers], 0
        for cells, vectors in zip(self.cells, self.vectors, strict=True):
            squares = (vectors.reshape(-1, len(cells)) @ values[cells]).reshape(*vectors.shape[:2], -1)
            for total, mixer, rows in zip(totals, self.mixers, np.square(squares, out=squares), strict=True):
                total += mixer[:, start : start + len(rows)] @ rows
            start += vectors.shape[1]
        return np.concatenate(totals)


class _Term(NamedTuple):
    """One patch's signed squares: `vectors` over `cells`, their field variances, and their degrees of freedom."""

    cells: Indices
    vectors: np.ndarray
    values: Floats
    signs: Floats
    sizes: Floats


def _term(patches: Patches, patch: int, extra: Floats, ranges: Floats) -> _Term:
    cells, smooth = patches.cells[patch], patches.smooth_frames[patch]
    around = np.concatenate([np.arange(cells.start, cells.stop), _halo(patches, patch)])
    joint = patches.correlation(patches.distances(around, around) / ranges[:, None, None])
    given = block_diag(smooth, np.eye(len(around) - smooth.shape[1]))
    chosen = joint[list(_SHARING)]
    of_joint, of_given = (np.linalg.eigh(matrix).eigenvectors.mT for matrix in (chosen, given @ chosen @ given.T))
    vectors = np.concatenate([of_joint, of_given @ given], axis=1)
    pairs = zip(vectors, _SHARING.values(), strict=True)
    values = np.concatenate([np.einsum("rpc,pc->rp", basis @ joint[served], basis) for basis, served in pairs])
    signs = np.repeat([1.0, -1.0], [len(around), len(given)])
    sizes = signs * (1 - np.square(vectors @ extra[around]).sum(axis=2))
    return _Term(around, vectors.astype(np.float32), values, signs, sizes)


def _halo(patches: Patches, patch: int) -> Indices:
    """Return the nearest cells of earlier patches. Ties at the limit are all left out, so that order cannot matter."""
    cells = patches.cells[patch]
    if cells.start <= _HALO_CELLS:
        return np.arange(cells.start)
    distances = patches.lags[patch][:, : cells.start].min(axis=0)
    return np.flatnonzero(distances < np.partition(distances, _HALO_CELLS)[_HALO_CELLS] * (1 - 1e-6))
