"""Compare the fitted models."""

import numpy as np
from scipy import special

# Each model's parameters beyond those of its mean, simplest model first.
PARAMETERS = {"poisson": (), "nb": ("theta",), "zip": ("pi",), "zinb": ("theta", "pi")}
MODELS = tuple(PARAMETERS)
TESTS = {
    f"{null}_{larger}": (null, larger)
    for null, larger in [("poisson", "zip"), ("poisson", "nb"), ("nb", "zinb"), ("zip", "zinb")]
}


def aic(model: str, loglik: np.ndarray, n_coefficients: np.ndarray) -> np.ndarray:
    """Akaike's criterion, where the mean has `n_coefficients`."""
    return 2 * (n_coefficients + len(PARAMETERS[model]) - loglik)


def likelihood_ratio_pvalues(gain: np.ndarray, *, boundary: bool) -> np.ndarray:
    """P-values for a gain in log-likelihood from one more parameter.

    Where the null puts that parameter on its `boundary`, half of all null fits gain nothing, and the statistic is an
    equal mixture of 0 and chi-squared.
    """
    chi2 = special.erfc(np.sqrt(np.maximum(gain, 0)))
    return np.where(gain > 0, chi2 / 2, chi2) if boundary else chi2


def clustering_test(deviance: np.ndarray, freedom: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deviance per degree of freedom and its p-value; NaN where there is no degree of freedom."""
    freedom = np.where(freedom > 0, freedom, np.nan)
    return deviance / freedom, special.chdtrc(freedom, deviance)
