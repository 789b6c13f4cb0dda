"""The default test: likelihood ratios between weighted sides, discounted for the field.

Weights on the cells, positive on one side and negative on the other, define two rates. Their signed-root deviance has
the skew of counts and the local level of noise. It is divided by the root of how many times the covariance multiplies
that same contrast's variance, and averaged over the covariance's posterior.

Three sets of weights are tried. The *edge* weights are best for a step at the border, the *slope* weights for a blurred
border, and the *level* weights compare plain rates, whatever the border looks like.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from variode._arrays import Each, Floats, Indices, ratio, summing
from variode._jit import kernel
from variode._spatial.combine.effects import Pool
from variode._spatial.combine.sections import combine_tests, pool_scores
from variode._spatial.counts import Counter, Counts
from variode._spatial.field.covariance import Correlation, squared_distances
from variode._spatial.field.optimum import minima
from variode._spatial.field.regression import Regression
from variode._spatial.field.spectrum import Whitened
from variode._spatial.field.tile_basis import Predictor, TileBasis
from variode._spatial.models.fit import Fit, excess_variance
from variode._spatial.models.fold_changes import TO_LOG2, CountFit, CountModel, UnitCounts, count_fit
from variode._spatial.models.ladder import Ladder, Sides
from variode._spatial.models.protocol import Pooled
from variode._spatial.sample import Sample
from variode._spatial.sums import Sums
from variode._trees import stack

#: Shares of the error rate that go to the edge, slope and level tests.
TEST_SHARES = np.array([0.6, 0.1, 0.3])
_FEWEST_TILES, _MOST_TILES = 256, 1024
# Of the number of cells, which keeps a gene's cost linear in it. At a million cells, 1.0 found one more marker in a
# hundred and took up to three times as long.
_TILES_PER_ROOT = 0.6
_N_RANGES = 5
_BLUR = 0.5  # standard deviation, in spacings of the fewest tiles
_NO_FIELD = 1 / 3  # prior probability
# Where a gene's field is very patchy, its variance under one contrast is known no better than from this many values.
_PATCHY_DOF = 10


class _Comparison:
    """Everything about one comparison that all genes share."""

    def __init__(self, basis: TileBasis, predictor: Predictor, blur: Floats) -> None:
        value = np.unique(predictor.deviation.round(12), return_inverse=True)[1]
        _, first, part = np.unique(basis.atom_tile * len(value) + value, return_index=True, return_inverse=True)
        self.to_parts, self.deviation = summing(part, len(first)), predictor.deviation[first]
        self.edge = Ladder(predictor.regression, basis.root_mass, basis.atom_tile[first], self.deviation)
        self.slope = None
        blurred, values = blur @ predictor.tile_means, predictor.tile_means[basis.atom_tile] + predictor.deviation
        if np.ptp(blurred) > 1e-6 * np.ptp(values):
            regression = Regression(basis.spectrum, blurred * basis.root_mass)
            self.slope = Ladder(regression, basis.root_mass, np.arange(len(blurred)), np.zeros(len(blurred)))
        leverage = np.square(values - np.average(values, weights=basis.atoms.mass))
        #: Mean depth of the cells that carry the comparison.
        self.depth = leverage @ basis.atoms.squares / (leverage @ basis.atoms.mass)
        self.tile_mass = basis.tiles.mass.mean()
        centred = (predictor.tile_means - np.average(predictor.tile_means, weights=basis.tiles.mass)) * basis.root_mass
        self.direction = centred / np.sqrt(leverage @ basis.atoms.mass)

    def patchiness(self, summaries: Floats, mean: Floats) -> Floats:
        """Return the share of the tile residuals' fourth moment that Gaussian and Poisson noise do not explain."""
        second, fourth = moments = np.zeros((2, len(mean)))
        _add_residual_moments(summaries, self.direction, self.direction @ summaries, second, fourth)
        moments /= len(summaries)
        excess = np.maximum(fourth - 3 * second**2 - mean / self.tile_mass, 0)
        return ratio(excess, excess + 3 * second**2)


class _Discounts(NamedTuple):
    """For each rung and gene, posterior means of one over the standard deviation at unit weight, and of its square."""

    first: Floats
    second: Floats


class _Posterior(NamedTuple):
    """`level_variance`, `log_range` and `spatial_fraction` are posterior means; the AICs are at the best point."""

    best_rungs: _Discounts
    level: _Discounts
    no_field: _Discounts
    level_variance: Floats
    log_range: Floats
    spatial_fraction: Floats
    aic_spatial: Floats
    aic_nonspatial: Floats


