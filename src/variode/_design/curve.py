"""The question of any smooth shape along a number: peaks and plateaus as well as slopes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from variode._arrays import Floats, Indices, independent_columns, renumber, summing
from variode._design.joint import any_effect, described, merge
from variode._design.plan import within_samples
from variode._design.question import Answer, Comparison, CurveAt
from variode._design.samples import Cells
from variode._design.trend import LinearTrend, mid_ranks, rank_bins
from variode._kinds import Kind
from variode._spatial.combine.curves import Curve, linear_curve, log_curve
from variode._spatial.sample import Family
from variode._spatial.scores import Estimate, Scores

# Cosines of the rank. Four follow a peak that covers a quarter of the cells; each more costs the others some power.
_N_WAVES = 4


class SmoothTrend(LinearTrend):
    """A curve of a few cosines of the number's rank, so that every stretch of it rests on as many cells."""

    @property
    def kind(self) -> Kind:
        """A smooth trend."""
        return Kind.CURVE

    @property
    def n_comparisons(self) -> int:
        """One for each cosine."""
        return _N_WAVES

    @property
    def params(self) -> dict[str, Any]:
        """Where the number is, and the shape."""
        return super().params | {"shape": "smooth"}

    def plan(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """Make one family with a comparison for each cosine."""
        waves = _waves(self.trend.values[rows], cells.depth[rows])
        names = [{"group": self.trend.key, "reference": ""}] * waves.shape[1]
        return within_samples(partial(self.family, cells, rows, waves, 1.0), names, cells)

    def conclude(self, answer: Answer) -> Answer:
        """Merge the cosines' tests, and fit and describe the curve."""
        comparisons, curves = [], []
        tests: list[Scores | None] = []
        for comparison, members, scores in merge(answer):
            comparisons.append(comparison)
            if scores is not None and comparison.family is not None:
                effect = next(iter(scores.estimates))
                along, curve = self._curve(comparison.family, [each.index for each in members], effect, scores)
                curves.append(CurveAt(comparison.labels, effect, along, curve))
                scores = _describe(any_effect(scores)[0], along, curve.height)
            tests.append(scores)
        return Answer(comparisons, tests, is_signed=False, has_sections=False, curves=curves)

    def _curve(self, family: Family, waves: list[int], effect: str, scores: Scores) -> tuple[Floats, Curve]:
        """Return the centre of each bin, and the curve there."""
        values = self.trend.values[np.concatenate([sample.cells for sample in family.samples])]
        depth = np.concatenate([sample.depth for sample in family.samples])
        bins, of_cell = renumber(rank_bins(values))
        to_bins, mass = summing(of_cell, len(bins), depth), np.bincount(of_cell, depth)
        of_cells = [sample.columns @ sample.hypothesis.on_columns[waves].T for sample in family.samples]
        columns = to_bins @ np.vstack(of_cells) / mass[:, None]
        along = to_bins @ values / mass
        sample = np.repeat(np.arange(len(family.samples)), [len(sample.cells) for sample in family.samples])
        shares = np.bincount(sample * len(bins) + of_cell, depth / depth.sum(), len(family.samples) * len(bins))
        shares = shares.reshape(-1, len(bins))
        slopes = scores.estimates[effect]
        if effect != "log2fc":
            return along, linear_curve(slopes, columns, shares)
        natural = Estimate(slopes.value * np.log(2), slopes.error * np.log(2))
        height, error = log_curve(natural, columns, shares, scores.total.max(axis=0))
        return along, Curve(height / np.log(2), error / np.log(2))


def _waves(values: Floats, depth: Floats) -> Floats:
    """Return uncorrelated columns with the spread of two equal groups; fewer than usual if there are few values."""
    rank, shares = mid_ranks(values) / len(values), depth / depth.sum()
    waves = np.cos(np.pi * rank[:, None] * np.arange(1, _N_WAVES + 1))
    waves -= shares @ waves
    covariance = (waves.T * shares) @ waves
    if not (kept := independent_columns(covariance)):
        return np.zeros((len(values), 1))
    uncorrelated: Floats = waves[:, kept] @ np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(kept, kept)])).T / 2
    return uncorrelated


def _describe(scores: Scores, along: Floats, height: Floats) -> Scores:
    details = {"amplitude": np.ptp(height, axis=0), "peak": along[height.argmax(axis=0)]}
    details["trough"] = along[height.argmin(axis=0)]
    has_failed = np.isfinite(scores.z) & np.isnan(details["amplitude"])
    return described(scores._replace(total=np.where(has_failed, np.nan, scores.total)), details)
