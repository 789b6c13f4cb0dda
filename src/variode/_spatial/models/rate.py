"""The default test: a field on the logarithm of tiles' counts, so that its variance follows the gene's level.

Shapes: C comparisons, T tiles, G genes.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from variode._arrays import Each, ratio
from variode._spatial.combine.effects import Pool
from variode._spatial.combine.sections import combine_tests, pool_scores
from variode._spatial.counts import Counter
from variode._spatial.field.covariance import Correlation
from variode._spatial.field.tile_tests import EDGE, LEVEL, TileTests
from variode._spatial.field.tiling import Tiling
from variode._spatial.models.fit import Fit
from variode._spatial.models.fold_changes import TO_LOG2, CountFit, CountModel, UnitCounts, count_fit
from variode._spatial.models.log_scale import LEAST_VARIANCE, LogScale
from variode._spatial.models.plain import PlainTest
from variode._spatial.models.protocol import Pooled
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._spatial.sums import Sums

#: Shares of the error rate that go to the edge, slope and level tests.
TEST_SHARES = np.array([0.75, 0.15, 0.1])
_TYPICAL_FIELD = 0.25  # the prior's median for the field's standard deviation, on the log scale


@dataclass(frozen=True)
class Rate(CountModel):
    """The model of `method="rate"`."""

    correlation: Correlation
    is_counts: bool
    reported: ClassVar[dict[str, float]] = {"log2fc": TO_LOG2, "border_log2fc": TO_LOG2}
    tested: ClassVar[str] = "log2fc"

    def in_tissue(self, sample: Sample, each: Each) -> "RateInTissue":
        """Prepare one sample."""
        return RateInTissue(sample, self.correlation)

    def pool(self, fits: CountFit, pool: Pool) -> Pooled:
        """Add each test's scores over the samples, then merge the tests."""
        effects, (z, _) = self.fold_changes(fits, pool), pool_scores(fits.test, pool)
        merged = combine_tests(z[:, :, :-1], TEST_SHARES, effects.estimate, z[:, :, -1])
        weights = np.square(fits.test.precision[:, :, EDGE])
        (step, error), total = np.moveaxis(fits.test.border, 2, 0), pool(weights)
        border = ratio(pool(weights * step), total), ratio(pool(np.square(weights * error)), total**2, np.inf)
        return Pooled(merged, {"log2fc": effects, "border_log2fc": Effects.of_linear(*border)})

    def in_units(self, sample: Sample) -> UnitCounts:
        """Prepare a comparison of conditions."""
        return UnitCounts(sample)


class RateInTissue:
    """The `rate` test in one sample."""

    def __init__(self, sample: Sample, correlation: Correlation) -> None:
        self.sample = sample
        depth = sample.depth / sample.depth.mean()
        self.tiling = tiling = Tiling(sample, depth, correlation)
        self.counter, self.plain = Counter(sample, tiling.atom), PlainTest(sample)
        self.summers = self.counter.summers
        mass = tiling.tiles.mass
        by_atom = sample.predictors(tiling.atom, depth)[sample.tested].T * self.counter.exposure
        self.tests = TileTests(tiling, tiling.add_up(by_atom).T / mass)
        #: The mean depth of a cell, over all counts and over those that carry each comparison.
        self.depth = float(tiling.tiles.squares.sum() / mass.sum())
        self.own_depth = np.square(self.tests.directions[EDGE]) @ (tiling.tiles.squares / mass)[:, None]

    def fit(self, sums: list[Sums]) -> CountFit:
        """Fit a panel of genes."""
        sample, counts = self.sample, self.counter.read(sums)
        scale = LogScale(self.tiling, counts, has_covariates=self.counter.patterns is not None)
        noise = 1 + self.depth * scale.overdispersion
        fit = self.tests.fit(scale.values, noise, _TYPICAL_FIELD**2 * counts.mean / noise)

        # The logarithm of a tile that varies more is lower on average, and a scattered label's wide tiles vary less.
        fit = fit._replace(z=fit.z + fit.mismatch * np.sqrt(fit.variance) * (0.5 / scale.gain).astype(np.float32))
        # Overdispersion costs more in deep cells, and the two sides of a comparison may differ in depth.
        added = ((self.own_depth - self.depth) * scale.overdispersion).astype(np.float32)
        variance = fit.variance + added * np.minimum(fit.variance / noise.astype(np.float32), 1)
        variance = np.maximum(variance, LEAST_VARIANCE)
        fit = fit.with_variance(variance * counts.inflation[sample.tested].astype(np.float32))
        count_skew = fit.lopsided_counts * scale.count_skew() / (fit.variance * np.sqrt(fit.variance))
        z, (plain_z, plain_precision) = self.tests.normal_scores(fit, count_skew), self.plain(counts)
        z = np.copysign(np.minimum(np.abs(z), self.tests.most_gain * np.abs(plain_z)), z)

        slopes = scale.slopes(*(sample.by_side(own)[sample.tested] for own in (counts.by_label, counts.label_exposure)))
        error = ratio(np.ones(1), fit.precision[EDGE] * slopes.secant)
        test = Fit(
            z=np.stack([*z, plain_z], axis=1),
            precision=np.stack([*fit.precision * np.sqrt(counts.mean), plain_precision], axis=1),
            excess=ratio(np.maximum(variance[LEVEL] - slopes.poisson, 0), self.plain.spread * slopes.squared_slope),
            border=np.stack([fit.z[EDGE] * error, error], axis=1),
            log_range=fit.log_range,
            spatial_fraction=fit.spatial_fraction,
            aic_spatial=fit.aic_spatial,
            aic_nonspatial=fit.aic_nonspatial,
        )
        return count_fit(self.sample, counts, test)
