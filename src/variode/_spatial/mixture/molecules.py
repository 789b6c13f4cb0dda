"""From shares or numbers of cells to shares of molecules, in which a spot's expression is linear."""

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, ratio
from variode._spatial.mixture.rates import CountArray, Design, dense, few_genes

_MOST_SIZE = 10.0  # times the usual cell, as a plasma cell is to a lymphocyte
# Numbers of cells rise with depth. Weights that were fitted per molecule do not, whether or not they add up to 1.
_LEAST_CORRELATION = 0.5


def molecules_per_cell(table: Floats, depth: Floats, reference: sp.csr_array, sections: list[Indices]) -> Floats:
    """Return the factors (K) that make `table` (n, K) proportional to molecules; all 1 if it is so already.

    Depth gives the size of each type's cells. Where the table has only shares, depth also follows how densely they lie,
    so the sizes are used only if the `reference` genes fit better with them.
    """
    totals = np.concatenate([table[rows].sum(axis=1) / table[rows].sum(axis=1).mean() for rows in sections])
    depths = np.concatenate([depth[rows] / depth[rows].mean() for rows in sections])
    shares = as_shares(np.vstack([table[rows] for rows in sections]))
    # A prior worth one pure spot of each type, of the usual size, regularises the rare types.
    ones = np.ones(table.shape[1])
    sizes = np.linalg.solve((shares.T * totals) @ shares + np.diag(ones), shares.T @ depths + ones)
    sizes = sizes.clip(1 / _MOST_SIZE, _MOST_SIZE)

    together = np.cov(totals, depths, bias=True)
    if together[0, 0] > 1e-4 and together[0, 1] > _LEAST_CORRELATION * np.sqrt(together[0, 0] * together[1, 1]):
        return sizes
    scaled, plain = (
        sum(misfit(as_shares(table[rows] * factors), depth[rows], reference[rows].tocsc()) for rows in sections)
        for factors in (sizes, ones)
    )
    return sizes if scaled < plain else ones


def as_shares(table: Floats) -> Floats:
    """Make each row add up to 1, unless it is empty."""
    return ratio(table, table.sum(axis=1, keepdims=True))


def misfit(shares: Floats, depth: Floats, counts: CountArray) -> float:
    """Return the deviance of the genes' fits, each with its own variance."""
    design = Design(shares * depth[:, None], depth)
    squares = np.concatenate([np.square(design.residuals(dense(part))).sum(axis=0) for part in few_genes(counts)])
    return len(depth) * float(np.log(squares[squares > 0]).sum())
