"""What the models of counts share: their fold changes, their descriptions and their sums for conditions."""

from typing import ClassVar, NamedTuple

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.combine.effects import Pool, Tables, estimate_effects
from variode._spatial.combine.sections import pool_fields, pool_nonspatial
from variode._spatial.counts import Counter, Counts
from variode._spatial.models.fit import Fit
from variode._spatial.models.plain import signed_root
from variode._spatial.models.protocol import Description, UnitLevels
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._spatial.sums import Sums

TO_LOG2 = 1 / np.log(2)


class CountFit(NamedTuple):
    """One sample's fit, for the comparisons that it can make.

    `detected` (C, 2, G) counts the cells with a count, and `total` (C, G) adds up the stored values.
    """

    test: Fit
    tables: Tables
    detected: Floats
    total: Floats


def count_fit(sample: Sample, counts: Counts, test: Fit) -> CountFit:
    """Join a model's `test` to the sample's counts."""
    tested = sample.tested
    observed, exposure = (sample.by_level(sums, tested) for sums in (counts.by_label, counts.label_exposure))
    tables = Tables(observed, exposure, sample.level_scores[tested], counts.inflation[tested], test.excess)
    total = np.broadcast_to(counts.total, test.excess.shape)
    return CountFit(test, tables, sample.by_side(counts.detected)[tested], total)


class CountModel:
    """The part of `Model` that does not depend on the test."""

    is_log_rate: ClassVar[bool] = True

    def fold_changes(self, fits: CountFit, pool: Pool) -> Effects:
        """Return each unit's log ratio of rates."""
        return estimate_effects(fits.tables, pool)

    def totals(self, fits: CountFit) -> Floats:
        """Return each sample's counts."""
        totals: Floats = fits.tables.counts.sum(axis=2)
        return totals

    def describe(self, fits: CountFit, sizes: Floats) -> Description:
        """Give the shares of cells with a count, the fields and the non-spatial score."""
        totals = self.totals(fits)
        details = pool_fields(fits.test, sizes.sum(axis=2)[:, :, None] * (totals > 0))
        summaries = _summaries(fits.detected.sum(axis=0), fits.total.sum(axis=0), sizes.sum(axis=0))
        return Description(totals.sum(axis=0), summaries, details, pool_nonspatial(fits.test))


class UnitCounts:
    """Each unit's log rate, for a comparison of conditions."""

    def __init__(self, sample: Sample, *, is_counts: bool = True) -> None:
        self.sample, self.is_counts = sample, is_counts
        self.counter = Counter(sample, sample.labels)
        self.summers = self.counter.summers
        self.sizes = sample.side_sizes()

    def fit(self, sums: list[Sums]) -> UnitLevels:
        """Fit a panel of genes."""
        counts = self.counter.read(sums, is_counts=self.is_counts)
        observed, expected = counts.by_label[:, None], (counts.label_exposure * counts.mean)[:, None]
        effects = Effects(
            estimate=np.log((observed + 0.5) / (expected + 0.5)),
            variance=1 / (observed + 0.5),
            linear=ratio(observed, expected, 1.0) - 1,
            null_variance=ratio(1, expected, np.inf),
        )
        total = observed.sum(axis=0)
        no_field = np.full(total.shape, np.nan)
        details = dict.fromkeys(("range", "spatial_fraction", "aic_spatial", "aic_nonspatial"), no_field)
        summaries = _summaries(self.sample.by_side(counts.detected), counts.total[None], self.sizes)
        return UnitLevels(
            Description(total, summaries, details, self._compare_cells(counts)[None]), {"log2fc": effects}
        )

    def _compare_cells(self, counts: Counts) -> Floats:
        """Make the quasi-Poisson test that takes cells for replicates."""
        events, exposure = (self.sample.by_side(sums)[0, ::-1] for sums in (counts.by_label, counts.label_exposure))
        between = ratio(np.square(events - counts.mean * exposure), exposure).sum(axis=0)
        dispersion = ratio(counts.squares - between, counts.mean * max(self.sizes.sum() - 2, 1))
        z: Floats = signed_root(events, exposure) / np.sqrt(np.maximum(dispersion, 1))
        return z


def _summaries(detected: Floats, total: Floats, sizes: Floats) -> dict[str, Floats]:
    shares = ratio(detected, sizes[:, :, None])
    mean = ratio(total, sizes.sum(axis=1, keepdims=True))
    return {"pct_group": shares[:, 1], "pct_reference": shares[:, 0], "mean_expression": mean}
