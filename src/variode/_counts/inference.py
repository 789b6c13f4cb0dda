"""Compare the fitted models."""

import numpy as np
from scipy import special

from variode._arrays import Floats

# Each model's parameters beyond those of its mean, simplest model first.
PARAMETERS = {"poisson": (), "nb": ("theta",), "zip": ("pi",), "zinb": ("theta", "pi")}
MODELS = tuple(PARAMETERS)
TESTS = {
    f"{null}_{larger}": (null, larger)
    for null, larger in [("poisson", "zip"), ("poisson", "nb"), ("nb", "zinb"), ("zip", "zinb")]
}

# Neighbours' products have a heavier far tail than a chi-squared of their skewness. In null simulations of 40 to 1,500
# cells this factor holds the error rate down to p = 1e-4, where it is otherwise up to 2.5 times too high.
_TAIL_ALLOWANCE = 1.35


def aic(model: str, loglik: Floats, n_coefficients: Floats) -> Floats:
    """Akaike's criterion, where the mean has `n_coefficients`."""
    return 2 * (n_coefficients + len(PARAMETERS[model]) - loglik)


def likelihood_ratio_pvalues(gain: Floats, *, boundary: bool) -> Floats:
    """P-values for a gain in log-likelihood from one more parameter.

    Where the null puts that parameter on its `boundary`, half of all null fits gain nothing, and the statistic is an
    equal mixture of 0 and chi-squared.
    """
    chi2 = special.erfc(np.sqrt(np.maximum(gain, 0)))
    return np.asarray(np.where(gain > 0, chi2 / 2, chi2) if boundary else chi2)


def skewed_pvalues(z: Floats, skewness: Floats) -> Floats:
    """Return the upper tail at `z` of a skewed statistic, by a standardised chi-squared distribution."""
    freedom = 8 / np.maximum(_TAIL_ALLOWANCE * skewness, 0.01) ** 2
    return np.asarray(special.chdtrc(freedom, np.maximum(freedom + z * np.sqrt(2 * freedom), 0)))
