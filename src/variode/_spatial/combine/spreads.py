"""How much more the replicates of one condition vary than those of another, over many genes."""

import numpy as np

from variode._arrays import Floats, centred
from variode._spatial.combine.unit_regression import Layout

_LOG_CHI2_VARIANCE = np.pi**2 / 2  # of the logarithm of one squared residual
_FITTED = 1e-6  # an observation with less than this share of its variance left has no residual


def relative_variances(layout: Layout, values: Floats) -> Floats:
    """Return each observation's variance over the typical one, from well-measured genes' `values` (U, G).

    Observations with the same row of the tested columns share it. Were they all weighted alike, a test would claim
    more degrees of freedom than the most variable condition, which decides it, has.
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

    rows, condition = np.unique(layout.design[:, -layout.n_tested :].round(9), axis=0, return_inverse=True)
    sums, sizes = (np.bincount(condition[is_free], own, len(rows)) for own in (logs - logs.mean(), None))
    means = sums / np.maximum(sizes, 1) * (sizes > 1)  # one observation's own residuals must not set its weight
    # What a few genes show by chance is shrunk away.
    trust = max(1 - _LOG_CHI2_VARIANCE / (values.shape[1] * means.var() + 1e-300), 0)
    variances: Floats = np.exp(trust * means)[condition]
    return variances
