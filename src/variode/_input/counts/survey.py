"""The pass over the matrix that checks every value and sums rows and columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, combinations, renumber, summing
from variode._input.counts.scans import CountMatrix
from variode._jit import kernel

_MOST_SECTION_SUMS = 2**23  # sections times genes, 64 MB; beyond it, consecutive sections are surveyed together
_MOST_PART_SUMS = 2**21  # parts times genes, 16 MB; beyond it, the parts are the sections


@dataclass(frozen=True)
class Survey:
    """Sums of every row, sums of every column in each section and in each part, and what kinds of value there are.

    `parts` has each cell's row of `by_part`. The parts divide the sections by the labels that the test will compare.
    """

    row_sums: Floats
    by_section: Floats
    parts: Indices
    by_part: Floats
    has_negative: bool
    has_fraction: bool

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.row_sums).all())

    def group_sums(self, genes: Indices, groups: Indices, scale: Floats) -> Floats | None:
        """Return what `CountMatrix.group_sums` would, if no part holds several groups or scales."""
        rows = np.flatnonzero(self.row_sums > 0)
        parts, member = self.parts[rows], np.zeros(len(self.by_part), dtype=np.intp)
        member[parts] = rows
        if any((values[member][parts] != values[rows]).any() for values in (groups, scale)):
            return None
        return np.asarray(summing(groups[member] + 1, groups.max() + 2, scale[member])[1:] @ self.by_part[:, genes])


def survey_matrix(matrix: CountMatrix, sections: Indices, labels: Sequence[Indices] = ()) -> Survey:
    """Survey the matrix. Cells of section -1 are in no section's sums. Codes of `labels` divide sections into parts."""
    n_cells, n_genes = matrix.stored.shape
    sections = 1 + sections // (1 + max(int(sections.max()), 0) * n_genes // _MOST_SECTION_SUMS)
    parts = combinations(sections, *(codes + 1 for codes in labels))
    parts = parts if parts.max() * n_genes < _MOST_PART_SUMS else sections
    row_sums, by_part, flags = np.zeros(n_cells), np.zeros((parts.max() + 1, n_genes)), np.zeros(2, dtype=bool)
    visit = partial(_survey_block, parts)
    with np.errstate(invalid="ignore"):
        for cells, columns, (present, rows, sums, found) in matrix.scan(visit, "Checking counts"):
            row_sums[cells] += rows
            by_part[present, columns] += sums
            flags |= found
    section_of_part = np.zeros(len(by_part), dtype=np.intp)
    section_of_part[parts] = sections
    by_section = summing(section_of_part, sections.max() + 1)[1:] @ by_part
    return Survey(row_sums, by_section, parts, by_part, *flags.tolist())


def _survey_block(
    parts: Indices, values: sp.csr_array, cells: slice, _columns: slice
) -> tuple[Indices, Floats, Floats, tuple[bool, bool]]:
    present, local = renumber(parts[cells])
    row_sums, by_part = np.zeros(values.shape[0]), np.zeros((len(present), values.shape[1]))
    flags = _sum_and_check(values.data, values.indices, values.indptr, local, row_sums, by_part)
    return present, row_sums, by_part, flags


@kernel(fastmath={"reassoc"})
def _sum_and_check(
    data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], parts: Indices, row_sums: Floats, by_part: Floats
) -> tuple[bool, bool]:
    negative = fractional = 0
    for k in range(len(data)):
        negative += data[k] < 0
        fractional += np.floor(data[k]) != data[k]
    for row in range(len(row_sums)):
        gene_totals, total = by_part[parts[row]], 0.0
        for k in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += data[k]
            gene_totals[np.uint32(indices[k])] += data[k]
        row_sums[row] = total
    return negative > 0, fractional > 0
