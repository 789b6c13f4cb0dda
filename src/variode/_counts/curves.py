"""Trends across genes: zero share and variance against the mean, for one dispersion `theta` shared by all genes."""

from collections.abc import Callable

import numpy as np

from variode._arrays import Floats

_LOG_THETA_RANGE = (-12.0, 18.0)  # from all but every count being 0 to the Poisson


def zero_curve(mean: Floats, theta: float) -> Floats:
    """Return the negative binomial's share of zeros; the Poisson's where `theta` is infinite."""
    return np.exp(-mean if np.isinf(theta) else -theta * np.log1p(mean / theta))


def variance_curve(mean: Floats, theta: float) -> Floats:
    """Return the negative binomial's variance; the Poisson's where `theta` is infinite."""
    return mean + mean * mean / theta


def fit_curves(mean: Floats, variance: Floats, zero_fraction: Floats) -> dict[str, float]:
    """Each curve's least-squares `theta`, with its mean squared error and the Poisson curve's."""
    varies = variance > 0
    varying_mean, log_variance = mean[varies], np.log(variance[varies])
    residuals = {
        "zeros": lambda theta: zero_curve(mean, theta) - zero_fraction,
        "variance": lambda theta: np.log(variance_curve(varying_mean, theta)) - log_variance,
    }
    results: dict[str, float] = {}
    for curve, residual in residuals.items():
        theta, poisson_error, nb_error = _least_squares(residual)
        results |= {f"phi_{curve}": theta, f"mse_{curve}_poisson": poisson_error, f"mse_{curve}_nb": nb_error}
    return results


def _least_squares(residual: Callable[[float], Floats]) -> tuple[float, float, float]:
    """Return the best `theta`, the error at infinity and that at the best; by a scan, then Brent's method."""
    from scipy.optimize import minimize_scalar

    def error(log_theta: float) -> float:
        return float(np.mean(residual(np.exp(log_theta)) ** 2))

    if not len(residual(np.inf)):
        return np.nan, np.nan, np.nan
    near = min(np.arange(*_LOG_THETA_RANGE, 2), key=error)
    best, poisson = minimize_scalar(error, bounds=(near - 2, near + 2), method="bounded"), error(np.inf)
    return (float(np.exp(best.x)), poisson, float(best.fun)) if best.fun < poisson else (np.inf, poisson, poisson)
