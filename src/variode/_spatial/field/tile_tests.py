"""The test of Gaussian tile values, from the fit of the field to normal scores.

Shapes: C comparisons, T tiles, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Map, Singles
from variode._normal import score_of_t, skew_corrected
from variode._spatial.field import constants
from variode._spatial.field.contrasts import Contrasts, Estimates
from variode._spatial.field.covariance import Correlation, exponential
from variode._spatial.field.grid import FieldSummary, Grid
from variode._spatial.field.modes import Modes
from variode._spatial.field.residuals import Moments, Residuals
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

    def __init__(self, tiling: Tiling, correlation: Correlation, parallel: Map) -> None:
        covariances = tiling.covariances(correlation, parallel)
        # The exponential orders patterns by roughness as any correlation does, and has no run of zero eigenvalues.
        rough = covariances if correlation is exponential else tiling.covariances(exponential, parallel)
        reference = np.tensordot(constants.RANGE_SHARES[0], rough, 1)
        self.modes = Modes(reference, tiling.design * tiling.root_mass[:, None])
        self.grid = Grid(tiling, self.modes, covariances, parallel)
        self.residuals = Residuals(self.modes, tiling.tiles.mass)

        sharp = tiling.centred(tiling.predictors)
        blurred = tiling.centred(tiling.blurred(tiling.predictors))
        self.spread: Floats = np.square(sharp).sum(axis=1, keepdims=True)
        is_erased = np.square(blurred).sum(axis=1, keepdims=True) < 1e-12 * self.spread
        steps = np.stack([sharp, np.where(is_erased, sharp, blurred)])
        self.contrasts = Contrasts(steps, tiling.about_mean(reference), self.grid, covariances, parallel)

    def fit(self, values: Singles, cell_noise: Floats, typical_field: Floats, inflation: Floats) -> TileFit:
        """Test tile means times the root of their weights (T, G), which should be about centred.

        `cell_noise` (G) is the variance between cells of unit weight, and `typical_field` (G) the prior median of the
        field's variance over it. `inflation` (C, G) is the factor by which covariates raise each variance.
        """
        posterior, field = self.grid.posterior(self.modes.energies(values), cell_noise, typical_field)
        estimates = self.contrasts.estimate(values, posterior)
        moments = self.residuals.moments(values)
        precision = np.sqrt(estimates.inverse_variance / inflation.astype(np.float32))
        dof = _degrees_of_freedom(estimates, moments, self.grid.dof)
        t = skew_corrected(estimates.effect * precision, _skew(estimates, moments))
        interval_variance = np.divide(1 + _WIDENING / dof, estimates.inverse_variance, dtype=np.float32)
        return TileFit(score_of_t(t, dof), dof, estimates.effect, precision, interval_variance, moments.variance, field)


def _degrees_of_freedom(estimates: Estimates, moments: Moments, residual_dof: int) -> Singles:
    """Join three reasons why a contrast's variance is uncertain. Their inverse degrees of freedom add."""
    # A variance with ν degrees of freedom has a mean times a mean inverse of ν / (ν - 2).
    of_posterior = (1 - 1 / np.maximum(estimates.variance * estimates.inverse_variance, 1)) / 2
    # A gene with heavy tails varies more in some places than in others, which matters most where few tiles carry the
    # contrast. A strong marker has heavy tails by itself, so they count only up to a point.
    of_border = moments.kurtosis.clip(0, 1) / (constants.BORDER_DOF + 1 / estimates.shape.concentration)
    dof: Singles = 1 / (1 / residual_dof + of_posterior + of_border)
    return dof


def _skew(estimates: Estimates, moments: Moments) -> Singles:
    """Return the skew that the residuals give each contrast. Variance that a field adds to it is symmetric."""
    widest = np.maximum(1 / (estimates.inverse_variance * estimates.shape.squares), moments.variance)
    skew: Singles = estimates.shape.asymmetry * moments.third / (widest * np.sqrt(widest))
    return skew
