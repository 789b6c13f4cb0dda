"""A sample's counts and what would be expected of them, summed over atoms and labels."""

from dataclasses import dataclass, replace

import numpy as np

from variode._arrays import Floats, Indices, ratio, summing
from variode._spatial.covariates import Patterns
from variode._spatial.sample import Sample
from variode._spatial.sums import Summer, Sums


@dataclass(frozen=True)
class Counts:
    """Sums for G genes. Depth is scaled to a mean of 1, and exposure is depth times the covariates' effect.

    Attributes
    ----------
    by_atom, atom_exposure
        (atoms, G), and (atoms, 1) if there are no covariates.
    by_label, label_exposure, detected
        The same for labels, with the number of cells that have a count.
    total
        The sum of the stored values, whether or not they are counts.
    mean
        Counts per exposure.
    squares
        Sum over cells of (count - mean × exposure)² / depth.
    poisson_squares
        Sum of count / depth, which is what Poisson noise alone adds to `squares`.
    inflation
        (comparisons, G); see `CovariateFit`.
    """

    by_atom: Floats
    atom_exposure: Floats
    by_label: Floats
    label_exposure: Floats
    detected: Floats
    total: Floats
    mean: Floats
    squares: Floats
    poisson_squares: Floats
    inflation: Floats

    def mean_square_rate(self) -> Floats:
        """Return the mean over the exposure of the square of its label's rate, without the part that counting adds."""
        pairs = ratio(self.by_label * np.maximum(self.by_label - 1, 0), self.label_exposure).sum(axis=0)
        mean_square: Floats = np.maximum(pairs / self.label_exposure.sum(axis=0), self.mean**2)
        return mean_square

    def variance_within_labels(self, n_cells: int) -> Floats:
        """Return the variance of a cell's rate about its label's, at unit depth."""
        between = ratio(np.square(self.by_label - self.mean * self.label_exposure), self.label_exposure).sum(axis=0)
        n_labels = np.count_nonzero(self.label_exposure[:, 0])
        variance: Floats = np.maximum(self.squares - between, 0) / max(n_cells - n_labels, 1)
        return variance


class Counter:
    """Reduces blocks of the matrix to the `Counts` of one sample, whose cells belong to `atom`."""

    def __init__(self, sample: Sample, atom: Indices) -> None:
        self.sample = sample
        self.depth = sample.depth / sample.depth.mean()
        self.exposure = np.bincount(atom, self.depth)[:, None]
        self.to_labels = summing(sample.labels_of(atom), sample.n_labels)
        self.summers = [Summer(sample, atom, self.depth)]
        self.patterns = Patterns(sample) if sample.covariates.shape[1] else None
        if self.patterns is not None:
            self.summers.append(Summer(sample, self.patterns.of_cell, self.depth))
            self.pattern_exposure = np.bincount(self.patterns.of_cell, self.depth)
            self.patterns_to_atoms = self.patterns.into(atom, self.depth)

    def read(self, sums: list[Sums], *, is_counts: bool = True) -> Counts:
        """Turn what the `summers` made of all chunks into counts."""
        values, detected, squares, poisson_squares = sums[0]
        by_atom = values.whole()
        by_label = self.to_labels @ by_atom
        total = by_label.sum(axis=0)
        mean = total / len(self.depth)
        if self.patterns is None:
            exposure, inflation = self.exposure, np.ones((len(self.sample.hypothesis), 1))
            squares = squares - mean * total
        else:
            by_pattern = sums[1].values.whole()
            fit = self.patterns.fit_rates(by_pattern, self.pattern_exposure)
            exposure, inflation = self.patterns_to_atoms @ fit.effect, fit.inflation
            by_label[:, fit.failed] = np.nan  # which the status reports
            overlap = np.einsum("pg,pg->g", by_pattern, fit.effect)
            squares = squares - 2 * mean * overlap + mean**2 * (self.pattern_exposure @ np.square(fit.effect))
        squares, label_exposure = np.maximum(squares, 0), self.to_labels @ exposure
        counts = Counts(
            by_atom, exposure, by_label, label_exposure, detected, total, mean, squares, poisson_squares, inflation
        )
        if is_counts:
            return counts
        # Other values have no natural unit. The one that makes their variance equal their mean stands in for a count.
        unit = np.maximum(ratio(counts.variance_within_labels(len(self.depth)), mean, 1.0), 1e-12 * mean)
        return replace(counts, by_label=by_label / unit, mean=mean / unit, squares=squares / unit**2)
