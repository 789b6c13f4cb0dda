"""What the engine is asked: samples of cells, their design, and the hypothesis to test in it.

Shapes: C comparisons, L labels, k numeric columns, K levels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from variode._arrays import Floats, Indices, ratio, summing


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """The comparisons to make. Each says that one predictor, a combination of the design's columns, has no effect.

    The design has an indicator for each label, and any number of numeric columns.

    Attributes
    ----------
    on_labels, on_columns
        (C, L) and (C, k): the weights that make each predictor. It runs from about 0 to about 1.
    to_levels
        (C, K, L): 1 where a label belongs to a level. Effects are estimated from the sums over levels.
    baselines
        (L): labels with the same code share a baseline where covariates are fitted.
    """

    on_labels: Floats
    on_columns: Floats
    to_levels: Floats
    baselines: Indices

    @classmethod
    def of_groups(cls, is_group: np.ndarray) -> Self:
        """Set the marked labels (C, L) against the others. The levels are the reference and then the group."""
        to_levels = np.stack([~is_group, is_group], axis=1) * 1.0
        return cls(is_group * 1.0, np.zeros((len(is_group), 0)), to_levels, np.arange(is_group.shape[1]))

    @classmethod
    def of_columns(cls, n_columns: int, n_labels: int) -> Self:
        """Test each numeric column. The labels are bins in which the columns vary little, and each is a level."""
        to_levels = np.tile(np.eye(n_labels), (n_columns, 1, 1))
        return cls(np.zeros((n_columns, n_labels)), np.eye(n_columns), to_levels, np.zeros(n_labels, dtype=np.intp))

    def __len__(self) -> int:
        return len(self.on_labels)


@dataclass(frozen=True, eq=False)
class Sample:
    """Cells in one coordinate frame, with one baseline and one variance.

    Attributes
    ----------
    cells
        Ascending rows of the matrix.
    xy, depth, covariates
        Per cell. The covariates, (cells, any number), have full rank.
    labels, columns
        The design: each cell's label, and its numeric columns (cells, k).
    """

    cells: Indices
    xy: Floats
    depth: Floats
    covariates: Floats
    labels: Indices
    columns: Floats
    hypothesis: Hypothesis

    @property
    def n_labels(self) -> int:
        """The number of labels in the design, whether or not this sample has them all."""
        return len(self.hypothesis.baselines)

    @property
    def dof(self) -> int:
        """Residual degrees of freedom of a comparison, were the covariance known."""
        return len(self.cells) - 2 - len(self.covariates.T)

    @cached_property
    def tested(self) -> Indices:
        """The comparisons whose predictor varies in this sample."""
        on_present = self.hypothesis.on_labels[:, np.bincount(self.labels, minlength=self.n_labels) > 0]
        varies = np.ptp(on_present, axis=1) + np.abs(self.hypothesis.on_columns) @ np.ptp(self.columns, axis=0)
        return np.flatnonzero(varies)

    def predictors(self, group: Indices, weights: Floats) -> Floats:
        """Return each predictor's weighted mean (C, groups) in groups of cells that have one label each."""
        values: Floats = self.hypothesis.on_labels[:, self.labels_of(group)]
        if self.columns.size:
            sums = summing(group, values.shape[1], weights) @ self.columns
            values = values + self.hypothesis.on_columns @ (sums.T / np.bincount(group, weights))
        return values

    def labels_of(self, group: Indices) -> Indices:
        """Return the label of each group of cells."""
        labels = np.zeros(group.max() + 1, dtype=np.intp)
        labels[group] = self.labels
        return labels

    def by_level(self, by_label: Floats, comparison: int | slice | Indices = slice(None)) -> Floats:
        """Regroup sums (L, ...) as (C, K, ...)."""
        return np.tensordot(self.hypothesis.to_levels[comparison], by_label, axes=1)

    @cached_property
    def label_scores(self) -> Floats:
        """(C, L): each predictor's mean over the depth of each label."""
        scores: Floats = self.hypothesis.on_labels
        if self.columns.size:
            sums = summing(self.labels, self.n_labels, self.depth) @ self.columns
            scores = scores + self.hypothesis.on_columns @ ratio(sums.T, self._label_depth)
        return scores

    @cached_property
    def level_scores(self) -> Floats:
        """(C, K): each predictor's mean over the depth of each level."""
        weights = self.hypothesis.to_levels * self._label_depth
        return ratio((weights * self.label_scores[:, None]).sum(axis=2), weights.sum(axis=2))

    def by_side(self, by_label: Floats) -> Floats:
        """Regroup sums (L, ...) as (C, 2, ...): reference then group, or a column's low then high half.

        Comparisons that the sample cannot make get zeros.
        """
        return np.tensordot(self._to_sides, by_label, axes=1)

    def side_sizes(self) -> Floats:
        """Count the cells on each side, (C, 2)."""
        return self.by_side(np.bincount(self.labels, minlength=self.n_labels).astype(np.float64))

    @cached_property
    def side_gaps(self) -> Floats:
        """For each tested comparison, how far the predictor's mean on the upper side lies above that on the lower."""
        weights = self._to_sides[self.tested] * self._label_depth
        means = ratio((weights * self.label_scores[self.tested, None]).sum(axis=2), weights.sum(axis=2))
        gaps: Floats = means[:, 1] - means[:, 0]
        return gaps

    @cached_property
    def _label_depth(self) -> Floats:
        return np.bincount(self.labels, self.depth, self.n_labels)

    @cached_property
    def _to_sides(self) -> Floats:
        is_upper, to_sides = self.label_scores[self.tested] > 0, np.zeros((len(self.hypothesis), 2, self.n_labels))
        # Where a contrast has negative weights, the labels that it gives none are on neither side.
        is_lower = self.label_scores[self.tested] < 0 if (self.hypothesis.on_labels < 0).any() else ~is_upper
        to_sides[self.tested] = np.stack([is_lower, is_upper], axis=1)
        return to_sides


@dataclass(frozen=True, eq=False)
class Family:
    """Comparisons that use the same cells, and so share their factorisations.

    Attributes
    ----------
    samples
        They share one hypothesis, and each can make at least one of its comparisons.
    units
        Where replicates are the observations, the unit that each sample belongs to.
    between_samples
        Whether conditions are compared. There is then one `Sample`, without coordinates, whose labels are the units.
    scale
        The numeric columns were divided by this.
    """

    samples: list[Sample]
    units: Indices | None = None
    between_samples: bool = False
    scale: float = 1.0
