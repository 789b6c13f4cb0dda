"""Trends across genes: zero share and variance against the mean, for one dispersion `phi` shared by all genes."""

from collections.abc import Callable

import numpy as np

_LOG_PHI_RANGE = (-12.0, 18.0)


def zero_curve(mean: np.ndarray, phi: float) -> np.ndarray:
    """Return the negative binomial's share of zeros; the Poisson's where `phi` is infinite."""
    return np.exp(-mean if np.isinf(phi) else -phi * np.log1p(mean / phi))


def variance_curve(mean: np.ndarray, phi: float) -> np.ndarray:
    """Return the negative binomial's variance; the Poisson's where `phi` is infinite."""
    return mean + mean * mean / phi


def fit_curves(mean: np.ndarray, variance: np.ndarray, zero_fraction: np.ndarray) -> dict[str, float]:
    """Each curve's least-squares `phi`, with its mean squared error and the Poisson curve's."""
    varies = variance > 0
    varying_mean, log_variance = mean[varies], np.log(variance[varies])
    residuals = {
        "zeros": lambda phi: zero_curve(mean, phi) - zero_fraction,
        "variance": lambda phi: np.log(variance_curve(varying_mean, phi)) - log_variance,
    }
    results: dict[str, float] = {}
    for curve, residual in residuals.items():
        phi, poisson_error, nb_error = _least_squares(residual)
        results |= {f"phi_{curve}": phi, f"mse_{curve}_poisson": poisson_error, f"mse_{curve}_nb": nb_error}
    return results


def _least_squares(residual: Callable[[float], np.ndarray]) -> tuple[float, float, float]:
    """Return the best `phi`, the error at infinity and the error at the best; by a coarse scan, then Brent's method."""
    from scipy.optimize import minimize_scalar

    def error(log_phi: float) -> float:
        return float(np.mean(residual(np.exp(log_phi)) ** 2))

    if not len(residual(np.inf)):
        return np.nan, np.nan, np.nan
    near = min(np.arange(*_LOG_PHI_RANGE, 2), key=error)
    best, poisson = minimize_scalar(error, bounds=(near - 2, near + 2), method="bounded"), error(np.inf)
    return (float(np.exp(best.x)), poisson, float(best.fun)) if best.fun < poisson else (np.inf, poisson, poisson)
