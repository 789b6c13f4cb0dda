"""One test from several comparisons of a gene."""

import numpy as np

from variode._arrays import Floats, Indices, ratio
from variode._normal import log_two_sided, score_of, score_of_chi2

# Neighbouring groups share their field, so their squared scores correlate by about this beyond what sizes explain.
_SHARED_SURPRISE = 0.15
# Of the error rate. Simes leans on the far tail of one test, and is there only to keep a strong marker of one group.
_SIMES_SHARE = 0.02


def simes(z: Floats) -> tuple[Floats, Indices]:
    """Return the normal score (G) that any of the comparisons (C, G) has an effect, and the strongest comparison.

    Simes's p-value needs no model of how the comparisons correlate, is never above Bonferroni's, and is the single
    p-value where all say the same, as two groups do. Comparisons without a score do not count.
    """
    is_known = np.isfinite(z)
    log_p = np.where(is_known, log_two_sided(z), np.inf)
    shares = np.arange(1, len(z) + 1)[:, None] / np.maximum(is_known.sum(axis=0), 1)
    combined = score_of((np.sort(log_p, axis=0) - np.log(shares)).min(axis=0))
    return np.where(is_known.any(axis=0), combined, np.nan), log_p.argmin(axis=0)


def among_groups(z: Floats, shares: Floats) -> Floats:
    """Return the normal score (G) that any group differs, from the scores (C, G) of groups against the rest.

    With each group's share of the cells (C), the squares add up to the statistic of an analysis of variance, which
    finds differences that several groups have a part in. Its p-value and Simes's are merged by their harmonic mean.
    """
    is_known = np.isfinite(z)
    others = (1 - shares) @ is_known
    statistic = (1 - shares) @ np.square(np.where(is_known, z, 0))
    # Satterthwaite's degrees of freedom, which are one fewer than the groups if all are tested.
    spread = np.square(1 - shares) @ is_known + np.square(shares @ is_known) - np.square(shares) @ is_known
    dof = ratio(others**2, spread, 1.0)
    dof /= 1 + _SHARED_SURPRISE * (dof - 1)
    log_p = log_two_sided(np.stack([simes(z)[0], score_of_chi2(ratio(statistic * dof, others), dof)]))
    with np.errstate(invalid="ignore"):  # genes without a score stay NaN
        return score_of(-np.logaddexp(np.log(_SIMES_SHARE) - log_p[0], np.log(1 - _SIMES_SHARE) - log_p[1]))
