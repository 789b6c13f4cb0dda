"""The default test: Poisson likelihood ratios between weighted sides, discounted for the field.

A set of weights on the cells, positive on one side and negative on the other, defines two rates. Their Poisson
signed-root deviance has the right skew and the local level of noise. It is divided by the root of how many times the
fitted covariance multiplies that same contrast's variance, and averaged over the covariance's posterior.

Three sets of weights are tried. The *edge* weights are best for a step at the border, the *slope* weights for a border
that is blurred, and the *level* weights compare plain rates, whatever the border looks like.
"""

from dataclasses import dataclass

import numpy as np

from variode._spatial.arrays import Floats, ratio, renumber, summing
from variode._spatial.counts import Counter, Counts
from variode._spatial.covariance import Correlation, squared_distances
from variode._spatial.fit import Fit, excess_variance
from variode._spatial.sample import Sample
from variode._spatial.spectrum import Regression, Whitened
from variode._spatial.sums import Sums
from variode._spatial.tile_basis import Predictor, TileBasis

#: Shares of the error rate that go to the edge, slope and level tests.
TEST_SHARES = np.array([0.5, 0.25, 0.25])
N_TILES = 256
_N_RANGES = 6
_RUNG_STEP = 4  # grid ratios between two sets of weights; efficiency changes slowly with the ratio
_BLUR = 0.5  # standard deviation, in tile spacings
_NO_FIELD = 0.1


def signed_root(counts: Floats, exposure: Floats) -> Floats:
    """Return the signed root of the Poisson deviance for equal rates on two sides, which are the first axis."""
    expected = exposure * ratio(counts.sum(axis=0), exposure.sum(axis=0))
    deviance = 2 * (counts * np.log((counts + 1e-300) / (expected + 1e-300))).sum(axis=0)
    return np.copysign(np.sqrt(np.maximum(deviance, 0)), counts[0] - expected[0])


class Ladder:
    """Least-squares weights for one predictor under ever stronger fields, and the best rung for each grid point.

    Rung 0 is for no field. The weights act on *parts*, which are sums of atoms.
    """

    def __init__(self, regression: Regression, root_mass: Floats, part_tile: np.ndarray, deviation: Floats) -> None:
        self.regression = regression
        on_tiles, on_remainder = (weights[::_RUNG_STEP] for weights in regression.weights(_N_RANGES - 2))
        inflation, signal = regression.inflation(on_tiles, on_remainder)
        best = (signal[:, None] ** 2 / inflation).argmax(axis=0)
        best[regression.spectrum.ratios.ravel() == 0] = 0
        used, best = renumber(best)
        weights = (on_tiles[used] / root_mass)[:, part_tile] + on_remainder[used, None] * deviation
        self.sides = np.maximum(np.concatenate([weights, -weights]), 0)
        self.signal, self.level_inflation = signal[used], inflation[0]
        # One row per rung, and a last one that keeps rung 0 at every grid point.
        chosen = np.vstack([np.arange(len(used))[:, None] == best, np.ones(len(best))])
        self.discounts = chosen / np.sqrt(inflation[[*used, 0]])

    def signed_roots(self, counts: Floats, exposure: Floats) -> Floats:
        """Return each rung's Poisson signed-root deviance (rungs, G), from sums over the parts.

        A weighted sum of Poisson counts is taken as a multiple of one count, with the same mean and variance.
        """
        scale = ratio(self.sides @ exposure, np.square(self.sides) @ exposure)
        events, size = (scale * (self.sides @ sums) for sums in (counts, exposure))
        return signed_root(*(sums.reshape(2, len(self.signal), -1) for sums in (events, size)))


@dataclass(frozen=True)
class _Posterior:
    """Posterior sums for one ladder: by rung, the mean of discount (rungs + 1, G) and of its square, at unit rate."""

    first: Floats
    second: Floats
    summaries: Floats  # level variance, log range, spatial fraction
    plain_variance: Floats
    aic_spatial: Floats
    aic_nonspatial: Floats


