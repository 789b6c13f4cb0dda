"""Weighted least squares across replicates, with weights that differ between genes.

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
        The weighted residual variance, by which `variance` must be multiplied, and its degrees of freedom.
    floor, skew
        The `scale` that sampling noise alone would give, and the skewness of `explained`'s root if that is Poisson.
    expected
        The harmonic mean of the variances that the weights stand for.
    lowest, highest
        The bounds on the estimate that the most extreme of the `bounding` values set.
    """

    estimate: Floats
    variance: Floats
    explained: Floats
    rank: Floats
    scale: Floats
    dof: Floats
    floor: Floats
    skew: Floats
    expected: Floats
    lowest: Floats
    highest: Floats


def regress(layout: Layout, values: Floats, noise: Floats, bounding: Floats, between: Floats) -> UnitFit:
    """Fit units' `values` (U, G), weighted by 1 / (sampling variance `noise` + `between` (N)).

    A unit whose noise is infinite takes no part in that gene's fit.
    """
    return _run(layout, values, noise, bounding, between, np.empty((0, 0)))


def residual_variances(layout: Layout, values: Floats, noise: Floats, between: Floats) -> Floats:
    """Return that fit's squared residuals (N, G) over 1 less their leverage; NaN where there is no residual."""
    squares = np.full((len(between), values.shape[1]), np.nan)
    _run(layout, values, noise, values, between, squares)
    return squares


def _run(layout: Layout, values: Floats, noise: Floats, bounding: Floats, between: Floats, squares: Floats) -> UnitFit:
    mix, fit = layout.mix, UnitFit(*np.full((len(UnitFit._fields), values.shape[1]), np.nan))
    by_unit = (np.ascontiguousarray(array) for array in (values, noise, bounding))
    mixing = (mix.indptr.astype(np.intp), mix.indices.astype(np.intp), mix.data)
    design = np.array(layout.design.T, order="C")
    _regress(*by_unit, *mixing, design, layout.baselines, layout.n_tested, between, fit, squares)
    return fit


@kernel(fastmath={"reassoc"})
def _regress(
    values: Floats,
    variances: Floats,
    bounding: Floats,
    indptr: Indices,
    units: Indices,
    signs: Floats,
    design: Floats,
    baselines: Indices,
    n_tested: int,
    between: Floats,
    fit: UnitFit,
    squared_residuals: Floats,
) -> None:
    """Fill in `fit`, and `squared_residuals` unless it is empty, by Gram-Schmidt on rows times their weight's root."""
    n_columns, n = design.shape
    basis, sums = np.empty((n_columns, n)), np.empty(baselines.max() + 1 if len(baselines) else 0)
    residuals, root_weight, noise, third_moment, observed = np.empty((5, n))
    # Each observation's entry in its baseline's unit vector, its leverage in all and on the hypothesis, and its part
    # of the hypothesis' fitted values.
    level, leverage, tested_leverage, effect = np.empty((4, n))
    for gene in range(values.shape[1]):
        n_seen = 0
        for i in range(n):
            residuals[i] = noise[i] = third_moment[i] = observed[i] = level[i] = tested_leverage[i] = effect[i] = 0.0
            for entry in range(indptr[i], indptr[i + 1]):
                unit, sign = units[entry], signs[entry]
                residuals[i] += sign * values[unit, gene]
                observed[i] += sign * bounding[unit, gene]
                noise[i] += sign**2 * variances[unit, gene]
                third_moment[i] += sign**3 * variances[unit, gene] ** 2
            if np.isfinite(noise[i]):
                root_weight[i] = 1 / np.sqrt(noise[i] + between[i])
                n_seen += 1
            else:
                root_weight[i] = residuals[i] = noise[i] = third_moment[i] = 0.0
            residuals[i] *= root_weight[i]
        if n_seen < 2:
            continue

        sums[:] = 0
        for i in range(len(baselines)):
            sums[baselines[i]] += root_weight[i] ** 2
        for i in range(len(baselines)):
            level[i] = root_weight[i] / np.sqrt(sums[baselines[i]] + 1e-300)
        for i in range(n):
            leverage[i] = level[i] ** 2
        _remove_baselines(residuals, level, baselines, sums)

        rank, explained, estimate, error = 0, 0.0, np.nan, np.nan
        for j in range(n_columns):
            column = basis[j]
            for i in range(n):
                column[i] = design[j, i] * root_weight[i]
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
                leverage[i] += column[i] ** 2
            along = _remove(residuals, column)
            if j >= n_columns - n_tested:
                rank, explained = rank + 1, explained + along**2
                estimate, error = along * inverse_length, inverse_length
                for i in range(n):
                    tested_leverage[i] += column[i] ** 2
                    effect[i] += along * column[i]
        dof = np.rint(n_seen - leverage.sum())
        if rank == 0 or dof < 1:
            continue

        floor = skew = 0.0
        for i in range(n):
            floor += tested_leverage[i] * root_weight[i] ** 2 * noise[i] / rank
            skew += (effect[i] * root_weight[i]) ** 3 * third_moment[i]
        for i in range(len(squared_residuals)):
            if root_weight[i] > 0 and 1 - leverage[i] > _NEGLIGIBLE:
                squared_residuals[i, gene] = (residuals[i] / root_weight[i]) ** 2 / (1 - leverage[i])
        fit.estimate[gene], fit.variance[gene] = estimate, error**2
        fit.explained[gene], fit.rank[gene] = explained, rank
        fit.scale[gene], fit.dof[gene] = _dot(residuals, residuals) / dof, dof
        fit.floor[gene], fit.skew[gene] = floor, abs(skew) / (explained * floor * np.sqrt(explained * floor) + 1e-300)
        fit.expected[gene] = n_seen / _dot(root_weight, root_weight)
        fit.lowest[gene], fit.highest[gene] = _bounds(basis[n_columns - 1], root_weight, observed, error)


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
def _bounds(column: Floats, root_weight: Floats, observed: Floats, error: float) -> tuple[float, float]:
    """Return the least and the most that the estimate could be, were each side's values all at one of its extremes."""
    up = down = 0.0
    up_low, up_high, down_low, down_high = 1e300, -1e300, 1e300, -1e300
    for i in range(len(column)):
        weight = column[i] * root_weight[i] * error
        if weight > 0:
            up, up_low, up_high = up + weight, min(up_low, observed[i]), max(up_high, observed[i])
        elif weight < 0:
            down, down_low, down_high = down + weight, min(down_low, observed[i]), max(down_high, observed[i])
    return up * up_low + down * down_high, up * up_high + down * down_low
