"""The model of mixed spots as the engine runs it. Each comparison of a hypothesis is repeated for every cell type."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Map, Mask, ratio
from variode._spatial.combine.effects import Pool
from variode._spatial.combine.pvalues import combine_tests, stouffer
from variode._spatial.field.covariance import Correlation
from variode._spatial.mixture.expressed import describe_types, is_expressed
from variode._spatial.mixture.tissue import LEVEL, NONSPATIAL, MixedTissue, TypeFit
from variode._spatial.mixture.units import MixedUnits
from variode._spatial.models.fold_changes import TO_LOG2
from variode._spatial.models.protocol import Description, Pooled
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._trees import select

#: Shares of the error rate that go to the level and the edge test.
TEST_SHARES = np.array([0.5, 0.5])


@dataclass(frozen=True, eq=False)
class MixtureModel:
    """For every row of the matrix, the types' `shares` of its molecules and the counts of the `reference` genes."""

    correlation: Correlation
    shares: Floats
    reference: sp.csr_array

    reported: ClassVar[dict[str, float]] = {"log2fc": TO_LOG2}
    tested: ClassVar[str] = "log2fc"
    is_log_rate: ClassVar[bool] = True

    def in_tissue(self, sample: Sample, parallel: Map) -> MixedTissue:
        """Prepare the comparisons that one sample can make."""
        return MixedTissue(sample, self.shares, self.reference[sample.cells].tocsc(), self.correlation, parallel)

    def in_units(self, sample: Sample) -> MixedUnits:
        """Prepare a comparison of conditions."""
        return MixedUnits(sample, self.shares, self.reference[sample.cells].tocsc())

    def pool(self, fits: TypeFit, pool: Pool) -> Pooled:
        """Pool each unit's scores, and take the ratio of its pooled rates."""
        pooled, z = _Rates.of(fits, pool), stouffer(fits.z, fits.precision, pool)
        is_tested = _expressed(fits) & (pooled.span > 0)
        effects = pooled.effects(pool.common)
        effects = effects._replace(null_variance=np.where(is_tested, effects.null_variance, np.inf))
        z = combine_tests(z[:, :, :NONSPATIAL], TEST_SHARES, effects.estimate, z[:, :, NONSPATIAL])
        return Pooled(np.where(is_tested, z, np.nan), {"log2fc": effects})

    def totals(self, fits: TypeFit) -> Floats:
        """Return each sample's counts of the genes that the type expresses."""
        totals: Floats = fits.counts.sum(axis=2) * _expressed(fits)
        return totals

    def describe(self, fits: TypeFit, sizes: Floats) -> Description:
        """Give each side's rate, the type's share of the gene, and the non-spatial score."""
        everything = Pool.of_all(len(sizes))
        whole = select(_Rates.of(fits, everything), 0)
        # Each sample has allowed for its misfit, but the misfits do not cancel in the samples' mean.
        bias = ratio(whole.bias, whole.span) * np.sqrt(1 - 1 / np.maximum((fits.span > 0).sum(axis=0), 1))
        sums = fits.type_counts.sum(axis=0), fits.counts.sum(axis=0)
        z_nonspatial = stouffer(fits.z, fits.precision, everything)[0, :, NONSPATIAL]
        n_spots = sizes.sum(axis=(0, 2))[:, None]
        return describe_types(_expressed(fits), whole.rates, bias, *sums, n_spots, z_nonspatial)


class _Rates(NamedTuple):
    """The like-named fields of `TypeFit`, averaged over each unit's samples.

    Both sides get the same weights, so that the samples' baselines cancel. `null_variance` is that of the difference.
    """

    rates: Floats
    variances: Floats
    common: Floats
    common_variance: Floats
    bias: Floats
    span: Floats
    null_variance: Floats

    @classmethod
    def of(cls, fits: TypeFit, pool: Pool) -> "_Rates":
        scale = np.maximum(fits.common, np.sqrt(fits.common_variance)) * fits.span
        weights = ratio(fits.precision[:, :, LEVEL] ** 2, scale)
        weights = ratio(weights, pool(weights)[pool.units])
        return cls(
            pool(weights[:, :, None] * fits.rates),
            pool(weights[:, :, None] ** 2 * fits.variances),
            pool(weights * fits.common),
            pool(weights**2 * fits.common_variance),
            pool(weights * fits.bias),
            pool(weights * fits.span),
            pool(ratio(weights * scale, fits.precision[:, :, LEVEL]) ** 2),
        )

    def effects(self, around: Floats | float) -> Effects:
        """Return log ratios per unit of the predictor; the linear ones are expanded `around` that effect."""
        # A rate within half a standard error of 0 is not known to be any lower. One floor for both keeps the sign.
        is_rise = self.rates[:, :, 1] > self.rates[:, :, 0]
        floor = np.sqrt(np.where(is_rise, self.variances[:, :, 0], self.variances[:, :, 1])) / 2
        floored = np.maximum(self.rates, floor[:, :, None])
        estimate = np.log(ratio(floored[:, :, 1], floored[:, :, 0], 1.0))
        variance = ratio(self.variances, floored**2).sum(axis=2)

        half = np.exp(around * self.span / 2)
        level = np.maximum(self.rates.mean(axis=2), np.sqrt(self.null_variance) / 2)
        left = ratio((self.rates[:, :, 1] / half - self.rates[:, :, 0] * half) * (half + 1 / half) / 2, level)
        return Effects(
            ratio(estimate, self.span),
            ratio(variance, self.span**2, 1.0),
            around + ratio(left, self.span),
            ratio(self.null_variance, (level * self.span) ** 2, np.inf),
        )


def _expressed(fits: TypeFit) -> Mask:
    """Decide over all samples together (C, G), so that no replicate is selected by its rate."""
    whole = _Rates.of(fits, Pool.of_all(len(fits.z)))
    sums = fits.type_counts.sum(axis=0), fits.counts.sum(axis=0)
    return is_expressed(whole.common[0], whole.common_variance[0], whole.rates[0], whole.variances[0], *sums)
