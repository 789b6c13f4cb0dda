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
_DISCOVERY = 0.05  # adjusted p-value
_NAME_BITS = 29  # what a tier and a single-precision score leave of 63
# h5ad keeps the fields of a record array, with their names, in a header of 64 kB.
_MOST_SCANPY_GROUPS, _MOST_LABEL_BYTES = 300, 40_000


def best_first(result: Result) -> NDArray[np.intp]:
    """Order each run's genes as markers, (genes, runs). Ties go by name.

    A p-value says whether a gene is a marker, not how good a one. So the raised discoveries come first, by their
    non-spatial score if they have one. The other candidates follow by falling `z`, and then the genes that are none.
    """
    columns = result.columns
    score = columns["z" if "z" in columns else "score"].T
    is_candidate = result.categories["status"].index(Status.OK) == columns["status"].T
    is_marker = (columns["pval_adj"].T < _DISCOVERY) & (score > 0)
    for name in columns.keys() & {"z_nonspatial", "score_nonspatial"}:
        score = np.where(is_marker & np.isfinite(columns[name].T), columns[name].T, score)
    # Tier, score and name share one whole number, which sorts ten times as fast as a stable sort of the scores.
    bits = np.where(np.isnan(score), np.inf, 0.0 - score).astype(np.float32).view(np.int32).astype(np.int64)
    rising = np.where(bits < 0, -1 - bits, bits + 2**31)
    tier = np.where(is_candidate, ~is_marker, 2).astype(np.int64)
    by_name = result.genes.argsort()
    keys = np.ascontiguousarray((tier << 32 | rising) << _NAME_BITS)
    keys[:, by_name] |= np.arange(len(by_name))
    keys.sort(axis=1)
    order: NDArray[np.intp] = by_name[keys & (2**_NAME_BITS - 1)].T
    return order


def tidy(result: Result) -> pd.DataFrame:
    """Return the table of :func:`variode.get.spatial_de_df`."""
    table = result.table(best_first(result))
    labels = [name for name in LABELS if name in result.runs]
    return table[["gene", *labels, *result.columns, *result.runs.columns.drop(labels)]]


def write_tests(
    adata: AnnData, key: str, gene_index: NDArray[np.intp], tests: Result, companions: dict[str, Result], depth: Floats
) -> None:
    """Store the result, its companions by kind, and each cell's depth: 0 if it took no part."""
    of_genes = tests.params["values"] is None
    tests = replace(tests, extra=_scanpy_layout(tests, adata.var_names), of_genes=of_genes)
    write_result(adata, key, tests, kind=KIND, gene_index=gene_index, depth=depth)
    for kind, companion in companions.items():
        test = {"test": tests.params["test"]}
        companion = replace(companion, runs=companion.runs.assign(**test), params=test, of_genes=of_genes)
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
