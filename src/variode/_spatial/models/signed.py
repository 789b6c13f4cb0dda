"""The test of signed values, such as pathway scores: the default test's field, on tile means as they are.

Shapes: S samples, C comparisons, G features.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from variode._arrays import Floats, Map, ratio
from variode._spatial.combine.effects import Pool
from variode._spatial.combine.sections import (
    merge_tile_tests,
    pool_borders,
    pool_estimates,
    pool_fields,
    pool_nonspatial,
)
from variode._spatial.counts import Counter
from variode._spatial.field import constants
from variode._spatial.field.contrasts import EDGE, LEVEL
from variode._spatial.field.covariance import Correlation
from variode._spatial.field.tile_tests import TileTests
from variode._spatial.field.tiling import Tiling
from variode._spatial.models.fit import Fit, tile_fit
from variode._spatial.models.protocol import Description, Pooled, UnitLevels
from variode._spatial.sample import Sample
from variode._spatial.scores import Estimate
from variode._spatial.sums import Sums
from variode._spatial.values import ValueSummer, unit_means

_ROUNDING = 1e-13  # of the sum of squares: a smaller spread is a constant
# Tiles may differ a thousand times as much as their cells do before single precision loses the cells.
_LEAST_NOISE = 1e-6


class SignedFit(NamedTuple):
    """One sample's `test`, the plain `difference` (C, G), and the sums on each side (C, 2, G)."""

    test: Fit
    difference: Estimate
    by_side: Floats


@dataclass(frozen=True)
class Signed:
    """The model of `values=`."""

    correlation: Correlation
    reported: ClassVar[dict[str, float]] = {"difference": 1.0, "border_difference": 1.0}
    tested: ClassVar[str] = "difference"
    is_log_rate: ClassVar[bool] = False

    def in_tissue(self, sample: Sample, parallel: Map) -> "SignedInTissue":
        """Prepare one sample."""
        return SignedInTissue(sample, self.correlation, parallel)

    def pool(self, fits: SignedFit, pool: Pool) -> Pooled:
        """Weight the samples by their precision, then merge the tests."""
        difference = pool_estimates(fits.difference, ratio(1, np.square(fits.difference.error)), pool)
        border = pool_borders(fits.test, pool)
        z, dof = merge_tile_tests(fits.test, pool, difference.estimate)
        effects = dict(zip(self.reported, (difference, border), strict=True))
        return Pooled(np.where(np.isfinite(difference.variance), z, np.nan), effects, dof)

    def totals(self, fits: SignedFit) -> Floats:
        """Return 1 where a feature varies in a sample."""
        return (fits.difference.error > 0).astype(np.float64)

    def describe(self, fits: SignedFit, sizes: Floats) -> Description:
        """Give the sides' means, the fields and the non-spatial score."""
        details = pool_fields(fits.test, sizes.sum(axis=2)[:, :, None] * self.totals(fits))
        return _describe(fits.by_side.sum(axis=0), sizes.sum(axis=0), details, pool_nonspatial(fits.test))

    def in_units(self, sample: Sample) -> "UnitMeans":
        """Prepare a comparison of conditions."""
        return UnitMeans(sample)


class SignedInTissue:
    """The test in one sample."""

    def __init__(self, sample: Sample, correlation: Correlation, parallel: Map) -> None:
        self.sample, ones = sample, np.ones(len(sample.cells))
        self.tiling = tiling = Tiling(sample, ones)
        self.counter = Counter(sample, tiling.atom)
        self.adjusted = ValueSummer(sample, tiling.atom, self.counter, is_counts=False)
        self.summers, self.sizes = self.adjusted.summers, np.bincount(tiling.atom) * 1.0
        predictors = sample.predictors(tiling.atom, ones)[sample.tested]
        self.tests = TileTests(tiling, correlation, parallel)
        self.centred = predictors - predictors @ self.sizes[:, None] / len(ones)
        self.spread = np.square(self.centred) @ self.sizes[:, None]

    def fit(self, sums: list[Sums]) -> SignedFit:
        """Fit a panel of features."""
        sample, tiling, n_cells = self.sample, self.tiling, len(self.sample.cells)
        by_atom, squares, inflation = self.adjusted.read(sums)
        mean, inflation = by_atom.sum(axis=0) / n_cells, inflation[sample.tested]
        centred = by_atom - np.outer(self.sizes, mean)
        varies = (spread := squares - n_cells * mean**2) > _ROUNDING * squares
        spread = np.where(varies, spread, 1.0)
        values = tiling.add_up(centred) / tiling.root_mass[:, None] * varies
        within = (spread - np.square(values).sum(axis=0)) / tiling.n_within if tiling.n_within else spread / n_cells
        unit = np.sqrt(np.maximum(within, _LEAST_NOISE * spread / n_cells))

        ones = np.ones(len(unit))
        tiles = self.tests.fit(
            (values / unit).astype(np.float32), ones, constants.TYPICAL_SIGNED_FIELD**2 * ones, inflation
        )
        slope = self.centred @ centred / self.spread * varies
        residual = np.maximum(spread - slope**2 * self.spread, _LEAST_NOISE * spread) / sample.dof
        plain_precision = np.sqrt(self.spread / (residual * inflation)) * varies
        errors = unit * np.sqrt(tiles.interval_variance * inflation) * varies
        border = Estimate(unit * tiles.effect[EDGE], errors[EDGE])
        test = tile_fit(tiles, varies / unit, slope * plain_precision, plain_precision, np.zeros(slope.shape), border)
        difference = Estimate(slope, errors[LEVEL])
        by_side = sample.by_side(self.counter.to_labels @ sums[0].values.whole())[sample.tested]
        return SignedFit(test, difference, by_side)


class UnitMeans:
    """Each unit's mean, for a comparison of conditions."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.adjusted = ValueSummer(sample, sample.labels, Counter(sample, sample.labels), is_counts=False)
        self.summers = self.adjusted.summers

    def fit(self, sums: list[Sums]) -> UnitLevels:
        """Fit a panel of features."""
        z, means = unit_means(self.sample, *self.adjusted.read(sums)[:2])
        by_side = self.sample.by_side(sums[0].values.whole())
        return UnitLevels(_describe(by_side, self.sample.side_sizes(), {}, z), {"difference": means})


def _describe(by_side: Floats, sizes: Floats, details: dict[str, Floats], z_nonspatial: Floats) -> Description:
    reference, group = np.moveaxis(ratio(by_side, sizes[:, :, None], np.nan), 1, 0)
    return Description(np.ones(group.shape), {"mean_group": group, "mean_reference": reference}, details, z_nonspatial)
