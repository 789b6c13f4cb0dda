"""What the design leaves of the tile values, as patterns that vary independently under a field.

Shapes: T tiles, M modes, B bands, G genes.
"""

import numpy as np

from variode._arrays import Floats, Singles, between
from variode._spatial.field import constants

_ROUNDING = 1e-7  # of single precision


class Modes:
    """The eigenvectors of a `covariance` (T, T) that are orthogonal to the `design` (T, any number).

    A difference between labels has no part in them, so the field is fitted once for all labels. Stationary fields of
    any range have nearly the same eigenvectors, so these modes serve every candidate.

    Attributes
    ----------
    design
        (rank, T): an orthonormal basis of the design.
    vectors, variances
        The modes (M, T) and their eigenvalues (M), weakest first.
    bands
        The runs of modes that have about the same variance.
    """

    def __init__(self, covariance: Floats, design: Floats) -> None:
        basis, lengths, _ = np.linalg.svd(design, full_matrices=False)
        basis = basis[:, lengths > _ROUNDING * lengths[0]]
        left = covariance - basis @ (basis.T @ covariance)
        left -= (left @ basis) @ basis.T
        # The design's directions get a negative eigenvalue, which sorts them first.
        scale = covariance.diagonal().max()
        variances, vectors = np.linalg.eigh(left - scale * basis @ basis.T)
        self.design: Singles = np.ascontiguousarray(basis.T, dtype=np.float32)
        self.vectors: Singles = np.ascontiguousarray(vectors.T[len(self.design) :], dtype=np.float32)
        self.variances: Floats = np.maximum(variances[len(self.design) :], _ROUNDING * scale)
        band = np.rint(np.log(self.variances[-1:] / self.variances) / constants.BAND_WIDTH)
        self.bands = between([0, *np.flatnonzero(np.diff(band)) + 1, len(band)])

    def energies(self, values: Singles) -> list[Singles]:
        """Return for each band the sum of squares (G) of the values (T, G) over its modes."""
        coordinates = self.vectors @ values
        return [np.einsum("mg,mg->g", coordinates[band], coordinates[band]) for band in self.bands]

    def residual_variance(self, values: Singles) -> Floats:
        """Return the variance (G) of the values (T, G) about the design."""
        fitted = self.design @ values
        squares = np.einsum("tg,tg->g", values, values) - np.einsum("kg,kg->g", fitted, fitted)
        variance: Floats = np.maximum(squares, 0, dtype=np.float64) / max(len(self.vectors), 1)
        return variance

    def residual_moments(self, values: Singles) -> tuple[Singles, Singles]:
        """Return the variance and the third moment (G) of the values (T, G) about the design."""
        residuals = self.design.T @ (self.design @ values)
        np.subtract(values, residuals, out=residuals)
        squares, n_modes = np.square(residuals), max(len(self.vectors), 1)
        return squares.sum(axis=0) / n_modes, np.einsum("tg,tg->g", squares, residuals) / n_modes
