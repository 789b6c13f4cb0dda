"""What can be asked of a matrix, and the memory that it may take."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import starmap
from operator import iadd
from typing import Any, Protocol

import scipy.sparse as sp

from variode._matrix.blocks import Piece, Selection
from variode._parallel import stoppable

type Summary = tuple[Any, ...]
type Visit[T] = Callable[[sp.csr_array, slice, slice], T]

#: Stored values in a block that should stay in the processor's cache.
SMALL_BLOCK = 2**20
#: Stored values in the largest block, about 100 MB.
LARGE_BLOCK = 2**23
#: Bytes of summaries that are accumulated at one time.
SUMMARY_BYTES = 2**28
#: Fixed, so that the order of additions, and so every digit of a result, is the same on any number of threads.
TASKS_WANTED = 32


def add(first: Summary, second: Summary) -> Summary:
    """Add two summaries of the same genes."""
    return tuple(a + b for a, b in zip(first, second, strict=True))


def accumulate(total: Summary, part: Summary) -> Summary:
    """Add to a running total that nothing else holds, in place."""
    return tuple(starmap(iadd, zip(total, part, strict=True)))


@dataclass(frozen=True)
class Reduction[R]:
    """Summaries that add over cells, and what to make of their sums; see `Expression.reduce_panels`."""

    selection: Selection
    summarise: Callable[[sp.csr_array, slice], Summary]
    finish: Callable[[Summary, slice], R]
    bytes_per_gene: int
    panel: int

    def rows_per_block(self, piece: Piece, genes: slice) -> int:
        """Return enough rows for a block to outweigh its summary, within the limits on a block's size."""
        columns = self.selection.gene_index[genes]
        summary_values = self.bytes_per_gene * len(columns) // 8
        values = min(max(SMALL_BLOCK, 4 * summary_values), LARGE_BLOCK)
        density = piece.size / (piece.shape[0] * piece.shape[1])
        return int(values / max(density * (columns[-1] - columns[0] + 1), 1))

    def totals(
        self, piece: Piece, chunks: Iterable[slice], panels: list[slice], origin: tuple[int, int] = (0, 0)
    ) -> list[Summary]:
        """Sum the summaries of consecutive panels over chunks of cells."""
        totals: list[Summary] = []
        for cells in stoppable(chunks):
            parts = (self.summarise(block, cells) for block in self.selection.blocks(piece, cells, panels, origin))
            totals = list(map(accumulate, totals, parts) if totals else parts)
        return totals


@dataclass(frozen=True)
class GeneFit[R]:
    """A function of all cells, for one panel of genes at a time; see `Expression.map_panels`."""

    selection: Selection
    fit: Callable[[sp.csr_array, slice], R]
    panels: list[slice]


class Matrix(Protocol):
    """A cells-by-genes matrix that can be worked through in bounded memory."""

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and genes."""

    def scan[T](self, visit: Visit[T], description: str) -> Iterator[tuple[slice, slice, T]]:
        """Yield (cells, columns, ``visit(values, cells, columns)``) for rectangles that cover the matrix.

        The values are as stored, as sorted CSR of any number type, and are only to be read.
        """

    def reduce[R](self, job: Reduction[R], description: str) -> list[R]:
        """Return the results of consecutive panels."""

    def map_genes[R](self, job: GeneFit[R], description: str) -> list[R]:
        """Return the results of consecutive panels."""
