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
from variode._spatial.combine.curves import Curve, CurveGrid, fit_curve, peak_position
from variode._spatial.sample import Family
from variode._spatial.scores import Scores
from variode._trees import map_arrays

# Cosines of the rank. Four follow a peak that covers a quarter of the cells; each more costs the others some power.
_N_COSINES = 4


class SmoothTrend(LinearTrend):
    """A curve tested by a few cosines of the number's rank, so that every stretch of it rests on as many cells."""

    kind = Kind.CURVE
    n_comparisons = _N_COSINES

    @property
    def params(self) -> dict[str, Any]:
        """Where the number is, and the shape."""
        return super().params | {"shape": "smooth"}

    def plan(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """Make one family with a comparison for each cosine."""
        cosines = _cosines(self.trend.values[rows], cells.depth[rows])
        names = [{"group": self.trend.key, "reference": ""}] * cosines.shape[1]
        return within_samples(partial(self.family, cells, rows, cosines, 1.0), names, cells)

    def conclude(self, answer: Answer) -> Answer:
        """Merge the cosines' tests, and fit and describe the curve."""
        comparisons, curves = [], []
        tests: list[Scores | None] = []
        for comparison, members, scores in merge(answer):
            comparisons.append(comparison)
            if scores is not None and (family := comparison.family) is not None:
                cosines = [member.index for member in members]
                along, grid = self._grid(family, cosines)
                # A single sample has no difference between conditions.
                fit = None if comparison.compares_conditions else answer.fits.get(family)
                by_sample = None if fit is None or fit.by_sample is None else fit.by_sample.value[:, cosines]
                curve = _fitted(grid, scores, by_sample, is_log_rate=answer.is_log_rate)
                curves.append(CurveAt(comparison.labels, next(iter(scores.estimates)), along, curve))
                scores = _describe(any_effect(scores)[0], along, curve)
            tests.append(scores)
        return Answer(comparisons, tests, is_signed=False, has_sections=False, curves=curves)

    def _grid(self, family: Family, cosines: list[int]) -> tuple[Floats, CurveGrid]:
        """Return the centre of each bin, and the grid of the bins. No replicate weighs more than the median one."""
        samples = family.samples
        values = self.trend.values[np.concatenate([sample.cells for sample in samples])]
        depth = np.concatenate([sample.depth for sample in samples])
        bins, bin_of = renumber(rank_bins(values))
        to_means = summing(bin_of, len(bins), depth / np.bincount(bin_of, depth)[bin_of])
        columns = np.vstack([sample.columns @ sample.hypothesis.on_columns[cosines].T for sample in samples])
        sample_of = np.repeat(np.arange(len(samples)), [len(sample.cells) for sample in samples])
        shares = np.bincount(sample_of * len(bins) + bin_of, depth, len(samples) * len(bins)).reshape(-1, len(bins))
        if family.units is not None:
            by_unit = np.bincount(family.units, shares.sum(axis=1))
            shares *= np.minimum(np.median(by_unit) / by_unit, 1)[family.units, None]
        return to_means @ values, CurveGrid(to_means @ columns, shares / shares.sum())


def _fitted(grid: CurveGrid, scores: Scores, by_sample: Floats | None, *, is_log_rate: bool) -> Curve:
    """Return the curve in the unit of the leading effect, which for rates is log2."""
    slopes = next(iter(scores.estimates.values()))
    if not is_log_rate:
        return fit_curve(grid, slopes, by_sample, None)
    natural = map_arrays(lambda values: values * np.log(2), (slopes, by_sample))
    return map_arrays(lambda values: values / np.log(2), fit_curve(grid, *natural, scores.total.max(axis=0)))


def _cosines(values: Floats, depth: Floats) -> Floats:
    """Return uncorrelated columns with the spread of two equal groups; fewer than usual if there are few values."""
    rank, shares = mid_ranks(values) / len(values), depth / depth.sum()
    cosines = np.cos(np.pi * rank[:, None] * np.arange(1, _N_COSINES + 1))
    cosines -= shares @ cosines
    covariance = (cosines.T * shares) @ cosines
    if not (independent := independent_columns(covariance)):
        return np.zeros((len(values), 1))
    uncorrelated: Floats = (
        cosines[:, independent] @ np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(independent, independent)])).T / 2
    )
    return uncorrelated


def _describe(scores: Scores, along: Floats, curve: Curve) -> Scores:
    details = {"amplitude": np.ptp(curve.height, axis=0), "net_change": curve.height[-1] - curve.height[0]}
    details["peak"] = peak_position(along, curve)
    details["trough"] = peak_position(along, Curve(-curve.height, curve.error))
    has_failed = np.isfinite(scores.z) & np.isnan(details["amplitude"])
    return described(scores._replace(total=np.where(has_failed, np.nan, scores.total)), details)