class _Comparison:
    """Everything about one comparison that all genes share."""

    def __init__(self, basis: TileBasis, predictor: Predictor, blur: Floats, depth_squares: Floats) -> None:
        # Atoms of one tile with one value of the predictor get the same weights.
        value = np.unique(predictor.deviation.round(12), return_inverse=True)[1]
        _, first, part = np.unique(basis.atom_tile * len(value) + value, return_index=True, return_inverse=True)
        self.to_parts, self.deviation = summing(part, len(first)), predictor.deviation[first]
        self.edge = Ladder(predictor.regression, basis.root_mass, basis.atom_tile[first], self.deviation)
        self.slope = None
        blurred = blur @ predictor.tile_means
        if np.ptp(blurred) > 1e-6 * np.ptp(predictor.tile_means[basis.atom_tile] + predictor.deviation):
            regression = Regression(basis.spectrum, blurred * basis.root_mass)
            self.slope = Ladder(regression, basis.root_mass, np.arange(len(blurred)), np.zeros(len(blurred)))
        level = np.square(self.edge.sides[0] - self.edge.sides[len(self.edge.signal)])
        #: Mean depth of the cells that carry the comparison; overdispersion costs more in deep cells.
        self.depth = level @ (self.to_parts @ depth_squares) / (level @ (self.to_parts @ basis.atoms.mass))


