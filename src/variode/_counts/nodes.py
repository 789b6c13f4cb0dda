"""Interpolation nodes in log depth, which stand in for the cells of a section.

Without covariates a cell's term in any of the likelihoods is a smooth function of its log depth. Replacing that
function by a piecewise polynomial turns a sum over cells into a weighted sum over a few dozen nodes.
"""

import numpy as np

from variode._arrays import Floats, Indices
from variode._jit import kernel

ORDER = 8  # nodes per interval
_WIDTH = 0.625  # of an interval, in log depth; the Poisson term is then exact to 1e-11 of itself
_CHEBYSHEV = (1 - np.cos(np.pi * (np.arange(ORDER) + 0.5) / ORDER)) / 2


def log_depth(depth: Floats) -> Floats:
    """Return the offset, on a grid just coarse enough that depths which differ by rounding share a node."""
    return np.rint(np.log(depth) * 2.0**40) / 2.0**40


def place_nodes(offset: Floats) -> tuple[Floats, Indices]:
    """Return the nodes (intervals, ORDER) and each cell's interval.

    Where depths are sparse the nodes are the depths themselves, so there are never many more nodes than cells.
    """
    levels = np.unique(offset)
    nodes, starts, first = [], [], 0
    while first < len(levels):
        last = int(levels.searchsorted(levels[first] + _WIDTH))
        if last - first > ORDER:
            nodes.append(levels[first] + (levels[last - 1] - levels[first]) * _CHEBYSHEV)
        else:
            last = first + ORDER
            exact = levels[first:last]
            nodes.append(np.append(exact, exact[-1] + 0.01 * np.arange(1, ORDER - len(exact) + 1)))  # with weight 0
        starts.append(levels[first])
        first = last
    return np.array(nodes), np.searchsorted(starts, offset, side="right") - 1


def node_shares(nodes: Floats, interval: Indices, offset: Floats) -> Floats:
    """Each cell's Lagrange weights (cells, ORDER) on the nodes of its interval. They sum to 1, and may be negative."""
    shares = np.empty((len(offset), ORDER))
    _fill_shares(nodes, interval, offset, shares)
    return shares


@kernel
def _fill_shares(nodes: Floats, interval: Indices, offset: Floats, shares: Floats) -> None:
    # Not reordered, so that a cell that lies on a node gets exactly 1 there.
    for i in range(len(offset)):
        row = np.uint64(interval[i])
        for j in range(ORDER):
            at_cell = at_node = 1.0
            for k in range(ORDER):
                if k != j:
                    at_cell *= offset[i] - nodes[row, k]
                    at_node *= nodes[row, j] - nodes[row, k]
            shares[i, j] = at_cell / at_node
