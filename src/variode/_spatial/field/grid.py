"""A grid of candidate fields, and each gene's posterior over it.

Shapes: T tiles, R ranges, K kinds of field, B bands, P points of the grid, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Map, Singles
from variode._spatial.field import constants
from variode._spatial.field.modes import Modes
from variode._spatial.field.tiling import Tiling

_NEGLIGIBLE = -30.0  # log-likelihood below the best; the floor avoids slow denormal numbers
_LEAST_NOISE = 1e-12  # keeps the logarithms of a constant gene finite


class Posterior(NamedTuple):
    """Each point's `probability`, and the variance of the `noise` if that point is true; both (P, G)."""

    probability: Singles
    noise: Singles


class FieldSummary(NamedTuple):
    """The posterior means of the log range and of the field's share of the variance, and the AICs; each (G)."""

    log_range: Floats
    spatial_fraction: Floats
    aic_spatial: Floats
    aic_nonspatial: Floats


class Grid:
    """Each kind of field at a ladder of strengths. The first point has no field.

    Attributes
    ----------
    strengths
        (P, R): the field's variance at each range, over the noise of one cell.
    ladders
        For each kind, the totals of those.
    dof
        The number of observations behind a gene's likelihood.
    """

    def __init__(self, tiling: Tiling, modes: Modes, covariances: Singles, parallel: Map) -> None:
        shares, mass = constants.RANGE_SHARES, tiling.tiles.mass
        of_modes = shares @ np.stack(parallel(modes.variances_under, covariances))
        of_tiles = shares @ np.diagonal(covariances, axis1=1, axis2=2)
        of_mean = shares @ (covariances @ tiling.root_mass.astype(np.float32) @ tiling.root_mass) / mass.sum()
        of_design = of_tiles.sum(axis=1) - of_mean - of_modes.sum(axis=1)
        self.ladders = [_ladder(spectrum, mass.mean()) for spectrum in np.column_stack([of_modes, of_design])]
        kind = np.repeat(np.arange(len(shares)), [len(ladder) for ladder in self.ladders])
        self._ratios = ratios = np.concatenate(self.ladders)
        self.strengths: Floats = np.vstack([np.zeros(shares.shape[1]), ratios[:, None] * shares[kind]])

        odds = np.where(shares.max(axis=1) < 1, 1, constants.SINGLE_RANGE_ODDS)
        self._kind_priors = odds / odds.sum()
        self._point_priors = (self._kind_priors[kind] * constants.STRENGTH_STEP * ratios).astype(np.float32)
        log_range = (shares @ np.log(tiling.ranges / tiling.ranges[0]))[kind]
        self._described = np.array([[log_range.mean(), *log_range], [0, *ratios / (1 + ratios)]], dtype=np.float32)
        self._log_unit = np.log(tiling.ranges[0])

        # The variation between the cells inside tiles is one more band.
        self._noise_dof = min(tiling.n_within, constants.NOISE_DOF)
        within = (mass.sum() - of_tiles.sum(axis=1)).clip(0) / max(tiling.n_within, 1)
        of_bands = np.column_stack([*(of_modes[:, band].mean(axis=1) for band in modes.bands), within])
        sizes = np.array([*(band.stop - band.start for band in modes.bands), self._noise_dof])
        variances = 1 + np.vstack([np.zeros(len(sizes)), ratios[:, None] * of_bands[kind]])
        self.dof = max(int(sizes.sum()), 1)
        self._to_noise = (1 / (variances * self.dof)).astype(np.float32)
        self._mean_variance = np.exp(np.log(variances) @ sizes / self.dof).astype(np.float32)[:, None]

    def prior(self, typical: Floats) -> Singles:
        """Return the points' prior (P, G), if the strength is log-logistic about each gene's `typical` one."""
        median = np.clip(typical, 1e-9, 1e9).astype(np.float32)
        prior = np.empty((len(self.strengths), len(median)), dtype=np.float32)
        density = np.add(self._ratios.astype(np.float32)[:, None], median, out=prior[1:])
        np.divide(self._point_priors[:, None] * median, np.square(density, out=density), out=density)
        # Fields below the ladders cannot be told from none.
        lowest = np.array([ladder[:1] for ladder in self.ladders]) * np.exp(-constants.STRENGTH_STEP / 2)
        prior[0] = self._kind_priors @ (lowest / (lowest + median))
        return prior

    def posterior(self, energies: list[Singles], cell_noise: Floats, typical: Floats) -> tuple[Posterior, FieldSummary]:
        """Weigh the prior by the restricted likelihood of the bands' `energies` and of the noise between cells (G)."""
        noise = self._to_noise @ np.stack([*energies, self._noise_dof * cell_noise + _LEAST_NOISE], dtype=np.float32)
        # With the noise profiled out, the likelihood is a power of the geometric mean of the modes' variances.
        variance = noise * self._mean_variance
        no_field, least = variance[0].copy(), variance.min(axis=0)
        log_likelihood = np.log(np.divide(variance, least, out=variance), out=variance)
        log_likelihood *= np.float32(-self.dof / 2)
        probability = np.exp(np.maximum(log_likelihood, _NEGLIGIBLE, out=log_likelihood), out=log_likelihood)
        probability *= self.prior(typical)
        probability /= probability.sum(axis=0)

        log_range, spatial_fraction = (self._described @ probability).astype(np.float64)
        summary = FieldSummary(
            log_range + self._log_unit, spatial_fraction, self._aic(least, 5), self._aic(no_field, 3)
        )
        return Posterior(probability, noise), summary

    def _aic(self, variance: Singles, n_parameters: int) -> Floats:
        aic: Floats = self.dof * (np.log(2 * np.pi * variance, dtype=np.float64) + 1) + 2 * n_parameters
        return aic


def _ladder(spectrum: Floats, tile_mass: float) -> Floats:
    """Return strengths in even steps of their logarithm, given the variances that a unit field gives the modes."""
    spectrum = np.maximum(spectrum / tile_mass, 1e-6)
    ends = np.log([constants.WEAKEST_FIELD / spectrum.max(), constants.STRONGEST_FIELD / np.median(spectrum)])
    first, last = np.rint(ends / constants.STRENGTH_STEP)
    ladder: Floats = np.exp(constants.STRENGTH_STEP * np.arange(first, last + 1)) / tile_mass
    return ladder
