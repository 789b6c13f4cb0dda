"""The sums over a sample's cells that a pass over the matrix makes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, renumber
from variode._jit import kernel
from variode._spatial.sample import Sample


@dataclass
class SomeRows:
    """An array of `height` rows that are zero, except for the ascending `rows`.

    Cells are mostly stored near their neighbours, so a chunk of them touches few tiles. Sums over all tiles would
    outweigh the chunk.
    """

    height: int
    rows: Indices
    values: Floats

    def whole(self) -> Floats:
        """Return the array."""
        return self._at(np.arange(self.height))

    def __add__(self, other: "SomeRows") -> "SomeRows":
        rows = np.union1d(self.rows, other.rows)
        total = SomeRows(self.height, rows, self.values.copy() if len(rows) == len(self.rows) else self._at(rows))
        total._include(other)
        return total

    def __iadd__(self, other: "SomeRows") -> Self:
        # A running total would otherwise grow, and be copied, with every chunk.
        self.rows, self.values = np.arange(self.height), self.whole()
        self._include(other)
        return self

    def __sizeof__(self) -> int:  # for dask's scheduler
        return self.values.nbytes

    def _at(self, rows: Indices) -> Floats:
        if len(rows) == len(self.rows):
            return self.values
        values = np.zeros((len(rows), self.values.shape[1]))
        values[rows.searchsorted(self.rows)] = self.values
        return values

    def _include(self, other: "SomeRows") -> None:
        positions = slice(None) if len(other.rows) == len(self.rows) else self.rows.searchsorted(other.rows)
        self.values[positions] += other.values


class Sums(NamedTuple):
    """Sums over cells, with genes on the last axis.

    `values` adds y over each group, and `detected` counts the y above zero for each label. `squares` adds
    y² / weight over all cells, and `scaled` adds y / weight.
    """

    values: SomeRows
    detected: Floats
    squares: Floats
    scaled: Floats


class Summer:
    """Adds up blocks over the `groups` and the labels of a sample's cells.

    With `log_scale`, a factor per cell, y is log1p(factor × stored value).
    """

    def __init__(self, sample: Sample, groups: Indices, weights: Floats, *, log_scale: Floats | None = None) -> None:
        self.log_scale = log_scale
        self.cells, self.groups, self.labels = (a.astype(np.int32) for a in (sample.cells, groups, sample.labels))
        self.inverse_weights = 1 / weights
        self.n_groups, self.n_labels = int(groups.max()) + 1, sample.n_labels

    @property
    def bytes_per_gene(self) -> int:
        """The size of one gene's sums."""
        return 8 * (self.n_groups + self.n_labels + 2)

    def __call__(self, block: sp.csr_array, rows: slice) -> Sums:
        """Sum the block that holds `rows` of the matrix."""
        in_block = slice(*self.cells.searchsorted(np.array([rows.start, rows.stop], dtype=np.int32)))
        local = self.cells[in_block] - np.int32(rows.start)
        if self.log_scale is not None:
            block = block if len(local) == block.shape[0] else block[local]
            data = np.repeat(self.log_scale[in_block], np.diff(block.indptr))
            data *= block.data
            stored, local = np.log1p(data, out=data), np.arange(len(local), dtype=np.int32)
        else:
            stored = block.data
        touched, groups = renumber(self.groups[in_block])
        values, detected = (np.zeros((size, block.shape[1])) for size in (len(touched), self.n_labels))
        squares, scaled = np.zeros((2, block.shape[1]))
        # Copies, since arrays that reach a dask worker are read-only and would be compiled for anew.
        per_cell = (np.array(array[in_block]) for array in (self.labels, self.inverse_weights))
        _scatter(block.indptr, block.indices, stored, local, groups, *per_cell, values, detected, squares, scaled)
        return Sums(SomeRows(self.n_groups, touched, values), detected, squares, scaled)


@kernel
def _scatter(
    indptr: Indices,
    indices: Indices,
    data: Floats,
    rows: Indices,
    groups: Indices,
    labels: Indices,
    inverse_weights: Floats,
    values: Floats,
    detected: Floats,
    squares: Floats,
    scaled: Floats,
) -> None:
    for cell in range(len(rows)):
        total, seen, inverse = values[groups[cell]], detected[labels[cell]], inverse_weights[cell]
        # Unsigned indices spare the checks for negative ones.
        for entry in range(np.uint32(indptr[rows[cell]]), np.uint32(indptr[rows[cell] + 1])):
            gene, value = np.uint32(indices[entry]), data[entry]
            total[gene] += value
            seen[gene] += 1
            squares[gene] += value * value * inverse
            scaled[gene] += value * inverse
