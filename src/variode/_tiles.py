"""Cut a section into compact tiles."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# Positions are snapped to this many steps across the section, so that rounding after a change of unit or origin
# cannot reorder them. A prime keeps regular grids off the rounding boundaries; three axes fit in one int64.
_STEPS = 1_048_573


def partition(xy: NDArray[np.float64], weights: NDArray[np.float64], n_tiles: int) -> NDArray[np.intp]:
    """Return each cell's tile, by halving the longest side until there are `n_tiles` of about equal weight.

    The tiles do not depend on the order of the cells, or on the unit or origin of `xy`. Coincident cells share a
    tile, so there may be fewer tiles than asked for. Tiles are numbered from 0, neighbours mostly in sequence.
    """
    axes = np.ascontiguousarray(xy.T)
    axes = axes - axes.min(axis=1, keepdims=True)
    steps = np.rint(axes * (_STEPS / (axes.max() or 1.0))).astype(np.int64)
    # One sort key per axis: the position along it, then along the others to break ties.
    places = (_STEPS + 1) ** np.arange(len(steps), dtype=np.int64)[::-1]
    keys = np.stack([np.roll(places, axis) @ steps for axis in range(len(steps))])

    tiles = np.empty(len(xy), dtype=np.intp)
    pending, count = [(np.arange(len(xy)), keys, min(n_tiles, len(xy)))], 0
    while pending:
        cells, keys, wanted = pending.pop()
        axis = np.ptp(keys // places[0], axis=1).argmax() if wanted > 1 else 0
        if wanted == 1 or keys[axis].min() == keys[axis].max():
            tiles[cells] = count
            count += 1
            continue
        order = keys[axis].argsort()
        cells, keys = cells[order], keys.take(order, axis=1)
        first = wanted // 2
        cut = _cut(keys[axis], weights[cells], first, wanted)
        pending += [(cells[cut:], keys[:, cut:], wanted - first), (cells[:cut], keys[:, :cut], first)]
    return tiles


def _cut(keys: NDArray[np.int64], weights: NDArray[np.float64], first: int, wanted: int) -> int:
    """Where to cut sorted cells so that `first` of `wanted` shares of the weight come before, between two positions."""
    running = weights.cumsum()
    # The nudge settles exact ties the same way whatever the rounding of the sum.
    cut = int((running - weights / 2).searchsorted(running[-1] * first / wanted * (1 + 1e-9)))
    cut = min(max(cut, first), len(keys) - (wanted - first))  # leave each side a cell for each of its tiles
    key = keys[min(max(cut, 1), len(keys) - 1)]
    return int(keys.searchsorted(key) or keys.searchsorted(key, side="right"))
