"""The counts by which cells are told apart: choose the genes, read a subsample, and project every cell."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, Singles, ratio
from variode._input.counts.expression import Expression
from variode._jit import kernel

_FEWEST_COUNTS = 10  # below this a gene's dispersion rests on one cell


def most_variable_genes(expression: Expression, rows: Indices, order: Indices, most: int) -> Indices:
    """Return the `most` genes of the whole matrix whose counts in `rows` vary most beyond depth, keeping `order`.

    Each gene is judged by its counts alone, so no gene affects which others describe the cells.
    """
    if len(order) <= most:
        return order
    weights, sums = np.zeros(expression.n_cells), np.zeros((2, len(order)))
    weights[rows] = expression.depth[rows].sum() / expression.depth[rows]
    for _, columns, part in expression.matrix.scan(partial(_moments, weights), "Choosing genes"):
        sums[:, columns] += part
    totals, squares = sums[:, order]
    pearson = np.where(totals >= _FEWEST_COUNTS * expression.is_counts, ratio(squares, totals) - totals, 0)
    # Rounded, so that the order in which blocks were added cannot break a tie.
    return order[np.sort(np.argsort(-pearson.astype(np.float32), kind="stable")[:most])]


def read_roots(expression: Expression, rows: Indices, genes: Indices) -> Singles:
    """Return the square roots of the counts of `genes` in the ascending `rows`, as a dense array."""
    position = np.full(expression.n_cells, -1)
    position[rows] = np.arange(len(rows))
    return np.sqrt(expression.group_sums(position, genes), dtype=np.float32)


def project_roots(expression: Expression, genes: Indices, loadings: Floats) -> Singles:
    """Return, for every cell, the roots of its shares of the counts of `genes`, times their `loadings`."""
    sums, totals = np.zeros((expression.n_cells, loadings.shape[1]), dtype=np.float32), np.zeros(expression.n_cells)
    visit = partial(_projected, expression.matrix.slots(genes), loadings)
    for cells, _, (part, counts) in expression.matrix.scan(visit, "Describing cells"):
        sums[cells] += part
        totals[cells] += counts
    sums *= ratio(1, np.sqrt(totals)).astype(np.float32)[:, None]
    return sums


def _moments(weights: Floats, counts: sp.csr_array, cells: slice, columns: slice) -> Floats:
    sums = np.zeros((counts.shape[1], 2))
    _add_moments(counts.data, counts.indices, counts.indptr, weights[cells].copy(), sums)
    return sums.T


def _projected(
    slots: NDArray[np.uint32], loadings: Floats, counts: sp.csr_array, cells: slice, columns: slice
) -> tuple[Singles, Floats]:
    sums, totals = np.zeros((counts.shape[0], loadings.shape[1]), dtype=np.float32), np.zeros(counts.shape[0])
    weights = loadings.astype(np.float32)
    _add_loadings(counts.data, counts.indices, counts.indptr, slots[columns].copy(), weights, sums, totals)
    return sums, totals


@kernel
def _add_moments(
    data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], weights: Floats, sums: Floats
) -> None:
    for row in range(len(weights)):
        weight = weights[row]
        if weight > 0:
            for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                gene, value = np.uint32(indices[k]), np.float64(data[k])
                sums[gene, 0] += value
                sums[gene, 1] += value * value * weight


@kernel
def _add_loadings(
    data: NDArray[Any],
    indices: NDArray[Any],
    indptr: NDArray[Any],
    slots: NDArray[np.uint32],
    loadings: Singles,
    sums: Singles,
    totals: Floats,
) -> None:
    """Add root counts times their loadings to `sums`, and the counts to `totals`."""
    n_genes, width = loadings.shape
    for row in range(len(sums)):
        row_sums = sums[row]
        for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            slot = slots[np.uint32(indices[k])]
            if slot < n_genes:
                root, weights = np.sqrt(np.float32(data[k])), loadings[slot]
                for column in range(width):
                    row_sums[column] += root * weights[column]
                totals[row] += data[k]
