"""The zero-inflated negative binomial log-likelihood, with its exact gradient and Hessian.

The other three models are its boundaries. A gene's parameters are one intercept per level, one coefficient per
covariate, then ``spread = log(1 + alpha * scale)`` and ``inflation = -log(1 - pi)``, where ``alpha = 1 / theta``.
The intercepts describe the mean over all cells, extra zeros included, so the count part has
``log(mu) = offset + intercept + covariates + inflation``. In these coordinates both boundaries lie at 0, and the ridge
along which overdispersion trades against extra zeros is nearly straight.
"""

import math
from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices
from variode._counts.compiled import inlined, inner, vectorised
from variode._counts.elementary import exp, log, log1p_ratio

BATCH = 512  # points at a time, so that the scratch rows stay in the first-level cache
_MAX_LOG_MEAN = 100.0  # keeps mu ** 3 finite
_MIN_LOG_PROBABILITY = -200.0  # its square is still a normal number
_VECTOR = 8  # terms that the processor takes at once


class Points(NamedTuple):
    """Where the likelihood is evaluated: cells, or interpolation nodes that stand in for them. Sorted by level."""

    offset: Floats  # (points,) log depth
    weight: Floats  # (points,) cells that each point stands for
    design: Floats  # (covariates, points)
    bounds: Indices  # (levels + 1,) first point of each level


class Observed(NamedTuple):
    """What the likelihood needs from the counts of some genes."""

    counts: Floats  # (genes, points) summed counts
    zeros: Floats  # (genes, points) cells with no count
    exceeding: Floats  # (genes, small) cells with a count above 0, 1, 2, ...
    large_bounds: Indices  # (genes + 1,) each gene's stretch of the next two
    large_values: Floats
    large_weights: Floats
    scale: Floats  # (genes,) the unit of 1 / alpha: the mean count, and at least 1


class Derivatives(NamedTuple):
    """The gradient and the arrow-shaped Hessian. *Shared* are the covariates, the spread and the inflation."""

    gradient: Floats  # (levels + shared,)
    diagonal: Floats  # (levels,) intercept by intercept
    border: Floats  # (levels, shared) intercept by shared
    corner: Floats  # (shared, shared), lower triangle
    scratch: Floats  # (6, BATCH)


@vectorised
def count_part(eta: Floats, alpha: Floats, mu: Floats, chance: Floats) -> None:
    """Fill in the negative binomial's mean and its chance of a count, from log means `eta` (genes, points)."""
    for gene in range(len(eta)):
        logs, means, chances, dispersion = eta[gene], mu[gene], chance[gene], alpha[gene]
        for i in range(len(logs)):
            means[i] = exp(max(min(logs[i], _MAX_LOG_MEAN), _MIN_LOG_PROBABILITY))
        for i in range(len(logs)):
            log_zero = -means[i] * (log1p_ratio(dispersion * means[i])[0] if dispersion > 0 else 1.0)
            chances[i] = 1 - exp(max(log_zero, _MIN_LOG_PROBABILITY))


@inner
def rising_terms(observed: Observed, gene: int, alpha: float) -> tuple[float, float, float]:
    """Sum over cells of ``log(1 + k * alpha)`` for all ``k`` below the count, and two derivatives in ``alpha``.

    This is the likelihood's ratio of gamma functions, without its cancellation at large ``theta``. At ``alpha = 1``
    it is the sum of ``log(count!)``. Terms beyond the small counts are summed by the Euler-Maclaurin formula.
    """
    value = slope = curvature = 0.0
    exceeding = observed.exceeding[gene]
    n_terms = len(exceeding)
    while n_terms > _VECTOR and exceeding[n_terms - _VECTOR] == 0:
        n_terms -= _VECTOR
    for k in range(n_terms):
        ratio = k / (1 + k * alpha)
        value += exceeding[k] * log(1 + k * alpha)
        slope += exceeding[k] * ratio
        curvature -= exceeding[k] * ratio * ratio

    first, last = observed.large_bounds[gene], observed.large_bounds[gene + 1]
    values, weights = observed.large_values[first:last], observed.large_weights[first:last]
    for i in range(len(values)):
        y = values[i]
        u = y * alpha
        h, dh, d2h = log1p_ratio(u)
        r = 1 / (1 + u)
        v = alpha * r
        tail_slope = (1 / 12 - v * v / 120) * r * r
        value += weights[i] * (y * ((1 + u) * h - 1) - 0.5 * u * h + v / 12 - v * v * v / 360)
        slope += weights[i] * (y * y * (h + (1 + u) * dh) - 0.5 * y * r + tail_slope)
        curvature += weights[i] * (
            y * y * (y * (2 * dh + (1 + u) * d2h) + 0.5 * r * r) - 2 * y * r * tail_slope - v * r**4 / 60
        )
    return value, slope, curvature


