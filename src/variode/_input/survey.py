"""The pass over the matrix that checks every value and sums rows and columns."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._jit import kernel
from variode._matrix.blocks import Unlog
from variode._matrix.jobs import Matrix


@dataclass(frozen=True)
class Survey:
    """Sums of every row, sums of every column over the counted rows, and what kinds of value there are."""

    row_sums: NDArray[np.float64]
    gene_totals: NDArray[np.float64]
    has_negative: bool
    has_fraction: bool

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.row_sums).all())

    @property
    def is_counts(self) -> bool:
        return self.is_finite and not (self.has_negative or self.has_fraction)


def survey_matrix(matrix: Matrix, counted: NDArray[np.bool_], unlog: Unlog | None = None) -> Survey:
    """Survey the stored values or, with `unlog`, the counts behind them."""
    row_sums, gene_totals = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
    has_negative = has_fraction = False
    with np.errstate(invalid="ignore"):
        for cells, columns, part in matrix.scan(partial(_survey_part, counted, unlog), "Checking counts"):
            row_sums[cells] += part.row_sums
            gene_totals[columns] += part.gene_totals
            has_negative |= part.has_negative
            has_fraction |= part.has_fraction
    return Survey(row_sums, gene_totals, has_negative, has_fraction)


def _survey_part(
    counted: NDArray[np.bool_], unlog: Unlog | None, values: sp.csr_array, cells: slice, _columns: slice
) -> Survey:
    if unlog is not None:
        values = unlog(values, cells)
    row_sums, gene_totals = np.zeros(values.shape[0]), np.zeros(values.shape[1])
    flags = _sum_and_check(values.data, values.indices, values.indptr, counted[cells].copy(), row_sums, gene_totals)
    return Survey(row_sums, gene_totals, *flags)


@kernel(fastmath={"reassoc"})
def _sum_and_check(
    data: NDArray[Any],
    indices: NDArray[Any],
    indptr: NDArray[Any],
    counted: NDArray[np.bool_],
    row_sums: NDArray[np.float64],
    gene_totals: NDArray[np.float64],
) -> tuple[bool, bool]:
    negative = fractional = 0
    for k in range(len(data)):
        negative += data[k] < 0
        fractional += np.floor(data[k]) != data[k]
    for row in range(len(row_sums)):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        total = 0.0
        for k in range(start, stop):
            total += data[k]
        row_sums[row] = total
        if counted[row]:
            for k in range(start, stop):
                gene_totals[np.uint32(indices[k])] += data[k]
    return negative > 0, fractional > 0
