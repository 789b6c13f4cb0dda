"""Newton's method with a line search, keeping the spread and the inflation at or above 0."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, Mask
from variode._counts.compiled import inlined, inner, vectorised
from variode._counts.likelihood import BATCH, Derivatives, Observed, Points, log_likelihood, rising_terms

_MAX_EVALUATIONS = 400  # a usual fit needs five; one that runs out is marked as not converged
_TOLERANCE = 1e-9  # on the gain in log-likelihood that a full step promises
_ROUNDING_TOLERANCE = 1e-4  # the same, where rounding hides any further gain
_MAX_STEP = 2.0  # on the log scale, beyond which the quadratic model means nothing


class Workspace(NamedTuple):
    """The arrays that one fit works in."""

    derivatives: Derivatives
    step: Floats
    trial: Floats


def maximise(
    points: Points, observed: Observed, start: Floats, genes: Mask, *, dispersed: bool, inflated: bool
) -> tuple[Floats, Floats, Mask]:
    """Maximise the likelihood from ``start`` (genes, parameters) for the genes marked in ``genes``.

    Returns the parameters, the log-likelihoods (minus infinity for the other genes) and whether each fit converged.
    """
    n_genes, n_parameters = start.shape
    n_levels = len(points.bounds) - 1
    n_shared = n_parameters - n_levels
    shapes = [n_parameters, n_levels, (n_levels, n_shared), (n_shared, n_shared), (6, BATCH)]
    work = Workspace(Derivatives(*map(np.zeros, shapes)), np.zeros(n_parameters), np.zeros(n_parameters))
    parameters, loglik, converged = start.copy(), np.full(n_genes, -np.inf), np.zeros(n_genes, dtype=bool)
    _maximise(points, observed, np.flatnonzero(genes), dispersed, inflated, work, parameters, loglik, converged)
    return parameters, loglik, converged


@inlined
def _pivot(curvature: float, reference: float) -> float:
    """Return a positive stand-in for minus the curvature, so that steps ascend where the surface is flat or convex."""
    return max(abs(curvature), 1e-11 * abs(reference), 1e-14)


@inner
def _newton_step(derivatives: Derivatives, parameters: Floats, dispersed: bool, inflated: bool, step: Floats) -> float:
    """Fill ``step`` and return the gain that it promises. Overwrites the Hessian with its factors.

    The intercepts are eliminated first, which keeps the cost linear in the number of levels, then the covariates.
    What remains is a problem in the two bounded parameters.
    """
    gradient, diagonal, border, corner, _ = derivatives
    n_levels, n_shared = border.shape
    a, t = n_shared - 2, n_shared - 1  # the positions of the spread and the inflation
    shared = step[n_levels:]
    largest = 0.0
    for j in range(n_shared):
        shared[j] = gradient[n_levels + j]
    for level in range(n_levels):
        largest = max(largest, abs(diagonal[level]))
        diagonal[level] = _pivot(diagonal[level], 0.0)
        for j in range(n_shared):
            factor = border[level, j] / diagonal[level]
            shared[j] += factor * gradient[level]
            for k in range(j + 1):
                corner[j, k] += factor * border[level, k]
    for m in range(a):
        corner[m, m] = _pivot(corner[m, m], largest)
        for j in range(m + 1, n_shared):
            factor = corner[j, m] / corner[m, m]
            shared[j] += factor * shared[m]
            for k in range(m + 1, j + 1):
                corner[j, k] += factor * corner[k, m]

    slope_a, slope_t = shared[a], shared[t]
    on_bound_a, on_bound_t = parameters[n_levels + a] <= 0, parameters[n_levels + t] <= 0
    free_a = dispersed and not (on_bound_a and slope_a <= 0)
    free_t = inflated and not (on_bound_t and slope_t <= 0)
    pivot_a = _pivot(corner[a, a], 0.0)
    shared[a] = slope_a / pivot_a if free_a else 0.0
    shared[t] = slope_t / _pivot(corner[t, t], 0.0) if free_t else 0.0
    if free_a and free_t:
        factor = corner[t, a] / pivot_a
        joint_t = (slope_t + factor * slope_a) / _pivot(corner[t, t] + factor * corner[t, a], corner[t, t])
        joint_a = shared[a] + factor * joint_t
        if on_bound_a and joint_a < 0:
            shared[a] = 0.0
        elif on_bound_t and joint_t < 0:
            shared[t] = 0.0
        else:
            shared[a], shared[t] = joint_a, joint_t

    for m in range(a - 1, -1, -1):
        for j in range(m + 1, n_shared):
            shared[m] += corner[j, m] * shared[j]
        shared[m] /= corner[m, m]
    for level in range(n_levels):
        step[level] = gradient[level]
        for j in range(n_shared):
            step[level] += border[level, j] * shared[j]
        step[level] /= diagonal[level]

    gain = 0.0
    for j in range(len(step)):
        gain += 0.5 * step[j] * gradient[j]
    return gain


@inner
def _step_length(parameters: Floats, step: Floats) -> float:
    """Return the share of a step that is safe: a moderate move, which stops at the bounds."""
    length = 1.0
    for j in range(len(step)):
        bounded = j >= len(step) - 2
        # A covariate that separates a gene's zeros from its counts has no finite coefficient, so its steps may grow.
        limit = _MAX_STEP if bounded else _MAX_STEP + 0.5 * abs(parameters[j])
        if bounded and step[j] < 0:
            limit = min(limit, parameters[j])
        if length * abs(step[j]) > limit:
            length = limit / abs(step[j])
    return length


@inner
def _is_cliff(gradient: Floats, n_levels: int, n_cells: float) -> bool:
    """Tell whether, with no extra zeros, some zero is so improbable that the maximum cannot lie here.

    The slope in `pi` is then of the order of one over that probability. It is too steep for Newton's method to leave
    in reasonable time, and for the nodes to give even its sign.
    """
    slope = gradient[-1]
    for level in range(n_levels):
        slope -= gradient[level]
    return bool(abs(slope) > 1.001 * n_cells)


@vectorised
def _maximise(
    points: Points,
    observed: Observed,
    genes: Indices,
    dispersed: bool,
    inflated: bool,
    work: Workspace,
    parameters: Floats,
    loglik: Floats,
    converged: Mask,
) -> None:
    derivatives, step, trial = work
    n_cells = 0.0
    for point in range(len(points.weight)):
        n_cells += points.weight[point]
    for position in range(len(genes)):
        gene = genes[position]
        current = parameters[gene]
        best, gain, length = -np.inf, np.inf, 0.0
        for _ in range(_MAX_EVALUATIONS):
            for j in range(len(current)):
                trial[j] = current[j] + length * step[j] if length > 0 else current[j]
                if j >= len(current) - 2 and trial[j] < 1e-12 * current[j]:
                    trial[j] = 0.0
            value = log_likelihood(points, observed, gene, trial, inflated, derivatives)
            if trial[-1] == 0 < current[-1] and _is_cliff(derivatives.gradient, len(points.bounds) - 1, n_cells):
                value = -np.inf
            if value >= best:
                best = value
                for j in range(len(current)):
                    current[j] = trial[j]
                gain = _newton_step(derivatives, current, dispersed, inflated, step)
                length = _step_length(current, step)
            else:
                length *= 0.3
            if not (gain > _TOLERANCE and (length * gain > 1e-3 * _TOLERANCE or value >= best)):
                break
        loglik[gene] = best - rising_terms(observed, gene, 1.0)[0]
        converged[gene] = gain < _ROUNDING_TOLERANCE
