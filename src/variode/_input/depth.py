"""Each cell's depth: the exposure that its counts are set against."""

import logging
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from variode._input.table import as_numbers, in_memory, obs_column
from variode._matrix.blocks import Unlog
from variode._matrix.jobs import Matrix

logger = logging.getLogger("variode")

ROW_SUMS = "row sums"
SIZE_FACTORS = "size factors"
_DOMINANT_SHARE = 0.02
_DOMINANT_TIMES_AVERAGE = 5  # in a panel of under 250 genes, 2% is nothing unusual


def given_depth(adata: AnnData, library_size: str, mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Read the user's exposure. A missing value is no depth; a negative or infinite one inside `mask` is an error."""
    depth = as_numbers(obs_column(adata, library_size, argument="library_size"), what=f"library_size={library_size!r}")
    if n_bad := (mask & ((depth < 0) | np.isinf(depth))).sum():
        raise ValueError(
            f"library_size={library_size!r} is negative or infinite in {n_bad} cells. "
            "It must be an exposure such as total counts or cell area, not a logarithm."
        )
    return np.where(np.isfinite(depth) & (depth > 0), depth, 0.0)


def recorded_totals(adata: AnnData, layer: str | None) -> dict[str, NDArray[np.float64]]:
    """Return the obs columns that may hold whole-cell totals, the one made for this layer first."""
    keys = [*([] if layer is None else [layer_total_key(layer)]), "total_counts"]
    columns = {key: obs_column(adata, key, argument="obs") for key in keys if key in adata.obs.columns}
    numeric = {key: column for key, column in columns.items() if pd.api.types.is_numeric_dtype(column)}
    return {key: np.nan_to_num(as_numbers(column, what=key), posinf=0) for key, column in numeric.items()}


def layer_total_key(layer: str) -> str:
    """Name the obs column that holds the whole-cell totals of one layer."""
    return f"{layer}_total_counts"


def whole_cell_total(
    adata: AnnData, layer: str | None, row_sums: NDArray[np.float64]
) -> tuple[NDArray[np.float64], str]:
    """Return the first recorded total that is nowhere below the row sums, or else those, and its name."""
    for key, total in recorded_totals(adata, layer).items():
        if (total >= row_sums * (1 - 1e-6)).all():  # scanpy sums float32 counts in float32
            return total, f"obs[{key!r}]"
    return row_sums, ROW_SUMS


def default_depth(
    adata: AnnData, layer: str | None, row_sums: NDArray[np.float64], from_size_factors: NDArray[np.float64] | None
) -> tuple[NDArray[np.float64], str]:
    """Return the whole cell's total and where it came from, refusing if that total is evidently lost."""
    if from_size_factors is not None:
        # A total that was recorded before some genes were filtered out is more complete still.
        depth, source = whole_cell_total(adata, layer, from_size_factors)
        return depth, SIZE_FACTORS if np.array_equal(depth, from_size_factors) else source
    depth, source = whole_cell_total(adata, layer, row_sums)
    if np.allclose(depth, row_sums, rtol=1e-6):
        if adata.n_vars == 1:
            raise ValueError(
                "There is one gene and no record of each cell's total, so its depth would be its own count. Keep all "
                "genes and choose it with mask_var=, or pass library_size= with an obs column of depths."
            )
        if _only_variable_genes_remain(adata):
            raise ValueError(
                "Only highly variable genes remain, and nothing records each cell's total over all genes. Run "
                "sc.pp.calculate_qc_metrics(adata, inplace=True) before dropping genes, keep all genes and pass "
                "mask_var='highly_variable', or pass library_size= with an obs column of depths."
            )
        if adata.raw is not None and adata.raw.n_vars > 2 * adata.n_vars:
            logger.warning(
                "Depth is the sum over the %d genes kept of %d. Pass library_size= to use the whole cell's.",
                adata.n_vars,
                adata.raw.n_vars,
            )
    return depth, source


def _only_variable_genes_remain(adata: AnnData) -> bool:
    if "highly_variable" not in adata.var.columns:
        return False
    var = in_memory(adata.var)
    if not var["highly_variable"].eq(True).all():
        return False
    # Asking scanpy for more genes than a panel has flags them all; then many score below the typical gene.
    typical = {"dispersions_norm": 0, "variances_norm": 1, "residual_variances": 1}
    return not any((var[key] < score).mean() > 0.35 for key, score in typical.items() if key in var)


def dominant_genes(gene_totals: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the genes with enough of all counts to move the depth by themselves."""
    share = max(_DOMINANT_SHARE, _DOMINANT_TIMES_AVERAGE / max(int((gene_totals > 0).sum()), 1))
    return gene_totals > share * gene_totals.sum()


def sum_genes(matrix: Matrix, genes: NDArray[np.bool_], unlog: Unlog | None) -> NDArray[np.float64]:
    """Return each cell's counts in the marked genes."""
    sums = np.zeros(matrix.shape[0])
    for cells, _, part in matrix.scan(partial(_sum_part, genes, unlog), "Balancing depth"):
        sums[cells] += part
    return sums


def _sum_part(
    genes: NDArray[np.bool_], unlog: Unlog | None, values: sp.csr_array, cells: slice, columns: slice
) -> NDArray[np.float64]:
    selected = values[:, np.flatnonzero(genes[columns])].astype(np.float64)
    return (selected if unlog is None else unlog(selected, cells)).sum(axis=1)
