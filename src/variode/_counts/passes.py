"""The per-gene work of one call, as picklable steps that the input layer runs over blocks of counts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, Mask, spans
from variode._counts.inference import PARAMETERS
from variode._counts.layout import Placement, Predictors, Run, lay_out, with_covariates
from variode._counts.models import describe, fit_models
from variode._counts.summary import CountSums, bytes_per_gene, observe, summarise
from variode._counts.zero_clusters import clustering
from variode._parallel import stoppable

_BATCH = 2**17  # genes times points in one array: enough to hide Python's overhead, and still in the cache
_PANEL_BYTES = 2**27  # of one task's sums; with many groups, narrower panels would leave mostly Python's overhead
_PANEL_POINTS = 2**21  # genes times the points of the largest run, which then takes a fraction of a second
# Cells with a count per covariate. With no more, the covariates single them out, and zeros pass for extra ones.
_TESTABLE_COUNTS = 2

type Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Analysis:
    """Fit every gene in every run. Results are arrays of runs by genes."""

    layouts: list[Placement]
    runs: list[tuple[int, int, Run]]  # layout, number within it, run

    @property
    def bytes_per_gene(self) -> int:
        """The size of one gene's sums."""
        return sum(map(bytes_per_gene, self.layouts))

    @property
    def panel(self) -> int:
        """How many genes to take at once: few enough to bound the memory, and to keep all threads busy."""
        n_points = max(len(run.points.offset) for *_, run in self.runs)
        return int(np.clip(min(_PANEL_BYTES // self.bytes_per_gene, _PANEL_POINTS // n_points), 4, 1024))

    def summarise(self, block: sp.csr_array, cells: slice) -> tuple[Any, ...]:
        """Sum a block of counts for every layout."""
        return tuple(part for layout in self.layouts for part in summarise(layout, block, cells))

    def finish(self, sums: tuple[Any, ...], genes: slice, by_gene: sp.csr_array | None = None) -> Columns:
        """Fit from the sums over all cells. Runs with covariates also need the counts, as genes by cells."""
        size = len(CountSums._fields)
        summaries = [CountSums(*sums[first : first + size]) for first in range(0, len(sums), size)]
        n_genes = summaries[0].small.shape[-1]
        results: Columns = {}
        for column, (layout, index, run) in stoppable(enumerate(self.runs)):
            for batch in spans(n_genes, _BATCH // len(run.points.offset)):
                summary = CountSums._make(part[..., batch] for part in summaries[layout])
                counts = None if by_gene is None or run.rows is None else by_gene[batch].toarray().take(run.rows, 1)
                for name, values in _fit_run(summary, index, run, counts).items():
                    if name not in results:
                        results[name] = np.empty((len(self.runs), n_genes), dtype=values.dtype)
                    results[name][column, batch] = values
        return results

    def fit_cells(self, block: sp.csr_array, genes: slice) -> Columns:
        """Fit the genes of a block that holds every cell."""
        return self.finish(self.summarise(block, slice(None)), genes, block.T.tocsr())


def plan(cells: Predictors, used: Mask, groups: Indices | None, shuffled: Indices | None) -> Analysis:
    """Order the runs: all `used` cells; the same without covariates, if there are any; groups; shuffled groups.

    Groups are numbered from 0 with no gaps, and -1 is none.
    """
    has_covariates = cells.covariates.shape[1] > 0
    placed, tissue = cells.unadjusted() if has_covariates else cells, np.where(used, 0, -1)
    divisions = [(placed, tissue), (placed, groups), (replace(placed, xy=None), shuffled)]
    layouts = [lay_out(some, run_of_row) for some, run_of_row in divisions if run_of_row is not None]
    runs = [
        (number, index, run)
        for number, layout in enumerate(layouts)
        for index, run in enumerate(with_covariates(layout, cells) if has_covariates else layout.runs)
    ]
    if has_covariates:
        runs.insert(1, (0, 0, layouts[0].runs[0]))
    elif cells.levels_are_covariate:
        layouts.append(lay_out(cells.unadjusted(), tissue))
        runs.insert(1, (len(layouts) - 1, 0, layouts[-1].runs[0]))
    return Analysis(layouts, runs)


def _fit_run(summary: CountSums, index: int, run: Run, counts: Floats | None) -> Columns:
    observed, columns = observe(summary, index, run, counts)
    fits = fit_models(run.points, observed)
    fitted = np.isfinite([fit.loglik for fit in fits.values()]).all(axis=0)
    for model, fit in fits.items():
        described, nonzero = describe(run.points, observed, fit)
        for name in ("loglik", "rate", *PARAMETERS[model], "mean", "variance", "zero_fraction"):
            columns[f"{name}_{model}"] = np.where(fitted, described[name], np.nan)
    # The last fit is ZINB: the negative binomial, plus whatever share of zeros may have fallen at random.
    z, skewness = clustering(run.tilings, nonzero, summary.in_tiles)
    converged = np.all([fit.converged for fit in fits.values()], axis=0)
    few_counts = observed.exceeding[:, 0] <= _TESTABLE_COUNTS * len(run.points.design)
    return columns | {"zero_clustering": z, "skewness": skewness, "converged": converged, "few_counts": few_counts}
