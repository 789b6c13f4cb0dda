"""The matrix as counts, and its weighted sums by cell or by group of cells, each in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, Mask, renumber
from variode._jit import kernel
from variode._matrix.blocks import ToCounts
from variode._matrix.jobs import Matrix, Visit


@dataclass(frozen=True)
class CountMatrix:
    """The `stored` matrix, and the function that turns its values into counts if they are not counts already."""

    stored: Matrix
    to_counts: ToCounts | None = None

    def scan[T](self, visit: Visit[T], description: str) -> Iterator[tuple[slice, slice, T]]:
        """Like `Matrix.scan`, on the counts."""
        return self.stored.scan(partial(_visit_counts, self.to_counts, visit), description)

    def row_sums(self, weights: Floats, groups: Indices | None = None) -> Floats:
        """Return each cell's counts times its group's row of `weights` (groups, genes); 0 for cells of group -1."""
        sums = np.zeros(self.stored.shape[0])
        if not weights.any():
            return sums
        groups = np.zeros(len(sums), dtype=np.intp) if groups is None else groups
        for cells, _, part in self.scan(partial(_row_sums, weights, groups), "Measuring depth"):
            sums[cells] += part
        return sums

    def sums_over(self, genes: Mask) -> Floats:
        """Return each cell's counts in the marked genes."""
        return self.row_sums(genes[None].astype(np.float64))

    def group_sums(self, genes: Indices, groups: Indices, scale: Floats) -> Floats:
        """Sum the counts of `genes`, times each cell's `scale`, as (groups, genes); cells of group -1 are left out."""
        totals = np.zeros((groups.max() + 1, len(genes)))
        visit = partial(_group_sums, self.slots(genes), len(genes), groups, scale)
        for _, _, (present, sums) in self.scan(visit, "Summing counts"):
            totals[present] += sums
        return totals

    def slots(self, genes: Indices) -> NDArray[np.uint32]:
        """Return each column's position among `genes`. The other columns share one spare position after them."""
        slots = np.full(self.stored.shape[1], len(genes), dtype=np.uint32)
        slots[genes] = np.arange(len(genes))
        return slots


def _visit_counts[T](
    to_counts: ToCounts | None, visit: Visit[T], values: sp.csr_array, cells: slice, columns: slice
) -> T:
    return visit(values if to_counts is None else to_counts(values, cells, columns), cells, columns)


def _row_sums(weights: Floats, groups: Indices, counts: sp.csr_array, cells: slice, columns: slice) -> Floats:
    return _add_rows(counts.data, counts.indices, counts.indptr, weights, columns.start, groups[cells].copy())


def _group_sums(
    slots: NDArray[np.uint32],
    n_genes: int,
    groups: Indices,
    scale: Floats,
    counts: sp.csr_array,
    cells: slice,
    columns: slice,
) -> tuple[Indices, Floats]:
    rows = np.flatnonzero(groups[cells] >= 0)
    present, local = renumber(groups[cells][rows])
    sums = np.zeros((len(present), n_genes + 1))
    _add_groups(
        counts.data, counts.indices, counts.indptr, slots[columns].copy(), rows, local, scale[cells][rows], sums
    )
    return present, sums[:, :-1]


@kernel(fastmath={"reassoc"})
def _add_rows(
    data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], weights: Floats, first_column: int, groups: Indices
) -> Floats:
    sums = np.zeros(len(groups))
    for row in range(len(groups)):
        if groups[row] >= 0:
            gene_weights, total = weights[groups[row], first_column:], 0.0
            for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                total += data[k] * gene_weights[np.uint32(indices[k])]
            sums[row] = total
    return sums


@kernel
def _add_groups(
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
        group_sums, factor = sums[groups[i]], scale[i]
        for k in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
            group_sums[slots[np.uint32(indices[k])]] += data[k] * factor
