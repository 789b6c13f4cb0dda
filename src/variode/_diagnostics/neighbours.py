"""The labels of each cell's nearest neighbours."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from variode._arrays import Floats, Indices, ratio

_NEIGHBOURS = 8  # a little more than the six that touch a cell in a plane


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
