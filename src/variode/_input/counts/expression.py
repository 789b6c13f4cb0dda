"""The checked counts of one call, and the two ways in which the numerics work through them.

A *block* is a canonical :class:`scipy.sparse.csr_array` of cells by tested genes: sorted, without duplicates or
explicit zeros, with float64 data and int32 indices in writable contiguous arrays that it owns. Its rows are all rows of
`obs` in its range, used or not. Slices of genes count along `Expression.gene_index`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._arrays import Floats, Indices, Mask, runs, spans
from variode._input.columns.labels import Labels
from variode._input.counts.background import Background, read_background
from variode._input.counts.depth import ROW_SUMS, default_depth, fixed_depth, given_depth, signal_depth
from variode._input.counts.scans import CountMatrix
from variode._input.counts.survey import Survey, survey_matrix
from variode._input.counts.values import check_gene_names, not_counts_error, stored_values
from variode._input.recognition.recovery import recover_counts
from variode._input.recognition.values import are_logged
from variode._input.table import read_mask
from variode._matrix.blocks import Selection
from variode._matrix.containers import open_matrix
from variode._matrix.jobs import LARGE_BLOCK, GeneFit, Reduction, Summary
from variode._notes import note, note_left_out
from variode._parallel import Workers
from variode._trees import join_genes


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
        Whether blocks are on the scale of counts, to be set against depth, rather than logarithms or scores.
    gene_totals
        Sums over the used cells, for every gene of `var`.
    whole_cell
        Whether the depth is the sum of counts in the matrix.
    depth_genes
        The genes of `var` from which `steady_depth` may be made; none if `depth` must be used as it is.
    background
        The unspecific counts that `matrix` evens out, if any.
    survey
        The sums from the pass that checked the matrix; `None` for scores.
    """

    gene_index: Indices
    depth: Floats
    depth_source: str
    used: Mask
    is_counts: bool
    gene_totals: Floats
    whole_cell: bool
    depth_genes: Mask
    var_names: pd.Index
    matrix: CountMatrix
    background: Background | None = None
    survey: Survey | None = None

    @property
    def n_cells(self) -> int:
        """The number of rows of `obs`."""
        return len(self.depth)

    @property
    def genes(self) -> pd.Index:
        return self.var_names[self.gene_index]

    def group_sums(self, groups: Indices, genes: Indices | None = None, scale: Floats | None = None) -> Floats:
        """Sum the counts, times each cell's `scale`, as (groups, genes); cells of group -1 are left out.

        `genes` are positions in `var`, by default those of the genes to test.
        """
        genes, scale = self.gene_index if genes is None else genes, np.ones(self.n_cells) if scale is None else scale
        surveyed = None if self.survey is None else self.survey.group_sums(genes, groups, scale)
        return self.matrix.group_sums(genes, groups, scale) if surveyed is None else surveyed

    def reduce_panels[R](
        self,
        summarise: Callable[[sp.csr_array, slice], Summary],
        finish: Callable[[Summary, slice], R],
        *,
        bytes_per_gene: int,
        panel: int = 256,
        description: str,
    ) -> R:
        """Sum summaries over chunks of cells, and turn the sums into results, a panel of genes at a time.

        Parameters
        ----------
        summarise
            ``summarise(block, cells)`` returns a tuple of new arrays, dense or sparse, that add over chunks of cells.
            A block has at most `panel` genes.
        finish
            ``finish(sums, genes)`` returns those genes' results: a tree of arrays, with genes on the last axis.
        bytes_per_gene
            Size of one gene's summaries; it sets how many genes share a pass over stored data.
        panel
            The most genes in one call.
        description
            Label of the progress bar.
        """
        job = Reduction(
            Selection(self.gene_index, self.matrix.to_counts), summarise, finish, int(bytes_per_gene), panel
        )
        return join_genes(self.matrix.stored.reduce(job, description))

    def map_panels[R](self, fit: Callable[[sp.csr_array, slice], R], *, panel: int = 256, description: str) -> R:
        """Join ``fit(block, genes)`` on its last axis, over blocks of all cells and at most `panel` genes."""
        # A gene has no more stored values than counts, nor than cells.
        totals = self.gene_totals[self.gene_index] * self.n_cells / self.used.sum()
        sizes = np.minimum(totals, self.n_cells) if self.is_counts else np.full(len(totals), self.n_cells)
        panels = [genes for run in runs(sizes, LARGE_BLOCK) for genes in spans(run.stop, panel, run.start)]
        job = GeneFit(Selection(self.gene_index, self.matrix.to_counts), fit, panels)
        return join_genes(self.matrix.stored.map_genes(job, description))


