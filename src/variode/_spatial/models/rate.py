"""The default test: a field on the logarithm of tiles' counts, so that its variance follows the gene's level.

Shapes: C comparisons, T tiles, G genes.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from variode._arrays import Each, Floats, Singles, ratio
from variode._jit import kernel
from variode._spatial.combine.effects import Pool
from variode._spatial.combine.sections import combine_tests, pool_scores
from variode._spatial.counts import Counter, Counts
from variode._spatial.field.covariance import Correlation
from variode._spatial.field.tile_tests import EDGE, LEVEL, TileFit, TileTests, normal_scores
from variode._spatial.field.tiling import Tiling
from variode._spatial.models.fit import Fit
from variode._spatial.models.fold_changes import TO_LOG2, CountFit, CountModel, UnitCounts, count_fit
from variode._spatial.models.plain import PlainTest
from variode._spatial.models.protocol import Pooled
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._spatial.sums import Sums

#: Shares of the error rate that go to the edge, slope and level tests.
TEST_SHARES = np.array([0.55, 0.25, 0.2])
# Added to a tile's count. Below it the scale is linear, which suits counting noise, and above it logarithmic.
_OFFSET = 10.0
# The variance of a rare gene's Poisson noise on that scale; no contrast has less, whatever a few tiles suggest.
_LEAST_VARIANCE = float(_OFFSET * np.log1p(1 / _OFFSET)) ** 2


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


class _Scale(NamedTuple):
    """How tile values depend on the log rate, between a comparison's two sides; each (C, G).

    Attributes
    ----------
    secant
        The difference of their values over that of their log rates.
    squared_slope, poisson
        The means over both sides of the squared derivative, and of the variance that counting alone gives the values.
    """

    secant: Floats
    squared_slope: Floats
    poisson: Floats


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
        counts, tiling = self.counter.read(sums), self.tiling
        values, overdispersion = self._tile_values(counts)
        fit = self.tests.fit(values, 1 + self.depth * overdispersion)

        # Overdispersion costs more in deep cells, and the two sides of a comparison may differ in depth.
        modelled = fit.evidence.variance
        variance = modelled + ((self.own_depth - self.depth) * overdispersion).astype(np.float32) * np.minimum(
            modelled / (1 + self.depth * overdispersion).astype(np.float32), 1
        )
        inflation = counts.inflation[self.sample.tested].astype(np.float32)
        fit = fit._replace(evidence=fit.evidence.with_variance(np.maximum(variance, _LEAST_VARIANCE) * inflation))
        tile_count = counts.mean * tiling.tiles.mass.mean()
        z = normal_scores(fit.evidence, [fit.skew(), _poisson_skew(fit, counts.mean, tile_count)], self.tests.dof)

        plain_z, plain_precision = self.plain(counts)
        evidence, scale = fit.evidence, self._scale(counts, tile_count)
        error = ratio(np.ones(1), evidence.precision[EDGE] * scale.secant)
        variance = evidence.variance[LEVEL] / inflation
        information = np.square(self.tests.tables[EDGE, :, :1, 0]) * scale.squared_slope
        test = Fit(
            z=np.stack([*z, plain_z], axis=1),
            precision=np.stack([*evidence.precision * np.sqrt(counts.mean), plain_precision], axis=1),
            excess=ratio(np.maximum(variance - scale.poisson, 0), information),
            border=np.stack([evidence.z[EDGE] * error, error], axis=1),
            log_range=fit.log_range,
            spatial_fraction=fit.spatial_fraction,
            aic_spatial=fit.aic_spatial,
            aic_nonspatial=fit.aic_nonspatial,
        )
        return count_fit(self.sample, counts, test)

    def _tile_values(self, counts: Counts) -> tuple[Singles, Floats]:
        """Return log residuals (T, G) whose Poisson noise is 1, and the variance (G) that a cell of unit depth adds."""
        tiling, mean, mass = self.tiling, counts.mean, self.tiling.tiles.mass
        observed, exposure = tiling.add_up(counts.by_atom), tiling.add_up(counts.atom_exposure)
        folds, scales, offsets = np.empty((3, *observed.shape), dtype=np.float32)
        between, poisson, pairs = sums = np.zeros((3, len(mean)))
        _residuals(observed, exposure, mean, mass, folds, scales, offsets, sums)
        values = np.log1p(folds, out=folds)
        values += offsets
        values *= scales
        if exposure.shape[1] > 1 or self.counter.patterns is not None:
            values *= _evening(values, mean * exposure, mean * mass[:, None])
        excess = np.maximum(counts.squares - between - (counts.poisson_squares - poisson), 0) / max(tiling.n_within, 1)
        # It grows with the square of the rate, and on the log scale is that of a tile at the gene's mean.
        return values, ratio(excess * mean, np.maximum(pairs / mass.sum(), mean**2)) * (tiling.n_within > 0)

    def _scale(self, counts: Counts, tile_count: Floats) -> _Scale:
        observed, exposure = (
            self.sample.by_side(sums)[self.sample.tested] for sums in (counts.by_label, counts.label_exposure)
        )
        shares = ratio(exposure, exposure.sum(axis=1, keepdims=True))
        # Half a count, shared out as the exposure is, keeps an empty side's logarithm finite.
        rates = ratio(observed + 0.5, exposure * (1 + 0.5 / np.maximum(exposure * counts.mean, 1e-9)) * counts.mean, 1.0)
        levels = rates * tile_count + 1e-12
        low, high = levels[:, 0], levels[:, 1] * (1 + 1e-9)
        gain = ratio(_OFFSET + tile_count, np.sqrt(tile_count * self.tiling.tiles.mass.mean()))
        slopes = np.square(levels / (_OFFSET + levels))
        return _Scale(
            secant=gain * np.log1p((high - low) / (_OFFSET + low)) / np.log1p((high - low) / low),
            squared_slope=gain**2 * (shares * slopes).sum(axis=1),
            poisson=gain**2 * self.tiling.tiles.mass.mean() * (shares[:, ::-1] * slopes / levels).sum(axis=1),
        )


def _poisson_skew(fit: TileFit, mean: Floats, tile_count: Floats) -> Singles:
    """Return the skew (3, C, G) that counting gives each contrast. The logarithm removes it from abundant genes."""
    of_cell = ratio(np.maximum(1 - 3 * tile_count / (_OFFSET + tile_count), 0), np.sqrt(mean)).astype(np.float32)
    variance = fit.evidence.variance
    return fit.evidence.lopsided_counts * of_cell / (variance * np.sqrt(variance))


def _evening(values: Singles, expected: Floats, usual: Floats) -> Floats:
    """Return factors that keep the tiles' variance even, where covariates move the `expected` counts off the `usual`."""
    beyond_poisson = ratio(np.maximum(np.square(values).mean(axis=0) - 1, 0), usual.mean(axis=0))
    return np.sqrt((1 + beyond_poisson * usual) / (1 + beyond_poisson * expected))


