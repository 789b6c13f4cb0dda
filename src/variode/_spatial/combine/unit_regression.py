"""Weighted least squares across replicates, with each gene's own weights.

Shapes: U units, N independent observations made from them, P columns of the design, G genes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices
from variode._jit import kernel

_NEGLIGIBLE = 1e-9  # share of a column's squares, or of an observation's leverage, that is only rounding


@dataclass(frozen=True)
class Layout:
    """Independent observations, and the design that explains them.

    Attributes
    ----------
    mix
        (N, U): makes the observations from units, for example as the difference within a pair.
    design
        (N, P), of full rank beside the baselines. The last `n_tested` columns are the hypothesis.
    baselines
        (N,): observations with one number share an intercept, at no cost in columns. Empty for no intercept.
    """

    mix: sp.csr_array
    design: Floats
    baselines: Indices
    n_tested: int = 1

    @property
    def is_difference(self) -> bool:
        """Whether units are set against each other, rather than their mean against 0."""
        return len(self.baselines) > 0 or self.mix.nnz > len(self.design)

    @property
    def dof(self) -> int:
        """Residual degrees of freedom."""
        return len(self.design) - int(self.design.shape[1]) - len(np.unique(self.baselines))


class UnitFit(NamedTuple):
    """Arrays over genes, NaN where the hypothesis cannot be tested.

    Attributes
    ----------
    estimate, variance
        The last coefficient, and its variance if the weights are the observations' precisions.
    explained, rank
        The hypothesis' weighted sum of squares, and its degrees of freedom.
    scale, dof
        What `variance` must be multiplied by, judged by each residual as far as its observation carries the hypothesis
        (HC2), and the degrees of freedom of that judgement (Bell and McCaffrey).
    plain_scale, plain_dof
        The same if all residuals count alike.
    floor, skew
        The `scale` that sampling noise alone would give, and the skewness of `explained`'s root if that is Poisson.
    noise
        The observations' mean sampling variance.
    lowest, highest
        The bounds on the estimate that the most extreme of the `shown` values set.
    """

    estimate: Floats
    variance: Floats
    explained: Floats
    rank: Floats
    scale: Floats
    dof: Floats
    plain_scale: Floats
    plain_dof: Floats
    floor: Floats
    skew: Floats
    noise: Floats
    lowest: Floats
    highest: Floats


def regress(layout: Layout, values: Floats, variances: Floats, shown: Floats, between: Floats | None) -> UnitFit:
    """Fit units' `values` (U, G), weighted by 1 / (sampling variance + `between` (N)), or else equally.

    A unit whose variance is infinite takes no part in that gene's fit.
    """
    mix, out = layout.mix, np.full((len(UnitFit._fields), values.shape[1]), np.nan)
    by_gene = (np.ascontiguousarray(array.T) for array in (values, variances, shown))
    parts = (mix.indptr.astype(np.intp), mix.indices.astype(np.intp), mix.data)
    design = np.array(layout.design.T, order="C")
    weighting = (0.0, np.ones(len(layout.design))) if between is None else (1.0, between)
    _regress(*by_gene, *parts, design, layout.baselines, layout.n_tested, *weighting, out)
    return UnitFit(*out)


@kernel(fastmath={"reassoc"})
def _regress(
    values: Floats,
    variances: Floats,
    shown: Floats,
    indptr: Indices,
    units: Indices,
    signs: Floats,
    design: Floats,
    baselines: Indices,
    n_tested: int,
    noise_weight: float,
    between: Floats,
    out: Floats,
) -> None:
    n_columns, n = design.shape
    n_baselines, first_tested = baselines.max() + 1 if len(baselines) else 0, n_columns - n_tested
    # Rows are scaled by the root of their weight. `basis` ends as the orthonormal columns and, last, the residuals.
    basis, sums = np.empty((n_columns + 1, n)), np.empty(n_baselines)
    root, level, noise, third, seen, share, free, effect = np.empty((8, n))
    residuals = basis[n_columns]
    for gene in range(len(values)):
        n_seen, total_noise = 0, 0.0
        for i in range(n):
            residuals[i] = noise[i] = third[i] = seen[i] = level[i] = share[i] = effect[i] = 0.0
            for entry in range(indptr[i], indptr[i + 1]):
                unit, sign = units[entry], signs[entry]
                residuals[i] += sign * values[gene, unit]
                seen[i] += sign * shown[gene, unit]
                noise[i] += sign**2 * variances[gene, unit]
                third[i] += sign**3 * variances[gene, unit] ** 2
            if np.isfinite(noise[i]):
                root[i] = 1 / np.sqrt(noise_weight * noise[i] + between[i])
                n_seen, total_noise = n_seen + 1, total_noise + noise[i]
            else:
                root[i] = residuals[i] = noise[i] = third[i] = 0.0
            residuals[i] *= root[i]
        if n_seen < 2:
            continue

        # `level` is each observation's entry in its baseline's unit vector, and `free` is 1 less its leverage.
        sums[:] = 0
        for i in range(len(baselines)):
            sums[baselines[i]] += root[i] ** 2
        for i in range(len(baselines)):
            level[i] = root[i] / np.sqrt(sums[baselines[i]] + 1e-300)
        for i in range(n):
            free[i] = (root[i] > 0) - level[i] ** 2
        _remove_baselines(residuals, level, baselines, sums)

        rank, explained, estimate, variance = 0, 0.0, np.nan, np.nan
        for j in range(n_columns):
            column = basis[j]
            for i in range(n):
                column[i] = design[j, i] * root[i]
            before = _dot(column, column)
            _remove_baselines(column, level, baselines, sums)
            for earlier in range(j):
                _remove(column, basis[earlier])
            squares = _dot(column, column)
            if squares <= _NEGLIGIBLE * before:
                column[:] = 0
                continue
            inverse_length = 1 / np.sqrt(squares)
            for i in range(n):
                column[i] *= inverse_length
                free[i] -= column[i] ** 2
            along = _remove(residuals, column)
            if j >= first_tested:
                rank, explained = rank + 1, explained + along**2
                estimate, variance = along * inverse_length, inverse_length**2
                for i in range(n):
                    share[i] += column[i] ** 2
                    effect[i] += along * column[i]
        if rank == 0:
            continue

        floor = skew = squares = total = 0.0
        for i in range(n):
            floor += share[i] * root[i] ** 2 * noise[i] / rank
            skew += (effect[i] * root[i]) ** 3 * third[i]
            # An observation that is fitted exactly has no residual. Should only such ones count, the others stand in.
            share[i] = share[i] / free[i] + _NEGLIGIBLE if free[i] > _NEGLIGIBLE else 0.0
            squares += share[i] * residuals[i] ** 2
            total += share[i] * free[i]
        if total == 0:
            continue
        dof = total**2 / _trace_of_square(share, free, basis[:n_columns], level, baselines, sums)
        skew = abs(skew) / ((explained * floor) ** 1.5 + 1e-300)
        lowest, highest = _bounds(basis[n_columns - 1], root, seen, np.sqrt(variance))
        plain_dof = np.rint(free.sum())
        scales = (squares / total, dof, _dot(residuals, residuals) / plain_dof, plain_dof)
        fit = (estimate, variance, explained, float(rank), *scales, floor, skew, total_noise / n_seen, lowest, highest)
        for field, value in enumerate(fit):
            out[field, gene] = value


@kernel(inline="always")
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@kernel(inline="always")
def _remove(vector: Floats, direction: Floats) -> float:
    """Subtract a vector's part along a unit `direction`, and return its length."""
    along = _dot(vector, direction)
    for i in range(len(vector)):
        vector[i] -= along * direction[i]
    return along


