"""The question of a slope: genes that rise or fall along a number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from variode._arrays import Floats, Indices, split
from variode._design.plan import within_samples
from variode._design.question import Comparison, Question
from variode._design.samples import Cells
from variode._input.question import Trend
from variode._kinds import Kind
from variode._spatial.sample import Family, Hypothesis
from variode._status import Status, UntestableError

#: Enough that the predictor varies little inside one: equal bins of a uniform one keep 99.9% of its variance.
N_BINS = 32


@dataclass(frozen=True)
class LinearTrend(Question):
    """A slope on the log scale. `along` is the user's argument."""

    trend: Trend
    along: str | tuple[str, str]

    kind = Kind.TREND
    n_comparisons = 1

    @property
    def codes(self) -> Indices:
        """One code for all cells that have the number; the reader bins the `predictor` itself for the depth."""
        return np.where(self.trend.known, 0, -1)

    @property
    def predictor(self) -> Trend:
        """The number."""
        return self.trend

    @property
    def params(self) -> dict[str, Any]:
        """Where the number is."""
        return {"groupby": None, "along": self.along}

    def plan(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """Make one family, whose column is scaled as if it told two equal groups apart."""
        values = self.trend.values[rows]
        scale = float(2 * values.std()) or 1.0
        build = partial(self.family, cells, rows, ((values - values.mean()) / scale)[:, None], scale)
        comparisons = within_samples(build, [{"group": self.trend.key, "reference": ""}], cells)
        return (replace(comparison, usual_range=_usual_range(values)) for comparison in comparisons)

    def family(self, cells: Cells, rows: Indices, columns: Floats, scale: float) -> Family:
        """Return the family that tests each of `columns`, which are functions of the number, binned in each sample."""
        values, bins = self.trend.values[rows], np.zeros(len(rows), dtype=np.intp)
        parts = split(cells.study.samples.codes[rows])
        if len(values) > 1 and np.ptp(values) == 0:
            raise UntestableError(
                Status.NO_VARIATION, f"along={self.trend.key!r} has one value in these cells, so it has no trend."
            )
        if np.ptp(values) > 0 and all(np.ptp(values[part]) == 0 for part in parts):
            raise UntestableError(
                Status.NO_VARIATION,
                f"along={self.trend.key!r} is constant within each section, and trends are estimated within sections. "
                "For a slope across replicates, pass it as groupby= of vd.tl.spatial_de with a design= that names it.",
            )
        for part in parts:
            bins[part] = rank_bins(values[part])
        return cells.family(rows, bins, Hypothesis.of_columns(columns.shape[1], N_BINS), columns, scale)


def _usual_range(values: Floats) -> tuple[float, float]:
    """Return the 5th and 95th percentiles or, if those are equal, the extremes."""
    low, high = np.quantile(values, [0.05, 0.95])
    return (low, high) if low < high else (values.min(), values.max())


def rank_bins(values: Floats) -> Indices:
    """Cut values into bins of about equal size. Equal values share a bin."""
    return (mid_ranks(values) * N_BINS / len(values)).astype(np.intp)


def mid_ranks(values: Floats) -> Floats:
    """Return how many values lie below each, counting those that equal it, and itself, as halves."""
    _, value, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = (ties.cumsum() - ties / 2)[value]
    return ranks
