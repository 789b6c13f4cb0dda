"""The default test: a field on the logarithm of tiles' counts, so that its variance follows the gene's level.

Shapes: C comparisons, T tiles, G genes.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from variode._arrays import Floats, Map, ratio
from variode._spatial.combine.effects import Pool
from variode._spatial.combine.sections import merge_tile_tests, pool_borders
from variode._spatial.counts import Counter, Counts
from variode._spatial.field import constants
from variode._spatial.field.contrasts import EDGE, LEVEL
from variode._spatial.field.covariance import Correlation
from variode._spatial.field.tile_tests import TileFit, TileTests
from variode._spatial.field.tiling import Tiling
from variode._spatial.models.fit import tile_fit
from variode._spatial.models.fold_changes import TO_LOG2, CountFit, CountModel, UnitCounts, count_fit
from variode._spatial.models.log_scale import LogScale
from variode._spatial.models.plain import PlainTest
from variode._spatial.models.protocol import Pooled
from variode._spatial.sample import Sample
from variode._spatial.scores import Estimate
from variode._spatial.sums import Sums


@dataclass(frozen=True)
class Rate(CountModel):
    """The model of `method="rate"`."""

    correlation: Correlation
    is_counts: bool
    reported: ClassVar[dict[str, float]] = {"log2fc": TO_LOG2, "border_log2fc": TO_LOG2}
    tested: ClassVar[str] = "log2fc"
    needs_counts: ClassVar[bool] = True

    def in_tissue(self, sample: Sample, parallel: Map) -> "RateInTissue":
        """Prepare one sample."""
        return RateInTissue(sample, self.correlation, parallel)

    def pool(self, fits: CountFit, pool: Pool) -> Pooled:
        """Add each test's scores over the samples, then merge the tests."""
        effects = self.fold_changes(fits, pool)
        z, dof = merge_tile_tests(fits.test, pool, effects.estimate)
        return Pooled(z, {"log2fc": effects, "border_log2fc": pool_borders(fits.test, pool)}, dof)

    def in_units(self, sample: Sample) -> UnitCounts:
        """Prepare a comparison of conditions."""
        return UnitCounts(sample)


class RateInTissue:
    """The `rate` test in one sample."""

    def __init__(self, sample: Sample, correlation: Correlation, parallel: Map) -> None:
        self.sample = sample
        self.tiling = Tiling(sample, sample.depth / sample.depth.mean())
        self.tests = TileTests(self.tiling, correlation, parallel)
        self.counter, self.plain = Counter(sample, self.tiling.atom), PlainTest(sample)
        self.summers = self.counter.summers

    def fit(self, sums: list[Sums]) -> CountFit:
        """Fit a panel of genes."""
        counts = self.counter.read(sums)
        scale = LogScale(self.tiling, counts, has_covariates=self.counter.patterns is not None)
        typical_field = constants.TYPICAL_FIELD**2 * counts.mean / scale.cell_noise
        tiles = self.tests.fit(scale.values, scale.cell_noise, typical_field, counts.inflation[self.sample.tested])
        plain_z, plain_precision = self.plain(counts)
        excess = self._excess_variances(counts, scale, tiles)
        border = self._border_step(counts, scale, tiles, excess[EDGE])
        test = tile_fit(tiles, np.sqrt(counts.mean), plain_z, plain_precision, excess[LEVEL], border)
        return count_fit(self.sample, counts, test)

    def _excess_variances(self, counts: Counts, scale: LogScale, tiles: TileFit) -> Floats:
        """Return each contrast's variance beyond Poisson's (3, C, G), as a log fold change.

        A fold change is a ratio of means, which hot spots move more than they move logarithms. So the variance starts
        from the counts of independent tiles, and the field multiplies it as it does on the log scale.
        """
        poisson = ratio(np.ones(1), counts.mean)
        beyond_poisson = np.maximum(self.tests.residuals.variance(scale.pearson) - 1, 0)
        independent = poisson + ratio(beyond_poisson * counts.mean, counts.mean_square_rate())
        by_field = tiles.interval_variance * self.tests.spread / np.maximum(tiles.residual_variance, 1)
        excess: Floats = np.maximum(independent * by_field - poisson, 0) / self.plain.spread
        return excess

    def _border_step(self, counts: Counts, scale: LogScale, tiles: TileFit, excess: Floats) -> Estimate:
        """Return the log ratio (C, G) of the two sides, less the drift that the edge test finds."""
        sample, gap = self.sample, self.sample.side_gaps[:, None]
        observed, exposure = (sample.by_side(sums)[sample.tested] for sums in (counts.by_label, counts.label_exposure))
        # Half a count on each side keeps an empty one's logarithm finite.
        low, high = np.moveaxis((observed + 0.5) / (exposure * counts.mean + 0.5), 1, 0)
        drift = ratio(tiles.effect[LEVEL] - tiles.effect[EDGE], scale.per_log_rate(low, high))
        variance = ((1 / (observed + 0.5)).sum(axis=1) / gap**2 + excess) * counts.inflation[sample.tested]
        return Estimate(np.log(high / low) / gap - drift, np.sqrt(variance))
