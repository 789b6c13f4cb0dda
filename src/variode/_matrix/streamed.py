"""A matrix on disk, streamed slab by slab through this process's threads."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from variode._matrix.grid import ChunkGrid, Stripe
from variode._matrix.jobs import GeneFit, Reduction, Visit, accumulate
from variode._matrix.slabs import Slab, fit_panel, pack_panel, scan_slab, stack, summarise_panel
from variode._parallel import Workers


@dataclass(frozen=True)
class StreamedMatrix:
    """The `Matrix` for backed files and local dask arrays. ``read(row, column)`` loads one chunk of `grid`."""

    grid: ChunkGrid
    read: Callable[[int, int], Any]
    workers: Workers

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and genes."""
        return self.grid.shape

    def scan[T](self, visit: Visit[T], description: str) -> Iterator[tuple[slice, slice, T]]:
        """Visit every slab."""
        slabs = self.grid.all_slabs()
        scans = self.workers.stream(lambda t: scan_slab(visit, t, self._load(t)), slabs, len(slabs), description)
        return self.grid.note_sizes(slabs, scans)

    def reduce[R](self, job: Reduction[R], description: str) -> list[R]:
        """Add each panel's summaries in the slabs' order, holding the sums of one stripe at a time."""
        stripes = [stripe for stripes in self.grid.passes(job) for stripe in stripes]
        stripes.sort(key=lambda stripe: stripe.panels[0].start)
        results = []
        with self._parts(partial(summarise_panel, job), stripes, description) as parts:
            for stripe in stripes:
                sums = list(islice(parts, len(stripe.panels)))
                for _, panel in product(stripe.slabs[1:], range(len(sums))):
                    sums[panel] = accumulate(sums[panel], next(parts))
                results += self.workers.map(lambda pair: job.finish(*pair), zip(sums, stripe.panels, strict=True))
                sums.clear()
        return results

    def map_genes[R](self, job: GeneFit[R], description: str) -> list[R]:
        """Regroup the data into a temporary file per panel, then fit each file."""
        stripes = self.grid.regrouping(job)
        with _naming_tmpdir():
            scratch = TemporaryDirectory(prefix="variode-", ignore_cleanup_errors=True)
        with scratch as folder:
            with self._parts(partial(pack_panel, job), stripes, "Regrouping by gene") as parts:
                for stripe in stripes:
                    for _, genes in product(stripe.slabs, stripe.panels):
                        part = next(parts)
                        with _naming_tmpdir(), Path(folder, str(genes.start)).open("ab") as file:
                            pickle.dump(part, file, pickle.HIGHEST_PROTOCOL)

            def fit(task: tuple[slice, int]) -> R:
                genes, n_parts = task
                with Path(folder, str(genes.start)).open("rb") as file:
                    return fit_panel(job, genes, [pickle.load(file) for _ in range(n_parts)])

            tasks = [(genes, len(stripe.slabs)) for stripe in stripes for genes in stripe.panels]
            return self.workers.map(fit, tasks, description)

    @contextmanager
    def _parts[T](self, work: Callable[..., T], stripes: list[Stripe], description: str) -> Iterator[Iterator[T]]:
        """Give ``work(genes, slab, piece)`` for each stripe, slab and panel in turn, while later slabs are read."""
        reads = [(slab, stripe.panels) for stripe in stripes for slab in stripe.slabs]
        ahead = self.workers.n_threads
        pieces = self.workers.stream(lambda read: stack(self._load(read[0])), reads, len(reads), ahead=ahead)
        tasks = ((genes, slab, piece) for (slab, panels), piece in zip(reads, pieces, strict=True) for genes in panels)
        parts = self.workers.stream(lambda task: work(*task), tasks, sum(len(p) for _, p in reads), description)
        with closing(pieces), closing(parts):
            yield parts

    def _load(self, slab: Slab) -> list[Any]:
        return [self.read(*chunk) for chunk in slab.chunks]


@contextmanager
def _naming_tmpdir() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not write the temporary files that regroup the matrix by gene ({error.strerror}). They take up to "
            "four bytes per stored count. Set TMPDIR to a folder with that much room before you start Python.",
        ) from error