class RateModel:
    """The `rate` test in one sample."""

    n_tests = 4

    def __init__(self, sample: Sample, correlation: Correlation) -> None:
        self.sample = sample
        depth = sample.depth / sample.depth.mean()
        self.basis = basis = TileBasis(
            sample.xy, depth, sample.labels, correlation, n_tiles=N_TILES, n_ranges=_N_RANGES, longest=1, ceiling=10
        )
        self.counter = Counter(sample, basis.atom)
        self.summers = self.counter.summers
        self.depth = basis.tiles.squares.sum() / len(depth)

        centres = basis.tiles.centre
        blur = np.exp(-squared_distances(centres, centres) / (2 * (_BLUR * basis.spacing) ** 2)) * basis.tiles.mass
        blur /= blur.sum(axis=1, keepdims=True)
        predictors = (basis.predictor(sample.predictor(index, basis.atom, depth)) for index in sample.tested)
        self.comparisons = [_Comparison(basis, predictor, blur, basis.atoms.squares) for predictor in predictors]

        # The prior is flat in the logarithms of range and ratio, with a share for no field at all.
        spectrum = basis.spectrum
        prior = np.repeat(spectrum.ratio_steps[:, None], spectrum.ratios.shape[1], axis=1)
        prior *= (1 - _NO_FIELD) / prior[:, 1:].sum()
        prior[:, 0] = _NO_FIELD / len(prior)
        self.prior = prior.ravel()
        log_ranges = np.repeat(np.log(spectrum.ranges), prior.shape[1])
        self.field = np.stack([log_ranges, (spectrum.ratios / (1 + spectrum.ratios)).ravel()])

    def fit(self, sums: list[Sums]) -> tuple[Counts, list[Fit]]:
        """Return the sample's counts, and a fit for each comparison that it can make."""
        basis, counts = self.basis, self.counter.read(sums)
        residuals = counts.by_atom - counts.mean * counts.atom_exposure
        summaries, within = basis.summarise(residuals, counts.squares)
        genes = basis.spectrum.whiten(summaries)
        tiles = basis.to_tiles @ counts.by_atom, basis.to_tiles @ counts.atom_exposure
        poisson = counts.poisson_squares - (1 / basis.tiles.mass) @ tiles[0]
        pairs = zip(self.sample.tested, self.comparisons, strict=True)
        return counts, [self._compare(*pair, counts, tiles, genes, within[0], poisson) for pair in pairs]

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
        edge, mean = comparison.edge, counts.mean
        parts = comparison.to_parts @ counts.by_atom, comparison.to_parts @ counts.atom_exposure
        remainder = comparison.deviation @ parts[0] - mean * (comparison.deviation @ parts[1])
        n_within = dof = self.basis.n_within
        if edge.regression.remainder is not None:
            within, dof = within - remainder**2 / edge.regression.remainder.noise, dof - 1

        # Noise has variance mean / depth + overdispersion, and sums of counts meet the second term at their mean depth.
        overdispersion = np.maximum(within - poisson * dof / max(n_within, 1), 0) / max(dof, 1)
        noise = mean + self.depth * overdispersion
        correction = (comparison.depth - self.depth) * overdispersion
        inflation = counts.inflation[index]

        posterior = self._posterior(edge, genes, noise * dof, remainder)
        roots, n_rungs = edge.signed_roots(*parts), len(edge.signal)
        plain = 1 / np.sqrt(posterior.plain_variance)[None]
        tests = {
            "edge": (roots, edge.signal, posterior.first[:n_rungs], posterior.second[:n_rungs]),
            "level": (roots[:1], edge.signal[:1], posterior.first[n_rungs:], posterior.second[n_rungs:]),
            "plain": (roots[:1], edge.signal[:1], plain, plain**2),
        }
        tests["slope"] = tests["level"]
        if (slope := comparison.slope) is not None:
            blurred = self._posterior(slope, genes, noise * n_within, None)
            tests["slope"] = (slope.signed_roots(*tiles), slope.signal, blurred.first[:-1], blurred.second[:-1])
        scores = [
            _average(*tests[name], mean, correction, noise, inflation, self.sample.dof)
            for name in ("edge", "slope", "level", "plain")
        ]
        level_variance = posterior.summaries[0] + correction
        excess = excess_variance(counts, self.sample, index, level_variance, edge.signal[0])
        z, precision = np.stack(scores, axis=1)
        return Fit(z, precision, excess, *posterior.summaries[1:], posterior.aic_spatial, posterior.aic_nonspatial)

    def _posterior(self, ladder: Ladder, genes: Whitened, band: Floats, remainder: Floats | None) -> _Posterior:
        regression = ladder.regression
        profile = regression.profile(genes, band[None], remainder)
        best, gene = profile.deviance.argmin(axis=0), np.arange(len(band))
        weights = np.subtract(profile.deviance[best, gene], profile.deviance, out=profile.deviance)
        weights = np.exp(np.maximum(weights, -200, out=weights) * 0.5, out=weights)
        total = self.prior @ weights
        field = (self.field * self.prior) @ weights
        level = (ladder.level_inflation * self.prior) @ (weights * profile.residual) / regression.dof
        inverse = 1 / np.sqrt(profile.residual)
        weights *= inverse
        first = (ladder.discounts * self.prior) @ weights * np.sqrt(regression.dof)
        weights *= inverse
        second = (ladder.discounts**2 * self.prior) @ weights * regression.dof
        return _Posterior(
            first / total,
            second / total,
            np.vstack([level, field]) / total,
            profile.residual[0] / regression.dof,
            regression.aic(best, profile.residual[best, gene], 5),
            regression.aic(0, profile.residual[0], 3),
        )


def _average(
    roots: Floats,
    signal: Floats,
    first: Floats,
    second: Floats,
    mean: Floats,
    correction: Floats,
    noise: Floats,
    inflation: Floats,
    dof: float,
) -> tuple[Floats, Floats]:
    """Return a normal score and its precision, from signed roots and the posterior moments of their discounts."""
    variance = 1 / np.square(first.sum(axis=0))
    corrected = variance + correction * np.minimum(ratio(variance, noise), 1)
    # Counts vary no less than Poisson ones, whatever a few cells suggest.
    scale = np.sqrt(ratio(mean * variance, np.maximum(corrected, mean) * inflation))
    z = scale * (roots * first).sum(axis=0)
    spread = np.maximum(scale**2 * (roots**2 * second).sum(axis=0) - z**2, 0)
    # Doubt about the variance makes z a t statistic; Wallace's formula turns that into a normal score.
    doubt = 2 * spread + z**2 / dof + 1e-300
    return z * np.sqrt((1 - 0.5 / dof) * np.log1p(doubt) / doubt), scale * np.sqrt(mean) * (signal @ first)
