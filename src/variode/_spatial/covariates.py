"""Covariates' effects on each gene, fitted beside the labels so that they cannot absorb a marker.

Shapes: N patterns, B blocks, k columns of the design, C comparisons, G genes.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, ratio, renumber, spans, summing
from variode._parallel import stoppable
from variode._spatial.sample import Sample

# A normal prior with a standard deviation of 3, per standard deviation of the covariate, keeps the fit finite
# when a gene is absent from a category.
_RIDGE = 1 / 9
_LEAST_COUNT = 0.01  # added to a block's observed and expected counts, which does the same for it
_MANY_LEVELS = 8  # with fewer, a category costs little as columns
_LONGEST_STEP = 2.0  # of any cell's log rate
_TOLERANCE = 1e-3  # the step that passes it is still taken, and leaves about its square
_MOST_STEPS = 200  # a gene that still moves after them is reported as failed
_ROWS_AT_ONCE = 4096  # bounds the memory for the products of all pairs of columns


@dataclass(frozen=True)
class CovariateFit:
    """Genes' fitted `effect` (N, G), the `inflation` (C, G) of each comparison's variance, and the `failed` genes."""

    effect: Floats
    inflation: Floats
    failed: Indices


class Patterns:
    """The distinct rows of a sample's design. With categorical covariates there are few, and fits skip the cells.

    Each *block* has a baseline that is profiled out, so blocks cost linear time where columns cost cubic. The blocks
    are the labels, unless a category has many more levels: then those are the blocks, and the labels are columns.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample, hypothesis = sample, sample.hypothesis
        blocks, kept, covariates = renumber(hypothesis.baselines[sample.labels])[1], sample.columns, sample.covariates
        level, in_category = _largest_category(covariates)
        self.by_category = int(level.max()) >= max(_MANY_LEVELS, int(blocks.max()) + 1)
        if self.by_category:
            kept = np.hstack([kept, blocks[:, None] == np.arange(1, blocks.max() + 1)])
            blocks, covariates = level, covariates[:, ~in_category]
        columns, self.n_kept = np.hstack([kept, covariates]), kept.shape[1]
        order = np.lexsort([*columns.T, blocks])
        rows = np.column_stack([blocks, columns])[order]
        is_first = np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)])
        self.of_cell = np.empty(len(order), dtype=np.intp)
        self.of_cell[order] = is_first.cumsum() - 1
        firsts = order[is_first]
        self.design = ratio(columns[firsts] - columns.mean(axis=0), columns.std(axis=0))
        self.block = blocks[firsts]
        self.to_blocks = summing(self.block, blocks.max() + 1)
        #: Each comparison's predictor in each pattern.
        self.predictors = (
            hypothesis.on_labels[:, sample.labels[firsts]] + hypothesis.on_columns @ sample.columns[firsts].T
        )

    def fit_rates(self, counts: Floats, exposure: Floats) -> CovariateFit:
        """Fit a Poisson regression to counts (N, G) by Newton's method. The effect is a factor whose mean is 1."""
        totals, target = self.to_blocks @ counts, counts.T @ self.design
        slopes = np.zeros_like(target)
        hessians = np.empty((*slopes.shape, slopes.shape[1]))
        moving, reach = np.arange(len(slopes)), np.abs(self.design).max(axis=0)
        for _ in stoppable(range(_MOST_STEPS)):
            fitted = self._share_out(self._exp(slopes[moving]) * exposure[:, None], totals[:, moving])
            hessians[moving] = self._information(self.design, fitted) + _RIDGE * np.eye(slopes.shape[1])
            gradient = target[moving] - fitted.T @ self.design - _RIDGE * slopes[moving]
            step = np.linalg.solve(hessians[moving], gradient[:, :, None])[:, :, 0]
            length = np.abs(step * reach).max(axis=1, initial=0)
            slopes[moving] += step / np.maximum(length / _LONGEST_STEP, 1)[:, None]
            moving = moving[length > _TOLERANCE]
            if not len(moving):
                break
        weights = self._exp(slopes) * exposure[:, None]
        slopes[:, : self.n_kept] = 0
        effect = self._exp(slopes)
        if self.by_category:
            expected = self.to_blocks @ weights
            expected *= totals.sum(axis=0) / expected.sum(axis=0)
            baselines = ((totals + _LEAST_COUNT) / (expected + _LEAST_COUNT))[self.block]
            effect, weights = effect * baselines, weights * baselines
        effect *= exposure.sum() / (exposure @ effect)
        return CovariateFit(effect, self._inflation(weights, totals.sum(axis=0), hessians), moving)

    def fit_values(self, sums: Floats, sizes: Floats) -> CovariateFit:
        """Fit least squares to sums (N, G) over `sizes` cells. The effect is additive."""
        weights = sizes[:, None]
        hessian = self._information(self.design, weights)
        within = sums - self._share_out(weights, self.to_blocks @ sums)
        slopes = np.linalg.pinv(hessian[0], hermitian=True) @ (self.design.T @ within)
        effect = self.design[:, self.n_kept :] @ slopes[self.n_kept :]
        if self.by_category:
            left = self.to_blocks @ (sums - weights * (self.design @ slopes))
            effect += (left / (self.to_blocks @ weights) - left.sum(axis=0) / sizes.sum())[self.block]
        inflation = self._inflation(weights, sizes.sum(keepdims=True), hessian)
        return CovariateFit(effect, inflation, np.zeros(0, dtype=np.intp))

    def into(self, groups: Indices, weights: Floats) -> sp.csr_array:
        """Return the matrix that turns a value per pattern into its weighted sum over each group of cells."""
        return sp.csr_array((weights, (groups, self.of_cell)))

    def _exp(self, slopes: Floats) -> Floats:
        linear: Floats = self.design @ slopes.T
        return np.exp(np.clip(linear, -300, 300, out=linear), out=linear)

    def _share_out(self, weights: Floats, totals: Floats) -> Floats:
        """Share each block's total (B, G) among its patterns, in proportion to `weights` (N, G)."""
        shares: Floats = weights * ratio(totals, self.to_blocks @ weights)[self.block]
        return shares

    def _block_sums(self, columns: Floats, weights: Floats) -> Floats:
        """Return (G, k, B) weighted sums of columns (N, k), over the root of each block's weight."""
        (n_patterns, n_columns), n_blocks = columns.shape, self.to_blocks.shape[0]
        rows = (self.block[:, None] + n_blocks * np.arange(n_columns)).ravel()
        starts = n_columns * np.arange(n_patterns + 1)
        adder = sp.csc_array((columns.ravel(), rows, starts), shape=(n_columns * n_blocks, n_patterns))
        sums = (adder @ weights).reshape(n_columns, n_blocks, weights.shape[1])
        return np.ascontiguousarray(np.moveaxis(sums * ratio(np.ones(1), np.sqrt(self.to_blocks @ weights)), 2, 0))

    def _information(self, columns: Floats, weights: Floats) -> Floats:
        """Return the weighted products (G, k, k) of columns (N, k) about their means in the blocks."""
        first, second = np.tril_indices(columns.shape[1])
        parts = spans(len(columns), _ROWS_AT_ONCE)
        lower = sum(weights[rows].T @ (columns[rows, first] * columns[rows, second]) for rows in parts)
        products = np.empty((weights.shape[1], columns.shape[1], columns.shape[1]))
        products[:, first, second] = products[:, second, first] = lower
        between = self._block_sums(columns, weights)
        return products - between @ between.mT

    def _inflation(self, weights: Floats, total: Floats, hessians: Floats) -> Floats:
        """Return how many times each predictor's variance grows, for not knowing the covariates' effects."""
        overfit = (len(self.of_cell) - 2) / max(self.sample.dof, 1)  # fitted covariates shrink the residuals
        covariates, own = self.design[:, self.n_kept :], slice(self.n_kept, None)
        weights = weights / weights.sum(axis=0)
        mean, squares = self.predictors @ weights, np.square(self.predictors) @ weights
        # How far each predictor follows each covariate, (G, C, covariates).
        shared = np.empty((weights.shape[1], len(mean), covariates.shape[1]))
        for index, column in enumerate(covariates.T):
            shared[:, :, index] = ((self.predictors * column) @ weights).T
        if self.by_category:
            between = self._block_sums(self.predictors.T, weights)
            shared -= between @ self._block_sums(covariates, weights).mT
            explained = total * ((shared @ np.linalg.inv(hessians[:, own, own])) * shared).sum(axis=2).T
            left = squares - np.square(between).sum(axis=2).T - explained
            return overfit * ratio(squares - mean**2, np.maximum(left, 1e-9 * squares), 1.0)
        shared -= mean.T[:, :, None] * (weights.T @ covariates)[:, None]
        added = ((shared @ np.linalg.inv(hessians)[:, own, own]) * shared).sum(axis=2).T
        return overfit * (1 + total * ratio(added, squares - mean**2))


def _largest_category(covariates: Floats) -> tuple[Indices, NDArray[np.bool_]]:
    """Find the longest run of indicators of which no cell has two. Return each cell's level, and the run's columns."""
    is_high = covariates == covariates.max(axis=0)
    is_indicator = (is_high | (covariates == covariates.min(axis=0))).all(axis=0)
    best, start, taken = slice(0, 0), 0, np.zeros(len(covariates), dtype=bool)
    for index, marks in enumerate(np.ascontiguousarray(is_high.T)):
        if not is_indicator[index] or (taken & marks).any():
            start, taken = index + (not is_indicator[index]), np.zeros_like(taken)
        if is_indicator[index]:
            taken |= marks
        if index + 1 - start > best.stop - best.start:
            best = slice(start, index + 1)
    in_category = np.zeros(covariates.shape[1], dtype=bool)
    in_category[best] = True
    return renumber(np.column_stack([~is_high[:, best].any(axis=1), is_high[:, best]]).argmax(axis=1))[1], in_category