@dataclass(frozen=True)
class _Noise:
    """Genes' variance from cell to cell, at unit depth.

    Attributes
    ----------
    mean, variance
        Poisson's variance, and the one that holds for sums over the whole sample.
    correction
        What the comparison's own cells add to that: overdispersion costs more in deep cells.
    patchiness
        From 0 for a Gaussian field to 1 for one whose variance sits in a few places.
    inflation, dof
        The cost of the covariates, and the degrees of freedom left.
    """

    mean: Floats
    variance: Floats
    correction: Floats
    patchiness: Floats
    inflation: Floats
    dof: int

    def score(self, sides: Sides, signal: Floats, discounts: _Discounts) -> tuple[Floats, Floats]:
        """Return a normal score and its precision, averaged over the rungs."""
        modelled = 1 / np.square(discounts.first.sum(axis=0))
        # Counts vary no less than Poisson ones, whatever a few cells suggest.
        variance = np.maximum(modelled + self.correction * np.minimum(ratio(modelled, self.variance), 1), self.mean)
        poisson_share = ratio(self.mean, variance, 1.0)
        roots = sides.signed_root(ratio(variance, self.mean, 1.0) - 1)
        scale = np.sqrt(modelled * poisson_share / self.inflation)
        z = scale * (roots * discounts.first).sum(axis=0)
        spread = np.maximum(scale**2 * (roots**2 * discounts.second).sum(axis=0) - z**2, 0)
        # Doubt about the variance makes z a t statistic, and Wallace's formula turns that into a normal score.
        doubt = 2 * spread + z**2 * (1 / self.dof + (1 - poisson_share) ** 2 * self.patchiness / _PATCHY_DOF) + 1e-300
        z *= np.sqrt((1 - 0.5 / self.dof) * np.log1p(doubt) / doubt)
        return z, scale * np.sqrt(self.mean) * (signal @ discounts.first)


@dataclass(frozen=True)
class Rate(CountModel):
    """The model of `method="rate"`."""

    correlation: Correlation
    is_counts: bool
    reported: ClassVar[dict[str, float]] = {"log2fc": TO_LOG2}
    tested: ClassVar[str] = "log2fc"

    def in_tissue(self, sample: Sample, each: Each) -> "RateInTissue":
        """Prepare one sample."""
        return RateInTissue(sample, self.correlation, each=each)

    def pool(self, fits: CountFit, pool: Pool) -> Pooled:
        """Add each test's scores over the samples, then merge the tests."""
        effects, (z, _) = self.fold_changes(fits, pool), pool_scores(fits.test, pool)
        return Pooled(combine_tests(z[:, :, :-1], TEST_SHARES, effects.estimate, z[:, :, -1]), {"log2fc": effects})

    def in_units(self, sample: Sample) -> UnitCounts:
        """Prepare a comparison of conditions."""
        return UnitCounts(sample)


