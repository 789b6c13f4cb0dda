"""Sums of log-normalised or signed values, for the models that are linear in them."""

import numpy as np

from variode._arrays import Floats, Indices, ratio
from variode._spatial.counts import Counter
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._spatial.sums import Summer, Sums

TARGET_SUM = 1e4  # that of the published model


class ValueSummer:
    """Sums log1p(10⁴ × count / depth) over a sample's atoms, less the covariates' effects.

    Values that are not counts are summed as they are.
    """

    def __init__(self, sample: Sample, atom: Indices, counter: Counter, *, is_counts: bool) -> None:
        ones, self.patterns = np.ones(len(atom)), counter.patterns
        scale = TARGET_SUM / sample.depth if is_counts else None
        self.summers = [Summer(sample, atom, ones, log_scale=scale)]
        self.n_comparisons = len(sample.hypothesis)
        if self.patterns is not None:
            self.summers.append(Summer(sample, self.patterns.of_cell, ones, log_scale=scale))
            self.sizes, self.to_atoms = (
                np.bincount(self.patterns.of_cell).astype(np.float64),
                self.patterns.into(atom, ones),
            )

    def read(self, sums: list[Sums]) -> tuple[Floats, Floats, Floats]:
        """Return sums over atoms, the sum of squares, and each comparison's inflation by the covariates."""
        by_atom, squares = sums[0].values.whole(), sums[0].squares
        if self.patterns is None:
            return by_atom, squares, np.ones((self.n_comparisons, 1))
        by_pattern = sums[1].values.whole()
        fit = self.patterns.fit_values(by_pattern, self.sizes)
        squares = squares + np.einsum("pg,pg->g", fit.effect, self.sizes[:, None] * fit.effect - 2 * by_pattern)
        return by_atom - self.to_atoms @ fit.effect, squares, fit.inflation


def unit_means(sample: Sample, by_unit: Floats, squares: Floats) -> tuple[Floats, Effects]:
    """Return the t statistic (1, G) that takes cells for replicates, and each unit's mean, from sums of values."""
    n_cells, sizes = np.bincount(sample.labels)[:, None, None], sample.side_sizes()[0, :, None]
    totals = sample.by_side(by_unit)[0]
    variance = np.maximum(squares - (totals**2 / sizes).sum(axis=0), 0) / max(sizes.sum() - 2, 1)
    z = ratio(np.diff(totals / sizes, axis=0), np.sqrt(variance * (1 / sizes).sum()))
    return z, Effects.of_linear(by_unit[:, None] / n_cells, np.where(variance > 0, variance / n_cells, np.inf))