@inlined
def _zero_mixture(log_p0: float, pi: float) -> tuple[float, float, float]:
    """Return a zero's log-probability, the chance that the count part made it, and its derivative in the inflation."""
    from_counts = (1 - pi) * exp(max(log_p0, _MIN_LOG_PROBABILITY))
    if pi > 0 and log_p0 < _MIN_LOG_PROBABILITY:
        from_counts = 0.0  # exactly, since it multiplies powers of a mean that may be huge
    probability = pi + from_counts
    inverse = 1 / probability
    value = log(probability) if pi > 0 else log_p0
    return value, from_counts * inverse, (1 - pi - from_counts) * inverse


@inner
def _point_terms(
    weight: Floats,
    counts: Floats,
    zeros: Floats,
    alpha: float,
    inflation: float,
    inflated: bool,
    scratch: Floats,
) -> tuple[float, ...]:
    """Sum the terms that depend on ``eta = log(mu)``, read from ``scratch[0]``.

    Returns the value and its derivatives in eta, alpha and the inflation t (``d_*`` first, ``h_*`` second), and
    leaves each point's derivatives in eta in ``scratch[1:5]``.
    """
    # Short loops, unlike one long one, let the processor work on several points while each waits for a result.
    for i in range(len(weight)):
        scratch[0, i] = max(min(scratch[0, i], _MAX_LOG_MEAN), _MIN_LOG_PROBABILITY)
        scratch[1, i] = exp(scratch[0, i])
    for i in range(len(weight)):
        ratio = log1p_ratio(alpha * scratch[1, i]) if alpha > 0 else (1.0, -1 / 2, 2 / 3)
        scratch[2, i], scratch[3, i], scratch[4, i] = ratio
    pi = -math.expm1(-inflation)
    value = d_e = d_a = d_t = h_ee = h_ea = h_et = h_aa = h_at = h_tt = 0.0
    for i in range(len(weight)):
        eta, mu, h, dh, d2h = scratch[0, i], scratch[1, i], scratch[2, i], scratch[3, i], scratch[4, i]
        y, n_zero, n_positive = counts[i], zeros[i], weight[i] - zeros[i]
        u = alpha * mu
        r = 1 / (1 + u)

        # The count part's log-probability of a zero, which every cell's term contains.
        c, c_e, c_a = -mu * h, -mu * r, -mu * mu * dh
        zero_value, share, zero_slope = _zero_mixture(c, pi) if inflated else (c, 1.0, 0.0)
        by_c = n_positive + n_zero * share
        by_cc = n_zero * share * (1 - share)
        by_ct = -n_zero * share * (1 + zero_slope)

        e = y * r + by_c * c_e
        ee = (by_c + y * alpha) * c_e * r + by_cc * c_e * c_e
        ea = (y * r + by_c * c_e + by_cc * c_a) * c_e
        et = by_ct * c_e
        scratch[1, i], scratch[2, i], scratch[3, i], scratch[4, i] = e, ee, ea, et

        value += y * (eta - u * h) + n_positive * (c - inflation) + n_zero * zero_value
        d_e += e
        d_a += y * c_e + by_c * c_a
        d_t += n_zero * zero_slope - n_positive
        h_ee += ee
        h_ea += ea
        h_et += et
        h_aa += y * c_e * c_e - by_c * mu * mu * mu * d2h + by_cc * c_a * c_a
        h_at += by_ct * c_a
        h_tt -= n_zero * zero_slope * (1 + zero_slope)
    return value, d_e, d_a, d_t, h_ee, h_ea, h_et, h_aa, h_at, h_tt


