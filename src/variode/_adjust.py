"""Correction for multiple testing. The usual methods avoid the second that it takes to import scipy.stats."""

import numpy as np
from numpy.typing import ArrayLike

from variode._arrays import Floats, ratio

_FALSE_DISCOVERY = ("benjamini-hochberg", "fdr_bh")
_TWO_STAGE_BH, _TWO_STAGE_BKY = ("fdr_tsbh", "fdr_2sbh"), ("fdr_tsbky", "fdr_2sbky", "fdr_twostage")


def check_correction(method: str) -> None:
    """Refuse an unknown `corr_method`."""
    if method in (*_FALSE_DISCOVERY, "bonferroni"):
        return
    try:
        _adjust(np.array([0.01, 0.5]), str(method).lower())
    except ValueError:
        raise ValueError(
            f"corr_method={method!r} is neither 'benjamini-hochberg' nor a method of statsmodels' multipletests, "
            "such as 'bonferroni', 'holm' or 'fdr_by'."
        ) from None


def adjust_pvalues(p: ArrayLike, method: str) -> Floats:
    """Adjust along the first axis. Values that are not finite come back as NaN and do not count as tests."""
    pvalues = np.asarray(p, dtype=np.float64)
    adjusted = np.full_like(pvalues, np.nan)
    for family in np.ndindex(pvalues.shape[1:]):
        tested = (np.flatnonzero(np.isfinite(pvalues[:, *family])), *family)
        if len(tested[0]):
            adjusted[tested] = np.minimum(_adjust(pvalues[tested], method.lower()), 1)
    return adjusted


def _adjust(p: Floats, method: str) -> Floats:
    if method == "bonferroni":
        return p * len(p)
    if method in _TWO_STAGE_BH:
        return _two_stage(p)
    if method in _TWO_STAGE_BKY:  # the same procedure at the level alpha / (1 + alpha)
        level = _two_stage(p)
        return ratio(level, 1 - level, 1.0)
    if method in _FALSE_DISCOVERY:
        descending, adjusted = np.argsort(p)[::-1], np.empty(len(p))
        adjusted[descending] = np.minimum.accumulate(p[descending] * (len(p) / np.arange(len(p), 0, -1)))
        return adjusted
    from statsmodels.stats.multitest import multipletests

    with np.errstate(divide="ignore"):  # some methods divide by 1 - p, or take its logarithm
        return np.asarray(multipletests(p, method=method)[1])


def _two_stage(p: Floats) -> Floats:
    """Return the lowest level at which the two-stage procedure rejects each test.

    statsmodels' values hold only at the one level that it is given. A level of at least the k-th smallest one-stage
    value has k discoveries in the first stage, and then rejects where ``one_stage * (1 - k / n)`` is below it.
    """
    one_stage = _adjust(p, "fdr_bh")
    levels, nulls = np.append(0.0, np.sort(one_stage)), np.linspace(1, 0, len(p) + 1)
    k = np.searchsorted(ratio(levels, nulls, np.inf), one_stage, side="right")
    return np.asarray(np.minimum(levels[k], one_stage * nulls[k - 1]))
