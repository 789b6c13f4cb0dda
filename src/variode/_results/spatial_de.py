"""The stored form of a spatial test: its order, its effects per section and scanpy's layout."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from variode._arrays import Floats, Indices
from variode._kinds import Kind
from variode._power import margin_of_error
from variode._results.result import Result
from variode._results.store import write_result
from variode._results.verdicts import ALPHA, effect_column, with_verdicts
from variode._status import Status

KIND = "spatial_de"
LABELS = ("group", "reference", "within", "cell_type", "condition", "reference_condition")
#: The columns that a reader needs first, after the labels. The others keep the order in which they are stored.
_FIRST_COLUMNS = (
    "verdict",
    *(effect + suffix for effect in ("log2fc", "difference") for suffix in ("", "_se", "_over_range")),
    *("strongest", "strongest_log2fc", "strongest_difference", "amplitude", "net_change", "peak", "trough"),
    *("pval", "pval_adj", "pval_adj_all", "detectable_log2fc", "detectable_difference"),
    *("pct_group", "pct_reference", "rate_group", "rate_reference", "mean_expression"),
)
_NAME_BITS = 29  # what a tier and a single-precision score leave of 63
# h5ad keeps the fields of a record array, with their names, in a header of 64 kB.
_MOST_SCANPY_GROUPS, _MOST_LABEL_BYTES = 300, 40_000
_SCANPY_FIELDS: dict[str, tuple[str, type]] = {
    "scores": ("z", np.float32),
    "logfoldchanges": ("log2fc", np.float32),
    "pvals": ("pval", np.float64),
    "pvals_adj": ("pval_adj", np.float64),
}


def best_first(result: Result) -> Indices:
    """Order each run's genes as markers, (genes, runs). Ties go by name.

    A p-value says whether a gene is a marker, not how good a one. So the raised discoveries come first, and then the
    raised genes with p < 0.05, both by their non-spatial score if they have one. The other candidates follow by
    falling `z`, and then the genes that are no candidates.
    """
    columns, is_candidate = result.columns, result.has_status(Status.OK).T
    score = columns["z" if "z" in columns else "score"].T.astype(np.float32)
    is_raised = is_candidate & (score > 0)
    is_discovery = is_raised & (columns["pval_adj"].T < ALPHA)
    is_promising = is_discovery | (is_raised & (columns["pval"].T < ALPHA))
    for name in columns.keys() & {"z_nonspatial", "score_nonspatial"}:
        np.copyto(score, columns[name].T, where=is_promising & np.isfinite(columns[name].T), casting="same_kind")
    tier = np.int8(3) - is_candidate - is_promising - is_discovery
    # Tier, score and name share one whole number, which sorts ten times as fast as a stable sort of the scores.
    bits = np.where(np.isnan(score), np.inf, 0.0 - score).view(np.int32)
    ordered_bits = (bits ^ (bits >> 31 | np.int32(-(2**31)))).view(np.uint32)  # these rise as the floats do
    by_name = result.genes.argsort()
    keys = tier.astype(np.int64, order="C") << 32
    keys |= ordered_bits
    keys <<= _NAME_BITS
    keys |= np.argsort(by_name)
    keys.sort(axis=1)
    keys &= 2**_NAME_BITS - 1
    order: Indices = by_name[keys].T
    return order


def tidy(result: Result, order: Indices | None = None) -> pd.DataFrame:
    """Return the table of :func:`variode.get.spatial_de_df`, by default with the best markers first."""
    result = with_verdicts(result)
    table = result.table(best_first(result) if order is None else order)
    first = [name for name in ("gene", *LABELS, *_FIRST_COLUMNS) if name in table]
    return table[
        list(dict.fromkeys([*first, *result.columns, *result.runs.columns.drop("n_per_side", errors="ignore")]))
    ]


def compact_table(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the columns that a paper's supplement needs, with a 95% interval in place of the standard error."""
    last = max(table.columns.get_indexer(pd.Index(_FIRST_COLUMNS)))
    compact = table.iloc[:, : last + 1].copy()
    if effect := effect_column(table.columns):
        margin = margin_of_error(compact.pop(f"{effect}_se").to_numpy(), table["dof"].to_numpy())
        after = list(compact.columns).index(effect) + 1
        compact.insert(after, f"{effect}_high", table[effect] + margin)
        compact.insert(after, f"{effect}_low", table[effect] - margin)
    return compact if table["test"].isin([Kind.REST, Kind.PAIR]).all() else compact.drop(columns="reference")


def write_tests(
    adata: AnnData,
    key: str,
    tests: Result,
    companions: dict[str, Result],
    *,
    gene_index: Indices,
    depth: Floats,
    mask_obs: str | ArrayLike | None,
) -> None:
    """Store the result, its companions by kind, and each cell's depth: 0 if it took no part."""
    tests, test = replace(tests, extra=_scanpy_layout(tests, adata.var_names)), {"test": tests.params["test"]}
    companions = {
        kind: replace(companion, runs=companion.runs.assign(**test), params=test, of_genes=tests.of_genes)
        for kind, companion in companions.items()
    }
    write_result(
        adata, key, tests, kind=KIND, gene_index=gene_index, depth=depth, mask_obs=mask_obs, companions=companions
    )


def _scanpy_layout(result: Result, var_names: pd.Index) -> dict[str, Any]:
    """Return the record arrays of `rank_genes_groups`, if each comparison is that of another label.

    scanpy needs a row for every gene, and takes the last rows for the most lowered. So the genes that are no
    candidates, and those outside `mask_var`, lie between the raised and the lowered ones.
    """
    groups = result.runs["group"].tolist()
    can_be_saved = len(groups) <= _MOST_SCANPY_GROUPS and len("".join(groups).encode()) <= _MOST_LABEL_BYTES
    has_markers = result.params["test"] in (Kind.REST, Kind.PAIR) and "log2fc" in result.columns
    if len(set(groups)) < len(groups) or not can_be_saved or not has_markers:
        return {}
    n_genes, names = len(result.genes), result.genes
    if n_genes < len(var_names):
        names = names.append(var_names.difference(names, sort=False))
    is_candidate, outside = result.has_status(Status.OK), np.arange(n_genes, len(names))
    ends, n_lowered = is_candidate.sum(axis=0), (is_candidate & (result.columns["z"] < 0)).sum(axis=0)
    orders = [
        np.concatenate([order[:start], order[end:], outside, order[start:end]])
        for order, start, end in zip(best_first(result).T, ends - n_lowered, ends, strict=True)
    ]

    def records(by_run: Iterable[NDArray[Any]], dtype: type) -> NDArray[Any]:
        ordered = [values.take(order) for values, order in zip(by_run, orders, strict=True)]
        fields = [(group, dtype) for group in groups]
        if dtype is object:  # numpy cannot view these as records
            return np.rec.fromarrays(ordered, dtype=fields)
        return np.array(ordered, dtype=dtype).T.copy().view(fields)[:, 0].view(np.recarray)

    layout = {"names": records([names.to_numpy(dtype=object)] * len(groups), object)}
    for field, (column, dtype) in _SCANPY_FIELDS.items():
        values = result.columns[column].T
        if len(outside):
            values = np.pad(values, ((0, 0), (0, len(outside))), constant_values=np.nan)
        layout[field] = records(values, dtype)
    return layout
