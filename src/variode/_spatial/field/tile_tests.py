"""Three tests of a predictor on Gaussian tile values, each averaged over the posterior of the covariance.

The *edge* test is generalised least squares, and is best for a step at the border. The *slope* test is the same for a
blurred border. The *level* test compares plain means, whatever the border looks like.

Shapes: C comparisons, T tiles, B bands, P points of the grid, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Singles, spans
from variode._parallel import stoppable
from variode._spatial.field.posterior import N_SUMS, add_posterior, add_residual_moments
from variode._spatial.field.tiling import Tiling

EDGE, SLOPE, LEVEL = range(3)
# A gene whose lower tail is short gains from that, but no more than if the skew times its score were this.
_MOST_SHORTENING = 0.5
# Neighbouring tiles rise together, so a contrast averages less of their skew away than if they were independent.
_SKEW_GAIN = 1.25
# The wide tiles of scattered labels overlap, and the covariance credits that with cancelling more field than it does.
_SCATTERED_GAIN = 1.5
_AT_ONCE = 32  # comparisons that are prepared together; each takes up to a megabyte meanwhile


class TileFit(NamedTuple):
    """Posterior means: (3, C, G) for the edge, slope and level tests, and from `second` on (C, G) for the first.

    Attributes
    ----------
    z, doubt
        The estimate over its standard error, and that ratio's posterior variance.
    precision
        One over the standard error of the predictor's coefficient.
    variance
        The variance of the test's contrast, with weights of unit length; without a field it is the noise.
    lopsided
        The sum of those weights' cubes, which turns the skew of tiles into that of the contrast.
    lopsided_counts
        The same with each cube over the root of its tile's weight, as the skew of counts goes.
    mismatch
        The contrast of the tiles' field variances, over `variance`. It is 0 if both sides' tiles are equally wide.
    second, third
        The moments of the tiles' residuals.
    aic_spatial, aic_nonspatial
        From the restricted likelihood, at the best point of the grid and with no field.
    """

    z: Singles
    doubt: Singles
    precision: Singles
    variance: Singles
    lopsided: Singles
    lopsided_counts: Singles
    mismatch: Singles
    second: Singles
    third: Singles
    log_range: Floats
    spatial_fraction: Floats
    aic_spatial: Floats
    aic_nonspatial: Floats

    def with_variance(self, variance: Singles) -> "TileFit":
        """Return the fit as it is if the contrasts have this variance."""
        share = self.variance / variance
        root = np.sqrt(share)
        return self._replace(
            z=self.z * root, doubt=self.doubt * share, precision=self.precision * root, variance=variance
        )


class TileTests:
    """Everything about a sample's `predictors` (C, T) that all genes share."""

    def __init__(self, tiling: Tiling, predictors: Floats) -> None:
        self.tiling, grid, modes = tiling, tiling.grid, tiling.modes
        self.dof = max(len(modes) - 1 + tiling.noise_dof, 1)
        both = np.stack([predictors, tiling.blurred(predictors)])
        both -= (both @ tiling.tiles.mass / tiling.tiles.mass.sum())[..., None]
        both *= tiling.root_mass
        lengths = np.linalg.norm(both, axis=2, keepdims=True)
        # Blurring erases a scattered predictor, and leaves most of a domain.
        scatter = np.maximum(1 - np.square(lengths[1] / lengths[0]), 0.1)
        #: (C, 1): the most that a score may be, over that of a test which ignores the field.
        self.most_gain: Floats = _SCATTERED_GAIN / scatter**2
        # With no border to soften, the slope test is the edge test.
        is_same = (lengths[1] < 1e-6 * lengths[0]) | (not tiling.has_borders)
        both, lengths = np.where(is_same, both[0], both), np.where(is_same, lengths[0], lengths)
        #: Unit vectors (2, C, T): the centred predictors, sharp and blurred.
        self.directions: Singles = (both / lengths).astype(np.float32)
        self.loadings = self.directions @ modes.T
        self.shrink: Singles = (1 / grid.variances).astype(np.float32)
        batches = [self._on_grid(some, lengths[:, some]) for some in stoppable(spans(len(predictors), _AT_ONCE))]
        #: (2, C, P, k): what `add_posterior` needs of each point, and what it averages.
        self.points, self.tables = (np.concatenate(own, axis=1) for own in zip(*batches, strict=True))

    def _on_grid(self, some: slice, lengths: Floats) -> tuple[Singles, Singles]:
        """Return `points` and `tables` for some of the comparisons."""
        tiling, grid, shrink = self.tiling, self.tiling.grid, self.shrink[:, :-1]
        # A test's weights at any point are a mixture of the predictor's parts in the bands.
        parts = np.stack([self.loadings[:, some, band] @ tiling.modes[band] for band in tiling.bands], axis=2)
        energies = np.square(parts).sum(axis=3)
        information, noise = energies @ shrink.T, energies @ np.square(shrink.T)
        log_det = np.log(grid.variances) @ tiling.sizes + np.log(information)
        fitted = tiling.contrast_variances(parts, shrink)
        plain = tiling.contrast_variances(self.directions[:, some, None], np.ones((1, 1), dtype=np.float32))
        points = _columns(information**-0.5, np.exp(log_det / self.dof), fitted**-0.5, plain**-0.5)
        mismatches = (tiling.field_variances * tiling.root_mass).astype(np.float32) @ parts.mT
        ratios = grid.strengths.sum(axis=1)
        return points, _columns(
            information * lengths / np.sqrt(fitted),
            np.sqrt(noise / fitted),
            *self._cubes(parts) / noise**1.5,
            mismatches.sum(axis=3) / plain,
            (mismatches * shrink).sum(axis=3) * np.sqrt(noise) / fitted,
            grid.log_range - grid.log_range[0],
            ratios / (1 + ratios),
        )

    def _cubes(self, parts: Singles) -> Singles:
        """Add up the weights' cubes, as they are and over the root of each tile's weight; (2, 2, C, P)."""
        root_mass = self.tiling.root_mass
        scales = np.stack([np.ones_like(root_mass), 1 / root_mass], axis=1, dtype=np.float32)
        weights = (self.shrink[:, :-1] @ own for own in parts)
        return np.moveaxis(np.stack([(own * own * own) @ scales for own in weights]), -1, 0)

    def fit(self, values: Singles, noise: Floats, typical: Floats) -> TileFit:
        """Fit tile means times the root of their weights (T, G), given the `noise` (G) between cells of unit weight.

        `typical` (G) is the ratio of field to noise that one would expect before seeing them. The values should be
        about centred, and in a unit that makes their least noise 1.
        """
        tiling, n_comparisons = self.tiling, self.loadings.shape[1]
        coordinates, loadings = tiling.modes @ values, self.loadings.reshape(2 * n_comparisons, -1)
        products = np.empty((len(loadings), len(tiling.bands), len(noise)), dtype=np.float32)
        energies = np.empty((len(tiling.bands) + 1, len(noise)), dtype=np.float32)
        for index, band in enumerate(tiling.bands):
            np.matmul(loadings[:, band], coordinates[band], out=products[:, index])
            np.einsum("mg,mg->g", coordinates[band], coordinates[band], out=energies[index])
        energies[-1] = tiling.noise_dof * noise + 1e-12
        energy, shrink = self.shrink @ energies, np.ascontiguousarray(self.shrink[:, :-1])

        sums = np.zeros((2, n_comparisons, N_SUMS + self.tables.shape[-1], len(noise)), dtype=np.float32)
        prior = tiling.grid.prior(typical)
        scores, residuals = np.empty((2, *energy.shape), dtype=np.float32)
        for at, own in stoppable(zip(np.ndindex(2, n_comparisons), products, strict=True)):
            np.matmul(shrink, own, out=scores)
            add_posterior(scores, energy, prior, residuals, self.points[at], self.tables[at], self.dof, sums[at])
        plain = products[:n_comparisons].sum(axis=1)
        moments = np.zeros((2, *plain.shape), dtype=np.float32)
        add_residual_moments(values, tiling.root_mass.astype(np.float32), self.directions[0], plain, moments)
        moments /= len(values)
        return self._conclude(sums, plain, moments)

    def _conclude(self, sums: Singles, plain: Singles, moments: Singles) -> TileFit:
        z, squares, level, level_squares, best, no_field, _, precision, inverse_sd, *others = np.moveaxis(sums, 2, 0)
        lopsided, lopsided_counts, level_mismatch, mismatch, log_range, fraction = others
        level, unweighted = level[0], self.tables[0, :, 0, :, None]  # with no field, the edge test is the level test

        def tests(fitted: Singles, of_level: Singles) -> Singles:
            return np.concatenate([fitted, np.broadcast_to(of_level, plain.shape)[None]])

        aic_spatial, aic_nonspatial = (
            self.dof * (np.log(2 * np.pi * variance[0], dtype=np.float64) + 1) + 2 * n_parameters
            for variance, n_parameters in ((best, 5), (no_field, 3))
        )
        return TileFit(
            z=tests(z, plain * level),
            doubt=np.maximum(tests(squares - z * z, plain * plain * (level_squares[0] - level * level)), 0),
            precision=tests(precision, level * unweighted[:, 0]),
            variance=np.reciprocal(np.square(tests(inverse_sd, level))),
            lopsided=tests(lopsided, unweighted[:, 2]),
            lopsided_counts=tests(lopsided_counts, unweighted[:, 3]),
            mismatch=tests(mismatch, level_mismatch[0]),
            second=moments[0],
            third=moments[1],
            log_range=log_range[0] + self.tiling.grid.log_range[:1],
            spatial_fraction=fraction[0].astype(np.float64),
            aic_spatial=aic_spatial,
            aic_nonspatial=aic_nonspatial,
        )

    def normal_scores(self, fit: TileFit, known_skew: Singles | float = 0.0) -> Singles:
        """Return the tests' normal scores (3, C, G), allowing for skew and for doubt about the variance.

        The skew is that of the residuals or the `known_skew` of each contrast, whichever is less favourable.
        """
        z, widest = fit.z, np.maximum(fit.variance, fit.second)
        skew = _SKEW_GAIN * fit.lopsided * fit.third / (widest * np.sqrt(widest))
        lean = np.maximum(np.maximum(skew * z, known_skew * z), -_MOST_SHORTENING)
        # The deviance of a count with that skew, over its squared Wald score; by a series where that is near 0 / 0.
        with np.errstate(invalid="ignore", divide="ignore"):
            exact = 2 * ((1 + lean) * np.log1p(lean) - lean) / (lean * lean)
        kept = np.where(np.abs(lean) < 0.03, 1 - lean * (1 / 3 - lean / 6), exact)
        # Doubt about the variance makes z a t statistic, and Wallace's formula turns that into a normal score.
        field_share = 1 - 1 / np.maximum(fit.variance, 1)
        per_square = 1 / self.dof + field_share * field_share / self.tiling.field_dof
        doubt = kept * (2 * fit.doubt + z * z * per_square) + 1e-12
        scores: Singles = z * np.sqrt(kept * (1 - 0.5 / self.dof) * np.log1p(doubt) / doubt)
        return scores


def _columns(*arrays: Floats | Singles) -> Singles:
    return np.stack(np.broadcast_arrays(*arrays), axis=-1, dtype=np.float32)
