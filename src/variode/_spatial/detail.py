"""The likelihood of what the smooth patterns leave out, patch by patch.

A patch's rough patterns are taken given its smooth ones and a halo of cells from earlier patches, as in Vecchia's
approximation. That conditional density is the joint one of patch and halo over the joint one of smooth patterns and
halo, and each of the two is diagonal in its own eigenvectors: a sum of squares with signs.
"""

import numpy as np
from scipy.linalg import block_diag

from variode._spatial.arrays import Floats, Indices
from variode._spatial.patches import Patches

_HALO_CELLS = 20
_OWN_VECTORS = 4  # ranges; at longer ones a patch's eigenvectors hardly change, and those of the next but one serve
_NEGLIGIBLE = 1e-11  # squared singular value, relative to the largest


class Detail:
    """Reduces genes to the energies of a few bands. The directions in `extra` (cells, k) are left to the summaries."""

    def __init__(self, patches: Patches, extra: Floats, ranges: Floats) -> None:
        self.sharing = [*(slice(index, index + 1) for index in range(_OWN_VECTORS)), slice(_OWN_VECTORS, None)]
        self.cells: list[Indices] = []
        self.vectors: list[np.ndarray] = []
        values, signs, sizes = [], [], []
        for cells, smooth in zip(patches.cells, patches.smooth_frames, strict=True):
            if len(smooth) == cells.stop - cells.start:
                continue
            around = np.concatenate([np.arange(cells.start, cells.stop), _halo(patches, cells)])
            joint = patches.correlation(patches.distances(around, around) / ranges[:, None, None])
            given = block_diag(smooth, np.eye(len(around) - smooth.shape[1]))
            chosen = [*range(_OWN_VECTORS), _OWN_VECTORS + 1]
            own, of_given = np.linalg.eigh(joint[chosen]), np.linalg.eigh(given @ joint[chosen] @ given.T)
            vectors = np.concatenate([own.eigenvectors.mT, of_given.eigenvectors.mT @ given], axis=1)
            shared = np.einsum("rpc,pc->rp", vectors[-1] @ joint[self.sharing[-1]], vectors[-1])
            values.append(np.concatenate([np.hstack([own.eigenvalues, of_given.eigenvalues])[:-1], shared]))
            signs.append(np.repeat([1.0, -1.0], [len(around), len(given)]))
            sizes.append(signs[-1] * (1 - np.square(vectors @ extra[around]).sum(axis=2)))
            self.cells.append(around)
            self.vectors.append(vectors.astype(np.float32))
        self.values = np.maximum(np.hstack([np.zeros((len(ranges), 0)), *values]), 0)
        self.signs, self.sizes = np.hstack([[], *signs]), np.hstack([np.zeros((len(self.sharing), 0)), *sizes])
        self.mixers: list[np.ndarray] = []

    def bands(self, ratios: Floats) -> tuple[Floats, Floats]:
        """Choose the bands for a grid of ratios; return their weights (R, L, B) and the log determinant (R, L).

        Weights change smoothly over the grid, so a few mixtures of the squares reproduce them all.
        """
        log_det, loadings, mixtures = np.zeros(ratios.shape), [], []
        for ranges, sizes in zip(self.sharing, self.sizes, strict=True):
            variances = 1 + ratios[ranges, :, None] * self.values[ranges, None]
            log_det[ranges] = np.log(variances) @ sizes
            weights = (self.signs / variances).reshape(ratios[ranges].size, -1)
            norms = np.linalg.norm(weights, axis=1, keepdims=True) + 1e-300
            weights /= norms
            strengths, directions = np.linalg.eigh(weights @ weights.T)
            directions = directions[:, strengths > _NEGLIGIBLE * strengths[-1]]
            loadings.append(directions * norms)
            mixtures.append(directions.T @ weights)
        width = max(len(mixture) for mixture in mixtures)
        stacked = np.stack([np.pad(mixture, ((0, width - len(mixture)), (0, 0))) for mixture in mixtures])
        bounds = np.cumsum([vectors.shape[1] for vectors in self.vectors[:-1]], dtype=np.intp)
        self.mixers = [np.ascontiguousarray(part, dtype=np.float32) for part in np.split(stacked, bounds, axis=2)]
        padded = [np.pad(loading, ((0, 0), (0, width - loading.shape[1]))) for loading in loadings]
        return block_diag(*padded).reshape(*ratios.shape, len(padded) * width), log_det

    def energies(self, values: Floats) -> Floats:
        """Return the bands (B, G) of centred values (cells, G) that have nothing along `extra`."""
        single, total = values.astype(np.float32), np.zeros((*self.mixers[0].shape[:2], values.shape[1]))
        for cells, vectors, mixer in zip(self.cells, self.vectors, self.mixers, strict=False):
            coordinates = vectors.reshape(-1, len(cells)) @ single[cells]
            total += mixer @ np.square(coordinates, out=coordinates).reshape(*vectors.shape[:2], -1)
        return total.reshape(-1, values.shape[1])


def _halo(patches: Patches, cells: slice) -> Indices:
    """Return the nearest cells of earlier patches. Ties at the limit are all left out, so that order cannot matter."""
    if cells.start <= _HALO_CELLS:
        return np.arange(cells.start)
    distances = patches.distances(cells, slice(cells.start)).min(axis=0)
    return np.flatnonzero(distances < np.partition(distances, _HALO_CELLS)[_HALO_CELLS] * (1 - 1e-6))