class RateInTissue:
    """The `rate` test in one sample."""

    def __init__(self, sample: Sample, correlation: Correlation, *, each: Each) -> None:
        self.sample = sample
        depth = sample.depth / sample.depth.mean()
        n_tiles = int(np.clip(_TILES_PER_ROOT * len(depth) ** 0.5, _FEWEST_TILES, _MOST_TILES))
        self.basis = basis = TileBasis(
            sample.xy,
            depth,
            sample.labels,
            correlation,
            n_tiles=n_tiles,
            n_ranges=_N_RANGES,
            longest=1,
            two_scales=True,
            ceiling=10,
            each=each,
        )
        self.counter = Counter(sample, basis.atom)
        self.summers = self.counter.summers
        self.depth = basis.tiles.squares.sum() / len(depth)

        centres, width = basis.tiles.centre, _BLUR * basis.spacing * (n_tiles / _FEWEST_TILES) ** 0.5
        blur = np.exp(-squared_distances(centres, centres) / (2 * width**2)) * basis.tiles.mass
        blur /= blur.sum(axis=1, keepdims=True)
        predictors = sample.predictors(basis.atom, depth)[sample.tested]
        self.comparisons: list[_Comparison] = each(lambda x: _Comparison(basis, basis.predictor(x), blur), predictors)

        # Given a field, the prior is flat in the logarithms of its range and ratio.
        spectrum = basis.spectrum
        prior = np.repeat(spectrum.ratio_steps[:, None], spectrum.ratios.shape[1], axis=1)
        prior *= (1 - _NO_FIELD) / prior[:, 1:].sum()
        prior[:, 0] = _NO_FIELD / len(prior)
        self.prior = prior.ravel()
        log_ranges = np.repeat(np.log(spectrum.ranges), prior.shape[1])
        fractions = (spectrum.ratios / (1 + spectrum.ratios)).ravel()
        self.prior_moments = self.prior * np.stack([np.ones(prior.size), log_ranges, fractions])

    def fit(self, sums: list[Sums]) -> CountFit:
        """Fit a panel of genes."""
        basis, counts = self.basis, self.counter.read(sums)
        summaries, (within,) = basis.summarise(counts.by_atom - counts.mean * counts.atom_exposure, counts.squares)
        genes = basis.spectrum.whiten(summaries, np.zeros((1, len(within))))
        tiles = basis.to_tiles @ counts.by_atom, basis.to_tiles @ counts.atom_exposure
        poisson = (counts.poisson_squares - (1 / basis.tiles.mass) @ tiles[0]) / max(basis.n_within, 1)
        pairs = zip(self.sample.tested, self.comparisons, strict=True)
        tests = [self._compare(*pair, counts, tiles, genes, within, poisson) for pair in pairs]
        return count_fit(self.sample, counts, stack(tests))

    def _compare(
        self,
        index: int,
        comparison: _Comparison,
        counts: Counts,
        tiles: tuple[Floats, Floats],
        genes: Whitened,
        within: Floats,
        poisson: Floats,
    ) -> Fit:
        edge, slope, mean, n_within = comparison.edge, comparison.slope, counts.mean, self.basis.n_within
        parts = comparison.to_parts @ counts.by_atom, comparison.to_parts @ counts.atom_exposure
        remainder, dof = comparison.deviation @ parts[0] - mean * (comparison.deviation @ parts[1]), n_within
        if edge.regression.remainder is not None:
            within, dof = within - remainder**2 / edge.regression.remainder.noise, dof - 1

        # A cell's rate has variance mean / depth + overdispersion; sums of counts meet the second at their mean depth.
        overdispersion = np.maximum(within - poisson * dof, 0) / max(dof, 1)
        variance = np.maximum(mean, poisson) + self.depth * overdispersion
        correction = (comparison.depth - self.depth) * overdispersion
        noise = _Noise(
            mean,
            variance,
            correction,
            comparison.patchiness(genes.summaries, mean),
            counts.inflation[index],
            self.sample.dof,
        )

        posterior, sides = self._posterior(edge, genes, variance * dof, remainder), edge.sides(*parts)
        level = Sides(sides.counts[:, :1], sides.exposure[:, :1]), edge.signal[:1]
        edge_score = noise.score(sides, edge.signal, posterior.best_rungs)
        slope_score = level_score = noise.score(*level, posterior.level)
        if slope is not None:
            blurred = self._posterior(slope, genes, variance * n_within, remainder)
            slope_score = noise.score(slope.sides(*tiles), slope.signal, blurred.best_rungs)
        plain_score = replace(noise, patchiness=np.zeros(1)).score(*level, posterior.no_field)

        z, precision = np.stack([edge_score, slope_score, level_score, plain_score], axis=1)
        excess = excess_variance(counts, self.sample, index, posterior.level_variance + correction, edge.signal[0])
        return Fit(z, precision, excess, *posterior[-4:])

    def _posterior(self, ladder: Ladder, genes: Whitened, band: Floats, remainder: Floats) -> _Posterior:
        regression, dof = ladder.regression, ladder.regression.dof
        _, residual, deviance = regression.profile(genes, band, remainder)
        best, lowest = minima(deviance)
        _to_log_likelihood(deviance, lowest)
        weights = np.exp(deviance, out=deviance)
        total, log_range, fraction = self.prior_moments @ weights
        first, second = np.zeros((2, len(ladder.signal) + 1, len(band)))
        level_variance = (
            _add_discounts(weights, residual, self.prior, ladder.best, ladder.discounts, first, second) / dof
        )
        first *= np.sqrt(dof) / total
        second *= dof / total
        return _Posterior(
            _Discounts(first[:-1], second[:-1]),
            _Discounts(first[-1:], second[-1:]),
            _Discounts(np.sqrt(dof / residual[:1]), dof / residual[:1]),
            level_variance / total,
            log_range / total,
            fraction / total,
            regression.aic(best, residual[best, np.arange(len(best))], 5),
            regression.aic(0, residual[0], 3),
        )


@kernel
def _add_residual_moments(summaries: Floats, direction: Floats, slopes: Floats, second: Floats, fourth: Floats) -> None:
    for tile in range(len(summaries)):
        values, predictor = summaries[tile], direction[tile]
        for gene in range(len(values)):
            square = (values[gene] - predictor * slopes[gene]) ** 2
            second[gene] += square
            fourth[gene] += square * square


@kernel
def _to_log_likelihood(deviance: Floats, lowest: Floats) -> None:
    for row in deviance:
        for gene in range(len(row)):
            row[gene] = max((lowest[gene] - row[gene]) / 2, -100.0)  # the floor spares slow denormal numbers


@kernel
def _add_discounts(
    weights: Floats, residual: Floats, prior: Floats, best: Indices, discounts: Floats, first: Floats, second: Floats
) -> Floats:
    """Add up each rung's moments over the grid, with the level's in the last row; return the level's variance."""
    variance, inverse = np.zeros(weights.shape[1]), np.empty(weights.shape[1])
    for point in range(len(weights)):
        weight, squares, scale = weights[point], residual[point], prior[point] / discounts[1, point] ** 2
        for gene in range(len(weight)):
            inverse[gene] = 1 / np.sqrt(squares[gene])
            variance[gene] += scale * weight[gene] * squares[gene]
        for row in range(2):
            rung, discount = len(first) - 1 if row else best[point], discounts[row, point]
            mean, mean_square, scale = first[rung], second[rung], prior[point] * discount
            for gene in range(len(weight)):
                term = scale * weight[gene] * inverse[gene]
                mean[gene] += term
                mean_square[gene] += term * discount * inverse[gene]
    return variance