@kernel(inline="always")
def _remove_baselines(vector: Floats, level: Floats, baselines: Indices, sums: Floats) -> None:
    sums[:] = 0
    for i in range(len(baselines)):
        sums[baselines[i]] += level[i] * vector[i]
    for i in range(len(baselines)):
        vector[i] -= level[i] * sums[baselines[i]]


@kernel(inline="always")
def _trace_of_square(
    share: Floats, free: Floats, basis: Floats, level: Floats, baselines: Indices, sums: Floats
) -> float:
    """Return the trace of (diag(share) × (I - H))², without forming the hat matrix H."""
    trace = 0.0
    for i in range(len(share)):
        trace += share[i] ** 2 * (2 * free[i] - 1)
    for j in range(len(basis) + 1):
        column = basis[j] if j < len(basis) else level
        sums[:] = 0
        for i in range(len(baselines)):
            sums[baselines[i]] += share[i] * level[i] * column[i]
        trace += (1 + (j < len(basis))) * _dot(sums, sums)
    for j in range(len(basis)):
        for k in range(j + 1):
            product = 0.0
            for i in range(len(share)):
                product += share[i] * basis[j, i] * basis[k, i]
            trace += (1 + (k < j)) * product**2
    return trace


@kernel(inline="always")
def _bounds(column: Floats, root: Floats, seen: Floats, error: float) -> tuple[float, float]:
    """Return the least and the most that the estimate could be, were each side's values all at one of its extremes."""
    up = down = 0.0
    up_low, up_high, down_low, down_high = 1e300, -1e300, 1e300, -1e300
    for i in range(len(column)):
        weight = column[i] * root[i] * error
        if weight > 0:
            up, up_low, up_high = up + weight, min(up_low, seen[i]), max(up_high, seen[i])
        elif weight < 0:
            down, down_low, down_high = down + weight, min(down_low, seen[i]), max(down_high, seen[i])
    return up * up_low + down * down_high, up * up_high + down * down_low
