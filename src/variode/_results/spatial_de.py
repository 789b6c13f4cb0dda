"""The stored form of a spatial test: its order, its effects per section and scanpy's layout."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from variode._arrays import Floats
from variode._results.result import Result
from variode._results.store import companion_key, write_result
from variode._status import Status

KIND = "spatial_de"
LABELS = ("group", "reference", "within", "cell_type", "condition", "reference_condition")
# h5ad keeps the fields of a record array, with their names, in a header of 64 kB.
_MOST_SCANPY_GROUPS, _MOST_LABEL_BYTES = 300, 40_000


def best_first(result: Result) -> NDArray[np.intp]:
    """Order each run's genes by falling z, with those that are not candidates last. Ties go by name."""
    is_candidate = result.columns["status"] == result.categories["status"].index(Status.OK)
    by_name = result.genes.argsort()
    keys = np.where(is_candidate, -result.columns["z" if "z" in result.columns else "score"], np.inf)[by_name]
    return by_name[np.argsort(np.ascontiguousarray(keys.T), axis=1, kind="stable")].T


def tidy(result: Result) -> pd.DataFrame:
    """Return the table of :func:`variode.get.spatial_de_df`."""
    table = result.table(best_first(result))
    labels = [name for name in LABELS if name in result.runs]
    return table[["gene", *labels, *result.columns, *result.runs.columns.drop(labels)]]


def write_tests(
    adata: AnnData, key: str, gene_index: NDArray[np.intp], tests: Result, companions: dict[str, Result], depth: Floats
) -> None:
    """Store the result, its companions by kind, and each cell's depth: 0 if it took no part."""
    tests = replace(tests, extra=_scanpy_layout(tests, adata.var_names))
    write_result(adata, key, tests, kind=KIND, gene_index=gene_index, depth=depth)
    for kind, companion in companions.items():
        write_result(adata, companion_key(key, kind), companion, kind=kind, gene_index=gene_index)


def _scanpy_layout(result: Result, var_names: pd.Index) -> dict[str, Any]:
    """Return the record arrays of `rank_genes_groups`, if each group has one comparison."""
    groups = result.runs["group"]
    can_be_saved = len(groups) <= _MOST_SCANPY_GROUPS and len("".join(groups).encode()) <= _MOST_LABEL_BYTES
    has_markers = result.params["groupby"] is not None and {"z", "log2fc"} <= set(result.columns)
    if groups.duplicated().any() or not can_be_saved or not has_markers:
        return {}
    # scanpy's plots need a row for every gene, so those outside mask_var come last.
    names = np.asarray(result.genes.append(var_names.difference(result.genes, sort=False)), dtype=object)
    order, padding = best_first(result), ((0, len(names) - len(result.genes)), (0, 0))
    rest = np.arange(len(result.genes), len(names))[:, None].repeat(len(groups), axis=1)
    fields = {"names": names[np.concatenate([order, rest])]}
    sources = {"scores": "z", "logfoldchanges": "log2fc", "pvals": "pval", "pvals_adj": "pval_adj"}
    for field, column in sources.items():
        values = np.pad(np.take_along_axis(result.columns[column], order, axis=0), padding, constant_values=np.nan)
        fields[field] = values.astype(np.float64 if field.startswith("pvals") else np.float32)
    return {
        field: np.rec.fromarrays(list(values.T), dtype=[(group, values.dtype) for group in groups])
        for field, values in fields.items()
    }
