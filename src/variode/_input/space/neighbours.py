"""Near neighbours among a sample of the cells, from which the checks of a layout draw their evidence."""

import numpy as np

from variode._arrays import Floats, Indices

CELLS_EXAMINED = 20_000  # bounds the cost of checking a layout, whatever the size of the object


def some_rows(rows: Indices, most: int) -> Indices:
    """Return `rows`, or a fixed random choice of `most` of them, in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False, shuffle=False))]


def apart(positions: Floats, frames: Indices) -> Floats:
    """Return the positions with one more axis, along which the frames lie further apart than any two cells."""
    return np.column_stack([positions, frames * 2 * np.ptp(positions, axis=0).sum()]) if frames.any() else positions


def nearest(
    positions: Floats, k: int, frames: Indices | None = None, probes: Indices | None = None, *, n_threads: int = 1
) -> Indices:
    """Return the `k` nearest others of each cell, or of the `probes`, from its own frame while that has any."""
    from scipy.spatial import KDTree

    positions = positions if frames is None else apart(positions, frames)
    probes = np.arange(len(positions)) if probes is None else probes
    tree = KDTree(positions, balanced_tree=False, compact_nodes=False)
    found: Indices = tree.query(positions[probes], k=np.arange(1, min(k + 1, len(positions)) + 1), workers=n_threads)[1]
    # Among cells at one position, a cell need not come first in its own list.
    return np.where(found[:, 1:] == probes[:, None], found[:, :1], found[:, 1:])
