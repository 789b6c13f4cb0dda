"""Plans the passes over a stored matrix: which chunks are read together, and which genes share a pass."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from variode._arrays import between, runs, spans
from variode._matrix.blocks import Selection
from variode._matrix.jobs import LARGE_BLOCK, SMALL_BLOCK, SUMMARY_BYTES, TASKS_WANTED, GeneFit, Reduction
from variode._matrix.slabs import Slab


def slab_size(n_values: int) -> int:
    """Return how many stored values to read at a time from a matrix that has `n_values`."""
    return int(min(max(n_values // TASKS_WANTED, SMALL_BLOCK), LARGE_BLOCK // 2))  # several are held at once


@dataclass(frozen=True)
class Stripe:
    """Panels of genes that are worked on together, and the slabs that hold them, from top to bottom."""

    panels: list[slice]
    slabs: list[Slab]


class ChunkGrid:
    """The chunks of a stored matrix. Their sizes are taken to be dense until a scan has counted their values."""

    def __init__(self, rows: list[slice], columns: list[slice]) -> None:
        self.rows, self.columns = rows, columns
        self.shape = rows[-1].stop, columns[-1].stop
        heights, widths = ([span.stop - span.start for span in axis] for axis in (rows, columns))
        self._sizes = np.outer(heights, widths)

    def all_slabs(self) -> list[Slab]:
        """Cover the matrix with slabs."""
        return [slab for column in range(len(self.columns)) for slab in self._slabs(column)]

    def note_sizes[T](self, slabs: list[Slab], scans: Iterable[tuple[list[int], list[T]]]) -> Iterator[T]:
        """Yield what `scan_slab` found in each slab, keeping the chunks' sizes for later plans."""
        for slab, (sizes, found) in zip(slabs, scans, strict=True):
            self._sizes[*np.transpose(slab.chunks)] = sizes
            yield from found

    def passes(self, job: Reduction[Any]) -> list[list[Stripe]]:
        """Return the stripes of each pass. No chunk is in two stripes of one pass."""
        panels_per_pass = SUMMARY_BYTES // max(job.bytes_per_gene * job.panel, 1)
        passes: dict[int, list[Stripe]] = {}
        for genes, slabs in self._tested_columns(job.selection):
            panels = spans(genes.stop, job.panel, genes.start)
            for number, chosen in enumerate(spans(len(panels), panels_per_pass)):
                passes.setdefault(number, []).append(Stripe(panels[chosen], slabs))
        return list(passes.values())

    def regrouping(self, job: GeneFit[Any]) -> list[Stripe]:
        """Return the job's panels, in order, split where they would straddle two columns of chunks."""
        starts = np.array([genes.start for genes in job.panels])
        return [
            Stripe(between([genes.start, *starts[(starts > genes.start) & (starts < genes.stop)], genes.stop]), slabs)
            for genes, slabs in self._tested_columns(job.selection)
        ]

    def _tested_columns(self, selection: Selection) -> Iterator[tuple[slice, list[Slab]]]:
        for column, span in enumerate(self.columns):
            start, stop = np.searchsorted(selection.gene_index, [span.start, span.stop]).tolist()
            if stop > start:
                yield slice(start, stop), self._slabs(column)

    def _slabs(self, column: int) -> list[Slab]:
        # Small chunks are merged, since every slab costs a task and a summary of its own.
        return [
            Slab(
                cells=slice(self.rows[run.start].start, self.rows[run.stop - 1].stop),
                columns=self.columns[column],
                chunks=tuple((row, column) for row in range(run.start, run.stop)),
            )
            for run in runs(self._sizes[:, column], slab_size(self._sizes.sum()))
        ]