def read_expression(
    adata: AnnData,
    *,
    layer: str | None,
    library_size: str | None,
    mask_obs: str | ArrayLike | None,
    mask_var: str | ArrayLike | None,
    need_counts: bool,
    workers: Workers,
    sections: Labels | None = None,
    labels: Sequence[Indices] = (),
    known_depth: Floats | None = None,
    background: bool | str | None = False,
) -> Expression:
    """Check `X` or `layer` in one pass and settle each cell's depth.

    Normalised counts are recovered, at the cost of two more passes. Other fractions are an error if `need_counts`; if
    not, logarithms pass as they are, and expected counts as counts. Genes that one of the `sections` did not measure
    stay out of the default depth. A `known_depth`, as stored with a result, replaces both that and `library_size`.
    Sums over the combinations of `labels` are made in the same pass, which spares `Expression.group_sums` another.
    """
    values = stored_values(adata, layer)
    check_gene_names(adata)
    wanted = read_mask(adata, mask_obs, axis="obs")
    gene_index = np.flatnonzero(read_mask(adata, mask_var, axis="var"))
    depth = None if known_depth is None else fixed_depth(adata, known_depth, "the stored result")
    if depth is None and library_size is not None:
        depth = given_depth(adata, library_size, wanted)
    counted = wanted if depth is None else wanted & (depth.values > 0)
    section = np.where(counted, 0 if sections is None else sections.codes, -1)

    matrix = CountMatrix(open_matrix(values, workers))
    survey, recovery = survey_matrix(matrix, section, labels), None
    if survey.has_negative or not survey.is_finite:
        raise not_counts_error(adata, layer, survey, need_counts=need_counts)
    is_logged: bool | None = False
    if survey.has_fraction:
        if recovery := recover_counts(adata, layer, matrix.stored):
            note("The matrix is normalised, so the counts were recovered from it. To use stored counts, pass layer=.")
            matrix = CountMatrix(matrix.stored, recovery.unlog)
            survey = survey_matrix(matrix, section, labels)
        elif need_counts or (is_logged := are_logged(adata, layer, matrix.stored)) is None:
            raise not_counts_error(adata, layer, survey, need_counts=need_counts)

    unspecific = None if is_logged else read_background(adata, background, matrix, survey, section >= 0)
    if unspecific is not None:
        matrix = CountMatrix(matrix.stored, unspecific)
        survey = survey_matrix(matrix, section, labels)
        depth = depth or signal_depth(adata, matrix, survey)
    elif depth is None and not is_logged:
        depth = default_depth(adata, layer, matrix, survey, recovery.depth if recovery else None)
    depth = depth or fixed_depth(adata, survey.row_sums, ROW_SUMS)
    used = wanted & (depth.values > 0)
    if not used.any():
        raise ValueError(f"No cell has any depth in {depth.source}. Check layer=, library_size= and mask_obs=.")
    note_left_out(wanted & ~used, "any depth")
    return Expression(
        gene_index=gene_index,
        depth=depth.values,
        depth_source=depth.source,
        used=used,
        is_counts=not is_logged,
        gene_totals=survey.by_section.sum(axis=0),
        whole_cell=depth.is_row_sum,
        depth_genes=depth.genes,
        var_names=adata.var_names,
        matrix=matrix,
        background=unspecific,
        survey=survey,
    )
