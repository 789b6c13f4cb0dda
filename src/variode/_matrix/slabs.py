"""The work on one slab of a stored matrix, which is the same on a thread and on a cluster's worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import shifted, spans
from variode._matrix.blocks import Piece, as_piece, borrow, rectangles, wrap_csr
from variode._matrix.jobs import SMALL_BLOCK, GeneFit, Reduction, Summary, Visit

#: Part of a block in the narrowest types that hold it: values, their columns, and the length of each row.
type Packed = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]


@dataclass(frozen=True)
class Slab:
    """Stored chunks, one above the other, that are read together."""

    cells: slice
    columns: slice
    chunks: tuple[tuple[int, int], ...]

    @property
    def origin(self) -> tuple[int, int]:
        """The first row and column."""
        return self.cells.start, self.columns.start


def scan_slab[T](visit: Visit[T], slab: Slab, chunks: Sequence[Any]) -> tuple[list[int], list[tuple[slice, slice, T]]]:
    """Return the number of values that each chunk stores, and what `visit` finds."""
    piece, found = stack(chunks), []
    for local in rectangles(piece, SMALL_BLOCK):
        cells, columns = map(shifted, local, slab.origin)
        found.append((cells, columns, visit(borrow(piece, *local), cells, columns)))
    return [chunk.size for chunk in chunks], found


def summarise_panel(job: Reduction[Any], genes: slice, slab: Slab, piece: Piece) -> Summary:
    """Return one panel's summary over the slab's cells."""
    chunks = spans(slab.cells.stop, job.rows_per_block(piece, genes), slab.cells.start)
    return job.totals(piece, chunks, [genes], slab.origin)[0]


def pack_panel(job: GeneFit[Any], genes: slice, slab: Slab, piece: Piece) -> Packed:
    """Cut out the slab's part of one panel."""
    block = job.selection.block(piece, slab.cells, genes, slab.origin)
    return _narrowed(block.data), _narrowed(block.indices), _narrowed(np.diff(block.indptr))


def fit_panel[R](job: GeneFit[R], genes: slice, parts: Sequence[Packed]) -> R:
    """Join one panel's parts, from the top slab down, and fit it."""
    data, indices, lengths = zip(*parts, strict=True)
    block = wrap_csr(
        np.concatenate(data, dtype=np.float64),
        np.concatenate(indices, dtype=np.int32),
        np.concatenate([[0], *lengths], dtype=np.int32).cumsum(dtype=np.int32),
        genes.stop - genes.start,
    )
    return job.fit(block, genes)


def stack(chunks: Sequence[Any]) -> Piece:
    """Join a slab's chunks."""
    if len(chunks) == 1:
        return as_piece(chunks[0])
    if any(map(sp.issparse, chunks)):
        return as_piece(sp.vstack([sp.csr_array(chunk) for chunk in chunks], format="csr"))
    return np.concatenate(chunks)


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    narrow = values.astype(np.min_scalar_type(int(values.max(initial=0))))
    return narrow if np.array_equal(narrow, values) else values
