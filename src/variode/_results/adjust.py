"""Correction for multiple testing."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from variode._wording import listing

_FALSE_DISCOVERY = ("benjamini-hochberg", "fdr_bh")
_FROM_STATSMODELS = ("sidak", "holm-sidak", "holm", "simes-hochberg", "hommel", "fdr_by", "fdr_tsbh", "fdr_tsbky")
METHODS = (*_FALSE_DISCOVERY, "bonferroni", *_FROM_STATSMODELS)


def check_correction(method: str) -> None:
    """Refuse an unknown `corr_method`."""
    if method not in METHODS:
        raise ValueError(f"corr_method={method!r} is not one of {listing(METHODS)}.")


def adjust_pvalues(p: ArrayLike, method: str) -> NDArray[np.float64]:
    """Adjust along the first axis. Values that are not finite come back as NaN and do not count as tests."""
    check_correction(method)
    pvalues = np.asarray(p, dtype=np.float64)
    adjusted = np.full(pvalues.shape, np.nan)
    for family in np.ndindex(pvalues.shape[1:]):
        tested = (np.flatnonzero(np.isfinite(pvalues[:, *family])), *family)
        if len(tested[0]):
            adjusted[tested] = np.minimum(_adjust(pvalues[tested], method), 1)
    return adjusted


def _adjust(p: NDArray[np.float64], method: str) -> NDArray[np.float64]:
    # The two defaults are a few lines each, and importing statsmodels takes longer than a typical analysis.
    if method == "bonferroni":
        return p * len(p)
    if method in _FALSE_DISCOVERY:
        descending, adjusted = np.argsort(p)[::-1], np.empty_like(p)
        adjusted[descending] = np.minimum.accumulate(p[descending] * (len(p) / np.arange(len(p), 0, -1)))
        return adjusted
    from statsmodels.stats.multitest import multipletests

    with np.errstate(divide="ignore"):  # Šidák's methods take log(1 - p)
        return multipletests(p, method=method)[1]
