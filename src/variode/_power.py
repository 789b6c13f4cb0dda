"""Power and intervals of a t test, from an estimate's standard error and degrees of freedom."""

from functools import cache

import numpy as np
from scipy.special import expit, logit, nctdtr, nctdtrinc, stdtrit

from variode._arrays import Floats, ratio

#: A p-value that usually survives the correction for the number of genes, and the power asked for at it.
LEVEL, POWER = 0.001, 0.8
_INVERSE_DOF = np.linspace(1e-4, 1, 41)  # log quantiles are almost linear in this, so they are interpolated


def detectable_effect(error: Floats, dof: Floats) -> Floats:
    """Return the effect at which a two-sided test at `LEVEL` has the power `POWER`."""
    return error * _interpolate(_noncentrality(), dof)


def detectable_rise(error: Floats, dof: Floats, estimate: Floats, total: Floats, share: Floats) -> Floats:
    """Return the same for the log ratio of rates in a group that has this `share` of the cells, given `total` counts.

    Counting noise changes with the ratio, most of all in a small group. So its part of the variance is set aside, and
    the ratio that it alone would require is found on the arcsine scale, where it is constant. The result is infinite
    if the counts are too few for any ratio.
    """
    log_odds, noncentrality = logit(share), _interpolate(_noncentrality(), dof)
    in_group = total * expit(log_odds + estimate)
    other_variance = np.maximum(error**2 - 1 / (in_group + 0.5) - 1 / (total - in_group + 0.5), 0)
    angle = np.arcsin(np.sqrt(share)) + ratio(noncentrality, 2 * np.sqrt(total), np.nan)
    for_counting = np.where(angle >= np.pi / 2, np.inf, np.log(np.tan(angle) ** 2) - log_odds)
    return np.asarray(np.sqrt(for_counting**2 + noncentrality**2 * other_variance))


def margin_of_error(error: Floats, dof: Floats) -> Floats:
    """Return half the width of the 95% confidence interval."""
    return error * _interpolate(stdtrit(1 / _INVERSE_DOF, 0.975), dof)


def power(effect: float, error: Floats, dof: Floats, level: float) -> Floats:
    """Return the probability that a two-sided test at this level finds the effect, with its true sign."""
    missed = nctdtr(dof, abs(effect) / error, stdtrit(dof, 1 - level / 2))
    return np.asarray(1 - np.nan_to_num(missed))  # scipy gives NaN for some probabilities near 0


def with_replicates(error: Floats, dof: Floats, n_now: float, n_planned: int, n_added: int) -> tuple[Floats, Floats]:
    """Return the standard errors and degrees of freedom with `n_planned` replicates a side, `n_added` more in all."""
    return error * np.sqrt(n_now / n_planned), np.maximum(dof + n_added, 1)


@cache
def _noncentrality() -> Floats:
    dof = 1 / _INVERSE_DOF
    return np.asarray(nctdtrinc(dof, 1 - POWER, stdtrit(dof, 1 - LEVEL / 2)))


def _interpolate(values: Floats, dof: Floats) -> Floats:
    return np.asarray(np.exp(np.interp(1 / np.maximum(dof, 1), _INVERSE_DOF, np.log(values))))
