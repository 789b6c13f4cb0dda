"""Normal scores, the form in which p-values travel: a score stays finite and ordered where its p-value underflows."""

import numpy as np
from scipy.special import erfc, log_ndtr, ndtri_exp

from variode._arrays import Floats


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
