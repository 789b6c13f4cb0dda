"""Near neighbours among a sample of the cells, from which the checks of a layout draw their evidence."""

import numpy as np

from variode._arrays import Floats, Indices


def some_rows(rows: Indices, most: int) -> Indices:
    """Return `rows`, or a fixed random choice of `most` of them, in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False, shuffle=False))]


def nearest(positions: Floats, k: int, frames: Indices | None = None) -> Indices:
    """Return each cell's `k` nearest others, or as many as there are, from its own frame while that has any."""
    from scipy.spatial import KDTree

    if frames is not None:
        positions = np.column_stack([positions, frames * 2 * np.ptp(positions, axis=0).sum()])
    found: Indices = KDTree(positions, balanced_tree=False).query(
        positions, k=np.arange(1, min(k + 1, len(positions)) + 1)
    )[1]
    # Among cells at one position, a cell need not come first in its own list.
    return np.where(found[:, 1:] == np.arange(len(found))[:, None], found[:, :1], found[:, 1:])
