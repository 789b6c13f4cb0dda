"""A competitive test whose variance is inflated by the correlation of a set's genes, after CAMERA."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import stdtr

from variode._arrays import Floats, Indices, independent_columns, ratio


class Correlation(NamedTuple):
    """Each set's mean correlation beyond that of genes at large, and the degrees of freedom behind it."""

    mean: Floats
    dof: float


def set_correlation(counts: Floats, exposure: Floats, factors: list[Indices], members: sp.csr_array) -> Correlation:
    """Correlate the genes of each set over regions, from `counts` (genes, regions), once the `factors` are fitted."""
    weight = np.sqrt(exposure)
    design = np.hstack([levels[:, None] == np.unique(levels) for levels in factors]) * weight[:, None]
    design /= np.linalg.norm(design, axis=0)
    basis = np.linalg.qr(design[:, independent_columns(design.T @ design)])[0]
    residuals = counts / weight
    size = np.linalg.norm(residuals, axis=1)
    residuals -= (residuals @ basis) @ basis.T
    length = np.linalg.norm(residuals, axis=1)
    varies = length > 1e-9 * size
    residuals, members = residuals[varies] / length[varies, None], members[:, varies]
    dof, n_members = len(exposure) - basis.shape[1], members.sum(axis=1)
    if len(residuals) < 2:
        return Correlation(np.zeros(len(n_members)), dof)
    # What all genes share moves no set against the others.
    residuals -= residuals.mean(axis=0)
    independent = _sampling_variance(n_members, len(residuals)) * np.square(residuals).sum() / len(residuals)
    inflation = ratio(np.square(members @ residuals).sum(axis=1), independent, 1.0)
    return Correlation(ratio(np.maximum(inflation - 1, 0), n_members - 1), dof)


def inflated_test(z: Floats, members: sp.csr_array, correlation: Correlation, sign: Floats) -> dict[str, Floats]:
    """Test each set's mean `z` against the other genes'. A set that leans against its `sign` gets p = 1."""
    n_members = members.sum(axis=1)
    inflation = 1 + (n_members - 1) * correlation.mean
    t = members @ (z - z.mean()) / np.sqrt(z.var() * _sampling_variance(n_members, len(z)) * inflation)
    dof = min(correlation.dof, len(z) - 2)
    pval = np.minimum(2 * stdtr(dof, -t * sign), 1)
    return {"t": t, "pval": pval, "variance_inflation": inflation, "dof": np.full(len(t), float(dof))}


def _sampling_variance(n_members: Floats, n_genes: int) -> Floats:
    """Return the variance of the sum over a random set, of scores with variance 1."""
    return n_members * (n_genes - n_members) / (n_genes - 1)
