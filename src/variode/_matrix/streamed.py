"""A matrix on disk, streamed tile by tile through this process's threads."""

import pickle
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from variode._matrix.grid import Grid, Stripe
from variode._matrix.jobs import GeneFit, GeneResults, Reduction, Visit
from variode._matrix.tiles import Tile, add_panels, fit_panel, scan_tile, split_tile, summarise_tile
from variode._parallel import Workers


@dataclass(frozen=True)
class StreamedMatrix:
    """The `Matrix` for backed files and local dask arrays. ``read(row, column)`` loads one chunk of `grid`."""

    grid: Grid
    read: Callable[[int, int], Any]
    workers: Workers

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and genes."""
        return self.grid.shape

    def scan[T](self, visit: Visit[T], description: str) -> Iterator[tuple[slice, slice, T]]:
        """Visit every tile."""
        tiles = self.grid.all_tiles()
        scans = self.workers.stream(lambda tile: scan_tile(visit, tile, self._load(tile)), tiles, description)
        return self.grid.note_sizes(tiles, scans)

    def reduce(self, job: Reduction, description: str) -> list[GeneResults]:
        """Sum each stripe's tiles in order, finishing one stripe before the next is held."""
        stripes = [stripe for stripes in self.grid.passes(job) for stripe in stripes]
        stripes.sort(key=lambda stripe: stripe.panels[0].start)
        results = []
        with self._each_tile(partial(summarise_tile, job), stripes, description) as parts:
            for stripe in stripes:
                sums = reduce(add_panels, islice(parts, len(stripe.tiles)))
                results += self.workers.map(lambda pair: job.finish(*pair), zip(sums, stripe.panels, strict=True))
                del sums
        return results

    def map_genes(self, job: GeneFit, description: str) -> list[GeneResults]:
        """Regroup the data into a temporary file per panel, then fit each file."""
        stripes = self.grid.regrouping(job)
        panels_of_tiles = (stripe.panels for stripe in stripes for _ in stripe.tiles)
        with (
            TemporaryDirectory(prefix="variode-", ignore_cleanup_errors=True) as folder,
            self._each_tile(partial(split_tile, job), stripes, "Regrouping by gene") as parts,
        ):
            for panels, packed in zip(panels_of_tiles, parts, strict=True):
                for genes, part in zip(panels, packed, strict=True):
                    with Path(folder, str(genes.start)).open("ab") as file:
                        pickle.dump(part, file, pickle.HIGHEST_PROTOCOL)

            def fit(task: tuple[slice, int]) -> GeneResults:
                genes, n_parts = task
                with Path(folder, str(genes.start)).open("rb") as file:
                    return fit_panel(job, genes, [pickle.load(file) for _ in range(n_parts)])

            tasks = [(genes, len(stripe.tiles)) for stripe in stripes for genes in stripe.panels]
            return self.workers.map(fit, tasks, description)

    def _each_tile[T](self, work: Callable[..., T], stripes: list[Stripe], description: str) -> closing[Generator[T]]:
        tasks = [(stripe.panels, tile) for stripe in stripes for tile in stripe.tiles]
        return closing(self.workers.stream(lambda task: work(*task, self._load(task[1])), tasks, description))

    def _load(self, tile: Tile) -> list[Any]:
        return [self.read(*chunk) for chunk in tile.chunks]
