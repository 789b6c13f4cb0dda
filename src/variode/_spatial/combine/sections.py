"""From the fits of single samples to one verdict for each unit of samples."""

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.combine.effects import Pool
from variode._spatial.field import constants
from variode._spatial.field.contrasts import EDGE
from variode._spatial.models.fit import Fit
from variode._spatial.scores import Effects, Estimate


def pool_scores(fit: Fit, pool: Pool) -> tuple[Floats, Floats]:
    """Return each test's precision-weighted normal score and its precision, (U, C, tests, G)."""
    precision = np.sqrt(pool(fit.precision**2))
    return ratio(pool(fit.precision * fit.z), precision), precision


def merge_tile_tests(fit: Fit, pool: Pool, direction: Floats) -> tuple[Floats, Floats | None]:
    """Pool the edge, slope and level tests over samples and merge them. Return the score and its degrees of freedom."""
    z, _ = pool_scores(fit, pool)
    shares = np.array([1 - constants.SLOPE_SHARE - constants.LEVEL_SHARE, constants.SLOPE_SHARE, constants.LEVEL_SHARE])
    return combine_tests(z[:, :, :-1], shares, direction, z[:, :, -1]), None if fit.dof is None else pool(fit.dof)


def pool_borders(fit: Fit, pool: Pool) -> Effects:
    """Average the effects at the border with the weights of the edge test."""
    assert fit.border is not None
    return pool_estimates(fit.border, np.square(fit.precision[:, :, EDGE]), pool)


def pool_estimates(estimates: Estimate, weights: Floats, pool: Pool) -> Effects:
    """Return each unit's weighted mean of estimates (S, C, G). Its variance is infinite if it has no weight."""
    total = pool(weights)
    variance = ratio(pool(np.square(weights * estimates.error)), total**2, np.inf)
    return Effects.of_linear(ratio(pool(weights * estimates.value), total), variance)


def combine_tests(z: Floats, shares: Floats, direction: Floats, plain: Floats) -> Floats:
    """Merge scores (..., tests, G) into one with the sign of `direction`, by averaging their likelihood ratios.

    A score of the other sign is no evidence. Nor is a step at the border where the overall rates are the same, so the
    result fades to 0 with the `plain`, non-spatial score.
    """
    sign = np.sign(direction)
    log_ratios = np.square(np.maximum(z * sign[..., None, :], 0)) / 2
    largest = log_ratios.max(axis=-2)
    log_mean = largest + np.log(shares @ np.exp(log_ratios - largest[..., None, :]))
    merged: Floats = np.sqrt(2 * np.maximum(log_mean, 0))
    return sign * np.minimum(merged, constants.MOST_GAIN * np.maximum(sign * plain, 0))


def pool_fields(fit: Fit, sizes: Floats) -> dict[str, Floats]:
    """Average the fields over samples by their `sizes` in cells (S, C, G), and add the AICs; each (C, G)."""
    has_range = sizes * np.isfinite(fit.log_range)
    log_range = ratio((has_range * np.nan_to_num(fit.log_range)).sum(axis=0), has_range.sum(axis=0), np.nan)
    return {
        "range": np.exp(log_range),
        "spatial_fraction": ratio((sizes * fit.spatial_fraction).sum(axis=0), sizes.sum(axis=0)),
        "aic_spatial": np.where(sizes > 0, fit.aic_spatial, 0).sum(axis=0),
        "aic_nonspatial": np.where(sizes > 0, fit.aic_nonspatial, 0).sum(axis=0),
    }
