"""The restricted likelihood of a field plus noise, for every gene over one grid of ranges and variance ratios.

A basis reduces a gene's values to m linear *summaries* with unit noise and a known field covariance K, and to the
energy that is left in a few *bands*. One eigendecomposition of K per range makes V = I + ratio × K diagonal at every
ratio, so a gene's likelihood over the whole grid is a few matrix products.

Shapes: R ranges, L ratios, m summaries, B bands, G genes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from variode._spatial.arrays import Floats

_RATIO_STEP = 0.35  # in the logarithm; a well-determined field fixes its variance to about 0.1


@dataclass(frozen=True)
class Remainder:
    """The part of a predictor that the summaries miss, as one more summary; it is taken out of the last band.

    Attributes
    ----------
    noise
        Its noise variance, which is also the predictor's own value for it.
    field, cross
        Its field variance (R) and covariance with the summaries (R, m).
    """

    noise: float
    field: Floats
    cross: Floats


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
    ) -> None:
        # A reflection turns the intercept into the first coordinate.
        mirror = intercept / np.linalg.norm(intercept)
        mirror[0] += np.copysign(1, mirror[0])
        mirror /= np.linalg.norm(mirror)
        rotated = _reflect(_reflect(covariances, mirror).mT, mirror)
        values, vectors = np.linalg.eigh(rotated[:, 1:, 1:])
        self.ranges = ranges
        self.values = np.maximum(values, 0)
        self.vectors = np.ascontiguousarray(_reflect(np.pad(vectors.mT, ((0, 0), (0, 0), (1, 0))), mirror))
        self.n_cells = n_cells

        # Below the first ratio, even the strongest pattern of the field is lost in the noise.
        strongest = np.maximum(self.values.max(axis=1, initial=0), 1e-6)
        lowest, highest = 0.25 / strongest, ceiling / np.clip(finest, 1e-4 * np.minimum(strongest, 1), strongest)
        steps = np.log(highest / lowest)
        n_ratios = int(np.ceil(steps.max() / _RATIO_STEP))
        self.ratios = np.column_stack([np.zeros(len(ranges)), np.geomspace(lowest, highest, n_ratios, axis=1)])
        self.ratio_steps = steps / n_ratios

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

    def whiten(self, summaries: Floats) -> "Whitened":
        """Do the part of the work on genes (m, G) that all comparisons share."""
        coordinates = self.rotate(summaries)
        return Whitened(summaries, coordinates, self.shrink @ np.square(coordinates))


def _reflect(rows: Floats, mirror: Floats) -> Floats:
    return rows - (rows @ mirror)[..., None] * (2 * mirror)


@dataclass(frozen=True)
class Whitened:
    """Genes' `summaries` (m, G), `coordinates` (R, m - 1, G), and y'V⁻¹y over the summaries, `energy` (R, L, G)."""

    summaries: Floats
    coordinates: Floats
    energy: Floats


class Profile(NamedTuple):
    """Generalised least squares at each of the R × L grid points, as arrays of shape (R × L, G).

    `score` is x'V⁻¹y over its standard deviation at unit noise, and `residual` the sum of squares. `deviance` is minus
    twice the restricted log-likelihood, up to a constant.
    """

    score: Floats
    residual: Floats
    deviance: Floats


class Regression:
    """The fit of one predictor, given by its summaries (m) and perhaps a remainder, at every grid point."""

    def __init__(self, spectrum: Spectrum, predictor: Floats, remainder: Remainder | None = None) -> None:
        self.spectrum, self.remainder = spectrum, remainder
        self.predictor = spectrum.rotate(predictor)
        self.information = (spectrum.shrink @ self.predictor[:, :, None] ** 2)[:, :, 0]
        self.log_det = spectrum.log_det
        self.dof = spectrum.n_cells - 2
        if remainder is not None:
            # Condition the remainder on the summaries; what is left of it is one more independent observation.
            ratios = spectrum.ratios
            self.cross = (spectrum.vectors @ remainder.cross[:, :, None])[:, :, 0]
            explained = ratios * (spectrum.shrink @ self.cross[:, :, None] ** 2)[:, :, 0]
            self.variance = remainder.noise + ratios * np.maximum(remainder.field[:, None] - explained, 0)
            expected = ratios * (spectrum.shrink @ (self.cross * self.predictor)[:, :, None])[:, :, 0]
            self.surprise = remainder.noise - expected
            self.information = self.information + self.surprise**2 / self.variance
            self.log_det = self.log_det + np.log(self.variance / remainder.noise * spectrum.band_shrink[:, :, -1])

    def profile(self, genes: Whitened, bands: Floats, remainder: Floats | None = None) -> Profile:
        """Fit genes, given their band energies (B, G) without the remainder, and their remainders (G)."""
        spectrum = self.spectrum
        scale = 1 / np.sqrt(self.information)[:, :, None]
        score = (spectrum.shrink * self.predictor[:, None] * scale) @ genes.coordinates
        residual = spectrum.band_shrink @ bands
        residual += genes.energy
        if self.remainder is not None:
            deviation = np.sqrt(self.variance)[:, :, None]
            surprise = (
                remainder - (spectrum.ratios[:, :, None] * spectrum.shrink * self.cross[:, None]) @ genes.coordinates
            )
            surprise /= deviation
            score += surprise * (self.surprise[:, :, None] * scale / deviation)
            residual += np.square(surprise, out=surprise)
        residual -= np.square(score)
        residual = np.maximum(residual, 1e-100, out=residual).reshape(-1, residual.shape[-1])
        deviance = np.log(residual)
        deviance *= self.dof
        deviance += (self.log_det + np.log(self.information)).reshape(-1, 1)
        return Profile(score.reshape(residual.shape), residual, deviance)

    def aic(self, point: np.ndarray | int, residual: Floats, n_parameters: int) -> Floats:
        """AIC from the ordinary likelihood at the restricted estimates of grid `point`, as spaMM reports it."""
        log_det = (self.log_det + self.spectrum.intercept_log_det).ravel()[point]
        return self.spectrum.n_cells * np.log(2 * np.pi * residual / self.dof) + log_det + self.dof + 2 * n_parameters

    def weights(self, chosen: slice) -> tuple[Floats, Floats]:
        """Return the least-squares weights on the summaries (k, m) and the remainder (k), at `chosen` ratios of each range."""
        spectrum = self.spectrum
        ratios, direction = spectrum.ratios[:, chosen], self.predictor[:, None]
        on_remainder = np.zeros(ratios.shape)
        if self.remainder is not None:
            on_remainder = (self.surprise / self.variance)[:, chosen]
            direction = direction - (on_remainder * ratios)[:, :, None] * self.cross[:, None]
        on_summaries = (spectrum.shrink[:, chosen] * direction) @ spectrum.vectors
        return on_summaries.reshape(ratios.size, -1), on_remainder.ravel()

    def inflation(self, on_summaries: Floats, on_remainder: Floats) -> tuple[Floats, Floats]:
        """Judge k sets of weights that sum to zero over the cells.

        Returns how many times the field multiplies their variance (k, R × L), and the signal-to-noise ratio that they
        would have without it (k).
        """
        spectrum = self.spectrum
        rotated = spectrum.rotate(on_summaries.T)
        noise, signal = np.square(rotated[0]).sum(axis=0), self.predictor[0] @ rotated[0]
        field = (spectrum.values[:, None] @ rotated**2)[:, 0]
        if self.remainder is not None:
            noise = noise + on_remainder**2 * self.remainder.noise
            signal = signal + on_remainder * self.remainder.noise
            field += 2 * on_remainder * (self.cross[:, None] @ rotated)[:, 0]
            field += on_remainder**2 * self.remainder.field[:, None]
        inflation = 1 + (np.maximum(field, 0) / noise).T[:, :, None] * spectrum.ratios
        return inflation.reshape(len(noise), -1), signal / np.sqrt(noise)
