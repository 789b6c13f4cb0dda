"""A matrix in memory, worked through panel by panel on threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from variode._arrays import spans
from variode._matrix.blocks import Piece, borrow, rectangles
from variode._matrix.jobs import (
    LARGE_BLOCK,
    SMALL_BLOCK,
    SUMMARY_BYTES,
    TASKS_WANTED,
    GeneFit,
    Reduction,
    Summary,
    Visit,
    accumulate,
)
from variode._parallel import Workers, stoppable

#: Finding a panel in a row costs as much as copying this many values, so emptier panels are cut out together.
_ROW_COST = 16


@dataclass(frozen=True)
class MemoryMatrix:
    """The `Matrix` for numpy and scipy arrays."""

    piece: Piece
    workers: Workers

    @property
    def shape(self) -> tuple[int, int]:
        return self.piece.shape[0], self.piece.shape[1]

    def scan[T](self, visit: Visit[T], description: str) -> Iterator[tuple[slice, slice, T]]:
        def run(where: tuple[slice, slice]) -> tuple[slice, slice, T]:
            return *where, visit(borrow(self.piece, *where), *where)

        parts = rectangles(self.piece, SMALL_BLOCK)
        return self.workers.stream(run, parts, len(parts), description)

    def reduce[R](self, job: Reduction[R], description: str) -> list[R]:
        n_genes = len(job.selection.gene_index)
        panels = spans(n_genes, job.panel)
        chunks = [spans(self.shape[0], job.rows_per_block(self.piece, genes)) for genes in panels]
        # With few panels, each one's chunks are shared out among lanes whose sums are added afterwards.
        affordable = SUMMARY_BYTES // max(job.bytes_per_gene * n_genes, 1)
        n_lanes = min(TASKS_WANTED // len(panels), affordable, *map(len, chunks))
        if n_lanes <= 1:

            def run(stripe: slice) -> list[R]:
                totals = job.totals(self.piece, chunks[stripe.start], panels[stripe])
                return [job.finish(*pair) for pair in stoppable(zip(totals, panels[stripe], strict=True))]

            stripes = spans(len(panels), self._panels_per_stripe(job, chunks))
            return [result for results in self.workers.map(run, stripes, description) for result in results]

        def run_lane(task: int) -> Summary:
            lane, panel = divmod(task, len(panels))
            return job.totals(self.piece, chunks[panel][lane::n_lanes], [panels[panel]])[0]

        sums = self.workers.map(run_lane, range(n_lanes * len(panels)), description)
        return self.workers.map(
            lambda panel: job.finish(reduce(accumulate, sums[panel :: len(panels)]), panels[panel]),
            range(len(panels)),
            description,
        )

    def _panels_per_stripe(self, job: Reduction[Any], chunks: list[list[slice]]) -> int:
        """Return how many panels to cut out at once. They keep their chunks, so this changes no digit."""
        if (
            isinstance(self.piece, np.ndarray)
            or self.piece.format != "csr"
            or any(rows != chunks[0] for rows in chunks)
        ):
            return 1
        per_panel = max(self.piece.size * job.panel / self.shape[1], 1)
        wanted = _ROW_COST * self.shape[0] / per_panel
        held = max(per_panel / len(chunks[0]), chunks[0][0].stop / 3, job.panel * job.bytes_per_gene / 8)
        return int(max(min(wanted, LARGE_BLOCK / held, len(chunks) / (2 * self.workers.n_threads)), 1))

    def map_genes[R](self, job: GeneFit[R], description: str) -> list[R]:
        cells = slice(0, self.shape[0])
        return self.workers.map(
            lambda genes: job.fit(job.selection.block(self.piece, cells, genes), genes), job.panels, description
        )
