"""From the fits of single samples to one verdict for each unit of samples."""

import numpy as np

from variode._arrays import Floats, ratio
from variode._normal import log_two_sided, score_of
from variode._spatial.combine.effects import Pool
from variode._spatial.models.fit import Fit

_MOST_GAIN = 5  # over the non-spatial score; cancelling a field hardly ever gains more


def pool_scores(fit: Fit, pool: Pool) -> tuple[Floats, Floats]:
    """Return each test's precision-weighted normal score and its precision, (U, C, tests, G)."""
    precision = np.sqrt(pool(fit.precision**2))
    return ratio(pool(fit.precision * fit.z), precision), precision


def combine_tests(z: Floats, shares: Floats, direction: Floats, plain: Floats) -> Floats:
    """Merge scores (..., tests, G) into one with the sign of `direction`, by the weighted harmonic mean of p-values.

    A score of the other sign is no evidence. Nor is a step at the border where the overall rates are the same, so the
    result fades to 0 with the `plain`, non-spatial score. Logarithms keep it finite where a p-value underflows.
    """
    sign = np.sign(direction)
    surprise = -log_two_sided(np.maximum(z * sign[..., None, :], 0))
    largest = surprise.max(axis=-2)
    combined = largest + np.log(shares @ np.exp(surprise - largest[..., None, :]))
    merged: Floats = sign * np.minimum(score_of(-combined), _MOST_GAIN * np.maximum(sign * plain, 0))
    return merged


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
