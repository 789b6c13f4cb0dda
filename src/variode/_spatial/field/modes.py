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
    vectors
        (M, T): the modes, weakest first.
    bands
        The runs of modes that have about the same variance.
    """

    def __init__(self, covariance: Floats, design: Floats) -> None:
        basis = orthonormal(design)
        left = covariance - basis @ (basis.T @ covariance)
        left -= (left @ basis) @ basis.T
        # The design's directions get a negative eigenvalue, which sorts them first.
        scale = covariance.diagonal().max()
        variances, vectors = np.linalg.eigh(left - scale * basis @ basis.T)
        self.design: Singles = np.ascontiguousarray(basis.T, dtype=np.float32)
        self.vectors: Singles = np.ascontiguousarray(vectors.T[len(self.design) :], dtype=np.float32)
        variances = np.maximum(variances[len(self.design) :], _ROUNDING * scale)
        band = np.rint(np.log(variances[-1:] / variances) / constants.BAND_WIDTH)
        self.bands = between([0, *np.flatnonzero(np.diff(band)) + 1, len(band)])

    def variances_under(self, covariance: Singles) -> Singles:
        """Return the variance (M) that another covariance gives each mode."""
        variances: Singles = np.vecdot(self.vectors @ covariance, self.vectors).clip(0)
        return variances

    def energies(self, values: Singles) -> list[Singles]:
        """Return for each band the sum of squares (G) of the values (T, G) over its modes."""
        coordinates = self.vectors @ values
        return [np.einsum("mg,mg->g", coordinates[band], coordinates[band]) for band in self.bands]


def orthonormal(columns: Floats) -> Floats:
    """Return orthonormal columns that span the same space."""
    basis, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, lengths > _ROUNDING * lengths[0]]
