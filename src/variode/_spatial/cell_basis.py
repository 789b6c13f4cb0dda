"""Summaries that keep the resolution of single cells, for a close match to exact REML.

Each patch of cells gets the eigenvectors of its own covariance. The smooth ones become summaries, with their exact
covariance across patches. The rough ones barely correlate, so only their energy is kept, in bands of like variance.
That alone would blur the predictors where patches meet, so each predictor's exact least-squares weights, under a few
strong fields, join the summaries too.
"""

from collections.abc import Iterator

import numpy as np

from variode._matrix.blocks import between
from variode._spatial.arrays import Floats, Indices, summing
from variode._spatial.covariance import Correlation, squared_distances
from variode._spatial.spectrum import Regression, Spectrum
from variode._spatial.tile_basis import Predictor, spacing_and_diameter
from variode._tiles import partition

_PATCH_CELLS = 256  # a sample of this size is one patch, and its fit is exact
_CELLS_PER_SUMMARY = 14
_N_BANDS = 32
_N_RANGES = 12
# Field variance over noise, for the strongest rough pattern, at which the least-squares weights are solved for.
_STRENGTHS = (2.0, 30.0)
_SOLVER_STEPS = 4


class CellBasis:
    """A basis in which every cell is its own atom and has unit weight. `predictors` is (cells, k)."""

    def __init__(self, xy: Floats, predictors: Floats, correlation: Correlation, *, ceiling: float) -> None:
        n_cells = len(xy)
        patch = partition(xy, np.ones(n_cells), -(-n_cells // _PATCH_CELLS))
        order = np.argsort(patch, kind="stable")
        self.atom: Indices = np.argsort(order)
        self.patches = between([0, *np.bincount(patch).cumsum()])
        self.xy, self.correlation = xy[order], correlation
        spacing, diameter = spacing_and_diameter(self.xy)
        ranges = np.geomspace(spacing / 3, 4 * diameter, _N_RANGES)

        share = max(1 / _CELLS_PER_SUMMARY, _PATCH_CELLS / n_cells)
        reference = int(np.searchsorted(ranges, diameter / len(self.patches) ** 0.5))
        self.frames = [self._local_frame(cells, ranges[reference], share, spacing) for cells in self.patches]
        self.is_smooth = np.concatenate([np.arange(len(frame)) < n_smooth for frame, n_smooth in self.frames])
        variances = np.concatenate([self._variances(index, ranges) for index in range(len(self.patches))], axis=1)
        rough = variances[:, ~self.is_smooth]

        self.extra = np.zeros((rough.shape[1], 0))
        smooth = self._smooth_covariances(ranges)
        if rough.size:
            self.extra = self._weight_directions(
                predictors[order], smooth[reference], rough[reference], ranges[reference]
            )
        covariances = self._with_extra(smooth, ranges)

        # Bands by geometric steps in rank, since the variances fall as a power of it.
        rank = np.argsort(np.argsort(-rough[reference])) + self.is_smooth.sum()
        band = np.digitize(rank, np.geomspace(self.is_smooth.sum(), n_cells, _N_BANDS + 1)[1:-1])
        self.to_bands = summing(band, _N_BANDS)
        freedom = 1 - np.square(self.extra).sum(axis=1)
        sizes = self.to_bands @ freedom
        self.spectrum = Spectrum(
            ranges,
            covariances,
            self.summarise(np.ones((n_cells, 1)))[0][:, 0],
            band_sizes=sizes,
            band_values=(self.to_bands @ (rough * freedom).T).T / np.maximum(sizes, 1e-9),
            finest=1 - correlation(spacing / 2 / ranges),
            ceiling=ceiling,
        )

    def summarise(self, atom_sums: Floats, squares: Floats | None = None) -> tuple[Floats, Floats]:
        """Return genes' summaries (m, G) and band energies (B, G). The values themselves make `squares` redundant."""
        smooth, rough = self._split(atom_sums)
        extra = self.extra.T @ rough
        rough -= self.extra @ extra
        return np.concatenate([smooth, extra]), self.to_bands @ np.square(rough, out=rough)

    def predictor(self, values: Floats) -> Predictor:
        """Prepare one of the predictors from its value in each atom. The summaries hold all of it."""
        regression = Regression(self.spectrum, self.summarise(values[:, None])[0][:, 0])
        return Predictor(regression, values, np.zeros(len(values)))

    def _distances(self, cells: slice) -> Floats:
        return np.sqrt(squared_distances(self.xy[cells], self.xy[cells]))

    def _local_frame(self, cells: slice, reach: float, share: float, spacing: float) -> tuple[Floats, int]:
        """Return a patch's patterns as rows, smoothest first, and how many are summaries. The first is constant."""
        # The exponential orders patterns by roughness as any correlation does, and has no run of zero eigenvalues.
        local = np.exp(-self._distances(cells) / reach)
        local -= local.mean(axis=0)
        local -= local.mean(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(local + 2)
        values, wanted = values[::-1], int(np.ceil(share * len(values) - 1e-9))
        # Symmetric grids have equal eigenvalues, whose vectors are arbitrary unless kept together.
        n_smooth = (
            len(values) if wanted >= len(values) else max(1, int((values > values[wanted] * (1 + 1e-6) + 1e-12).sum()))
        )
        return np.ascontiguousarray(vectors[:, ::-1].T), n_smooth

    def _variances(self, index: int, ranges: Floats) -> Floats:
        """Field variance of each pattern of one patch, (R, cells)."""
        frame, distances = self.frames[index][0], self._distances(self.patches[index])
        return np.stack([np.einsum("pc,pc->p", frame @ self.correlation(distances / reach), frame) for reach in ranges])

    def _split(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the smooth and the rough coordinates of values (cells, k)."""
        smooth = np.empty((self.is_smooth.sum(), values.shape[1]))
        rough = np.empty((len(values) - len(smooth), values.shape[1]))
        for cells, (frame, n_smooth), done in zip(self.patches, self.frames, self._smooth_starts(), strict=False):
            np.matmul(frame[:n_smooth], values[cells], out=smooth[done : done + n_smooth])
            np.matmul(frame[n_smooth:], values[cells], out=rough[cells.start - done : cells.stop - done - n_smooth])
        return smooth, rough

    def _join(self, smooth: Floats, rough: Floats) -> Floats:
        """Undo :meth:`_split`."""
        coordinates = np.empty((len(self.xy), smooth.shape[1]))
        coordinates[self.is_smooth], coordinates[~self.is_smooth] = smooth, rough
        return np.concatenate(
            [frame.T @ coordinates[cells] for cells, (frame, _) in zip(self.patches, self.frames, strict=True)]
        )

    def _smooth_starts(self) -> Indices:
        return np.cumsum([0, *(n_smooth for _, n_smooth in self.frames)])

    def _patch_pairs(self, ranges: Floats) -> Iterator[tuple[int, int, int, Floats]]:
        """Yield the correlations between each two patches at each range, so no cell-by-cell matrix is ever held."""
        for first, rows in enumerate(self.patches):
            for second, columns in enumerate(self.patches[: first + 1]):
                distances = np.sqrt(squared_distances(self.xy[rows], self.xy[columns]))
                for index, reach in enumerate(ranges):
                    yield first, second, index, self.correlation(distances / reach)

    def _apply(self, values: Floats, ranges: Floats) -> Floats:
        """Multiply values (cells, k) by the correlation matrix of each range."""
        product = np.zeros((len(ranges), *values.shape))
        for first, second, index, block in self._patch_pairs(ranges):
            rows, columns = self.patches[first], self.patches[second]
            product[index, rows] += block @ values[columns]
            if first != second:
                product[index, columns] += block.T @ values[rows]
        return product

    def _smooth_covariances(self, ranges: Floats) -> Floats:
        spans = between(list(self._smooth_starts()))
        smooth = [frame[:n_smooth] for frame, n_smooth in self.frames]
        covariances = np.empty((len(ranges), spans[-1].stop, spans[-1].stop))
        for first, second, index, block in self._patch_pairs(ranges):
            covariances[index, spans[first], spans[second]] = part = smooth[first] @ block @ smooth[second].T
            covariances[index, spans[second], spans[first]] = part.T
        return covariances

    def _weight_directions(self, predictors: Floats, smooth: Floats, rough: Floats, reach: float) -> Floats:
        """Return orthonormal rough directions that span the predictors and their least-squares weights."""
        values, vectors = np.linalg.eigh(smooth)
        ratios = np.repeat(np.array(_STRENGTHS) / max(rough.max(), 1e-6), predictors.shape[1])

        def precondition(residual: Floats) -> Floats:
            low, high = self._split(residual)
            low = vectors @ (vectors.T @ low / (1 + np.maximum(values, 0)[:, None] * ratios))
            return self._join(low, high / (1 + np.maximum(rough, 0)[:, None] * ratios))

        # Conjugate gradients, for all predictors and strengths at once.
        residual = np.tile(predictors - predictors.mean(axis=0), len(_STRENGTHS))
        solution, direction, last = np.zeros_like(residual), np.zeros_like(residual), np.ones(len(ratios))
        for _ in range(_SOLVER_STEPS):
            guess = precondition(residual)
            size = np.einsum("ck,ck->k", residual, guess) + 1e-200
            direction, last = guess + size / last * direction, size
            image = direction + ratios * self._apply(direction, np.array([reach]))[0]
            step = size / (np.einsum("ck,ck->k", direction, image) + 1e-200)
            solution += step * direction
            residual -= step * image

        columns = np.column_stack([predictors, solution])
        columns = self._split(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-100))[1]
        directions, sizes, _ = np.linalg.svd(columns, full_matrices=False)
        return directions[:, sizes > 1e-6]

    def _with_extra(self, smooth: Floats, ranges: Floats) -> Floats:
        """Extend the covariances of the smooth summaries to the extra ones."""
        n_smooth, n_extra = smooth.shape[1], self.extra.shape[1]
        covariances = np.pad(smooth, ((0, 0), (0, n_extra), (0, n_extra)))
        if n_extra:
            images = self._apply(self._join(np.zeros((n_smooth, n_extra)), self.extra), ranges)
            for covariance, image in zip(covariances, images, strict=True):
                low, high = self._split(image)
                covariance[:, n_smooth:] = np.concatenate([low, self.extra.T @ high])
                covariance[n_smooth:, :n_smooth] = low.T
        return covariances
