"""Coordinates that are free of the intercept, as a restricted likelihood needs."""

import numpy as np

from variode._arrays import Floats


def drop_intercept(covariances: Floats, intercept: Floats) -> tuple[Floats, Floats]:
    """Reflect covariances (..., m, m) so that the intercept is their first coordinate. Return them and the mirror."""
    mirror = intercept / np.linalg.norm(intercept)
    mirror[0] += np.copysign(1, mirror[0])
    mirror /= np.linalg.norm(mirror)
    return _reflect(_reflect(covariances, mirror).mT, mirror), mirror


def restore_intercept(rows: Floats, mirror: Floats) -> Floats:
    """Turn rows in the other m - 1 coordinates back into rows over the m summaries."""
    return np.ascontiguousarray(_reflect(np.concatenate([np.zeros((*rows.shape[:-1], 1)), rows], axis=-1), mirror))


def _reflect(rows: Floats, mirror: Floats) -> Floats:
    return rows - (rows @ mirror)[..., None] * (2 * mirror)
