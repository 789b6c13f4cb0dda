"""From the fits of single samples to one test for each unit of samples."""

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.combine.effects import Pool
from variode._spatial.combine.pvalues import combine_tests, stouffer
from variode._spatial.field import constants
from variode._spatial.field.contrasts import EDGE
from variode._spatial.models.fit import Fit
from variode._spatial.scores import Effects, Estimate


def merge_tile_tests(fit: Fit, pool: Pool, direction: Floats) -> tuple[Floats, Floats | None]:
    """Pool the edge, slope and level tests over samples and merge them. Return the score and its degrees of freedom."""
    z = stouffer(fit.z, fit.precision, pool)
    shares = np.array([1 - constants.SLOPE_SHARE - constants.LEVEL_SHARE, constants.SLOPE_SHARE, constants.LEVEL_SHARE])
    return combine_tests(z[:, :, :-1], shares, direction, z[:, :, -1]), None if fit.dof is None else pool(fit.dof)


def pool_nonspatial(fit: Fit) -> Floats:
    """Return the non-spatial score (C, G) of all samples together."""
    return stouffer(fit.z[:, :, -1], fit.precision[:, :, -1], lambda values: values.sum(axis=0))


def pool_borders(fit: Fit, pool: Pool) -> Effects:
    """Average the effects at the border with the weights of the edge test."""
    assert fit.border is not None
    return pool_estimates(fit.border, np.square(fit.precision[:, :, EDGE]), pool)


def pool_estimates(estimates: Estimate, weights: Floats, pool: Pool) -> Effects:
    """Return each unit's weighted mean of estimates (S, C, G). Its variance is infinite if it has no weight."""
    total = pool(weights)
    variance = ratio(pool(np.square(weights * estimates.error)), total**2, np.inf)
    return Effects.of_linear(ratio(pool(weights * estimates.value), total), variance)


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
