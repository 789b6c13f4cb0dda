"""The restricted likelihood of a field plus noise, for every gene over one grid of ranges and variance ratios.

A basis reduces a gene's values to m linear *summaries* with unit noise and a known field covariance K, and to the
energy that is left in a few *bands*. One eigendecomposition of K per range makes V = I + ratio × K diagonal at every
ratio, so a gene's likelihood over the whole grid is a few matrix products.

Shapes: R ranges, L ratios, m summaries, B bands, G genes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Map
from variode._spatial.lmm.intercept import drop_intercept, restore_intercept

_RATIO_STEP = 0.35  # in the logarithm; a well-determined field fixes its variance to about 0.1


class Spectrum:
    """The factorised covariance of one sample, shared by all its genes and comparisons.

    Parameters
    ----------
    covariances
        Field covariance of the summaries, (R, m, m).
    intercept
        The summaries of a constant, which is projected out.
    bands
        Given the ratios (R, L), returns each band's weight in y'V⁻¹y (R, L, B) and their log determinant (R, L).
    finest
        Field variance of the finest contrast (R). The grid of ratios ends where even that is `ceiling` times the noise.
    """

    def __init__(
        self,
        ranges: Floats,
        covariances: Floats,
        intercept: Floats,
        *,
        n_cells: int,
        bands: Callable[[Floats], tuple[Floats, Floats]],
        finest: Floats,
        ceiling: float,
        parallel: Map,
    ) -> None:
        rotated, mirror = drop_intercept(covariances, intercept)
        values, vectors = map(np.stack, zip(*parallel(np.linalg.eigh, rotated[:, 1:, 1:]), strict=True))
        self.ranges = ranges
        self.values = np.maximum(values, 0)
        self.vectors = restore_intercept(vectors.mT, mirror)
        self.n_cells = n_cells

        # Below the first ratio, even the strongest pattern of the field is lost in the noise.
        strongest = np.maximum(self.values.max(axis=1, initial=0), 1e-6)
        lowest, highest = 0.25 / strongest, ceiling / np.clip(finest, 1e-4 * np.minimum(strongest, 1), strongest)
        steps = np.log(highest / lowest)
        n_ratios = int(np.ceil(steps.max() / _RATIO_STEP))
        self.ratios = np.column_stack([np.zeros(len(ranges)), np.geomspace(lowest, highest, n_ratios, axis=1)])

        self.shrink = 1 / (1 + self.ratios[:, :, None] * self.values[:, None])
        self.band_shrink, band_log_det = bands(self.ratios)
        self.log_det = band_log_det - np.log(self.shrink).sum(axis=2)
        # What the intercept adds to the determinant in the ordinary likelihood.
        leak = (self.shrink @ (rotated[:, :1, 1:] @ vectors).transpose(0, 2, 1) ** 2)[:, :, 0]
        self.intercept_log_det = np.log(np.maximum(1 + self.ratios * (rotated[:, :1, 0] - self.ratios * leak), 1))

    def rotate(self, summaries: Floats) -> Floats:
        """Turn summaries (m, ...) into uncorrelated coordinates (R, m - 1, ...)."""
        n_ranges, n_vectors, n_summaries = self.vectors.shape
        rotated = self.vectors.reshape(-1, n_summaries) @ summaries
        return rotated.reshape(n_ranges, n_vectors, *summaries.shape[1:])

    def whiten(self, summaries: Floats, bands: Floats) -> "Whitened":
        """Do the work on genes' summaries (m, G) and band energies (B, G) that all comparisons share.

        The products are made in the summaries' own precision.
        """
        energy = self.band_shrink @ bands
        for total, vectors, shrink in zip(energy, self.vectors, self.shrink, strict=True):
            coordinates = vectors.astype(summaries.dtype, copy=False) @ summaries
            total += shrink.astype(summaries.dtype, copy=False) @ np.square(coordinates, out=coordinates)
        return Whitened(summaries.astype(np.float64, copy=False), energy.reshape(-1, summaries.shape[1]))


class Whitened(NamedTuple):
    """Genes' `summaries` (m, G), and their y'V⁻¹y at each grid point, `energy` (R × L, G)."""

    summaries: Floats
    energy: Floats
