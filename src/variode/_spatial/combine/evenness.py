"""How evenly chance spreads over the directions of a joint hypothesis."""

import numpy as np

from variode._arrays import Floats, centred
from variode._spatial.combine.unit_regression import Layout

_LOG_CHI2_VARIANCE = np.pi**2 / 2  # of the logarithm of one squared residual
_FITTED = 1e-6  # an observation with less than this share of its variance left has no residual


def evenness(layout: Layout, values: Floats) -> tuple[float, float]:
    """Return Box's factors on the two degrees of freedom of F, from well-measured genes' `values` (U, G).

    If one condition varies more than the others, chance differences lie mostly in one direction, and F has the heavier
    tail of fewer degrees of freedom. Each observation's variance is told by its residuals in all these genes.
    """
    basis = np.linalg.qr(centred(layout.design, layout.baselines))[0]
    residuals = centred(layout.mix @ values, layout.baselines)
    residuals -= basis @ (basis.T @ residuals)
    free = 1 - np.square(basis).sum(axis=1)
    if len(layout.baselines):
        free -= 1 / np.bincount(layout.baselines)[layout.baselines]
    is_free = free > _FITTED
    squares = np.square(residuals[is_free]) / free[is_free, None]
    logs = np.log(squares + _FITTED * squares.mean(axis=0) + 1e-300).mean(axis=1)
    logs -= logs.mean()
    # What a few genes show by chance is shrunk away.
    variances = np.ones(len(free))
    variances[is_free] = np.exp(logs * max(1 - _LOG_CHI2_VARIANCE / (values.shape[1] * logs.var() + 1e-300), 0))
    tested = basis[:, -layout.n_tested :]
    covariance = (tested.T * variances) @ tested
    shares = np.square(tested[is_free]).sum(axis=1) + _FITTED
    uneven, even = (
        np.sum(parts) ** 2 / np.sum(parts**2 / free[is_free]) for parts in (shares * variances[is_free], shares)
    )
    return np.trace(covariance) ** 2 / (layout.n_tested * np.square(covariance).sum()), min(uneven / even, 1.0)
