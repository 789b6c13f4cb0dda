"""Summaries that keep the resolution of single cells, for a close match to exact REML.

The smooth patterns of every patch are summaries, with their exact covariance across the sample, and `Detail` accounts
for the rest. That alone would blur the predictors, so each predictor and its exact least-squares weights under a few
strong fields join the summaries too.
"""

from functools import partial

import numpy as np

from variode._arrays import Floats, Map
from variode._spatial.field.covariance import Correlation, spacing_and_diameter
from variode._spatial.lmm.detail import Detail
from variode._spatial.lmm.patches import Patches
from variode._spatial.lmm.regression import Regression
from variode._spatial.lmm.spectrum import Spectrum
from variode._spatial.lmm.tile_basis import Predictor

_EXACT_CELLS = 256  # a sample of this size is all summaries
_CELLS_PER_SUMMARY = 16  # with the steps below, enough to stay within the tested gap to exact REML
_N_RANGES = 12  # close enough for a parabola to find the optimum between them
# Field variance over noise, for the strongest rough pattern, at which the least-squares weights are solved for.
_STRENGTHS = (2.0, 30.0)
_REACHES = (1 / 8, 1)
_SOLVER_STEPS = 4


class CellBasis:
    """A basis in which every cell is its own atom and has unit weight. `predictors` is (cells, k)."""

    def __init__(
        self, xy: Floats, predictors: Floats, correlation: Correlation, *, ceiling: float, parallel: Map
    ) -> None:
        spacing, diameter = spacing_and_diameter(xy)
        ranges, reach = np.geomspace(spacing / 3, 4 * diameter, _N_RANGES), 8 * diameter / len(xy) ** 0.5
        share = max(1 / _CELLS_PER_SUMMARY, _EXACT_CELLS / len(xy))
        patches = Patches(xy, correlation, share=share, reach=reach, parallel=parallel)
        self.atom, self.cells, self.frames = patches.position, patches.cells, patches.smooth_frames
        self.extra = _extra_directions(patches, predictors[np.argsort(self.atom)], reach * np.array(_REACHES), parallel)
        self.detail = Detail(patches, self.extra, ranges, parallel)
        self.spectrum = Spectrum(
            ranges,
            np.stack(parallel(partial(patches.covariance, self.extra), ranges)),
            self._summaries(np.ones(len(xy))),
            n_cells=len(xy),
            bands=self.detail.bands,
            finest=1 - correlation(spacing / 2 / ranges),
            ceiling=ceiling,
            parallel=parallel,
        )

    def summarise(self, atom_sums: Floats, mean: Floats, squares: Floats) -> tuple[Floats, Floats]:
        """Return genes' summaries (m, G) and band energies (B, G) about their `mean`. `squares` is not needed."""
        if not self.detail.cells:
            return self._summaries(atom_sums - mean), np.zeros((1, len(mean)))
        # Single precision is twice as fast, and its rounding is far below the error of the patches.
        values = np.subtract(atom_sums, mean, out=np.empty(atom_sums.shape, np.float32))
        summaries = self._summaries(values)
        extra, along_extra = self.extra.astype(np.float32), summaries[len(summaries) - self.extra.shape[1] :]
        for cells in self.cells:  # a patch at a time stays in the processor's cache
            values[cells] -= extra[cells] @ along_extra
        return summaries, self.detail.energies(values)

    def predictor(self, values: Floats) -> Predictor:
        """Prepare one of the predictors from its value in each atom. The summaries hold all of it."""
        return Predictor(Regression(self.spectrum, self._summaries(values)), np.zeros(len(values)))

    def _summaries(self, values: np.ndarray) -> Floats:
        pairs = [*zip(self.frames, self.cells, strict=True), (self.extra.T, slice(None))]
        return np.concatenate([frame.astype(values.dtype) @ values[cells] for frame, cells in pairs])


def _extra_directions(patches: Patches, predictors: Floats, reaches: Floats, parallel: Map) -> Floats:
    """Return orthonormal rough directions (cells, k) that span the predictors and their least-squares weights."""
    rough = patches.rough
    if not rough.shape[0]:
        return predictors[:, :0]
    columns = np.hstack([predictors, *parallel(partial(_weights, patches, predictors), reaches)])
    columns /= np.linalg.norm(columns, axis=0) + 1e-100
    directions, sizes, _ = np.linalg.svd(rough @ columns, full_matrices=False)
    found: Floats = rough.T @ directions[:, sizes > 1e-6]
    return found


def _weights(patches: Patches, predictors: Floats, reach: float) -> Floats:
    """Solve V w = x by conjugate gradients, for all predictors and strengths at once."""
    smooth, rough, rough_variances = patches.smooth, patches.rough, patches.rough_variances(reach)
    values, vectors = np.linalg.eigh(patches.covariance(predictors[:, :0], reach))
    ratios = np.repeat(np.array(_STRENGTHS) / max(rough_variances.max(), 1e-6), predictors.shape[1])
    low, high = (1 / (1 + variances.clip(0)[:, None] * ratios) for variances in (values, rough_variances))

    residual = np.tile(predictors - predictors.mean(axis=0), len(_STRENGTHS))
    solution, direction, last = np.zeros_like(residual), np.zeros_like(residual), np.ones(len(ratios))
    for _ in range(_SOLVER_STEPS):
        guess = smooth.T @ (vectors @ (low * (vectors.T @ (smooth @ residual)))) + rough.T @ (high * (rough @ residual))
        size = np.einsum("ck,ck->k", residual, guess) + 1e-200
        direction, last = guess + size / last * direction, size
        image = direction + ratios * patches.correlate(direction, reach)
        step = size / (np.einsum("ck,ck->k", direction, image) + 1e-200)
        solution += step * direction
        residual -= step * image
    return solution
