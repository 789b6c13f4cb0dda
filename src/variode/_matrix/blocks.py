"""Cuts blocks, the one form in which the numerics see data, out of a matrix in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, shifted, spans
from variode._jit import kernel

type Piece = sp.csr_array | sp.csc_array | NDArray[Any]
#: ``to_counts(values, cells, columns)`` returns the counts behind the values stored in those rows and columns.
type ToCounts = Callable[[sp.csr_array, slice, slice | Indices], sp.csr_array]

_CSC_HEIGHT = 4096  # few enough rows for a conversion to CSR to stay in the processor's cache


def as_piece(values: Any) -> Piece:
    """Return an array, or a sorted CSR or CSC array without duplicates, copying only what has to change."""
    if not sp.issparse(values):
        return np.asarray(values)
    piece = sp.csc_array(values) if values.format == "csc" else sp.csr_array(values)
    if not piece.has_canonical_format:
        piece = piece.astype(np.result_type(piece.dtype, np.int32), copy=True)  # wide enough to add duplicates
        piece.sum_duplicates()
    return piece


def wrap_csr(data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], n_columns: int) -> sp.csr_array:
    """Wrap canonical arrays as they are; scipy's constructor would copy views of larger arrays."""
    block = sp.csr_array((len(indptr) - 1, n_columns), dtype=data.dtype)
    block.data, block.indices, block.indptr = data, indices, indptr
    block.has_canonical_format = True
    return block


def cut(piece: Piece, rows: slice, columns: Indices) -> sp.csr_array:
    """Copy rows by ascending columns into a block: canonical CSR of float64 and int32, without explicit zeros."""
    span = slice(int(columns[0]), int(columns[-1]) + 1)
    if isinstance(piece, np.ndarray):
        chosen = piece[rows, span] if len(columns) == span.stop - span.start else piece[rows].take(columns, axis=1)
        dense = np.require(chosen, np.float64, ["C", "W"])
        data, indices, indptr = _empty_csr(len(dense), int(np.count_nonzero(dense)))
        _compress(dense, data, indices, indptr)
    elif piece.format == "csc":
        block = cut(piece.T, span, np.arange(rows.start, rows.stop))
        return (block if len(columns) == block.shape[0] else block[(columns - span.start).astype(np.int32)]).T.tocsr()
    else:
        place = np.full(span.stop, -1, np.int32)
        place[columns] = np.arange(len(columns))
        starts, stops = _row_spans(piece, rows, span)
        data, indices, indptr = _empty_csr(len(starts), int(np.minimum(stops - starts, len(columns)).sum()))
        _gather(piece.data, piece.indices, starts, stops, place, data, indices, indptr)
    return wrap_csr(data[: indptr[-1]], indices[: indptr[-1]], indptr, len(columns))


def _row_spans(piece: sp.csr_array, rows: slice, columns: slice) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return where each row's values in `columns` start and stop."""
    pointers = piece.indptr[rows.start : rows.stop + 1].astype(np.int64)
    starts, stops = pointers[:-1].copy(), pointers[1:].copy()
    if columns.start > 0:
        _seek(piece.indices, pointers, columns.start, starts)
    if columns.stop < piece.shape[1]:
        _seek(piece.indices, pointers, columns.stop, stops)
    return starts, stops


def _cut_several(piece: sp.csr_array, rows: slice, panels: list[Indices]) -> list[sp.csr_array]:
    """Copy the blocks of several sets of columns, which ascend, in one walk along each row."""
    first, last = int(panels[0][0]), int(panels[-1][-1])
    # The columns between the sets go to one more block, which is thrown away.
    owner, place = np.full(last + 1, len(panels), np.uint32), np.zeros(last + 1, np.int32)
    for number, columns in enumerate(panels):
        owner[columns], place[columns] = number, np.arange(len(columns))
    starts, stops = _row_spans(piece, rows, slice(first, last + 1))
    data, indices, indptr, offsets = _distribute(piece.data, piece.indices, starts, stops, owner, place, len(panels))
    stored = (slice(start, start + size) for start, size in zip(offsets, indptr[:, -1].tolist(), strict=True))
    return [wrap_csr(data[part], indices[part], indptr[i], len(panels[i])) for i, part in enumerate(stored)]


