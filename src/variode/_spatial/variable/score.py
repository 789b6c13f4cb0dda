"""The score statistics of a field, their null cumulants, and p-values."""

import numpy as np
from scipy.special import gammaincc

from variode._arrays import Floats, ratio
from variode._spatial.combine.pvalues import cauchy
from variode._spatial.variable.modes import ScanModes
from variode._spatial.variable.residuals import Residuals

_LARGEST_SHAPE = 1e6  # the gamma distribution is then all but normal
_NO_PAIRS = 1e-10  # share of the squared sum of squares that rounding leaves when one cell holds it all


def score_cumulants(modes: ScanModes, residuals: Residuals, energies: Floats, overfit: float) -> Floats:
    """Return each kernel's statistic and its null cumulants of order 2 to 4, (4, kernels, G). They add over samples.

    The statistic is the sum of K e e' over pairs of different cells. Its cumulants are those of placing the observed
    residuals on the tiles at random, so they follow each gene's own skewness and kurtosis. `energies` are the squares
    of the tile sums' coordinates on the modes. `overfit` is the factor by which the fit shrank the squared residuals.
    """
    statistic = modes.weights @ energies - overfit * (modes.diagonals @ residuals.squares)
    second, (third, fourth, sixth, eighth) = residuals.squares.sum(axis=0), residuals.powers
    # Sums over different cells of e² e'², e³ e'³ and e⁴ e'⁴, and the factor that one more cell's e² adds to such a sum.
    pairs2 = np.where(second**2 - fourth > _NO_PAIRS * second**2, second**2 - fourth, 0)
    pairs3, pairs4 = third**2 - sixth, fourth**2 - eighth
    crowding, loops = _crowding(modes, residuals.squares), modes.loops
    another = crowding * ratio(second**3 - 3 * second * fourth + 2 * sixth, pairs2)
    variance = 2 * loops.double * pairs2
    skew = 4 * loops.triple * pairs3 + 8 * loops.triangle * pairs2 * another
    kurtosis = 8 * (loops.quadruple - 3 * loops.double**2) * pairs4
    kurtosis += 96 * loops.doubled_triangle * pairs3 * another + 48 * loops.square * pairs2 * another**2
    cumulants = (crowding * overfit**order * value for order, value in enumerate([variance, skew, kurtosis], 2))
    return np.where(variance > 0, np.stack([statistic, *cumulants]), 0.0)


def _crowding(modes: ScanModes, squares: Floats) -> Floats:
    """Return the factor by which the variance grows since the noise lies mostly in a part of the tiles, (kernels, G).

    A marker of one domain is such a case. The noise is regressed on the covariates and on depth, and a tile's product
    with itself is left out, since one large count would pass for crowding.
    """
    fitted, squared = modes.profiles.T @ squares, np.square(squares)
    same_tile = np.einsum("ltk,tk->lt", modes.profiles @ modes.profile_squares, modes.profiles)
    observed = ((modes.profile_squares @ fitted) * fitted).sum(axis=1) - same_tile @ squared
    n_tiles = len(squares)
    even = (modes.loops.double * n_tiles**2 - same_tile.sum(axis=1, keepdims=True)) / max(n_tiles * (n_tiles - 1), 1)
    pairs = squares.sum(axis=0) ** 2 - squared.sum(axis=0)
    return np.maximum(ratio(observed, even * pairs * (pairs > _NO_PAIRS * squared.sum(axis=0))), 1)


def pvalues(cumulants: Floats) -> Floats:
    """Return one p-value per gene, NaN if it does not vary: the kernels' gamma tails, joined by Cauchy's rule."""
    statistic, variance, third, fourth = cumulants
    # The shape that matches the skewness or the kurtosis, whichever gives the heavier tail.
    inverse = np.maximum(ratio(third * np.abs(third), 4 * variance**3), ratio(fourth, 6 * variance**2))
    shape = 1 / np.maximum(inverse, 1 / _LARGEST_SHAPE)
    tails = gammaincc(shape, np.maximum(shape + np.sqrt(shape) * ratio(statistic, np.sqrt(variance)), 0))
    return np.where((variance > 0).any(axis=0), cauchy(tails), np.nan)
