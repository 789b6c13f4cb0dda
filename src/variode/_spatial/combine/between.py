"""The variance between replicates that is typical of a study, which sets the replicates' weights.

Shapes: U units, N observations, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices
from variode._spatial.combine.unit_regression import Layout, residual_variances

_BEST_SHARE, _FEWEST_BEST, _MOST_BEST = 0.1, 200, 1000  # of the genes; enough for a stable median
_MEDIAN_CHI2 = 0.455  # with one degree of freedom
_N_ROUNDS = 3  # of reweighting
_FEWEST_RESIDUALS = 30  # for a condition to get a separate variance; they fix it within a factor of about 1.5
_NEGLIGIBLE = 5.0  # times the median variance of like observations; what is lost is under a fifth of one


class Between(NamedTuple):
    """Each observation's `variance` (N) beyond sampling noise, and the median `share` of the total that this is."""

    variance: Floats
    share: float


def between_replicates(layout: Layout, values: Floats, noise: Floats) -> Between:
    """Estimate it from the best measured genes, given the units' `values` and their sampling variances (U, G).

    It is the variance at which half of those genes' squared residuals exceed the median that is expected of them.
    Each condition gets one, since cases often vary more than controls.
    """
    precision = (1 / noise[np.unique(layout.mix.indices)]).sum(axis=0)
    precision[~np.isfinite(precision)] = 0
    n_best = int(np.clip(_BEST_SHARE * np.count_nonzero(precision), _FEWEST_BEST, _MOST_BEST))
    is_best = precision >= np.sort(precision)[-n_best:][0] * (1 - 1e-9)  # rounding must not break ties
    values, noise = values[:, is_best], noise[:, is_best]
    sampling = layout.mix.power(2) @ noise
    condition = _row_codes(layout.design[:, -layout.n_tested :])
    sizes = np.bincount(condition)

    is_known = np.isfinite(sampling)
    variance = np.full(len(condition), np.median(sampling[is_known]) if is_known.any() else 1.0)
    least = 1e-9 * variance[0]
    for _ in range(_N_ROUNDS):
        excess = residual_variances(layout, values, noise, variance) / _MEDIAN_CHI2 - sampling
        if not (is_known := np.isfinite(excess)).any():
            return Between(variance, 1.0)
        variance[:] = overall = max(np.median(excess[is_known]), least)
        for code in np.flatnonzero(sizes > 1):
            residuals = excess[condition == code][is_known[condition == code]]
            if len(residuals) * (1 - 1 / sizes[code]) >= _FEWEST_RESIDUALS:
                # Two replicates may resemble each other in most genes by chance, so they never gain weight.
                variance[condition == code] = max(np.median(residuals), overall if sizes[code] == 2 else least)
    return Between(variance, float(np.median((variance[:, None] / (variance[:, None] + sampling))[is_known])))


def without_negligible(layout: Layout, noise: Floats, between: Floats) -> Floats:
    """Return the units' `noise` (U, G), made infinite where an observation has next to no weight.

    Its residual comes from a count or two and is far from normal, so it would distort the variances and their prior.
    Only observations with the same row of the design are compared, so no coefficient loses its data.
    """
    total = layout.mix.power(2) @ noise + between[:, None]
    condition = _row_codes(np.hstack([layout.design, layout.baselines.reshape(len(total), -1)]))
    is_negligible = np.zeros(total.shape, dtype=bool)
    for code in np.flatnonzero(np.bincount(condition) > 2):
        rows = condition == code
        is_negligible[rows] = total[rows] > _NEGLIGIBLE * np.median(total[rows], axis=0)
    return np.where(abs(layout.mix).T @ is_negligible > 0, np.inf, noise)


def _row_codes(columns: Floats) -> Indices:
    return np.unique(columns.round(9), axis=0, return_inverse=True)[1]
