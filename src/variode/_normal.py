"""Normal scores, the form in which p-values travel: a score stays finite and ordered where its p-value underflows."""

import numpy as np
from scipy.special import chdtrc, erfc, fdtrc, log_ndtr, ndtri, ndtri_exp, stdtr

from variode._arrays import Floats

_LEAST_TAIL = 1e-300  # near the end of floating point
_HILL_DOF = 4.0  # from here on Hill's series is within 0.03% of the exact score up to t = 30, and far cheaper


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


def score_of_t(t: Floats, dof: Floats) -> Floats:
    """Return the normal score with the tail area of |t|, by the series of Hill (1970) where that is close enough."""
    a = dof - 0.5
    b, y = 48 * a**2, a * np.log1p(t**2 / dof)
    score: Floats = (((((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y**2 + 100 + b) + y + 3) / b + 1) * np.sqrt(y)
    few = dof < _HILL_DOF
    score[few] = -ndtri(stdtr(dof[few], -np.abs(t[few])))
    return score


def score_of_f(f: Floats, rank: Floats, dof: Floats) -> Floats:
    """Return the normal score whose two-sided p-value is that of an F statistic."""
    return _score(fdtrc(rank, dof, f), (dof + rank / 2 - 1) * np.log1p(f * rank / dof))


def score_of_chi2(chi2: Floats, rank: Floats) -> Floats:
    """Return the same for a chi-squared statistic."""
    return _score(chdtrc(rank, chi2), chi2)


def _score(tail: Floats, leading_term: Floats) -> Floats:
    """Where the tail underflows, -2 log(tail) is replaced by its `leading_term`."""
    return score_of(np.where(tail > _LEAST_TAIL, np.log(np.maximum(tail, _LEAST_TAIL)), -leading_term / 2))
