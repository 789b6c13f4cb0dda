"""Asks which of several numbers a gene follows, such as the shares of cell types among its neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from variode._arrays import Floats, Indices, ratio, renumber, summing
from variode._design.joint import merge
from variode._design.question import Answer, Comparison, Question, families_of
from variode._design.samples import Cells
from variode._design.trend import LinearTrend
from variode._input.columns.covariates import Covariates
from variode._input.columns.trend_table import TrendTable
from variode._input.question import Trend
from variode._kinds import Kind
from variode._spatial.sample import Family
from variode._spatial.scores import Estimate, FamilyScores, SampleScores, Scores
from variode._trees import select

# Cells with alike rows share their mean, so that each gene's regression has this many rows and not one per cell.
_HALVINGS = 9
_COARSE_HALVINGS = 4  # for the depth, which needs a few well-filled sets of cells
_FEWEST_FOR_MEDIAN = 3  # the median of two is their mean, which follows either


@dataclass(frozen=True)
class TableTrends(Question):
    """A slope for each column, adjusted for the others."""

    table: TrendTable

    kind = Kind.TREND

    @cached_property
    def codes(self) -> Indices:
        """A few classes of cells with alike rows."""
        codes = np.full(len(self.table.values), -1)
        codes[self.table.known] = _classes(self.table.values[self.table.known], _COARSE_HALVINGS)
        return codes

    @property
    def n_comparisons(self) -> int:
        """One for each column."""
        return len(self.table.names)

    @property
    def params(self) -> dict[str, Any]:
        """Where the table is."""
        return {"groupby": None, "along": self.table.key, "along_table": True}

    def plan(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """Plan each column's trend, with the other columns as covariates."""
        classes = _classes(self.table.values[rows], _HALVINGS)
        means = summing(classes, classes.max() + 1) @ self.table.values[rows] / np.bincount(classes)[:, None]
        values, given = means[classes], cells.covariates
        for column, name in enumerate(self.table.names):
            along, matrix = np.full(len(cells.depth), np.nan), np.zeros((len(cells.depth), values.shape[1] - 1))
            along[rows], matrix[rows] = values[:, column], self._others(values, column)
            sources = (*given.sources, *(other for other in self.table.names if other != name))
            covariates = Covariates(np.hstack([given.matrix, matrix]), sources, given.complete)
            yield from LinearTrend(Trend(name, along), name).plan(replace(cells, covariates=covariates), rows)

    def conclude(self, answer: Answer) -> Answer:
        """Take each slope of shares against the gene's median column.

        One share cannot rise unless the others fall, so a gene that follows one type would seem to avoid the rest.
        A column counts only as far as it departs both from the mix of the others and from their median.
        """
        if not self.table.are_shares:
            return answer
        moved: dict[int, Scores] = {}
        fits = dict(answer.fits)
        for _, members, scores in merge(answer, ["group"]):
            if scores is None or len(members) < _FEWEST_FOR_MEDIAN:
                continue
            shares = np.array([self._others_share(member) for member in members])[:, None]
            found = {name: _against_median(*estimate, scores.z, shares) for name, estimate in scores.estimates.items()}
            estimates = {name: Estimate(value, error) for name, (value, error, _) in found.items()}
            scores = scores._replace(z=next(iter(found.values())).z, estimates=estimates)
            moved |= {id(member): select(scores, index) for index, member in enumerate(members)}
            if unmoved := {family: answer.fits[family] for family in families_of(members) if family in answer.fits}:
                fits |= _samples_against_median(unmoved, shares)
        pairs = zip(answer.comparisons, answer.scores, strict=True)
        tests = [moved.get(id(comparison), scores) for comparison, scores in pairs]
        return replace(answer, scores=tests, fits=fits, has_sections=bool(fits) or not moved)

    def _others(self, values: Floats, column: int) -> Floats:
        """Return the other columns, standardised; of shares, only their departure from the others' usual mix."""
        others = np.delete(values, column, axis=1)
        if self.table.are_shares:
            others = others - np.outer(others.sum(axis=1), ratio(others.sum(axis=0), others.sum()))
        spread = others.std(axis=0)
        return ratio(others - others.mean(axis=0), spread * (spread > 1e-9 * np.abs(values).max()))

    def _others_share(self, comparison: Comparison) -> float:
        rows = np.concatenate([sample.cells for sample in comparison.samples])
        totals = self.table.values[rows].sum(axis=0)
        return float(1 - totals[self.table.names.index(comparison.labels["group"])] / totals.sum())


def _against_median(value: Floats, error: Floats, z: Floats, others_share: Floats) -> SampleScores:
    """Move slopes, with columns on the first axis, from the mix of the other columns to the median column."""
    # Times the others' share, each slope is against the mix of all columns, which is common to them.
    value, error = value * others_share, error * others_share
    moved = value - np.median(np.nan_to_num(value), axis=0)
    return SampleScores(moved, error, z * ratio(moved * np.sign(value), np.abs(value)).clip(0, 1))


def _samples_against_median(fits: dict[Family, FamilyScores], others_share: Floats) -> dict[Family, FamilyScores]:
    """Do the same in each sample. A column's family lacks the samples in which that column is constant."""
    firsts = [[sample.cells[0] for sample in family.samples] for family in fits]
    samples = np.unique(np.concatenate(firsts))
    rows = [np.searchsorted(samples, cells) for cells in firsts]
    shape = next(iter(fits.values())).scores.z.shape
    table = np.full((len(SampleScores._fields), len(fits), len(samples), *shape), np.nan)
    for column, fit in enumerate(fits.values()):
        table[:, column, rows[column]] = np.nan if fit.by_sample is None else fit.by_sample
    value, error, z = table
    moved = _against_median(value, error, z, others_share[:, :, None, None])
    return {
        family: fit if fit.by_sample is None else fit._replace(by_sample=select(moved, (column, rows[column])))
        for column, (family, fit) in enumerate(fits.items())
    }


def _classes(values: Floats, halvings: int) -> Indices:
    """Halve every class at the mean of its widest column, again and again. Equal rows stay together."""
    scaled, classes = ratio(values - values.mean(axis=0), values.std(axis=0)), np.zeros(len(values), dtype=np.intp)
    for _ in range(halvings):
        to_classes, sizes = summing(classes, classes.max() + 1), np.bincount(classes)[:, None]
        centred = scaled - (to_classes @ scaled / sizes)[classes]
        # Rounding settles ties the same way in any order of the cells.
        widest = (to_classes @ np.square(centred) / sizes).round(9).argmax(axis=1)
        is_upper = centred[np.arange(len(classes)), widest[classes]] > 1e-9
        classes = renumber(2 * classes + is_upper)[1]
    return classes
