"""The order of spatially variable genes, and the ones to flag."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._arrays import Indices, Mask
from variode._results.result import Result
from variode._results.store import write_result

KIND = "spatially_variable_genes"


def with_flags(result: Result, alpha: float, n_top_genes: int | None) -> Result:
    """Add the column `variable`: each stratum's discoveries, or the first `n_top_genes` of them."""
    result = replace(result, params=result.params | {"alpha": alpha, "n_top_genes": n_top_genes})
    is_variable = are_discoveries(result)
    if n_top_genes is not None:
        np.put_along_axis(is_variable, _best_first(result)[n_top_genes:], False, axis=0)
    return replace(result, columns=result.columns | {"variable": is_variable.astype(np.float64)})


def tidy(result: Result) -> pd.DataFrame:
    """Return the table of :func:`variode.get.spatially_variable_genes_df`."""
    table = result.table(_best_first(result)).astype({"variable": bool})
    labels = [name for name in ("within", "cell_type") if name in result.runs]
    return table[["gene", *labels, *result.columns, *result.runs.columns.drop(labels)]]


def write_variable_genes(
    adata: AnnData, key: str, result: Result, gene_index: Indices, mask_obs: str | ArrayLike | None
) -> None:
    """Store the result and, in `var`, whether each gene is flagged in any stratum."""
    flags = None
    if result.of_genes:
        flags = np.zeros(adata.n_vars, dtype=bool)
        flags[gene_index] = result.columns["variable"].any(axis=1)
    write_result(adata, key, result, kind=KIND, gene_index=gene_index, mask_obs=mask_obs, flags=flags)


def are_discoveries(result: Result) -> Mask:
    """Mark the genes below `alpha`, after the correction over all strata if there are any."""
    return result.columns.get("pval_adj_all", result.columns["pval_adj"]) < float(result.params["alpha"])


def _best_first(result: Result) -> Indices:
    """Order the discoveries by falling share, and then the rest by p-value, since a share of mere noise can be high."""
    by_name = result.genes.argsort()
    keys = np.where(are_discoveries(result), -result.columns["spatial_share"], result.columns["pval"])
    return by_name[np.argsort(keys[by_name], axis=0, kind="stable")]
