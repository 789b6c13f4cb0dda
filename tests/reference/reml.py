"""Dense, exact REML for y = Xβ + field + noise, sharing no code with the package."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import pdist, squareform

CORRELATIONS = {
    "exponential": lambda h: np.exp(-h),
    "matern32": lambda h: (1 + np.sqrt(3) * h) * np.exp(-np.sqrt(3) * h),
    "gaussian": lambda h: np.exp(-(h**2)),
}


def gls(y, design, variances):
    """Fit with independent errors of these relative variances; report the last coefficient."""
    n, p = design.shape
    normal = design.T @ (design / variances[:, None])
    beta = np.linalg.solve(normal, design.T @ (y / variances))
    noise = np.sum((y - design @ beta) ** 2 / variances) / (n - p)
    log_det = np.log(variances).sum()
    error = np.sqrt(noise * np.linalg.inv(normal)[-1, -1])
    return {
        "restricted": (n - p) * np.log(noise) + log_det + np.linalg.slogdet(normal)[1],
        "deviance": n * np.log(2 * np.pi * noise) + log_det + n - p,
        "coef": beta[-1],
        "z": beta[-1] / error,
    }


def exact_reml(values, predictors, xy, *, covariance="exponential", n_ranges=14):
    """Return `z`, `coef` and `deviance` as (genes, predictors). The ratio is optimised at each of a grid of ranges."""
    distances = squareform(pdist(xy))
    nearest = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))
    best = {}
    for reach in np.geomspace(nearest / 3, 4 * distances.max(), n_ranges):
        spectrum, basis = np.linalg.eigh(CORRELATIONS[covariance](distances / reach))
        spectrum, ones, xs, ys = spectrum.clip(0), basis.sum(axis=0), predictors.T @ basis, values.T @ basis
        for key in np.ndindex(len(ys), len(xs)):

            def fit(log_ratio, y=ys[key[0]], design=np.column_stack([ones, xs[key[1]]]), spectrum=spectrum):  # noqa: B008
                return gls(y, design, 1 + np.exp(log_ratio) * spectrum)

            start = min(range(-12, 11, 2), key=lambda log_ratio: fit(log_ratio)["restricted"])
            bounds = (start - 2, start + 2)
            found = fit(minimize_scalar(lambda u: fit(u)["restricted"], bounds=bounds, options={"xatol": 0.02}).x)
            if key not in best or found["restricted"] < best[key]["restricted"]:
                best[key] = found
    shape = values.shape[1], predictors.shape[1]
    return {name: np.reshape([best[key][name] for key in np.ndindex(shape)], shape) for name in best[0, 0]}
