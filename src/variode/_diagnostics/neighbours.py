"""The labels of each cell's nearest neighbours."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from variode._arrays import Floats, Indices, ratio, split

_NEIGHBOURS = 8  # a little more than the six that touch a cell in a plane
_TOUCHING = 6  # the cells around one cell in a plane
_PROBED_SAMPLES, _PROBES = 8, 4000  # enough to tell a share of 1% from one of 0.5%
# The share of cells that touch none of their own label was under 0.6% for the domains of real sections and over 3% for
# their cell types. On an array of spots, layers one spot thick took it to 6%.
_ALONE_AMONG_CELLS, _ALONE_ON_ARRAYS = 0.01, 0.1
_REGULAR = 0.2  # interquartile range of the distance to the nearest neighbour, over its median; cells have 0.3 to 0.8


def neighbour_shares(xy: Floats, types: Indices, n_types: int, n_threads: int) -> sp.csr_array:
    """Return each cell's neighbours' share of each type, less its own type: (cells, types). Near neighbours count more.

    Cells of no known type (-1) are neither neighbours nor have any.
    """
    typed = np.flatnonzero(types >= 0)
    if len(typed) < 3:
        return sp.csr_array((len(types), n_types))
    distance, neighbour = KDTree(xy[typed]).query(xy[typed], min(_NEIGHBOURS + 2, len(typed)), workers=n_threads)
    # Weights reach zero at the last neighbour, so that ties there, as on a grid, cannot matter.
    weights = np.square(1 - ratio(distance, distance[:, -1:], 1.0)) * (neighbour != np.arange(len(typed))[:, None])
    weights = ratio(weights, weights.sum(axis=1, keepdims=True) - 1e-9)
    rows, shape = np.repeat(typed, weights.shape[1]), (len(types), n_types)
    shares = sp.csr_array((weights.ravel(), (rows, types[typed][neighbour].ravel())), shape=shape)
    return shares - sp.csr_array((weights.sum(axis=1), (typed, types[typed])), shape=shape)


def are_interleaved(xy: Floats, labels: Indices, samples: Indices) -> bool:
    """Whether the labels mingle as cell types do, rather than lying in regions. Cells labelled -1 are passed over."""
    known, alone, is_array = np.flatnonzero(labels >= 0), [], []
    for part in sorted(split(samples[known]), key=len, reverse=True)[:_PROBED_SAMPLES]:
        if len(rows := known[part]) > _TOUCHING:
            probes = rows[:: len(rows) // _PROBES + 1]
            distance, near = KDTree(xy[rows], balanced_tree=False).query(xy[probes], _TOUCHING + 1)
            alone.append((labels[rows[near]] == labels[probes, None]).sum(axis=1) <= 1)
            lower, middle, upper = np.quantile(distance[:, 1], [0.25, 0.5, 0.75])
            is_array.append(upper - lower <= _REGULAR * middle)
    if not alone:
        return False
    return bool(np.concatenate(alone).mean() > (_ALONE_ON_ARRAYS if is_array[0] else _ALONE_AMONG_CELLS))
