"""Power and intervals of a t test, from an estimate's standard error and degrees of freedom."""

from functools import cache

import numpy as np
from scipy.special import nctdtr, nctdtrinc, stdtrit

from variode._arrays import Floats

#: A p-value that usually survives the correction for the number of genes, and the power asked for at it.
LEVEL, POWER = 0.001, 0.8
_INVERSE_DOF = np.linspace(1e-4, 1, 41)  # log quantiles are almost linear in this, so they are interpolated


def detectable_effect(error: Floats, dof: Floats) -> Floats:
    """Return the effect at which a two-sided test at `LEVEL` has the power `POWER`."""
    return error * _interpolate(_noncentrality(), dof)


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
