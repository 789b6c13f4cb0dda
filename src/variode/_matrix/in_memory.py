"""A matrix in memory, worked through panel by panel on threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from variode._arrays import spans
from variode._matrix.blocks import Piece, borrow, rectangles
from variode._matrix.jobs import (
    SMALL_BLOCK,
    SUMMARY_BYTES,
    TASKS_WANTED,
    GeneFit,
    Reduction,
    Summary,
    Visit,
    add,
)
from variode._parallel import Workers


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

            def run(panel: int) -> R:
                return job.finish(job.total(self.piece, chunks[panel], panels[panel]), panels[panel])

            return self.workers.map(run, range(len(panels)), description)

        def run_lane(task: int) -> Summary:
            lane, panel = divmod(task, len(panels))
            return job.total(self.piece, chunks[panel][lane::n_lanes], panels[panel])

        sums = self.workers.map(run_lane, range(n_lanes * len(panels)), description)
        return self.workers.map(
            lambda panel: job.finish(reduce(add, sums[panel :: len(panels)]), panels[panel]),
            range(len(panels)),
            description,
        )

    def map_genes[R](self, job: GeneFit[R], description: str) -> list[R]:
        cells = slice(0, self.shape[0])
        return self.workers.map(
            lambda genes: job.fit(job.selection.block(self.piece, cells, genes), genes), job.panels, description
        )
