"""The shape of what the design leaves of the tile values, which says how far a gene is from Gaussian.

Shapes: T tiles, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Singles
from variode._spatial.field.modes import Modes, orthonormal

_TINY = 1e-30  # a constant gene has no residuals


class Moments(NamedTuple):
    """The `variance` and the `third` moment, and the upper 95% confidence limit of the excess `kurtosis`; each (G)."""

    variance: Singles
    third: Singles
    kurtosis: Singles


class Residuals:
    """The residuals about the design of `modes`, in tiles with the weights `mass` (T)."""

    def __init__(self, modes: Modes, mass: Floats) -> None:
        self._design, self._dof = modes.design, np.float32(max(len(modes.vectors), 1))
        self._line = orthonormal(np.vander(mass / mass.mean(), 2)).T.astype(np.float32)
        self._kurtosis_margin = 1.96 * (24 / len(mass)) ** 0.5

    def variance(self, values: Singles) -> Floats:
        """Return the variance (G) of the values (T, G) about the design, without forming the residuals."""
        fitted = self._design @ values
        variance: Floats = np.maximum(_inner(values, values) - _inner(fitted, fitted), 0, dtype=np.float64) / self._dof
        return variance

    def moments(self, values: Singles) -> Moments:
        """Return the moments of the values (T, G) about the design."""
        residuals = self._design.T @ (self._design @ values)
        np.subtract(values, residuals, out=residuals)
        squares = np.square(residuals)
        # A field makes large tiles vary more, which is no sign of heavy tails. So a tile's variance is read from a line
        # through the squares over the tiles' weights.
        on_line = self._line @ squares
        kurtosis = _inner(squares, squares) / np.maximum(_inner(on_line, on_line), _TINY) - 3
        variance, third = _inner(residuals, residuals) / self._dof, _inner(squares, residuals) / self._dof
        return Moments(variance, third, kurtosis + self._kurtosis_margin)


def _inner(first: Singles, second: Singles) -> Singles:
    products: Singles = np.einsum("tg,tg->g", first, second)
    return products
