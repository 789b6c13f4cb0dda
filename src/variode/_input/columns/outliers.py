"""Outliers in a numeric predictor, which would decide a slope by themselves."""

import numpy as np

from variode._arrays import Floats
from variode._notes import note

_TAIL = 0.02  # more cells than this at one end are a group, not errors
_FEW_CELLS = 3
_WIDE = 10  # times the range of the rest: the gap that cuts off more than a few cells, as with a code for "unknown"


def clip_outliers(values: Floats, name: str) -> Floats:
    """Move the few values that lie far outside the others to the others' nearest end. NaN stays."""
    known = values[~np.isnan(values)]
    if not len(known):
        return values
    low, high = _inlier_range(known)
    if n_outliers := np.count_nonzero((known < low) | (known > high)):
        note(
            f"{n_outliers:,} values of {name!r} lie far outside the others, and are moved into their range of "
            f"{low:.4g} to {high:.4g}. To leave those cells out, use mask_obs=."
        )
    return values.clip(low, high)


def _inlier_range(values: Floats) -> tuple[float, float]:
    """Return the lowest and highest of the values that no gap, wider than the rest's range, cuts off at either end."""
    n_tail = min(max(int(_TAIL * len(values)), 1), (len(values) - 2) // 4)
    if n_tail < 1:
        return values.min(), values.max()
    ordered = np.partition(values, [n_tail, len(values) - n_tail - 1])
    low, high = np.sort(-ordered[: n_tail + 1]), np.sort(ordered[-n_tail - 1 :])
    return -_last_inlier(low, -high[0]), _last_inlier(high, -low[0])


def _last_inlier(tail: Floats, far_end: float) -> float:
    spans = tail[:-1] - far_end
    gaps, are_few = np.diff(tail), np.arange(len(spans), 0, -1) <= _FEW_CELLS
    # Where the rest is constant, as with a share that is mostly 0, the tail is the predictor unless it is tiny.
    is_cut = np.where(are_few, gaps > spans, (gaps > _WIDE * spans) & (spans[0] > 0))
    return float(tail[np.argmax(is_cut)] if is_cut.any() else tail[-1])
