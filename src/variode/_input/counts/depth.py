"""Each cell's total depth: the exposure that its counts are set against."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Mask
from variode._input.counts.scans import CountMatrix
from variode._input.counts.survey import Survey
from variode._input.recognition.features import only_variable_genes_remain, other_features, unmeasured_genes
from variode._input.recognition.totals import ROUNDING, trusted_total
from variode._input.table import as_numbers, obs_column
from variode._notes import note

ROW_SUMS = "row sums"
SIZE_FACTORS = "size factors"
#: A matrix with this share of a recorded total has lost only rare genes, controls or ambient counts.
_WHOLE_CELL_SHARE = 0.9
#: One with this many genes was not cut down to markers, whatever its share.
_WHOLE_CELL_GENES = 5000
#: One with this share can still show which of the cell's genes are steady.
_STEADY_SHARE = 0.5


@dataclass(frozen=True)
class Depth:
    """Each cell's depth and where it came from.

    Attributes
    ----------
    is_row_sum
        Whether the depth is the sum of counts in the matrix.
    genes
        The genes of `var` from which a steadier depth may be made; none if this one must be used as it is.
    """

    values: Floats
    source: str
    is_row_sum: bool
    genes: Mask


def given_depth(adata: AnnData, library_size: str, mask: Mask) -> Depth:
    """Read the user's exposure. A missing value is no depth; a negative or infinite one inside `mask` is an error."""
    depth = as_numbers(obs_column(adata, library_size, argument="library_size"), what=f"library_size={library_size!r}")
    if n_bad := (mask & ((depth < 0) | np.isinf(depth))).sum():
        raise ValueError(
            f"library_size={library_size!r} is negative or infinite in {n_bad} cells. "
            "It must be an exposure such as total counts or cell area, not a logarithm."
        )
    return fixed_depth(adata, depth, f"obs[{library_size!r}]")


def fixed_depth(adata: AnnData, values: Floats, source: str) -> Depth:
    """Return a depth that is used as it is, with 0 where it is missing."""
    values = np.where(np.isfinite(values) & (values > 0), values, 0.0)
    return Depth(values, source, False, np.zeros(adata.n_vars, dtype=bool))


def default_depth(
    adata: AnnData, layer: str | None, matrix: CountMatrix, survey: Survey, divided_by: Floats | None
) -> Depth:
    """Return the whole cell's total over the genes that every section measured, refusing if it is evidently lost.

    `divided_by` holds the depths that recovered counts were normalised with, if those tell of more genes.
    """
    is_other = other_features(adata)
    in_others = matrix.sums_over(is_other)
    gene_sums = survey.row_sums - in_others
    key, total = trusted_total(adata, layer, gene_sums) or (None, gene_sums if divided_by is None else divided_by)
    source = f"obs[{key!r}]" if key else ROW_SUMS if divided_by is None else SIZE_FACTORS
    if is_other.any() and (total >= survey.row_sums * (1 - ROUNDING)).all():
        total = np.maximum(total - in_others, gene_sums)

    share, is_selection = float(gene_sums.sum() / max(total.sum(), 1)), only_variable_genes_remain(adata)
    if is_row_sum := np.allclose(total, gene_sums, rtol=ROUNDING):
        _refuse_lost_total(adata, is_selection)
    elif not is_selection and (share >= _WHOLE_CELL_SHARE or adata.n_vars >= _WHOLE_CELL_GENES):
        source, share, is_row_sum = ROW_SUMS, 1.0, True

    is_unmeasured = unmeasured_genes(survey.by_section * ~is_other)
    if not is_row_sum:
        note(
            f"The matrix holds {share:.0%} of the counts in {source}, so each cell's depth is taken from there. "
            "To use another column, pass library_size=."
        )
    for genes, kind in ((is_other, "Controls and other features"), (is_unmeasured, "Genes that some sections lack")):
        if genes.any():
            note(f"{kind} ({genes.sum():,}) do not count towards the depth. To use your totals, pass library_size=.")
    values = np.maximum((gene_sums if is_row_sum else total) - matrix.sums_over(is_unmeasured), 0)
    shows_steady = share >= _STEADY_SHARE and not is_selection
    return Depth(values, source, is_row_sum, ~is_other & ~is_unmeasured & shows_steady)


def signal_depth(adata: AnnData, matrix: CountMatrix, survey: Survey) -> Depth:
    """Return the total of a matrix whose background has been evened out, which a recorded total would not show."""
    genes = ~other_features(adata) & ~unmeasured_genes(survey.by_section)
    return Depth(matrix.sums_over(genes), "the genes above the background", True, genes)


def _refuse_lost_total(adata: AnnData, is_selection: bool) -> None:
    if adata.n_vars == 1:
        raise ValueError(
            "There is one gene and no record of each cell's total, so its depth would be its own count. Keep all "
            "genes and choose it with mask_var=, or pass library_size= with an obs column of depths."
        )
    if is_selection:
        raise ValueError(
            "Only highly variable genes remain, and nothing records each cell's total over all genes. Run "
            "sc.pp.calculate_qc_metrics(adata, inplace=True) on the counts before dropping genes, keep all genes and "
            "pass mask_var='highly_variable', or pass library_size= with an obs column of depths."
        )
    if adata.raw is not None and adata.raw.n_vars > 2 * adata.n_vars:
        note(
            f"The depth is the sum over the {adata.n_vars:,} genes that remain of {adata.raw.n_vars:,}. To use the "
            "whole cell's total, pass library_size=."
        )
