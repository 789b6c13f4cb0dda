"""Weighted sums of the matrix, by cell or by group of cells, each in one pass over the values as they are stored."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, renumber
from variode._jit import kernel
from variode._matrix.blocks import Unlog
from variode._matrix.jobs import Matrix


def weighted_row_sums(matrix: Matrix, unlog: Unlog | None, weights: Floats, kinds: Indices) -> Floats:
    """Return each cell's counts times row ``kinds[cell]`` of `weights` (kinds by genes); 0 for cells of kind -1."""
    sums = np.zeros(matrix.shape[0])
    for cells, _, part in matrix.scan(partial(_weigh_part, unlog, weights, kinds), "Measuring depth"):
        sums[cells] += part
    return sums


def grouped_sums(
    matrix: Matrix, unlog: Unlog | None, genes: Indices, groupings: Sequence[Indices], scale: Floats
) -> list[Floats]:
    """Sum the counts of `genes`, times each cell's `scale`, as groups by genes for each grouping; -1 is no group."""
    slots = np.full(matrix.shape[1], len(genes), dtype=np.uint32)  # the other genes share one spare column
    slots[genes] = np.arange(len(genes))
    totals = [np.zeros((groups.max() + 1, len(genes))) for groups in groupings]
    visit = partial(_group_part, unlog, slots, len(genes), groupings, scale)
    for _, _, parts in matrix.scan(visit, "Comparing compositions"):
        for total, (present, sums) in zip(totals, parts, strict=True):
            total[present] += sums
    return totals


def _weigh_part(
    unlog: Unlog | None, weights: Floats, kinds: Indices, values: sp.csr_array, cells: slice, columns: slice
) -> Floats:
    counts = values if unlog is None else unlog(values, cells)
    return np.asarray(_weigh(counts.data, counts.indices, counts.indptr, weights, columns.start, kinds[cells].copy()))


def _group_part(
    unlog: Unlog | None,
    slots: NDArray[np.uint32],
    n_genes: int,
    groupings: Sequence[Indices],
    scale: Floats,
    values: sp.csr_array,
    cells: slice,
    columns: slice,
) -> list[tuple[Indices, Floats]]:
    counts = values if unlog is None else unlog(values, cells)
    parts = []
    for groups in groupings:
        rows = np.flatnonzero(groups[cells] >= 0)
        present, local = renumber(groups[cells][rows])
        sums = np.zeros((len(present), n_genes + 1))
        _add_up(
            counts.data, counts.indices, counts.indptr, slots[columns].copy(), rows, local, scale[cells][rows], sums
        )
        parts.append((present, sums[:, :-1]))
    return parts


@kernel(fastmath={"reassoc"})
def _weigh(
    data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], weights: Floats, first_column: int, kinds: Indices
) -> Floats:
    sums = np.zeros(len(kinds))
    for row in range(len(kinds)):
        if kinds[row] >= 0:
            own, total = weights[kinds[row], first_column:], 0.0
            for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                total += data[k] * own[np.uint32(indices[k])]
            sums[row] = total
    return sums


@kernel
def _add_up(
    data: NDArray[Any],
    indices: NDArray[Any],
    indptr: NDArray[Any],
    slots: NDArray[np.uint32],
    rows: Indices,
    groups: Indices,
    scale: Floats,
    sums: Floats,
) -> None:
    for i in range(len(rows)):
        own, factor = sums[groups[i]], scale[i]
        for k in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
            own[slots[np.uint32(indices[k])]] += data[k] * factor
