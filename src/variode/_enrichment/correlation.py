"""A competitive test whose variance is inflated by the correlation of a set's genes, after CAMERA."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import stdtr

from variode._arrays import Floats, Indices, independent_columns, ratio, renumber, summing


class Correlation(NamedTuple):
    """Each set's mean correlation beyond that of genes at large, and the degrees of freedom behind it."""

    mean: Floats
    dof: float


#: By stratum and by cell type, each `None` if the test had none.
type Correlations = dict[tuple[str | None, str | None], Correlation]


def set_correlation(counts: Floats, exposure: Floats, factors: list[Indices], members: sp.csr_array) -> Correlation:
    """Correlate the genes of each set over regions, from `counts` (genes, regions), once the `factors` are fitted."""
    weight = np.sqrt(exposure)
    residuals = counts / weight
    size = np.linalg.norm(residuals, axis=1)
    rank = _remove_factors(residuals, weight, factors)
    length = np.linalg.norm(residuals, axis=1)
    varies = length > 1e-9 * size
    residuals, members = residuals[varies] / length[varies, None], members[:, varies]
    dof, n_members = len(exposure) - rank, members.sum(axis=1)
    if len(residuals) < 2:
        return Correlation(np.zeros(len(n_members)), dof)
    # A component that all genes share does not change the difference between a set and the other genes.
    residuals -= residuals.mean(axis=0)
    independent = _sampling_variance(n_members, len(residuals)) * np.square(residuals).sum() / len(residuals)
    inflation = ratio(np.square(members @ residuals).sum(axis=1), independent, 1.0)
    return Correlation(ratio(np.maximum(inflation - 1, 0), n_members - 1), dof)


def inflated_test(z: Floats, members: sp.csr_array, correlation: Correlation, sign: Floats) -> dict[str, Floats]:
    """Test each set's mean `z` against the other genes'. If it differs against the given `sign`, p is 1."""
    n_members = members.sum(axis=1)
    inflation = 1 + (n_members - 1) * correlation.mean
    t = members @ (z - z.mean()) / np.sqrt(z.var() * _sampling_variance(n_members, len(z)) * inflation)
    dof = min(correlation.dof, len(z) - 2)
    pval = np.minimum(2 * stdtr(dof, -t * sign), 1)
    return {"t": t, "pval": pval, "variance_inflation": inflation, "dof": np.full(len(t), float(dof))}


def _remove_factors(values: Floats, weight: Floats, factors: list[Indices]) -> int:
    """Project the factors out of `values` (genes, regions) in place, and return the degrees of freedom they took."""
    widest, *others = sorted((renumber(levels)[1] for levels in factors), key=np.max, reverse=True)
    # One factor's levels are orthogonal, so the widest costs no more than its regions.
    means = summing(widest, widest.max() + 1, weight / np.sqrt(np.bincount(widest, weight**2))[widest])
    values -= values @ means.T @ means
    design = np.hstack([np.empty((len(weight), 0)), *(np.eye(levels.max() + 1)[levels] for levels in others)])
    design *= weight[:, None] / np.sqrt(weight**2 @ design)
    design -= means.T @ (means @ design)
    basis = np.linalg.qr(design[:, independent_columns(design.T @ design)])[0]
    values -= values @ basis @ basis.T
    return int(means.shape[0] + basis.shape[1])


def _sampling_variance(n_members: Floats, n_genes: int) -> Floats:
    """Return the variance of the sum over a random set, of scores with variance 1."""
    return n_members * (n_genes - n_members) / (n_genes - 1)
