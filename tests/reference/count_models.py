"""The four count models, cell by cell, with scipy's distributions and a general optimiser from several starts."""

from itertools import product

import numpy as np
from scipy import optimize, stats

MODELS = ("poisson", "nb", "zip", "zinb")


def loglik(y, mean, theta=np.inf, pi=0.0):
    counts = stats.poisson.logpmf(y, mean) if theta > 1e7 else stats.nbinom.logpmf(y, theta, theta / (theta + mean))
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log1p(-pi) + counts, np.log(pi * (y == 0))).sum()


def reported(row, model):
    """The theta and pi of one row of results."""
    return row.get(f"theta_{model}", np.inf), row.get(f"pi_{model}", 0.0)


def maxima(y, depth, design):
    """Each model's highest log-likelihood. `design` holds the intercepts too."""
    n_coefficients = design.shape[1]
    pooled = np.linalg.lstsq(design, np.full(len(y), np.log(y.sum() / depth.sum())))[0]

    def search(dispersed, inflated):
        def loss(x):
            theta, pi = np.exp(x[-2]) if dispersed else np.inf, x[-1] if inflated else 0.0
            return -loglik(y, depth * np.exp(np.clip(design @ x[:n_coefficients], -15, 15)), theta, pi)

        bounds = [(-30, 30)] * n_coefficients + [(-10, 14), (1e-9, 0.999)]
        starts = product([0.0, 4.0] if dispersed else [0.0], [0.02, 0.5] if inflated else [0.1])
        options = {"method": "L-BFGS-B", "bounds": bounds, "options": {"ftol": 1e-13}}
        return max(-optimize.minimize(loss, [*pooled, *start], **options).fun for start in starts)

    poisson = search(False, False)
    nb, zip_ = max(poisson, search(True, False)), max(poisson, search(False, True))
    return dict(zip(MODELS, (poisson, nb, zip_, max(nb, zip_, search(True, True))), strict=True))
