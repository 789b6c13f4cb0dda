"""Interpolation nodes in log depth, which stand in for the cells of a section.

Without covariates a cell's term in any of the likelihoods is a smooth function of its log depth. Replacing that
function by a piecewise polynomial turns a sum over cells into a weighted sum over a few dozen nodes.
"""

import numpy as np

ORDER = 8  # nodes per panel
_WIDTH = 0.625  # of a panel, in log depth; the Poisson term is then exact to 1e-11 of itself
_CHEBYSHEV = (1 - np.cos(np.pi * (np.arange(ORDER) + 0.5) / ORDER)) / 2


def log_depth(depth: np.ndarray) -> np.ndarray:
    """Return the offset, on a grid just coarse enough that depths which differ by rounding share a node."""
    return np.rint(np.log(depth) * 2.0**40) / 2.0**40


def place_nodes(offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes (panels, ORDER) and each cell's panel.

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
            nodes.append(np.append(exact, exact[-1] + 0.01 * np.arange(1, ORDER - len(exact) + 1)))  # spares weigh 0
        starts.append(levels[first])
        first = last
    return np.array(nodes), np.searchsorted(starts, offset, side="right") - 1


def node_shares(nodes: np.ndarray, panel: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Each cell's Lagrange weights (cells, ORDER) on the nodes of its panel. They sum to 1, and may be negative."""
    own = np.arange(ORDER)
    at_nodes = _products_of_others(nodes[None] - nodes.T[:, :, None])[own, :, own]
    return np.ascontiguousarray((_products_of_others(offset - nodes.T[:, panel]) / at_nodes[:, panel]).T)


def _products_of_others(factors: np.ndarray) -> np.ndarray:
    """For each entry along the first axis, the product of all the others."""
    before, after = np.ones(factors.shape), np.ones(factors.shape)
    for k in range(1, ORDER):
        before[k] = before[k - 1] * factors[k - 1]
        after[-k - 1] = after[-k] * factors[-k]
    return before * after
