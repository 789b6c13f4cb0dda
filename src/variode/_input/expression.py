"""The checked counts of one call, and the two ways in which the numerics work through them.

A *block* is a canonical :class:`scipy.sparse.csr_array` of cells by tested genes: sorted, without duplicates or
explicit zeros, with float64 data and int32 indices in writable contiguous arrays of its own. Its rows are all rows of
`obs` in its range, used or not. Slices of genes count along `Expression.gene_index`.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from variode._arrays import runs, spans
from variode._input import depth as depths
from variode._input.recovery import recover_counts
from variode._input.survey import survey_matrix
from variode._input.table import read_mask
from variode._input.values import check_gene_names, not_counts_error, stored_values
from variode._matrix.blocks import Selection, Unlog
from variode._matrix.containers import open_matrix
from variode._matrix.jobs import LARGE_BLOCK, GeneFit, GeneResults, Matrix, Reduction, Summary
from variode._parallel import Workers

logger = logging.getLogger("variode")

# Dropping rare genes or control probes after the totals were recorded still leaves the whole cell.
_WHOLE_CELL_SHARE = 0.9


@dataclass(frozen=True)
class Expression:
    """Counts that are ready to test.

    Attributes
    ----------
    gene_index, genes
        Ascending positions in `var`, and names, of the genes to test.
    depth, depth_source
        Each cell's exposure, finite and non-negative, and where it came from.
    used
        The cells inside `mask_obs` that have depth.
    is_counts
        Whether blocks hold counts, stored or recovered, rather than other non-negative values.
    gene_totals
        Sums over the used cells, for every gene of `var`.
    whole_cell
        Whether the depth is the default one and the matrix holds that whole total.
    """

    gene_index: NDArray[np.intp]
    depth: NDArray[np.float64]
    depth_source: str
    used: NDArray[np.bool_]
    is_counts: bool
    gene_totals: NDArray[np.float64]
    whole_cell: bool
    var_names: pd.Index
    matrix: Matrix
    unlog: Unlog | None

    @property
    def n_cells(self) -> int:
        """The number of rows of `obs`."""
        return len(self.depth)

    @property
    def genes(self) -> pd.Index:
        return self.var_names[self.gene_index]

    def reduce(
        self,
        summarise: Callable[[sp.csr_array, slice], Summary],
        finish: Callable[[Summary, slice], GeneResults],
        *,
        bytes_per_gene: int,
        panel: int = 256,
        description: str,
    ) -> GeneResults:
        """Like :meth:`reduce_panels`, for named arrays with genes on the first axis, which are concatenated."""
        return _concatenate(
            self.reduce_panels(summarise, finish, bytes_per_gene=bytes_per_gene, panel=panel, description=description)
        )

    def reduce_panels[R](
        self,
        summarise: Callable[[sp.csr_array, slice], Summary],
        finish: Callable[[Summary, slice], R],
        *,
        bytes_per_gene: int,
        panel: int = 256,
        description: str,
    ) -> list[R]:
        """Sum summaries over chunks of cells, and turn the sums into the results of consecutive panels of genes.

        Parameters
        ----------
        summarise
            ``summarise(block, cells)`` returns a tuple of new arrays, dense or sparse, that add over chunks of cells.
            A block has at most `panel` genes.
        finish
            ``finish(sums, genes)`` returns those genes' results.
        bytes_per_gene
            Size of one gene's summaries; it sets how many genes share a pass over stored data.
        panel
            The most genes in one call.
        description
            Label of the progress bar.
        """
        job = Reduction(Selection(self.gene_index, self.unlog), summarise, finish, int(bytes_per_gene), panel)
        return self.matrix.reduce(job, description)

    def map_genes(
        self, fit: Callable[[sp.csr_array, slice], GeneResults], *, panel: int = 256, description: str
    ) -> GeneResults:
        """Like :meth:`map_panels`, for named arrays with genes on the first axis, which are concatenated."""
        return _concatenate(self.map_panels(fit, panel=panel, description=description))

    def map_panels[R](self, fit: Callable[[sp.csr_array, slice], R], *, panel: int = 256, description: str) -> list[R]:
        """Return ``fit(block, genes)`` for blocks of all cells and at most `panel` genes, fewer if large."""
        # A gene has no more stored values than counts, nor than cells.
        totals = self.gene_totals[self.gene_index] * self.n_cells / self.used.sum()
        sizes = np.minimum(totals, self.n_cells) if self.is_counts else np.full(len(totals), self.n_cells)
        panels = [genes for run in runs(sizes, LARGE_BLOCK) for genes in spans(run.stop, panel, run.start)]
        job = GeneFit(Selection(self.gene_index, self.unlog), fit, panels)
        return self.matrix.map_genes(job, description)

    def balanced_depth(self) -> tuple[NDArray[np.float64], tuple[str, ...]]:
        """Return the depth without the few genes that dominate it, and their names.

        Unless `whole_cell`, that is `depth` itself. A cell that has only such genes keeps half a count of depth.
        """
        dominant = depths.dominant_genes(self.gene_totals)
        if not (self.whole_cell and dominant.any()):
            return self.depth, ()
        remainder = self.depth - depths.sum_genes(self.matrix, dominant, self.unlog)
        return np.maximum(remainder, np.minimum(self.depth, 0.5)), tuple(self.var_names[dominant])


def read_expression(
    adata: AnnData,
    *,
    layer: str | None,
    library_size: str | None,
    mask_obs: str | ArrayLike | None,
    mask_var: str | ArrayLike | None,
    need_counts: bool,
    workers: Workers,
) -> Expression:
    """Check `X` or `layer` in one pass and settle each cell's depth.

    Log-normalised counts are recovered, at the cost of two more passes. Other non-negative values are an error if
    `need_counts`, and otherwise pass as they are.
    """
    values = stored_values(adata, layer)
    check_gene_names(adata)
    wanted = read_mask(adata, mask_obs, axis="obs")
    gene_index = np.flatnonzero(read_mask(adata, mask_var, axis="var"))
    given = None if library_size is None else depths.given_depth(adata, library_size, wanted)
    counted = wanted if given is None else wanted & (given > 0)

    matrix = open_matrix(values, workers)
    survey, recovery = survey_matrix(matrix, counted), None
    if survey.has_negative or not survey.is_finite:
        raise not_counts_error(adata, layer, survey)
    if survey.has_fraction:
        totals = [*depths.recorded_totals(adata, layer).values(), *([] if given is None else [given])]
        recovery = recover_counts(matrix, adata.uns.get("log1p", {}).get("base"), totals)
        if recovery is not None:
            logger.info("Recovered the counts from log-normalised values.")
            survey = survey_matrix(matrix, counted, recovery.unlog)
        elif need_counts:
            raise not_counts_error(adata, layer, survey)

    if given is not None:
        depth, source = given, f"obs[{library_size!r}]"
    elif survey.is_counts:
        depth, source = depths.default_depth(adata, layer, survey.row_sums, recovery.depth if recovery else None)
    else:
        depth, source = survey.row_sums, depths.ROW_SUMS
    used = wanted & (depth > 0)
    if not used.any():
        raise ValueError(f"No cell has any depth in {source}. Check layer=, library_size= and mask_obs=.")
    if n_empty := (wanted & ~used).sum():
        logger.info("%d cells have no depth and take no part.", n_empty)
    holds_whole_total = survey.row_sums[used].sum() >= _WHOLE_CELL_SHARE * depth[used].sum()
    return Expression(
        gene_index=gene_index,
        depth=depth,
        depth_source=source,
        used=used,
        is_counts=survey.is_counts,
        gene_totals=survey.gene_totals,
        whole_cell=bool(given is None and survey.is_counts and holds_whole_total),
        var_names=adata.var_names,
        matrix=matrix,
        unlog=recovery.unlog if recovery else None,
    )


def _concatenate(panels: list[GeneResults]) -> GeneResults:
    return {name: np.concatenate([panel[name] for panel in panels]) for name in panels[0]}
