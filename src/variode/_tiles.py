"""Cut a section into compact tiles."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, Mask, renumber
from variode._jit import kernel, subroutine

# Positions are snapped to this many steps across the section, so that rounding after a change of unit or origin
# cannot reorder them. A prime keeps regular grids off the rounding boundaries; three axes fit in one int64.
_STEPS = 1_048_573
_BITS = 20  # hold a step along one axis, so that three axes fit in one 64-bit key
_SQUARE_BITS = 15  # 30,000 squares are far finer than any tiling


def partition(xy: Floats, weights: Floats, n_tiles: int, labels: Indices | None = None) -> Indices:
    """Return each cell's tile, by halving the longest side until there are about `n_tiles` of about equal weight.

    With `labels`, no tile holds two of them: each label is cut into its share of the tiles, and at least one.
    The tiles do not depend on the order of the cells, or on the unit or origin of `xy`. Coincident cells of one label
    share a tile, so there may be fewer tiles than asked for. Tiles are numbered from 0, by label and then with
    neighbours mostly in sequence.
    """
    steps = _snap(xy)
    # Whole numbers add up alike in any order.
    units = np.rint(weights * (_STEPS / weights.max())).astype(np.int64) + 1
    labels = np.zeros(len(xy), dtype=np.intp) if labels is None else labels
    sizes = np.bincount(labels)
    shares = np.rint(np.bincount(labels, units) * (n_tiles / units.sum())).astype(np.intp)
    wanted = sizes if n_tiles >= len(xy) else np.minimum(np.maximum(shares, 1), sizes)
    cells = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")  # a radix sort, for short types
    # A stack of runs of `cells`, with the first label on top. Each run has a tile at least, which bounds its height.
    runs = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum(), wanted])[sizes > 0][::-1]
    pending, tiles = np.resize(runs, (wanted.sum(), 3)), np.empty_like(cells)
    _halve(steps, units, cells, pending, len(runs), np.empty_like(cells), tiles)
    return tiles


def rough_partition(xy: Floats, weights: Floats, n_tiles: int) -> Indices:
    """Cut as `partition` does, but small squares in place of their cells, of which there may be millions."""
    bits = _SQUARE_BITS // xy.shape[1]
    shape = (1 << bits,) * xy.shape[1]
    occupied, square = renumber(np.ravel_multi_index(tuple(_snap(xy) >> (_BITS - bits)), shape))
    corners = np.column_stack(np.unravel_index(occupied, shape)).astype(np.float64)
    return partition(corners, np.bincount(square, weights), n_tiles)[square]


def are_mixed(tile: Indices, labels: Indices) -> Mask:
    """Mark the cells whose tile holds several labels."""
    some_label = np.zeros(tile.max() + 1, dtype=np.intp)
    some_label[tile] = labels
    is_mixed: Mask = np.bincount(tile, labels != some_label[tile]) > 0
    return is_mixed[tile]


def _snap(xy: Floats) -> NDArray[np.int64]:
    """Return whole-number positions (axes, cells) from 0 to `_STEPS`."""
    axes = np.array(xy.T, dtype=np.float64, order="C")
    axes -= axes.min(axis=1, keepdims=True)
    axes *= _STEPS / (axes.max() or 1.0)
    steps: NDArray[np.int64] = np.rint(axes, out=axes).astype(np.int64)
    return steps


@kernel
def _halve(
    steps: NDArray[np.int64],
    units: NDArray[np.int64],
    cells: Indices,
    pending: Indices,
    n_pending: int,
    keys: Indices,
    tiles: Indices,
) -> None:
    """Fill `tiles` by cutting the runs (start, stop, tiles wanted) on the stack `pending`. `keys` is scratch space."""
    n_tiles = 0
    while n_pending:
        top, above = n_pending - 1, n_pending
        start, stop, wanted = pending[top, 0], pending[top, 1], pending[top, 2]
        run = cells[start:stop]
        if wanted == 1 or not _keys_along_longest_side(steps, run, keys):
            for index in range(len(run)):
                tiles[run[index]] = n_tiles
            n_tiles += 1
            n_pending -= 1
            continue
        cut = _cut(keys, run, units, (wanted // 2) / wanted)
        first = min(max(wanted // 2, wanted - (len(run) - cut)), cut)  # no side gets more tiles than it has cells
        pending[top, 0], pending[top, 2] = start + cut, wanted - first
        pending[above, 0], pending[above, 1], pending[above, 2] = start, start + cut, first
        n_pending += 1


@subroutine
def _keys_along_longest_side(steps: NDArray[np.int64], cells: Indices, keys: Indices) -> bool:
    """Write the position along that side, then along the others to break ties. Return whether the cells are apart."""
    longest, length = 0, 0
    for axis in range(len(steps)):
        low, high, along = _STEPS, 0, steps[axis]
        for cell in cells:
            low, high = min(low, along[np.uintp(cell)]), max(high, along[np.uintp(cell)])
        if high - low > length:
            longest, length = axis, high - low
    for turn in range(len(steps)):
        along = steps[(longest + turn) % len(steps)]
        for index in range(len(cells)):
            keys[index] = (keys[index] << _BITS if turn else 0) + along[np.uintp(cells[index])]
    return length > 0


@subroutine
def _cut(keys: Indices, cells: Indices, units: NDArray[np.int64], share: float) -> int:
    """Move the lowest keys, with `share` of the weight, to the front, as quickselect does. Return how many they are."""
    lowest, highest, total = keys[0], keys[0], 0
    for index in range(len(cells)):
        lowest, highest = min(lowest, keys[index]), max(highest, keys[index])
        total += units[np.uintp(cells[index])]
    start, stop, before = int(np.intp(0)), len(cells), 0  # numba would compile the callee again for a literal 0
    while start < stop:
        pivot = keys[(start + stop) // 2]
        middle, below = _move_forward(keys, cells, units, start, stop, pivot)
        end, equal = _move_forward(keys, cells, units, middle, stop, pivot + 1)
        if pivot == lowest or (pivot < highest and before + below + equal / 2 < share * total):
            start, before = end, before + below + equal
        else:
            stop = middle
    return start


@subroutine
def _move_forward(
    keys: Indices, cells: Indices, units: NDArray[np.int64], start: int, stop: int, limit: int
) -> tuple[int, int]:
    """Move the keys under `limit` to the front of a run, without a branch. Return where they end, and their weight."""
    end, weight = np.uintp(start), 0
    for index in range(np.uintp(start), np.uintp(stop)):
        key, cell = keys[index], cells[index]
        keys[index], cells[index] = keys[end], cells[end]
        keys[end], cells[end] = key, cell
        weight += units[np.uintp(cell)] * (key < limit)
        end += np.uintp(key < limit)
    return int(np.intp(end)), weight
