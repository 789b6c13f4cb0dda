"""The test of Gaussian tile values, from the fit of the field to normal scores.

Shapes: C comparisons, T tiles, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Singles
from variode._normal import score_of_t, skew_corrected
from variode._spatial.field import constants
from variode._spatial.field.contrasts import Contrasts, Estimates
from variode._spatial.field.covariance import Correlation, exponential
from variode._spatial.field.grid import FieldSummary, Grid
from variode._spatial.field.modes import Modes
from variode._spatial.field.tiling import Tiling

# To first order, the square of the 97.5% point of t is that of the normal distribution times 1 + this / dof.
_WIDENING = (1.96**2 + 1) / 2


class TileFit(NamedTuple):
    """The edge, slope and level tests. The first five arrays are (3, C, G).

    Attributes
    ----------
    z, dof
        The normal score, and the degrees of freedom behind it.
    effect, precision
        The contrast per unit of the predictor, and one over the standard error that the test used.
    interval_variance
        The variance, before covariates, with which the effect ± 1.96 standard errors is the test's 95% interval.
    residual_variance
        (G): the variance of the tile values about the design.
    """

    z: Singles
    dof: Singles
    effect: Singles
    precision: Singles
    interval_variance: Singles
    residual_variance: Singles
    field: FieldSummary


class TileTests:
    """Everything about a sample that all genes share. `spread` (C, 1) is each predictor's sum of squares."""

    def __init__(self, tiling: Tiling, correlation: Correlation) -> None:
        covariances = tiling.covariances(correlation)
        # The exponential orders patterns by roughness as any correlation does, and has no run of zero eigenvalues.
        rough = covariances if correlation is exponential else tiling.covariances(exponential)
        reference = np.tensordot(constants.RANGE_SHARES[0], rough, 1)
        self.modes = Modes(reference, tiling.design * tiling.root_mass[:, None])
        self.grid = Grid(tiling, self.modes, covariances)

        sharp = tiling.centred(tiling.predictors)
        blurred = tiling.centred(tiling.blurred(tiling.predictors))
        self.spread: Floats = np.square(sharp).sum(axis=1, keepdims=True)
        is_erased = np.square(blurred).sum(axis=1, keepdims=True) < 1e-12 * self.spread
        blurred = np.where(is_erased, sharp, blurred)
        self.contrasts = Contrasts(sharp, blurred, self.modes, reference, self.grid, covariances)

    def fit(self, values: Singles, cell_noise: Floats, typical_field: Floats, inflation: Floats) -> TileFit:
        """Test tile means times the root of their weights (T, G), which should be about centred.

        `cell_noise` (G) is the variance between cells of unit weight, and `typical_field` (G) the prior median of the
        field's variance over it. `inflation` (C, G) is the factor by which covariates raise each variance.
        """
        posterior, field = self.grid.posterior(self.modes.energies(values), cell_noise, typical_field)
        estimates = self.contrasts.estimate(values, posterior)
        residual_variance, third_moment = self.modes.residual_moments(values)
        precision = np.sqrt(estimates.inverse_variance / inflation.astype(np.float32))
        dof = _degrees_of_freedom(estimates, self.grid.dof)
        t = skew_corrected(estimates.effect * precision, _skew(estimates, residual_variance, third_moment))
        interval_variance = np.divide(1 + _WIDENING / dof, estimates.inverse_variance, dtype=np.float32)
        return TileFit(
            score_of_t(t, dof), dof, estimates.effect, precision, interval_variance, residual_variance, field
        )


def _degrees_of_freedom(estimates: Estimates, residual_dof: int) -> Singles:
    """Join three reasons why a contrast's variance is uncertain. Their inverse degrees of freedom add."""
    # A variance with ν degrees of freedom has a mean times a mean inverse of ν / (ν - 2).
    of_posterior = (1 - 1 / np.maximum(estimates.variance * estimates.inverse_variance, 1)) / 2
    # No tissue varies alike everywhere, which matters most where few tiles carry the contrast.
    of_border = 1 / (constants.BORDER_DOF + 1 / estimates.shape.concentration)
    dof: Singles = 1 / (1 / residual_dof + of_posterior + of_border)
    return dof


def _skew(estimates: Estimates, variance: Singles, third_moment: Singles) -> Singles:
    """Return the skew that the residuals give each contrast. Variance that a field adds to it is symmetric."""
    widest = np.maximum(1 / (estimates.inverse_variance * estimates.shape.squares), variance)
    skew: Singles = constants.SKEW_GAIN * estimates.shape.asymmetry * third_moment / (widest * np.sqrt(widest))
    return skew
