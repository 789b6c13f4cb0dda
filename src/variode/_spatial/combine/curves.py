"""A curve along a number, from its slopes on a few columns that were fitted one at a time.

Shapes: S samples, K points, k columns, G genes. `shares` (S, K) says how the depth is spread, and adds up to 1.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats
from variode._spatial.scores import Estimate

# Per count, this holds the curve where a gene has none; a well-counted curve moves by about a thousandth.
_RIDGE = 1e-4
_LONGEST_STEP = 2.0  # on the log scale, where Newton's quadratic picture still holds
_TOLERANCE = 1e-3  # the step that passes it is still taken, and leaves about its square
_MOST_STEPS = 50


class Curve(NamedTuple):
    """Heights about the curve's mean, and their errors, (K, G); NaN for a gene whose fit did not converge."""

    height: Floats
    error: Floats


def linear_curve(slopes: Estimate, columns: Floats, shares: Floats) -> Curve:
    """Fit all columns together, from the slopes (k, G) of a linear model. Inside samples, the columns correlate."""
    spread = _moments(columns, shares, np.zeros((columns.shape[1], 1)))[1] + _RIDGE * np.eye(columns.shape[1])
    own = np.diagonal(spread[0])
    fitted = np.linalg.solve(spread[0], own[:, None] * slopes.value)
    return Curve(columns @ fitted, _errors(columns, spread, own * slopes.error.T))


def log_curve(slopes: Estimate, columns: Floats, shares: Floats) -> Curve:
    """Fit all columns together, from natural-log slopes (k, G).

    On the log scale, single slopes do not add up. But each fixes its column's mean over the gene's counts, and those
    means are all that the joint Poisson fit depends on.
    """
    known = np.isfinite(slopes.value).all(axis=0)
    single = [
        _moments(column[:, None], shares, slope[None, known])
        for column, slope in zip(columns.T, slopes.value, strict=True)
    ]
    target = np.hstack([mean for mean, _ in single])
    target_error = np.hstack([spread[:, 0] for _, spread in single]) * slopes.error[:, known].T

    fitted, ridge = np.zeros_like(target), _RIDGE * np.eye(columns.shape[1])
    moving = np.arange(len(fitted))
    for _ in range(_MOST_STEPS):
        mean, spread = _moments(columns, shares, fitted[moving].T)
        step = np.linalg.solve(spread + ridge, (target[moving] - mean - _RIDGE * fitted[moving])[:, :, None])[:, :, 0]
        length = np.abs(step).max(axis=1, initial=0)
        fitted[moving] += step / np.maximum(length / _LONGEST_STEP, 1)[:, None]
        if not len(moving := moving[length > _TOLERANCE]):
            break

    height, error = np.full((2, len(columns), len(known)), np.nan)
    error[:, known] = _errors(columns, _moments(columns, shares, fitted.T)[1] + ridge, target_error)
    fitted[moving] = np.nan
    height[:, known] = columns @ fitted.T
    return Curve(height, error)


def _errors(columns: Floats, spread: Floats, mean_errors: Floats) -> Floats:
    """Return the heights' errors (K, G). The means have their own (G, k), and correlate as the columns do."""
    root = np.linalg.cholesky(spread) * (mean_errors / np.sqrt(np.diagonal(spread, axis1=1, axis2=2)))[:, :, None]
    errors: Floats = np.linalg.norm(columns @ np.linalg.solve(spread, root), axis=2).T
    return errors


def _moments(columns: Floats, shares: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Return the columns' means (G, k) and covariance inside samples (G, k, k), over counts with `slopes` (k, G)."""
    heights, n_columns = (columns @ slopes).T, columns.shape[1]
    rates = np.exp(np.maximum(heights - heights.max(axis=1, keepdims=True), -300))
    sizes, totals = shares.sum(axis=1), rates @ shares.T
    weights = rates * ((sizes / totals) @ shares)
    products = weights @ (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
    means = np.tensordot(rates, shares.T[:, :, None] * columns[:, None], axes=1) / totals[:, :, None]
    return weights @ columns, products.reshape(-1, n_columns, n_columns) - (means.mT * sizes) @ means
