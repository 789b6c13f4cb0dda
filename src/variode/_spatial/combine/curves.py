"""A curve along a number, from its slopes on a few columns that were fitted one at a time.

Each slope fixes one moment of the curve in its sample. Many curves have those moments. The one that rises and falls
least in all is chosen, because a sum of the columns themselves would overshoot a step and so show a false peak.

Shapes: S samples, K points, k columns, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.scores import Estimate

_N_ROUNDS = 7  # of reweighting; more sharpen the steps a little
_EVEN_SHARE = 0.12  # of the prior variance is spread evenly, so that a gradual rise does not turn into steps
_SLACK = 0.25  # of a slope's standard error, by which the curve may miss it; rare genes' slopes can conflict
_LONGEST_STEP = 4.0  # the range of one round's change in log heights, within which the linear approximation holds
_RIDGE = 1e-4  # on the columns' covariance, whose diagonal is 1/4 for a flat curve
# A peak falls on each side by this many standard errors, and by more of the amplitude than a step's fit overshoots.
_FALL_IN_ERRORS, _FALL_IN_AMPLITUDES = 2.0, 0.2


class CurveGrid(NamedTuple):
    """The `columns` at each point (K, k), and the samples' `shares` (S, K) of the weight, which add up to 1."""

    columns: Floats
    shares: Floats


class Curve(NamedTuple):
    """Heights about the curve's mean, and their errors, (K, G); NaN for a gene without slopes."""

    height: Floats
    error: Floats


def fit_curve(grid: CurveGrid, pooled: Estimate, by_sample: Floats | None, counts: Floats | None) -> Curve:
    """Fit the curve to the slopes of each sample (S, k, G) or, without those, to the `pooled` ones (k, G).

    With the genes' total `counts`, slopes and heights are natural logarithms of rates. Each sample has its own
    baseline, so samples may cover different stretches.
    """
    is_log, known = counts is not None, np.isfinite(pooled).all(axis=(0, 1))
    slopes, errors = (array[:, known].T for array in pooled)
    target, weights = np.zeros(slopes.shape), np.zeros((len(slopes), len(grid.shares)))
    for sample, shares in enumerate(grid.shares):
        found = slopes if by_sample is None else by_sample[sample][:, known].T
        weights[:, sample] = shares.sum() * np.isfinite(found).any(axis=1)
        target += weights[:, [sample]] * _single_moments(grid.columns, shares / shares.sum(), found, is_log)
    total = weights.sum(axis=1, keepdims=True)
    target, weights = ratio(target, total), ratio(weights, total)

    heights, derivative = _least_varying(grid, weights, target, Estimate(slopes, errors), is_log)
    height, error = np.full((2, len(grid.columns), len(known)), np.nan)
    height[:, known] = heights.T - heights @ grid.shares.sum(axis=0)
    if counts is None:
        error[:, known] = np.sqrt(np.square(grid.columns) @ errors.T**2)
    else:
        error[:, known] = _log_errors(grid.columns, derivative @ grid.columns, errors, counts[known]).T
    return Curve(height, error)


def peak_position(along: Floats, curve: Curve) -> Floats:
    """Return the middle of each curve's top (G), or NaN unless the curve clearly falls on both sides of it."""
    height, error = np.nan_to_num(curve)
    points, genes, top = np.arange(len(along))[:, None], np.arange(height.shape[1]), height.argmax(axis=0)
    lows = np.stack([np.where(side, height, np.inf).argmin(axis=0) for side in (points <= top, points >= top)])
    falls = height[top, genes] - height[lows, genes]
    is_clear = falls > _FALL_IN_ERRORS * np.hypot(error[top, genes], error[lows, genes])
    is_peak = (is_clear & (falls > _FALL_IN_AMPLITUDES * falls.max(axis=0))).all(axis=0)
    # The top is the unbroken stretch of points within half of the smaller fall, weighted by their height.
    above = height - (height[top, genes] - falls.min(axis=0) / 2)
    stretch = (above <= 0).cumsum(axis=0)
    above = np.maximum(above, 0) * (stretch == stretch[top, genes])
    return np.where(is_peak, ratio(along @ above, above.sum(axis=0)), np.nan)


