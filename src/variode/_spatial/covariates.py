"""Covariates' effects on each gene, fitted beside the labels so that they cannot absorb a marker."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, between, ratio
from variode._spatial.sample import Sample

# A normal prior with a standard deviation of 3, per standard deviation of the covariate, keeps the fit finite
# when a gene is absent from a category.
_RIDGE = 1 / 9
_LONGEST_STEP = 2.0  # of any cell's log rate
_TOLERANCE = 1e-5
_MOST_STEPS = 40


@dataclass(frozen=True)
class CovariateFit:
    """Genes' fitted `effect` in each pattern (patterns, G), and what fitting it costs each comparison.

    `inflation` (comparisons, G) multiplies the variance of the comparison.
    """

    effect: Floats
    inflation: Floats


class Patterns:
    """The distinct rows of a sample's design. With categorical covariates there are few, and fits skip the cells."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        columns, blocks = np.hstack([sample.columns, sample.covariates]), sample.hypothesis.baselines[sample.labels]
        order = np.lexsort([*columns.T, blocks])
        rows = np.column_stack([blocks, columns])[order]
        is_first = np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)])
        self.of_cell = np.empty(len(order), dtype=np.intp)
        self.of_cell[order] = is_first.cumsum() - 1
        self.design = (rows[is_first, 1:] - columns.mean(axis=0)) / columns.std(axis=0)
        self.blocks = between([*np.flatnonzero(np.diff(rows[is_first, 0], prepend=-1)), len(self.design)])
        self.n_columns = sample.columns.shape[1]
        hypothesis, firsts = sample.hypothesis, order[is_first]
        #: Each comparison's predictor in each pattern.
        self.predictors = (
            hypothesis.on_labels[:, sample.labels[firsts]] + hypothesis.on_columns @ sample.columns[firsts].T
        )

    def fit_rates(self, counts: Floats, exposure: Floats) -> CovariateFit:
        """Fit a Poisson regression to counts (patterns, G), by Newton's method with the labels' rates profiled out.

        The effect is a factor whose mean over the exposure is 1.
        """
        totals, target = self._sum_blocks(counts), counts.T @ self.design
        slopes = np.zeros_like(target)
        hessians = np.empty((*slopes.shape, slopes.shape[1]))
        moving, reach = np.arange(len(slopes)), np.abs(self.design).max(axis=0)
        for _ in range(_MOST_STEPS):
            means, hessian = self._moments(self._exp(slopes[moving]) * exposure[:, None], totals[:, moving])
            hessians[moving] = hessian + _RIDGE * np.eye(slopes.shape[1])
            gradient = target[moving] - np.einsum("bkg,bg->gk", means, totals[:, moving]) - _RIDGE * slopes[moving]
            step = np.linalg.solve(hessians[moving], gradient[:, :, None])[:, :, 0]
            length = np.abs(step * reach).max(axis=1)
            slopes[moving] += step / np.maximum(length / _LONGEST_STEP, 1)[:, None]
            moving = moving[length > _TOLERANCE]
            if not len(moving):
                break
        fitted = self._exp(slopes) * exposure[:, None] if self.n_columns else None
        slopes[:, : self.n_columns] = 0
        effect = self._exp(slopes)
        effect *= exposure.sum() / (exposure @ effect)
        weights = effect * exposure[:, None] if fitted is None else fitted
        return CovariateFit(effect, self._inflation(weights, totals.sum(axis=0), hessians))

    def fit_values(self, sums: Floats, sizes: Floats) -> CovariateFit:
        """Fit least squares to sums (patterns, G) over `sizes` cells. The effect is additive."""
        means, hessian = self._moments(sizes[:, None], self._sum_blocks(sizes[:, None]))
        slopes = np.linalg.solve(hessian[0], self.design.T @ sums - means[:, :, 0].T @ self._sum_blocks(sums))
        effect = self.design[:, self.n_columns :] @ slopes[self.n_columns :]
        return CovariateFit(effect, self._inflation(sizes[:, None], sizes.sum(keepdims=True), hessian))

    def into(self, groups: np.ndarray, weights: Floats) -> sp.csr_array:
        """Return the matrix that turns a value per pattern into its weighted sum over each group of cells."""
        return sp.csr_array((weights, (groups, self.of_cell)))

    def _exp(self, slopes: Floats) -> Floats:
        linear = self.design @ slopes.T
        return np.exp(np.clip(linear, -300, 300, out=linear), out=linear)

    def _sum_blocks(self, values: Floats) -> Floats:
        return np.stack([values[block].sum(axis=0) for block in self.blocks])

    def _moments(self, weights: Floats, totals: Floats) -> tuple[Floats, Floats]:
        """Return the design's weighted mean in each block (blocks, k, G), and its information within them (G, k, k)."""
        n_columns = self.design.shape[1]
        first, second = np.tril_indices(n_columns)
        sums = np.zeros((len(self.blocks), 1 + n_columns + len(first), weights.shape[1]))
        for total, block in zip(sums, self.blocks, strict=True):
            for rows in between([*range(block.start, block.stop, 4096), block.stop]):
                part = self.design[rows].T
                total += np.concatenate([np.ones((1, part.shape[1])), part, part[first] * part[second]]) @ weights[rows]
        means, products = np.split(sums[:, 1:] / sums[:, :1], [n_columns], axis=1)
        information = np.empty((weights.shape[1], n_columns, n_columns))
        lower = np.einsum("bkg,bg->gk", products - means[:, first] * means[:, second], totals)
        information[:, first, second] = information[:, second, first] = lower
        return means, information

    def _inflation(self, weights: Floats, total: Floats, hessians: Floats) -> Floats:
        overfit = (len(self.of_cell) - 2) / max(self.sample.dof, 1)  # fitted covariates shrink the residuals
        covariates = self.design[:, self.n_columns :]
        weights = weights / weights.sum(axis=0)
        mean = self.predictors @ weights
        spread = np.square(self.predictors) @ weights - mean**2
        # How far each covariate follows each predictor, (comparisons, covariates, G).
        shared = np.stack(
            [(self.predictors * column) @ weights - mean * (column @ weights) for column in covariates.T], 1
        )
        uncertainty = np.linalg.inv(hessians)[:, self.n_columns :, self.n_columns :]
        added = np.einsum("ckg,gkl,clg->cg", shared, uncertainty, shared, optimize=True)
        return overfit * (1 + total * ratio(added, spread))
