"""A dask array, worked through by the workers of a `dask.distributed` client.

Everything is a node of a task graph, the job included: each worker fetches it once, and the scheduler can rebuild
whatever a lost worker held.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any
from uuid import uuid4

import dask
from dask.delayed import delayed
from numpy.typing import NDArray

from variode._arrays import spans
from variode._matrix.grid import ChunkGrid, Stripe
from variode._matrix.jobs import GeneFit, Reduction, Summary, Visit, add
from variode._matrix.slabs import Slab, fit_panel, pack_panel, scan_slab, stack, summarise_panel
from variode._parallel import Workers

_SUMMANDS = 4  # partial sums that one task adds, and so holds at once


@dataclass(frozen=True)
class ClusterMatrix:
    """The `Matrix` for dask arrays under a client. `chunks` holds the delayed chunks of `grid`."""

    grid: ChunkGrid
    chunks: NDArray[Any]
    client: Any
    workers: Workers

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and genes."""
        return self.grid.shape

    def scan[T](self, visit: Visit[T], description: str) -> Iterator[tuple[slice, slice, T]]:
        """Visit every slab."""
        slabs, shared = self.grid.all_slabs(), _node(visit)
        scans = [self._on_slab(scan_slab, slab, shared) for slab in slabs]
        return self.grid.note_sizes(slabs, self._compute(scans, description))

    def reduce[R](self, job: Reduction[R], description: str) -> list[R]:
        """Sum the slabs' summaries in a tree; only they and the results travel."""
        shared = _node(job)
        results: dict[int, R] = {}
        for stripes in self.grid.passes(job):
            finished = {}
            for stripe in stripes:
                parts = self._on_stripe(summarise_panel, shared, stripe)
                while len(parts) > 1:
                    parts = [delayed(_add_panels)(*parts[few]) for few in spans(len(parts), _SUMMANDS)]
                for panel, genes in enumerate(stripe.panels):
                    finished[genes.start] = delayed(_finish)(shared, parts[0][panel], genes)
            results |= dict(zip(finished, self._compute(list(finished.values()), description), strict=True))
        return [results[start] for start in sorted(results)]

    def map_genes[R](self, job: GeneFit[R], description: str) -> list[R]:
        """Exchange the slabs' parts of each panel between the workers, then fit the panels."""
        shared, fits = _node(job), []
        for stripe in self.grid.regrouping(job):
            parts = self._on_stripe(pack_panel, shared, stripe)
            for panel, genes in enumerate(stripe.panels):
                fits.append(delayed(fit_panel)(shared, genes, [part[panel] for part in parts]))
        return list(self._compute(fits, description))

    def _on_stripe(self, work: Callable[..., Any], job: Any, stripe: Stripe) -> list[Any]:
        return [self._on_slab(_each_panel, slab, work, job, stripe.panels) for slab in stripe.slabs]

    def _on_slab(self, work: Callable[..., Any], slab: Slab, *arguments: Any) -> Any:
        return delayed(work)(*arguments, slab, [self.chunks[chunk] for chunk in slab.chunks])

    def _compute(self, tasks: list[Any], description: str) -> Iterator[Any]:
        # The job makes the graph large on purpose: scattered data would be lost with the workers that hold it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
            futures = self.client.compute(tasks, optimize_graph=False)
        try:
            with self.workers.progress(len(futures), description) as bar:
                for future in futures:
                    yield future.result()
                    bar.update()
        finally:
            self.client.cancel(futures)


def _node(job: Any) -> Any:
    return delayed(job, name=f"variode-job-{uuid4().hex}", traverse=False)


def _each_panel[T](work: Callable[..., T], job: Any, panels: list[slice], slab: Slab, chunks: list[Any]) -> list[T]:
    piece = stack(chunks)
    return [work(job, genes, slab, piece) for genes in panels]


def _add_panels(*slabs: list[Summary]) -> list[Summary]:
    return [reduce(add, panel) for panel in zip(*slabs, strict=True)]


def _finish[R](job: Reduction[R], sums: Summary, genes: slice) -> R:
    return job.finish(sums, genes)