@kernel(fastmath=True)
def _residuals(
    observed: Floats,
    exposure: Floats,
    mean: Floats,
    mass: Floats,
    folds: Singles,
    scales: Singles,
    offsets: Singles,
    sums: Floats,
) -> None:
    """Write the terms of scale × (log1p(fold) + offset), in which the offset is minus the logarithm's Poisson bias.

    `sums` gains, over each tile's mass, its squared residual, its count, and its count times one less.
    """
    expected, offset = np.empty(len(mean)), np.float32(_OFFSET)
    between, poisson, pairs = sums[0], sums[1], sums[2]
    for tile in range(len(observed)):
        count, inverse, own = observed[tile], 1 / mass[tile], exposure[tile]
        fold, scale, bias = folds[tile], scales[tile], offsets[tile]
        if len(own) == 1:
            for gene in range(len(mean)):
                expected[gene] = mean[gene] * own[0]
        else:
            for gene in range(len(mean)):
                expected[gene] = mean[gene] * own[gene]
        for gene in range(len(mean)):
            between[gene] += (count[gene] - expected[gene]) ** 2 * inverse
            poisson[gene] += count[gene] * inverse
            pairs[gene] += count[gene] * (count[gene] - 1) * inverse
        for gene in range(len(mean)):
            usual = np.float32(expected[gene]) + np.float32(1e-20)
            shrink = np.float32(1) / (offset + usual)
            fold[gene] = max(np.float32(count[gene] - expected[gene]) * shrink, np.float32(-1 + 1e-7))
            bias[gene] = np.float32(0.5) * usual * shrink * shrink
            scale[gene] = (offset + usual) / np.sqrt(usual)
