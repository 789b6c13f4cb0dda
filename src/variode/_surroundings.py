"""What lies around each cell of one section: the border of a region, and the labels of its nearest neighbours."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from variode._arrays import Floats, Indices, Mask, spans

_PROBES = 5000  # cells from which the spacing is estimated
_MOST_TIES = 12  # cells at one distance from a spot of a square or hexagonal grid, among its 300 nearest
_BLOCK = 2_000_000  # pairs of cells held at once


def signed_distance(xy: Floats, inside: Mask, n_threads: int) -> Floats:
    """Return each cell's distance to the nearest cell on the other side, negative `inside`. Both sides need cells."""
    distance, sides = np.empty(len(xy)), (np.flatnonzero(inside), np.flatnonzero(~inside))
    trees = [KDTree(xy[rows], balanced_tree=False) for rows in sides]
    for rows, tree, other_tree in zip(sides, trees, trees[::-1], strict=True):
        ordered = rows[tree.indices]  # successive queries then visit the same part of memory
        distance[ordered] = other_tree.query(xy[ordered], workers=n_threads)[0]
    return np.where(inside, -distance, distance)


def neighbour_gaps(xy: Floats) -> Floats:
    """Return the distance to the nearest other cell, for a few thousand cells chosen by position."""
    probes = xy[np.lexsort(xy.T)[:: len(xy) // _PROBES + 1]]
    return np.asarray(KDTree(xy, balanced_tree=False).query(probes, [2])[0][:, 0])


def label_shares(xy: Floats, labels: Indices, n_labels: int, n_neighbors: int, n_threads: int) -> Floats:
    """Return each label's share of each cell's nearest other labelled cells, (cells, labels). -1 is no label.

    Cells that tie for the last places share them equally, so the order of the rows does not matter on a grid. There
    must be at least two labelled cells.
    """
    labelled, shares = np.flatnonzero(labels >= 0), np.empty((len(xy), n_labels))
    tree, n_neighbors = KDTree(xy[labelled], balanced_tree=False), min(n_neighbors, len(labelled) - 1)
    n_found = min(n_neighbors + _MOST_TIES, len(labelled))
    # The tree's order keeps successive queries in the same part of memory.
    order = np.concatenate([labelled[tree.indices], np.flatnonzero(labels < 0)])
    for block in spans(len(xy), _BLOCK // n_found):
        rows = order[block]
        distance, found = tree.query(xy[rows], n_found, workers=n_threads)
        found = labelled[found]
        distance[found == rows[:, None]] = np.inf
        last = np.partition(distance, n_neighbors - 1)[:, [n_neighbors - 1]]
        is_nearer, is_tied = distance < last * (1 - 1e-9), np.abs(distance - last) <= last * 1e-9
        tie_weight = (n_neighbors - is_nearer.sum(axis=1)) / is_tied.sum(axis=1)
        weights = (is_nearer + is_tied * tie_weight[:, None]) / n_neighbors
        entries = (weights.ravel(), labels[found].ravel(), n_found * np.arange(len(rows) + 1))
        shares[rows] = sp.csr_array(entries, shape=(len(rows), n_labels)).toarray()
    return shares