def rectangles(piece: Piece, size: int) -> list[tuple[slice, slice]]:
    """Cover a piece with rectangles that store about `size` values each and are quick to :func:`borrow`."""
    n_rows, n_columns = piece.shape
    n_entries = size * n_rows * n_columns // max(piece.size, 1)
    if isinstance(piece, np.ndarray) or piece.format == "csr":
        return [(rows, slice(0, n_columns)) for rows in spans(n_rows, n_entries // n_columns)]
    height = min(n_rows, _CSC_HEIGHT)
    return list(product(spans(n_rows, height), spans(n_columns, n_entries // height)))


def borrow(piece: Piece, rows: slice, columns: slice) -> sp.csr_array:
    """Return a rectangle for reading only. Whole rows of CSR are not copied, so types vary and zeros may be stored."""
    if isinstance(piece, np.ndarray) or piece.format == "csc" or columns != slice(0, piece.shape[1]):
        return cut(piece, rows, np.arange(columns.start, columns.stop))
    indptr = piece.indptr[rows.start : rows.stop + 1]
    stored = slice(indptr[0], indptr[-1])
    return wrap_csr(piece.data[stored], piece.indices[stored], indptr - indptr[0], piece.shape[1])


def unlogged(values: NDArray[Any], log_base: float | None) -> Floats:
    """Return a float64 copy with log1p undone, given the natural logarithm of its base."""
    copy: Floats = np.multiply(values, log_base or 1.0, dtype=np.float64)
    return copy if log_base is None else np.expm1(copy, out=copy)


@dataclass(frozen=True)
class Unlog:
    """Undoes normalisation: count = expm1(value * `log_base`) / the cell's `unit`. No base means no logarithm."""

    log_base: float | None
    unit: Floats

    def __call__(self, block: sp.csr_array, cells: slice, _columns: object) -> sp.csr_array:
        counts = unlogged(block.data, self.log_base)
        counts /= np.repeat(self.unit[cells], np.diff(block.indptr))
        return wrap_csr(np.rint(counts, out=counts), block.indices, block.indptr, block.shape[1])


@dataclass(frozen=True)
class Selection:
    """Which columns are tested (ascending), and how their stored values become counts."""

    gene_index: Indices
    to_counts: ToCounts | None = None

    def block(self, piece: Piece, cells: slice, genes: slice, origin: tuple[int, int] = (0, 0)) -> sp.csr_array:
        """Return `cells` by the tested genes `genes`, from a piece whose first row and column are `origin`."""
        columns = self.gene_index[genes] - origin[1]
        block = cut(piece, shifted(cells, -origin[0]), columns)
        return self._counts(block, cells, genes)

    def blocks(
        self, piece: Piece, cells: slice, panels: list[slice], origin: tuple[int, int] = (0, 0)
    ) -> list[sp.csr_array]:
        """Return the :meth:`block` of each of consecutive panels."""
        if len(panels) == 1 or not isinstance(piece, sp.csr_array):
            return [self.block(piece, cells, genes, origin) for genes in panels]
        blocks = _cut_several(
            piece, shifted(cells, -origin[0]), [self.gene_index[genes] - origin[1] for genes in panels]
        )
        return [self._counts(block, cells, genes) for block, genes in zip(blocks, panels, strict=True)]

    def _counts(self, block: sp.csr_array, cells: slice, genes: slice) -> sp.csr_array:
        return block if self.to_counts is None else self.to_counts(block, cells, self.gene_index[genes])


def _empty_csr(n_rows: int, n_values: int) -> tuple[Floats, NDArray[np.int32], NDArray[np.int32]]:
    # One spare slot lets the kernels write every value and advance only past those that are not zero.
    return np.empty(n_values + 1), np.empty(n_values + 1, np.int32), np.zeros(n_rows + 1, np.int32)


@kernel
def _seek(indices: NDArray[Any], indptr: NDArray[np.int64], column: int, found: NDArray[np.int64]) -> None:
    """Find where each row first reaches `column`, by bisection without branches."""
    for row in range(len(found)):
        low, size = indptr[row], indptr[row + 1] - indptr[row]
        while size > 1:
            half = size >> 1
            low += half * (indices[np.uint64(low + half - 1)] < column)
            size -= half
        found[row] = low + (size == 1 and indices[np.uint64(low)] < column)


@kernel
def _gather(
    values: NDArray[Any],
    columns: NDArray[Any],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    place: NDArray[np.int32],
    data: Floats,
    indices: NDArray[np.int32],
    indptr: NDArray[np.int32],
) -> None:
    """Copy the values from `starts` to `stops` that are not zero and whose column has a `place`."""
    filled = np.uint64(0)  # unsigned positions spare numba's check for negative ones
    for row in range(len(starts)):
        for k in range(np.uint64(starts[row]), np.uint64(stops[row])):
            column = place[np.uint32(columns[k])]
            data[filled], indices[filled] = values[k], column
            filled += np.uint64((values[k] != 0) & (column >= 0))
        indptr[row + 1] = filled


@kernel
def _distribute(
    values: NDArray[Any],
    columns: NDArray[Any],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    owner: NDArray[np.uint32],
    place: NDArray[np.int32],
    n_blocks: int,
) -> tuple[Floats, NDArray[np.int32], NDArray[np.int32], NDArray[np.int64]]:
    """Return all blocks' values and columns, one block after another, their row pointers, and where each begins."""
    sizes = np.zeros(n_blocks + 1, np.int64)
    for row in range(len(starts)):
        for k in range(np.uint64(starts[row]), np.uint64(stops[row])):
            sizes[owner[np.uint32(columns[k])]] += 1
    offsets = np.cumsum(sizes) - sizes
    data, indices = np.empty(sizes.sum()), np.empty(sizes.sum(), np.int32)
    filled, indptr = offsets.copy(), np.zeros((n_blocks, len(starts) + 1), np.int32)
    for row in range(len(starts)):
        for k in range(np.uint64(starts[row]), np.uint64(stops[row])):
            column = np.uint32(columns[k])
            slot = np.uint64(filled[owner[column]])
            data[slot], indices[slot] = values[k], place[column]
            filled[owner[column]] += values[k] != 0
        for block in range(n_blocks):
            indptr[block, row + 1] = filled[block] - offsets[block]
    return data, indices, indptr, offsets[:-1]


@kernel
def _compress(dense: Floats, data: Floats, indices: NDArray[np.int32], indptr: NDArray[np.int32]) -> None:
    filled = np.uint64(0)
    for row in range(dense.shape[0]):
        for column in range(dense.shape[1]):
            data[filled] = dense[row, column]
            indices[filled] = column
            filled += np.uint64(dense[row, column] != 0)
        indptr[row + 1] = filled
