"""Empirical Bayes moderation of the genes' variances, as in limma."""

import numpy as np
from scipy.special import betaln, digamma

from variode._arrays import Floats

_GENES_PER_TERM = 50  # of the cubic trend in the variances
_LEAST_SCALE = 1e-4  # about 1 is expected, and replicates that agree exactly must not drag the trend down
_PRIOR_DOFS = np.geomspace(0.5, 50, 21)  # the candidates; a smaller spread than the last implies is as good as none
_USUAL_PRIOR_DOF = 6.0  # for the first fit of the trend
# A few residuals cannot show how heavy the tail of the genes' variances is, so the prior adds at most this many degrees
# of freedom for each residual one. Without the limit, 17% of null splits of two patients a side have a discovery.
_PRIOR_PER_RESIDUAL = 1.5


def moderate(scale: Floats, dof: Floats, expected: Floats, between_share: float) -> tuple[Floats, Floats]:
    """Return each gene's posterior scale and its degrees of freedom, under the prior of Smyth (2004).

    The prior's centre follows the `expected` variance. Its degrees of freedom are fitted to the more precise half of
    the genes, since the others' variances are mostly counting noise and so hide the spread. Their limit applies to the
    `between_share` of the variance, by Satterthwaite's rule: the sampling noise is known.
    """
    scale, position = np.maximum(scale, _LEAST_SCALE), np.log(expected)
    is_precise = position <= np.median(position) + 1e-9  # rounding must not break ties
    if is_precise.sum() < 3:
        return scale, dof
    terms = _polynomial(np.clip(position, *np.quantile(position, [0.002, 0.998])))
    to_coefficients = np.linalg.pinv(terms @ terms.T, rcond=1e-12) @ terms

    def refitted(prior: Floats, prior_dof: Floats | float) -> Floats:
        for _ in range(2):
            prior = prior * np.exp((to_coefficients @ _scoring_step(scale / prior, dof, prior_dof) @ terms).clip(-1, 1))
        return prior

    unbiased_logs = np.log(scale * dof / 2) - digamma(dof / 2)
    prior = refitted(np.exp(to_coefficients @ unbiased_logs @ terms), _USUAL_PRIOR_DOF)
    likeliest = _likeliest_prior_dof((scale / prior)[is_precise], dof[is_precise])
    prior_dof = np.minimum(min(likeliest, dof.sum() - dof.max()), _PRIOR_PER_RESIDUAL * dof / between_share**2)
    prior = refitted(prior, prior_dof)
    return (dof * scale + prior_dof * prior) / (dof + prior_dof), dof + prior_dof


def _likeliest_prior_dof(ratios: Floats, dof: Floats) -> float:
    """Return the denominator degrees of freedom of the scaled F distribution that fits the `ratios` best."""
    dofs, n_genes = np.unique(dof, return_counts=True)

    def log_likelihood(prior_dof: float) -> float:
        scaled = ratios * np.exp(-_scoring_step(ratios, dof, prior_dof).mean())
        odds = scaled * dof / prior_dof
        constant = n_genes @ betaln(dofs / 2, prior_dof / 2)
        return float((dof @ np.log(odds) - (dof + prior_dof) @ np.log1p(odds)) / 2 - constant)

    return float(max(_PRIOR_DOFS, key=log_likelihood))


def _scoring_step(ratios: Floats, dof: Floats, prior_dof: Floats | float) -> Floats:
    """Return each gene's Fisher scoring step for the logarithm of the prior, from its scale's ratio to that prior."""
    total = dof + prior_dof
    return (ratios * total / (dof * ratios + prior_dof) - 1) * ((total + 2) / total)


def _polynomial(position: Floats) -> Floats:
    """Return the powers (terms, G) of the standardised position, as many as the genes can carry."""
    standard = (position - position.mean()) / (position.std() + 1e-9)
    return np.polynomial.polynomial.polyvander(standard, min(len(position) // _GENES_PER_TERM, 3)).T.astype(float)
