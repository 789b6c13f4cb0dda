"""Generalised least squares for one predictor, at every point of a `Spectrum`'s grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices
from variode._jit import kernel
from variode._spatial.lmm.spectrum import Spectrum, Whitened

_NEGLIGIBLE = 1e-9  # squared singular value, relative to the largest


@dataclass(frozen=True)
class Remainder:
    """The part of a predictor that the summaries miss, as one more summary; it is taken out of the last band.

    Attributes
    ----------
    noise
        Its noise variance, which is also the predictor's value for it.
    field, cross
        Its field variance (R) and covariance with the summaries (R, m).
    """

    noise: float
    field: Floats
    cross: Floats


class Profile(NamedTuple):
    """Generalised least squares at each of the R × L grid points."""

    score: Floats  # (R × L, G) x'V⁻¹y over its standard deviation at unit noise
    residual: Floats  # (R × L, G) sum of squares
    best_ratio: Indices  # (R, G) position of the ratio with the highest restricted likelihood at each range


class Regression:
    """The fit of one predictor, given by its summaries (m) and perhaps a remainder."""

    def __init__(self, spectrum: Spectrum, predictor: Floats, remainder: Remainder | None = None) -> None:
        self.spectrum, self.remainder = spectrum, remainder
        self.predictor = spectrum.rotate(predictor)
        self.information = (spectrum.shrink @ self.predictor[:, :, None] ** 2)[:, :, 0]
        self.log_det = spectrum.log_det
        self.dof = spectrum.n_cells - 2
        # Linear forms in a gene's summaries and remainder, one for each grid point.
        score, forms = self._form(self.predictor[:, None], 0), []
        if remainder is not None:
            # Condition the remainder on the summaries; what is left of it is one more independent observation.
            ratios = spectrum.ratios
            self.cross = (spectrum.vectors @ remainder.cross[:, :, None])[:, :, 0]
            explained = ratios * (spectrum.shrink @ self.cross[:, :, None] ** 2)[:, :, 0]
            self.variance = remainder.noise + ratios * np.maximum(remainder.field[:, None] - explained, 0)
            expected = ratios * (spectrum.shrink @ (self.cross * self.predictor)[:, :, None])[:, :, 0]
            self.innovation = remainder.noise - expected
            self.information = self.information + self.innovation**2 / self.variance
            self.log_det = self.log_det + np.log(self.variance / remainder.noise * spectrum.band_shrink[:, :, -1])
            innovation = self._form(-ratios[:, :, None] * self.cross[:, None], 1)
            score += innovation * (self.innovation / self.variance)[:, :, None]
            forms.append(innovation / np.sqrt(self.variance)[:, :, None])
        self.penalty = (self.log_det + np.log(self.information)).ravel()
        forms.insert(0, score / np.sqrt(self.information)[:, :, None])
        exact = np.append(self.predictor[0] @ spectrum.vectors[0], remainder.noise if remainder else 0)
        self.directions, self.loadings = _compress(
            np.concatenate(forms), exact, remainder.noise**0.5 if remainder else 1
        )

    def _form(self, coordinates: Floats, on_remainder: float) -> Floats:
        on_summaries = (self.spectrum.shrink * coordinates) @ self.spectrum.vectors
        return np.pad(on_summaries, ((0, 0), (0, 0), (0, 1)), constant_values=on_remainder)

    def profile(self, genes: Whitened, band_change: Floats, remainder: Floats) -> Profile:
        """Fit genes, given what this comparison adds to their last band's energy (G), and their remainders (G)."""
        projected = self.directions[:, :-1] @ genes.summaries + self.directions[:, -1:] * remainder
        score, *innovation = (self.loadings @ projected).reshape(-1, *genes.energy.shape)
        residual = innovation[0] if innovation else np.zeros_like(score)
        band_shrink = self.spectrum.band_shrink[:, :, -1].flatten()
        best_ratio = np.zeros((len(self.spectrum.ranges), len(remainder)), dtype=np.intp)
        lowest, factors = np.full(best_ratio.shape, np.inf), np.exp(self.penalty / self.dof)
        _search(residual, score, genes.energy, band_shrink, band_change, factors, lowest, best_ratio)
        return Profile(score, residual, best_ratio)

    def deviance(self, points: Indices, residual: Floats) -> Floats:
        """Return minus twice the restricted log-likelihood at grid `points`, up to a constant."""
        deviance: Floats = self.dof * np.log(residual) + self.penalty[points]
        return deviance

    def aic(self, point: np.ndarray | int, residual: Floats, n_parameters: int) -> Floats:
        """AIC from the ordinary likelihood at the restricted estimates of grid `point`, as spaMM reports it."""
        log_det = (self.log_det + self.spectrum.intercept_log_det).ravel()[point]
        value: Floats = (
            self.spectrum.n_cells * np.log(2 * np.pi * residual / self.dof) + log_det + self.dof + 2 * n_parameters
        )
        return value

    def weights(self, chosen: slice) -> tuple[Floats, Floats]:
        """Return the weights on the summaries (k, m) and the remainder (k), at the `chosen` ratios of each range."""
        spectrum = self.spectrum
        ratios, direction = spectrum.ratios[:, chosen], self.predictor[:, None]
        on_remainder = np.zeros(ratios.shape)
        if self.remainder is not None:
            on_remainder = (self.innovation / self.variance)[:, chosen]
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


def _compress(forms: Floats, exact: Floats, last_unit: float) -> tuple[Floats, Floats]:
    """Factorise linear forms (ranges, L, m + 1) as loadings (all forms, k) times k directions.

    The forms change smoothly over the grid, so a few dozen directions reproduce hundreds. `exact` is the predictor,
    which is reproduced exactly: a strong marker's residual is a small difference between large terms.
    """
    units = np.append(np.ones(forms.shape[2] - 1), last_unit)
    scaled = forms * units
    some = scaled[:, ::2].reshape(-1, len(units))
    some = some / (np.linalg.norm(some, axis=1, keepdims=True) + 1e-300)
    strengths, mixtures = np.linalg.eigh(some @ some.T)
    spanning = np.vstack([exact / units, mixtures[:, strengths > _NEGLIGIBLE * strengths[-1]].T @ some])
    directions = np.linalg.qr(spanning.T).Q
    return np.ascontiguousarray(directions.T / units), scaled.reshape(-1, len(units)) @ directions


@kernel
def _search(
    residual: Floats,
    score: Floats,
    energy: Floats,
    band_shrink: Floats,
    band_change: Floats,
    factors: Floats,
    lowest: Floats,
    best_ratio: Indices,
) -> None:
    """Turn `residual` from the remainder's innovation into the sum of squares, and find each range's best ratio.

    The deviance is an increasing function of the sum of squares times `factors`, so the search needs no logarithms.
    """
    n_ratios = len(score) // len(best_ratio)
    for point in range(len(score)):
        out, fitted, shared, shrink = residual[point], score[point], energy[point], band_shrink[point]
        low, best = lowest[point // n_ratios], best_ratio[point // n_ratios]
        factor, position = factors[point], point % n_ratios
        for gene in range(len(out)):
            out[gene] = max(shared[gene] + shrink * band_change[gene] + out[gene] ** 2 - fitted[gene] ** 2, 1e-100)
        for gene in range(len(out)):
            value = out[gene] * factor
            best[gene] = position if value < low[gene] else best[gene]
            low[gene] = min(value, low[gene])
