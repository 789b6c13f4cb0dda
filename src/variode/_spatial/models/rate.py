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
from variode._spatial.field.tile_tests import EDGE, LEVEL, TileFit, TileTests
from variode._spatial.field.tiling import Tiling
from variode._spatial.models.fit import Fit
from variode._spatial.models.fold_changes import TO_LOG2, CountFit, CountModel, UnitCounts, count_fit
from variode._spatial.models.plain import PlainTest
from variode._spatial.models.protocol import Pooled
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._spatial.sums import Sums

#: Shares of the error rate that go to the edge, slope and level tests.
TEST_SHARES = np.array([0.7, 0.2, 0.1])
# Added to a tile's count. Below it the scale is linear, which suits counting noise, and above it logarithmic.
_OFFSET = 5.0
_TYPICAL_FIELD = 0.25  # the prior's median for the field's standard deviation, on the log scale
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
        self.tile_mass = float(mass.mean())
        #: The mean depth of a cell, over all counts and over those that carry each comparison.
        self.depth = float(tiling.tiles.squares.sum() / mass.sum())
        self.own_depth = np.square(self.tests.directions[EDGE]) @ (tiling.tiles.squares / mass)[:, None]

    def fit(self, sums: list[Sums]) -> CountFit:
        """Fit a panel of genes."""
        counts = self.counter.read(sums)
        values, overdispersion = self._tile_values(counts)
        noise = 1 + self.depth * overdispersion
        fit = self.tests.fit(values, noise, _TYPICAL_FIELD**2 * counts.mean / noise)

        # The logarithm of a tile that varies more is lower on average, and a scattered label's wide tiles vary less.
        tile_count = counts.mean * self.tile_mass
        gain = ratio(_OFFSET + tile_count, np.sqrt(tile_count * self.tile_mass), 1.0)  # values per unit of logarithm
        fit = fit._replace(z=fit.z + fit.mismatch * np.sqrt(fit.variance) * (0.5 / gain).astype(np.float32))
        # Overdispersion costs more in deep cells, and the two sides of a comparison may differ in depth.
        added = ((self.own_depth - self.depth) * overdispersion).astype(np.float32)
        variance = fit.variance + added * np.minimum(fit.variance / noise.astype(np.float32), 1)
        variance = np.maximum(variance, _LEAST_VARIANCE)
        fit = fit.with_variance(variance * counts.inflation[self.sample.tested].astype(np.float32))
        z = self.tests.normal_scores(fit, _poisson_skew(fit, counts.mean, tile_count))

        plain_z, plain_precision = self.plain(counts)
        z = np.copysign(np.minimum(np.abs(z), self.tests.most_gain * np.abs(plain_z)), z)
        scale = self._scale(counts, tile_count, gain)
        error = ratio(np.ones(1), fit.precision[EDGE] * scale.secant)
        information = self.plain.spread * scale.squared_slope
        test = Fit(
            z=np.stack([*z, plain_z], axis=1),
            precision=np.stack([*fit.precision * np.sqrt(counts.mean), plain_precision], axis=1),
            excess=ratio(np.maximum(variance[LEVEL] - scale.poisson, 0), information),
            border=np.stack([fit.z[EDGE] * error, error], axis=1),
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
        expected, residuals = np.empty((2, *observed.shape), dtype=np.float32)
        between, poisson, pairs = _residuals(observed, exposure, mean, mass, expected, residuals)
        excess = np.maximum(counts.squares - between - (counts.poisson_squares - poisson), 0) / max(tiling.n_within, 1)
        # The squared coefficient of variation of a cell's rate about its tile's.
        dispersion = ratio(excess, np.maximum(pairs / mass.sum(), mean**2)) * (tiling.n_within > 0)
        values = np.log1p(residuals, out=residuals)
        _standardise(values, expected, dispersion.astype(np.float32), tiling.tiles.squares / mass**2)
        if self.counter.patterns is not None:
            values *= _evening(values, expected, mean * mass[:, None])
        return values, dispersion * mean

    def _scale(self, counts: Counts, tile_count: Floats, gain: Floats) -> _Scale:
        observed, exposure = (
            self.sample.by_side(sums)[self.sample.tested] for sums in (counts.by_label, counts.label_exposure)
        )
        shares = ratio(exposure, exposure.sum(axis=1, keepdims=True))
        # Half a count, shared out as the exposure is, keeps an empty side's logarithm finite.
        rates = ratio(
            observed + 0.5, exposure * (1 + 0.5 / np.maximum(exposure * counts.mean, 1e-9)) * counts.mean, 1.0
        )
        levels = rates * tile_count + 1e-12
        low, high = levels[:, 0], levels[:, 1] * (1 + 1e-9)
        slopes = np.square(levels / (_OFFSET + levels))
        return _Scale(
            secant=gain * np.log1p((high - low) / (_OFFSET + low)) / np.log1p((high - low) / low),
            squared_slope=gain**2 * (shares * slopes).sum(axis=1),
            poisson=gain**2 * self.tile_mass * (shares[:, ::-1] * slopes / levels).sum(axis=1),
        )


def _poisson_skew(fit: TileFit, mean: Floats, tile_count: Floats) -> Singles:
    """Return the skew (3, C, G) that counting gives each contrast. The logarithm removes it from abundant genes."""
    of_cell = ratio(np.maximum(1 - 3 * tile_count / (_OFFSET + tile_count), 0), np.sqrt(mean)).astype(np.float32)
    variance = fit.variance
    return fit.lopsided_counts * of_cell / (variance * np.sqrt(variance))


def _evening(values: Singles, expected: Singles, usual: Floats) -> Floats:
    """Return factors that keep the tiles' variance even where covariates move `expected` counts off the `usual`."""
    beyond_poisson = ratio(np.maximum(np.square(values).mean(axis=0) - 1, 0), usual.mean(axis=0))
    return np.sqrt((1 + beyond_poisson * usual) / (1 + beyond_poisson * expected))


@kernel(fastmath=True)
def _residuals(
    observed: Floats, exposure: Floats, mean: Floats, mass: Floats, expected: Singles, residuals: Singles
) -> Floats:
    """Write the expected counts, and the residuals over those plus the offset.

    Returns sums (3, G) over tiles, each divided by its mass: of the squared residual, the count, and the count times
    one less.
    """
    sums, usual = np.zeros((3, len(mean))), np.empty(len(mean))
    between, poisson, pairs = sums[0], sums[1], sums[2]
    for tile in range(len(observed)):
        count, inverse, own = observed[tile], 1 / mass[tile], exposure[tile]
        if len(own) == 1:
            for gene in range(len(mean)):
                usual[gene] = mean[gene] * own[0]
        else:
            for gene in range(len(mean)):
                usual[gene] = mean[gene] * own[gene]
        for gene in range(len(mean)):
            between[gene] += (count[gene] - usual[gene]) ** 2 * inverse
            poisson[gene] += count[gene] * inverse
            pairs[gene] += count[gene] * (count[gene] - 1) * inverse
        rounded, residual = expected[tile], residuals[tile]
        for gene in range(len(mean)):
            rounded[gene] = usual[gene] + 1e-20
            fold = np.float32(count[gene] - usual[gene]) / np.float32(_OFFSET + usual[gene])
            residual[gene] = max(fold, np.float32(-1 + 1e-7))
    return sums


@kernel(fastmath=True)
def _standardise(logs: Singles, expected: Singles, dispersion: Singles, unevenness: Floats) -> None:
    """Remove the logarithms' bias, which is about half their variance, and scale their Poisson noise to 1."""
    for tile in range(len(logs)):
        value, usual, share = logs[tile], expected[tile], np.float32(unevenness[tile])
        for gene in range(len(value)):
            shifted = np.float32(_OFFSET) + usual[gene]
            variance = usual[gene] * (np.float32(1) + dispersion[gene] * share * usual[gene])
            bias = variance / (np.float32(2) * shifted * shifted + variance)
            value[gene] = (value[gene] + bias) * shifted / np.sqrt(usual[gene])
