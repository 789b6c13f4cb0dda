"""The pass over the matrix that checks every value and sums rows and columns."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Indices, renumber
from variode._input.counts.scans import CountMatrix
from variode._jit import kernel


@dataclass(frozen=True)
class Survey:
    """Sums of every row, sums of every column in each section, and what kinds of value there are."""

    row_sums: NDArray[np.float64]
    by_section: NDArray[np.float64]
    has_negative: bool
    has_fraction: bool

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.row_sums).all())


def survey_matrix(matrix: CountMatrix, sections: Indices) -> Survey:
    """Survey the matrix. Cells of section -1 are in no column's sum."""
    row_sums, by_section = np.zeros(len(sections)), np.zeros((sections.max() + 2, matrix.stored.shape[1]))
    has_negative = has_fraction = False
    with np.errstate(invalid="ignore"):
        for cells, columns, found in matrix.scan(partial(_survey_part, sections), "Checking counts"):
            present, part = found
            row_sums[cells] += part.row_sums
            by_section[present, columns] += part.by_section
            has_negative |= part.has_negative
            has_fraction |= part.has_fraction
    return Survey(row_sums, by_section[1:], has_negative, has_fraction)


def _survey_part(sections: Indices, values: sp.csr_array, cells: slice, _columns: slice) -> tuple[Indices, Survey]:
    present, local = renumber(sections[cells] + 1)
    row_sums, by_section = np.zeros(values.shape[0]), np.zeros((len(present), values.shape[1]))
    flags = _sum_and_check(values.data, values.indices, values.indptr, local, row_sums, by_section)
    return present, Survey(row_sums, by_section, *flags)


@kernel(fastmath={"reassoc"})
def _sum_and_check(
    data: NDArray[Any],
    indices: NDArray[Any],
    indptr: NDArray[Any],
    sections: Indices,
    row_sums: NDArray[np.float64],
    by_section: NDArray[np.float64],
) -> tuple[bool, bool]:
    negative = fractional = 0
    for k in range(len(data)):
        negative += data[k] < 0
        fractional += np.floor(data[k]) != data[k]
    for row in range(len(row_sums)):
        gene_totals, total = by_section[sections[row]], 0.0
        for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += data[k]
            gene_totals[np.uint32(indices[k])] += data[k]
        row_sums[row] = total
    return negative > 0, fractional > 0