def _least_varying(
    grid: CurveGrid, weights: Floats, target: Floats, slopes: Estimate, is_log: bool
) -> tuple[Floats, Floats]:
    """Return heights (G, K) that have the `target` moments (G, k), and the moments' derivatives there.

    A curve is a straight rise plus a step at each point. Each part has a normal prior whose variance follows its last
    size, which acts as a penalty on the sum of the sizes. The straight rise costs half, or two steps would replace it.
    """
    n_points = len(grid.columns)
    parts = np.column_stack([np.linspace(0, 2, n_points), np.tri(n_points, k=-1)[:, :-1]])
    heights, sizes = np.zeros((len(target), n_points)), np.ones((1, n_points))
    squared_size = (slopes.value**2 + slopes.error**2).sum(axis=1, keepdims=True)
    for _ in range(_N_ROUNDS):
        moments, derivative = _moments(grid, weights, heights, is_log)
        noise = _SLACK * slopes.error * (np.einsum("gjk,kj->gj", derivative, grid.columns) + _RIDGE)
        linearised = target - moments + np.einsum("gjk,gk->gj", derivative, heights)
        shares = (1 - _EVEN_SHARE) * ratio(sizes, sizes.sum(axis=1, keepdims=True)) + _EVEN_SHARE / n_points
        fitted = _posterior_mean(np.tensordot(derivative, parts, axes=1), linearised, noise**2, squared_size * shares)
        step, sizes = fitted @ parts.T - heights, np.abs(fitted)
        heights += step / np.maximum(is_log * np.ptp(step, axis=1, keepdims=True) / _LONGEST_STEP, 1)
    return heights, derivative


def _single_moments(columns: Floats, shares: Floats, slopes: Floats, is_log: bool) -> Floats:
    """Return the moments (G, k) that one sample's `slopes` stand for, each fitted alone. See `_moments`."""
    centred, slopes = columns - shares @ columns, np.nan_to_num(slopes)
    if not is_log:
        return slopes * (shares @ centred**2)
    rates = np.exp(np.clip(slopes[:, :, None] * centred.T, -300, 300))
    moments: Floats = np.einsum("gjk,kj->gj", rates, shares[:, None] * centred) / (rates @ shares)
    return moments


def _moments(grid: CurveGrid, weights: Floats, heights: Floats, is_log: bool) -> tuple[Floats, Floats]:
    """Return the curves' moments (G, k), averaged over samples by `weights` (G, S), and their derivatives (G, k, K).

    In a sample, a moment is how far a column's mean over the gene's counts lies from its mean over the depth or, for a
    linear curve, the column's covariance with the heights.
    """
    columns, shares = grid.columns, grid.shares / grid.shares.sum(axis=1, keepdims=True)
    rates = np.exp(np.maximum(heights - heights.max(axis=1, keepdims=True), -300) * is_log)
    totals = rates @ shares.T
    means = np.tensordot(rates, shares.T[:, None] * columns[:, :, None], axes=1) / totals[:, None]
    mass = rates * ((weights / totals) @ shares)
    centres = np.tensordot(means * (weights / totals)[:, None], shares, axes=1)
    derivative = mass[:, None] * columns.T - centres * rates[:, None]
    moments = (mass - weights @ shares) @ columns if is_log else np.einsum("gjk,gk->gj", derivative, heights)
    return moments, derivative


def _posterior_mean(design: Floats, observed: Floats, noise: Floats, prior: Floats) -> Floats:
    """Return each gene's coefficients in a linear model (G, k, parts), given the variances of `noise` and `prior`."""
    weighted = design * prior[:, None]
    covariance = weighted @ design.mT + (noise[:, :, None] + 1e-300) * np.eye(noise.shape[1])
    mean: Floats = np.einsum("gj,gjk->gk", np.linalg.solve(covariance, observed[:, :, None])[:, :, 0], weighted)
    return mean


def _log_errors(columns: Floats, covariance: Floats, errors: Floats, counts: Floats) -> Floats:
    """Return errors (G, K) from the columns' `covariance` over counts (G, k, k) and the slopes' `errors` (G, k).

    Counting noise is largest where the curve is low. The rest is the same all along, on the log scale.
    """
    information = np.maximum(counts, 1)[:, None, None] * (covariance + _RIDGE * np.eye(columns.shape[1]))
    beyond_counting = np.maximum(errors**2 - 1 / np.diagonal(information, axis1=1, axis2=2), 0)
    counting = ((columns @ np.linalg.inv(information)) * columns).sum(axis=2)
    return np.sqrt(counting + beyond_counting @ columns.T**2)
