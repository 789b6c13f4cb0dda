"""Normal scores, the form in which p-values travel: a score stays finite and ordered where its p-value underflows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, erfc, fdtrc, log_ndtr, ndtri, ndtri_exp, stdtr

from variode._arrays import Floats

_LEAST_TAIL = 1e-300  # near the end of floating point
_HILL_DOF = 4.0  # from here on Hill's series is within 0.03% of the exact score up to t = 30, and far cheaper
_LARGEST_FALL = 0.5  # of a count below its mean, as a share; limits what a score gains from a short tail
_SERIES_RANGE = 0.03  # nearer to 0, the exact deviance loses its digits in single precision


def two_sided(z: Floats) -> Floats:
    """Return the p-value of a normal score."""
    p: Floats = erfc(np.abs(z) / np.sqrt(2))
    return p


def log_two_sided(z: Floats) -> Floats:
    """Return the logarithm of that p-value."""
    log_p: Floats = np.log(2) + log_ndtr(-np.abs(z))
    return log_p


def score_of(log_p: Floats) -> Floats:
    """Return the normal score, at or above 0, whose two-sided p-value has this logarithm."""
    z: Floats = np.abs(ndtri_exp(np.minimum(log_p, 0) - np.log(2)))
    return z


def score_of_t[F: np.floating[Any]](t: NDArray[F], dof: NDArray[np.floating[Any]] | float) -> NDArray[F]:
    """Return the normal score with the sign and the tail area of `t`. `dof` is finite and broadcasts to its shape.

    This is the series of Hill (1970), whose leading term is Wallace's formula.
    """
    dof = np.asarray(dof, dtype=t.dtype)
    a = dof - 0.5
    b, y = 48 * a * a, np.abs(a) * np.log1p(t * t / dof)
    series = ((((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b) + y + 3) / (b + 1e-30) + 1
    score: NDArray[F] = np.copysign(series * np.sqrt(y), t)
    if (dof < _HILL_DOF).any():
        dof = np.broadcast_to(dof, t.shape)
        few = dof < _HILL_DOF
        score[few] = np.copysign(ndtri(stdtr(dof[few].astype(float), -np.abs(t[few]))), t[few])
    return score


def skew_corrected[F: np.floating[Any]](z: NDArray[F], skew: NDArray[np.floating[Any]] | float) -> NDArray[F]:
    """Return the signed root of the deviance of a Poisson count that has the Wald score `z` and this skewness.

    A score on the side of the long tail shrinks, and one on the side of the short tail grows a little.
    """
    change = np.maximum(np.asarray(skew, dtype=z.dtype) * z, -_LARGEST_FALL)  # of the count, relative to its mean
    with np.errstate(invalid="ignore", divide="ignore"):
        exact = 2 * ((1 + change) * np.log1p(change) - change) / (change * change)
    series = 1 - change * (1 / 3 - change / 6)
    corrected: NDArray[F] = z * np.sqrt(np.where(np.abs(change) < _SERIES_RANGE, series, exact))
    return corrected


def score_of_f(f: Floats, rank: Floats, dof: Floats) -> Floats:
    """Return the normal score whose two-sided p-value is that of an F statistic."""
    return _score(fdtrc(rank, dof, f), (dof + rank / 2 - 1) * np.log1p(f * rank / dof))


def score_of_chi2(chi2: Floats, rank: Floats) -> Floats:
    """Return the same for a chi-squared statistic."""
    return _score(chdtrc(rank, chi2), chi2)


def _score(tail: Floats, leading_term: Floats) -> Floats:
    """Where the tail underflows, -2 log(tail) is replaced by its `leading_term`."""
    return score_of(np.where(tail > _LEAST_TAIL, np.log(np.maximum(tail, _LEAST_TAIL)), -leading_term / 2))
