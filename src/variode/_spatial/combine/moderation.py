"""Variances that borrow from other genes, as in limma."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from variode._arrays import Floats
from variode._spatial.combine.unit_regression import UnitFit

_GENES_PER_TERM = 50  # of the trend in the variances
_LEAST_VARIANCE = 1e-4  # about 1 is expected, and replicates that agree exactly must not drag the logarithms' mean
_MOST_PRIOR_DOF = 50  # a smaller spread than this implies cannot be told from none


def moderate(fit: UnitFit, expected: Floats, precise: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Return each gene's posterior `scale` and its degrees of freedom, under the prior of Smyth (2004).

    The prior's centre and its spread both follow the `expected` variance, since deep genes differ in their variance
    and shallow ones hardly do. Only the `precise` genes set the spread: a few counts scatter for other reasons.
    """
    if precise.sum() < 3:
        return np.maximum(fit.scale, _LEAST_VARIANCE), fit.dof
    position = np.log(expected)
    position = np.maximum(position, np.quantile(position, 0.002))
    centre_terms = _powers(position, 3, len(position))
    spread_terms = _powers(np.minimum(position, position[precise].max()), 2, int(precise.sum()) // 4)

    def moments(variances: Floats, dof: Floats) -> tuple[Floats, Floats]:
        logs = np.log(np.maximum(variances, _LEAST_VARIANCE) * dof / 2) - special.digamma(dof / 2)
        centre = centre_terms @ _coefficients(centre_terms, logs)
        scatter = np.square(logs - centre)[precise] * len(logs) / (len(logs) - centre_terms.shape[1])
        return centre, spread_terms @ _coefficients(spread_terms[precise], scatter - _trigamma(dof[precise] / 2))

    # Unequal weights make `scale` scatter less than its degrees of freedom say, which would hide real spread.
    centre, spread = moments(fit.scale, fit.dof)
    spread = np.maximum(spread, moments(fit.plain_scale, fit.plain_dof)[1])
    # The trigamma function is inverted by table. Other genes cannot lend more than they have.
    halves = np.geomspace(np.clip((fit.dof.sum() - fit.dof.max()) / 2, 0.1, _MOST_PRIOR_DOF / 2), 0.05, 100)
    lent = np.interp(spread, _trigamma(halves), 2 * halves)
    prior = np.exp(centre + special.digamma(lent / 2)) * 2 / lent
    dof = fit.dof + lent
    # The same makes the logarithms overstate the centre. One scoring step of its likelihood mends that.
    surprise = (fit.scale * dof / (fit.dof * fit.scale + lent * prior) - 1) * (dof + 2) / dof
    prior *= np.exp((centre_terms @ _coefficients(centre_terms, surprise)).clip(-1, 1))
    return (fit.dof * fit.scale + lent * prior) / dof, dof


def _powers(position: Floats, degree: int, n_genes: int) -> Floats:
    standard = (position - position.mean()) / (position.std() + 1e-9)
    return np.vander(standard, min(n_genes // _GENES_PER_TERM, degree) + 1, increasing=True).astype(np.float64)


def _coefficients(terms: Floats, values: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(terms.T @ terms, values @ terms, rcond=1e-12)[0], dtype=np.float64)


def _trigamma(x: Floats) -> Floats:
    """Step up by two and use the asymptotic series: good to 1e-5, and far faster than scipy's."""
    inverse = 1 / (x + 2)
    return 1 / x**2 + 1 / (x + 1) ** 2 + inverse * (1 + inverse * (1 / 2 + inverse * (1 / 6 - inverse**2 / 30)))
