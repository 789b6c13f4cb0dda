"""What the engine is asked: samples of cells, and the comparisons to make in them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from variode._arrays import Floats, Indices, ratio, summing


@dataclass(frozen=True, eq=False)
class Sample:
    """Cells in one coordinate frame, with one baseline and one variance.

    Attributes
    ----------
    cells
        Ascending rows of the matrix.
    xy, depth, covariates
        Per cell. The covariates, (cells, k), have full rank.
    labels, n_labels
        Per cell, its group or, for a trend, its bin of `along`.
    groups
        The label that each comparison sets against all the others. A trend has the one comparison 0.
    along
        Per cell, the numeric predictor of a trend.
    tested
        The comparisons that this sample can make.
    """

    cells: Indices
    xy: Floats
    depth: Floats
    covariates: Floats
    labels: Indices
    n_labels: int
    groups: Indices
    along: Floats | None
    tested: Indices

    @property
    def dof(self) -> int:
        """Residual degrees of freedom of a comparison, were the covariance known."""
        return len(self.cells) - 2 - self.covariates.shape[1]

    def predictor(self, comparison: int, atom: Indices, weights: Floats) -> Floats:
        """Return a comparison's predictor for each atom: the weighted mean over its cells, which have one label."""
        if self.along is not None:
            return np.bincount(atom, weights * self.along) / np.bincount(atom, weights)
        return (self.atom_labels(atom) == self.groups[comparison]).astype(np.float64)

    def atom_labels(self, atom: Indices) -> Indices:
        """Return the label of each atom."""
        labels = np.zeros(atom.max() + 1, dtype=np.intp)
        labels[atom] = self.labels
        return labels

    def by_level(self, by_label: Floats, comparison: int | slice = slice(None)) -> Floats:
        """Regroup sums (labels, ...) as (comparisons, levels, ...): reference then group, or the bins of a trend."""
        if self.along is not None:
            return by_label[None][comparison]
        inside = by_label[self.groups[comparison]]
        return np.stack([by_label.sum(axis=0) - inside, inside], axis=-by_label.ndim)

    @cached_property
    def level_scores(self) -> Floats:
        """The predictor's value at each level."""
        if self.along is None:
            return np.array([0.0, 1.0])
        by_label = summing(self.labels, self.n_labels, self.depth)
        return ratio(by_label @ self.along, by_label.sum(axis=1))

    def by_side(self, by_label: Floats) -> Floats:
        """Regroup sums (labels, ...) as (comparisons, 2, ...): reference then group, or a trend's low then high half.

        Comparisons that the sample cannot make get zeros.
        """
        by_level, is_upper = np.zeros_like(self.by_level(by_label)), self.level_scores > 0
        by_level[self.tested] = self.by_level(by_label)[self.tested]
        return np.stack([by_level[:, ~is_upper].sum(axis=1), by_level[:, is_upper].sum(axis=1)], axis=1)

    def side_sizes(self) -> Floats:
        """Count the cells on each side, (comparisons, 2)."""
        return self.by_side(np.bincount(self.labels, minlength=self.n_labels).astype(np.float64))
