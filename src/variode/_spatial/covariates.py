"""Covariates' effects on each gene, fitted beside the labels so that they cannot absorb a marker.

Shapes: N patterns, B blocks, k columns of the design, C comparisons, G genes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, Mask, between, ratio, renumber, spans, summing
from variode._parallel import stoppable
from variode._spatial.newton import maximise
from variode._spatial.sample import Sample

# A normal prior with a standard deviation of 3, per standard deviation of the covariate, keeps the fit finite
# when a gene is absent from a category.
_RIDGE = 1 / 9
_LEAST_COUNT = 0.01  # added to a block's observed and expected counts, which keeps its baseline finite
_MANY_LEVELS = 8  # with fewer, a category costs little as columns
_LARGEST_LOG_EFFECT = 80.0  # its exponential fits in single precision
_VALUES_AT_ONCE = 2**17  # arrays of this size stay in the processor's cache


@dataclass(frozen=True)
class CovariateFit:
    """Genes' fitted `effect` (N, G), the `inflation` (C, G) of each comparison's variance, and the `failed` genes."""

    effect: Floats
    inflation: Floats
    failed: Indices


class _Moments(NamedTuple):
    """The design's moments over a gene's fitted counts."""

    exposure: Floats  # (G, B) each block's exposure, times the effect of the columns
    means: Floats  # (G, B, k) of the columns in each block
    within: Floats  # (G, k, k) sums of products about those means


class _Block:
    """The `patterns` of one block, and the `columns` that vary in it. Of many indicators, a small block has few."""

    def __init__(self, patterns: slice, design: Floats) -> None:
        self.patterns, self.origin = patterns, design[patterns.start]
        self.columns = np.flatnonzero(np.ptp(design[patterns], axis=0))
        self._first, self._second = np.triu_indices(len(self.columns) + 1)
        #: The two columns of each product that `sums` returns.
        self.pairs = tuple(self.columns[index] for index in np.triu_indices(len(self.columns)))

    def sums(self, design: Floats, slopes: Floats, exposure: Floats) -> list[Floats]:
        """Sum the fitted exposure (1, G), and its products with each column and each pair, less their `origin`."""
        total = np.zeros((len(self._first), len(slopes)))
        n_rows = max(_VALUES_AT_ONCE // sum(total.shape), 128)
        for rows in spans(self.patterns.stop, n_rows, self.patterns.start):
            terms = np.vstack([np.ones(rows.stop - rows.start), (design[rows] - self.origin).T[self.columns]])
            total += ((terms * exposure[rows])[self._first] * terms[self._second]) @ _exp(design[rows] @ slopes.T)
        return np.split(total, [1, len(self.columns) + 1])


class Patterns:
    """The distinct rows of a sample's design. With categorical covariates there are few, and fits skip the cells.

    Each *block* has a baseline that is profiled out, so blocks cost linear time where columns cost cubic. The blocks
    are the labels, unless a category has many more levels: then those are the blocks, and the labels are columns.
    The design's first `n_tested` columns belong to the hypothesis, and the others are covariates.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample, hypothesis, covariates = sample, sample.hypothesis, sample.covariates
        tested, blocks = sample.columns, renumber(hypothesis.baselines[sample.labels])[1]
        # Each comparison's predictor is a sum of weights on the blocks (C, B) and on the tested columns.
        self.on_blocks, on_tested = hypothesis.on_labels[:, sample.labels_of(blocks)], hypothesis.on_columns
        level, in_category = _largest_category(covariates)
        self.by_category = int(level.max()) >= max(_MANY_LEVELS, int(blocks.max()) + 1)
        if self.by_category:
            tested = np.hstack([tested, blocks[:, None] == np.arange(1, blocks.max() + 1)])
            on_tested = np.hstack([on_tested, self.on_blocks[:, 1:] - self.on_blocks[:, :1]])
            blocks, covariates = level, covariates[:, ~in_category]
            self.on_blocks = np.zeros((len(hypothesis), level.max() + 1))
        columns, self.n_tested = np.hstack([tested, covariates]), tested.shape[1]
        self.on_tested = on_tested * tested.std(axis=0)

        order = np.lexsort([*columns.T, blocks])
        rows = np.column_stack([blocks, columns])[order]
        is_first = np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)])
        self.of_cell = np.empty(len(order), dtype=np.intp)
        self.of_cell[order] = is_first.cumsum() - 1
        firsts = order[is_first]
        self.design = ratio(columns[firsts] - columns.mean(axis=0), columns.std(axis=0))
        self.block = blocks[firsts]
        self.to_blocks = summing(self.block, blocks.max() + 1)
        self.blocks = [_Block(patterns, self.design) for patterns in between(self.to_blocks.indptr)]

    def fit_rates(self, counts: Floats, exposure: Floats) -> CovariateFit:
        """Fit a Poisson regression to counts (N, G). The effect is a factor whose mean is 1."""
        totals, target = (self.to_blocks @ counts).T, counts.T @ self.design
        n_columns = target.shape[1]
        ridge = _RIDGE * np.eye(n_columns)
        latest = _Moments(*map(np.empty, [totals.shape, (*totals.shape, n_columns), (*target.shape, n_columns)]))

        def derivatives(slopes: Floats, genes: Indices) -> tuple[Floats, Floats]:
            moments = self._moments(slopes, exposure, totals[genes])
            for stored, values in zip(latest, moments, strict=True):
                stored[genes] = values
            fitted = (totals[genes, None] @ moments.means)[:, 0]
            return target[genes] - fitted - _RIDGE * slopes, moments.within + ridge

        slopes, failed = maximise(derivatives, np.zeros_like(target), np.abs(self.design).max(axis=0))
        effect = _exp(self.design[:, self.n_tested :] @ slopes[:, self.n_tested :].T)
        if self.by_category:
            expected = _scaled_to(totals, (self.to_blocks @ (_exp(self.design @ slopes.T) * exposure[:, None])).T)
            effect *= ((totals + _LEAST_COUNT) / (expected + _LEAST_COUNT)).T[self.block]
        effect *= exposure.sum() / (exposure @ effect)
        # Labels weigh as they would if they did not differ.
        weights = totals if self.by_category else _scaled_to(totals, latest.exposure)
        return CovariateFit(effect, self._inflation(latest, weights, latest.within + ridge), failed)

    def fit_values(self, sums: Floats, sizes: Floats) -> CovariateFit:
        """Fit least squares to sums (N, G) over `sizes` cells. The effect is additive."""
        block_sizes, block_sums = (self.to_blocks @ sizes)[None], self.to_blocks @ sums
        moments = self._moments(np.zeros((1, self.design.shape[1])), sizes, block_sizes)
        means = moments.means[0]
        slopes = np.linalg.pinv(moments.within[0], hermitian=True) @ (self.design.T @ sums - means.T @ block_sums)
        effect = self.design[:, self.n_tested :] @ slopes[self.n_tested :]
        if self.by_category:
            baselines = block_sums / block_sizes.T - means @ slopes
            effect += (baselines - block_sizes @ baselines / sizes.sum())[self.block]
        return CovariateFit(effect, self._inflation(moments, block_sizes, moments.within), np.zeros(0, dtype=np.intp))

    def into(self, groups: Indices, weights: Floats) -> sp.csr_array:
        """Return the matrix that turns a value per pattern into its weighted sum over each group of cells."""
        return sp.csr_array((weights, (groups, self.of_cell)))

    def _moments(self, slopes: Floats, exposure: Floats, totals: Floats) -> _Moments:
        """Return the moments if each block's total (G, B) is shared among its patterns as `slopes` (G, k) predict."""
        size = slopes.shape[1]
        slopes = slopes if slopes.any() else slopes[:1]  # at the start, one set of sums serves all genes
        fitted, means = np.empty(totals.shape), np.zeros((*totals.shape, size))
        upper = np.zeros((size, size, len(totals)))
        for number, block in stoppable(enumerate(self.blocks)):
            in_block, of_columns, of_pairs = block.sums(self.design, slopes, exposure)
            fitted[:, number], means[:, number, block.columns] = in_block[0], (of_columns / in_block).T
            upper[block.pairs] += of_pairs * (totals[:, number] / in_block)
        products = np.where(np.tri(size, dtype=bool), upper.T, upper.T.mT)
        within = products - (means.mT * totals[:, None]) @ means
        return _Moments(fitted, means + [block.origin for block in self.blocks], within)

    def _inflation(self, moments: _Moments, weights: Floats, information: Floats) -> Floats:
        """Return how many times each predictor's variance grows because the covariates' effects are estimated.

        `weights` (G, B) are the blocks' sizes, in the unit of the `information` (G, k, k).
        """
        overfit = (len(self.of_cell) - 2) / max(self.sample.dof, 1)  # fitted covariates shrink the residuals
        tested, covariates = slice(self.n_tested), slice(self.n_tested, None)
        shares = ratio(weights, weights.sum(axis=1, keepdims=True))
        deviations = moments.means - shares[:, None] @ moments.means
        weighted = weights[:, :, None] * deviations
        # Sums of products (G, C, k) of the predictors with the columns, and the predictors' sums of squares (G, C).
        of_blocks, within = self.on_blocks @ weighted, self.on_tested @ moments.within[:, tested]
        products = of_blocks + within + self.on_tested @ (weighted[:, :, tested].mT @ deviations)
        squares = weights @ self.on_blocks.T**2 - (weights @ self.on_blocks.T) * (shares @ self.on_blocks.T)
        squares += ((products + of_blocks)[:, :, tested] * self.on_tested).sum(axis=2)
        if self.by_category:
            explained = _quadratic(within[:, :, covariates], np.linalg.inv(information[:, covariates, covariates]))
            left = (within[:, :, tested] * self.on_tested).sum(axis=2) - explained
            return overfit * ratio(squares, np.maximum(left, 1e-9 * squares), 1.0).T
        added = _quadratic(products[:, :, covariates], np.linalg.inv(information)[:, covariates, covariates])
        return overfit * (1 + ratio(added, squares)).T


def _exp(linear: Floats) -> Floats:
    """Exponentiate in place. Single precision is several times as fast, and acts as an error of 1e-7 in the depth."""
    single = linear.astype(np.float32)
    np.exp(np.clip(single, -_LARGEST_LOG_EFFECT, _LARGEST_LOG_EFFECT, out=single), out=single)
    linear[:] = single
    return linear


def _scaled_to(totals: Floats, weights: Floats) -> Floats:
    """Scale each row of `weights` to the sum of that row of `totals`."""
    scaled: Floats = weights * (totals.sum(axis=1) / weights.sum(axis=1))[:, None]
    return scaled


def _quadratic(vectors: Floats, matrices: Floats) -> Floats:
    """Return v'Mv (G, C) for vectors (G, C, k) and matrices (G, k, k)."""
    forms: Floats = ((vectors @ matrices) * vectors).sum(axis=2)
    return forms


def _largest_category(covariates: Floats) -> tuple[Indices, Mask]:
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
