"""Every way of combining tests into one. The tests are normal scores or p-values, with genes (G) on the last axis."""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtrc

from variode._arrays import Floats, Indices, ratio
from variode._normal import log_two_sided, score_of, score_of_chi2
from variode._spatial.field import constants

# Neighbouring groups share their field, so their squared scores correlate by about this beyond what sizes explain.
_SQUARES_CORRELATION = 0.15
# Of the error rate. It is small because Simes's test uses a far tail; it serves to find a strong marker of one group.
_SIMES_SHARE = 0.02
_LARGEST_P = 0.99  # in Cauchy's rule a p-value of 1 would cancel any evidence from the other tests


def stouffer(z: Floats, precision: Floats, add: Callable[[Floats], Floats]) -> Floats:
    """Return the precision-weighted score of independent tests. `add` sums an array over the tests to be combined."""
    return ratio(add(precision * z), np.sqrt(add(precision**2)))


def combine_tests(z: Floats, shares: Floats, direction: Floats, plain: Floats) -> Floats:
    """Merge scores (..., tests, G) into one with the sign of `direction`, by averaging their likelihood ratios.

    A score of the other sign is no evidence. Nor is a step at the border where the overall rates are the same, so the
    result fades to 0 with the `plain`, non-spatial score.
    """
    sign = np.sign(direction)
    log_ratios = np.square(np.maximum(z * sign[..., None, :], 0)) / 2
    largest = log_ratios.max(axis=-2)
    log_mean = largest + np.log(shares @ np.exp(log_ratios - largest[..., None, :]))
    merged: Floats = np.sqrt(2 * np.maximum(log_mean, 0))
    return sign * np.minimum(merged, constants.MOST_GAIN * np.maximum(sign * plain, 0))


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
    dof /= 1 + _SQUARES_CORRELATION * (dof - 1)
    log_p = log_two_sided(np.stack([simes(z)[0], score_of_chi2(ratio(statistic * dof, others), dof)]))
    with np.errstate(invalid="ignore"):  # genes without a score stay NaN
        return score_of(-np.logaddexp(np.log(_SIMES_SHARE) - log_p[0], np.log(1 - _SIMES_SHARE) - log_p[1]))


def cauchy(pvalues: Floats) -> Floats:
    """Return the p-value (G) of Cauchy's rule, which needs no model of how the tests (first axis) correlate."""
    pvalues = np.clip(pvalues, 1e-300, _LARGEST_P)
    return np.asarray(np.arctan2(1, (1 / np.tan(np.pi * pvalues)).mean(axis=0)) / np.pi)


def in_most(by_replicate: Floats) -> Floats:
    """Return the p-value of the claim that more than half of the replicates (first axis) have a pattern.

    It is Fisher's combination of those that remain when the strongest, one short of a majority, are set aside: the
    partial conjunction test of Benjamini and Heller (2008). A replicate without counts has no pattern.
    """
    weakest = np.sort(np.nan_to_num(by_replicate, nan=1.0), axis=0)[len(by_replicate) // 2 :]
    combined = chdtrc(2 * len(weakest), -2 * np.log(weakest).sum(axis=0))
    return np.where(np.isnan(by_replicate).all(axis=0), np.nan, combined)
