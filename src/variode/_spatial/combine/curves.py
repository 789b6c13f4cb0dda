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
_MOST_STEPS = 50  # a gene that still moves after them is reported as failed


class Curve(NamedTuple):
    """Heights about the curve's mean, and their errors, (K, G); NaN for a gene whose fit did not converge."""

    height: Floats
    error: Floats


def linear_curve(slopes: Estimate, columns: Floats, shares: Floats) -> Curve:
    """Fit all columns together, from the slopes (k, G) of a linear model. Inside samples, the columns correlate."""
    spread = _moments(columns, shares, np.zeros((columns.shape[1], 1)))[1] + _RIDGE * np.eye(columns.shape[1])
    own = np.diagonal(spread[0])
    fitted = np.linalg.solve(spread[0], own[:, None] * slopes.value)
    return Curve(columns @ fitted, np.sqrt(np.square(columns) @ np.square(slopes.error)))


def log_curve(slopes: Estimate, columns: Floats, shares: Floats, total: Floats) -> Curve:
    """Fit all columns together, from natural-log slopes (k, G) and the genes' `total` counts.

    On the log scale, single slopes do not add up. But each fixes its column's mean over the gene's counts, and those
    means are all that the joint Poisson fit depends on.
    """
    known = np.isfinite(slopes.value).all(axis=0)
    single = [
        _moments(column[:, None], shares, slope[None, known])
        for column, slope in zip(columns.T, slopes.value, strict=True)
    ]
    target = np.hstack([mean for mean, _ in single])
    counts = np.maximum(total[known], 1)[:, None]
    counting = 1 / (counts * (np.hstack([spread[:, 0] for _, spread in single]) + _RIDGE))
    beyond_counting = np.maximum(np.square(slopes.error[:, known].T) - counting, 0)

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
    # Counting noise is largest where the curve is low. The field's is the same all along, on the log scale.
    covariance = np.linalg.inv(_moments(columns, shares, fitted.T)[1] + ridge)
    error[:, known] = np.sqrt(
        ((columns @ covariance) * columns).sum(axis=2) / counts + beyond_counting @ columns.T**2
    ).T
    fitted[moving] = np.nan
    height[:, known] = columns @ fitted.T
    return Curve(height, error)


def _moments(columns: Floats, shares: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Return the columns' means (G, k) and covariance inside samples (G, k, k), over counts with `slopes` (k, G)."""
    heights, n_columns = (columns @ slopes).T, columns.shape[1]
    rates = np.exp(np.maximum(heights - heights.max(axis=1, keepdims=True), -300))
    sizes, totals = shares.sum(axis=1), rates @ shares.T
    weights = rates * ((sizes / totals) @ shares)
    products = weights @ (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
    means = np.tensordot(rates, shares.T[:, :, None] * columns[:, None], axes=1) / totals[:, :, None]
    return weights @ columns, products.reshape(-1, n_columns, n_columns) - (means.mT * sizes) @ means