@inner
def _add_covariate_terms(design: Floats, first: int, last: int, level: int, out: Derivatives) -> None:
    """Multiply the per-point derivatives in the scratch rows into the covariates' entries."""
    n_covariates, n_levels, scratch = len(design), len(out.diagonal), out.scratch
    for j in range(n_covariates):
        column, weighted = design[j][first:last], scratch[5]
        e = ee = ea = et = 0.0
        for i in range(len(column)):
            weighted[i] = column[i] * scratch[2, i]
            e += column[i] * scratch[1, i]
            ee += weighted[i]
            ea += column[i] * scratch[3, i]
            et += column[i] * scratch[4, i]
        out.gradient[n_levels + j] += e
        out.border[level, j] += ee
        out.corner[n_covariates, j] += ea
        out.corner[n_covariates + 1, j] += et + ee
        for k in range(j + 1):
            other, product = design[k][first:last], 0.0
            for i in range(len(other)):
                product += weighted[i] * other[i]
            out.corner[j, k] += product


@inner
def log_likelihood(
    points: Points, observed: Observed, gene: int, parameters: Floats, inflated: bool, out: Derivatives
) -> float:
    """One gene's log-likelihood, less the sum of ``log(count!)``; its derivatives go to ``out``.

    A level whose intercept is minus infinity has no counts and adds nothing. Unless ``inflated``, the inflation
    must be 0 and its derivatives mean nothing.
    """
    gradient, diagonal, border, corner, scratch = out
    n_levels, n_covariates = len(diagonal), len(points.design)
    a, t = n_covariates, n_covariates + 1  # the positions of the spread and the inflation among the shared parameters
    alpha, inflation = math.expm1(parameters[n_levels + a]) / observed.scale[gene], parameters[n_levels + t]
    alpha_by_spread = alpha + 1 / observed.scale[gene]
    for j in range(t + 1):
        gradient[n_levels + j] = 0.0
        for k in range(j + 1):
            corner[j, k] = 0.0
    total, gradient[n_levels + a], corner[a, a] = rising_terms(observed, gene, alpha)

    for level in range(n_levels):
        gradient[level] = diagonal[level] = 0.0
        for j in range(t + 1):
            border[level, j] = 0.0
        first = points.bounds[level]
        while first < points.bounds[level + 1] and parameters[level] > -np.inf:
            last = min(first + BATCH, points.bounds[level + 1])
            eta, offset, intercept = scratch[0], points.offset[first:last], parameters[level] + inflation
            for i in range(len(offset)):
                eta[i] = offset[i] + intercept
            for j in range(n_covariates):
                column, coefficient = points.design[j][first:last], parameters[n_levels + j]
                for i in range(len(column)):
                    eta[i] += coefficient * column[i]

            counts, zeros = observed.counts[gene][first:last], observed.zeros[gene][first:last]
            value, d_e, d_a, d_t, h_ee, h_ea, h_et, h_aa, h_at, h_tt = _point_terms(
                points.weight[first:last], counts, zeros, alpha, inflation, inflated, scratch
            )
            # The inflation also acts through eta, hence the sums.
            total += value
            gradient[level] += d_e
            gradient[n_levels + a] += d_a
            gradient[n_levels + t] += d_t + d_e
            diagonal[level] += h_ee
            border[level, a] += h_ea * alpha_by_spread
            border[level, t] += h_et + h_ee
            corner[a, a] += h_aa
            corner[t, a] += h_at + h_ea
            corner[t, t] += h_tt + 2 * h_et + h_ee
            _add_covariate_terms(points.design, first, last, level, out)
            first = last

    gradient[n_levels + a] *= alpha_by_spread
    for j in range(a + 1):
        corner[a, j] *= alpha_by_spread
    corner[a, a] = corner[a, a] * alpha_by_spread + gradient[n_levels + a]
    corner[t, a] *= alpha_by_spread
    return total
