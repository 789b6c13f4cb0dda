"""Run families of comparisons over a matrix, a batch of them in each pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from variode._arrays import Indices, runs
from variode._parallel import Workers, serial_blas
from variode._spatial.family import BetweenSamples, FamilyFitter, WithinSamples
from variode._spatial.models.protocol import Model
from variode._spatial.sample import Family
from variode._spatial.scores import FamilyScores
from variode._spatial.sums import Sums

_SAMPLES_PER_PASS = 64  # each holds 4 to 20 MB of factorisations
_NARROWEST_PANEL, _WIDEST_PANEL = 320, 2560  # genes; wide panels spare Python's overhead, and several keep threads busy
_CELLS_PER_GENE = 256  # with more cells than this for each gene of a panel, cutting their rows costs more than the fit
_PANEL_BYTES = 2**25  # of sums; a panel's temporary arrays are a few times that
# Sums this large are as long as the cells, so the matrix is better regrouped by gene than reduced by cell.
_REGROUP_BYTES = 2**19


class Response(Protocol):
    """The two ways to work through a matrix of counts or other values; see `Expression`."""

    @property
    def gene_index(self) -> Indices:
        """The genes to test."""

    def reduce_panels[R](
        self,
        summarise: Callable[[sp.csr_array, slice], tuple[Any, ...]],
        finish: Callable[[tuple[Any, ...], slice], R],
        *,
        bytes_per_gene: int,
        panel: int,
        description: str,
    ) -> R:
        """Add summaries over chunks of cells, then finish each panel of genes."""

    def map_panels[R](self, fit: Callable[[sp.csr_array, slice], R], *, panel: int, description: str) -> R:
        """Fit each panel of genes from all its cells."""


@dataclass(frozen=True)
class _Batch:
    fitters: Sequence[FamilyFitter]

    def summarise(self, block: sp.csr_array, rows: slice) -> tuple[Any, ...]:
        return tuple(array for fitter in self.fitters for summer in fitter.summers for array in summer(block, rows))

    def finish(self, arrays: tuple[Any, ...], genes: slice) -> tuple[FamilyScores, ...]:
        size = len(Sums._fields)
        sums = (Sums(*arrays[start : start + size]) for start in range(0, len(arrays), size))
        return tuple(fitter.fit([next(sums) for _ in fitter.summers]) for fitter in self.fitters)

    def fit(self, block: sp.csr_array, genes: slice) -> tuple[FamilyScores, ...]:
        return self.finish(self.summarise(block, slice(0, block.shape[0])), genes)

    def run(self, response: Response, description: str) -> tuple[FamilyScores, ...]:
        sizes = [summer.bytes_per_gene for fitter in self.fitters for summer in fitter.summers]
        n_cells = sum(len(summer.cells) for fitter in self.fitters for summer in fitter.summers)
        # Scattered genes cost a walk over all the columns between them.
        wanted = max(int(np.ptp(response.gene_index) + 1) // 8, n_cells // _CELLS_PER_GENE)
        panel = np.clip(wanted, _NARROWEST_PANEL, _WIDEST_PANEL)
        panel = int(np.clip(_PANEL_BYTES // sum(sizes), 16, panel))
        if max(sizes) > _REGROUP_BYTES:
            return response.map_panels(self.fit, panel=panel, description=description)
        return response.reduce_panels(
            self.summarise, self.finish, bytes_per_gene=sum(sizes), panel=panel, description=description
        )


def fit_families[F](tasks: Sequence[tuple[Family, Response]], model: Model[F], workers: Workers) -> list[FamilyScores]:
    """Return each family's scores for the genes of its response. Consecutive families of one response share a pass."""
    fits: list[FamilyScores] = []
    batches = runs(np.array([len(family.samples) for family, _ in tasks]), _SAMPLES_PER_PASS)
    for number, batch in enumerate(batches, 1):
        families, responses = zip(*tasks[batch], strict=True)
        description = "Testing genes" + f" ({number} of {len(batches)})" * (len(batches) > 1)
        fitters = zip(_prepare(families, model, workers), responses, strict=True)
        for _, pairs in groupby(fitters, key=lambda pair: id(pair[1])):
            sharing, same = zip(*pairs, strict=True)
            fits += _Batch(sharing).run(same[0], description)
    return fits


def _prepare[F](families: Sequence[Family], model: Model[F], workers: Workers) -> list[FamilyFitter]:
    samples = [sample for family in families if not family.between_samples for sample in family.samples]
    # A single sample runs its steps on all threads. Several samples take one thread each.
    with serial_blas():
        prepared = iter(
            [model.in_tissue(samples[0], workers.map)]
            if len(samples) == 1
            else workers.map(lambda sample: model.in_tissue(sample, workers.map), samples, "Factorising")
        )
    return [
        BetweenSamples(family, model)
        if family.between_samples
        else WithinSamples(family, model, [next(prepared) for _ in family.samples])
        for family in families
    ]
