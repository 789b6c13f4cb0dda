"""Small tables that live in `uns` alone: the null check and the variogram."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._input.table import in_memory
from variode._results.adjust import adjust_pvalues
from variode._results.store import FORMAT_VERSION, _plain, _portable_frame, read_entry
from variode._spatial.arrays import Floats
from variode._wording import listing

_QUANTILES = 200


def write_tables(
    adata: AnnData, key: str, kind: str, tables: Mapping[str, pd.DataFrame], params: Mapping[str, Any]
) -> None:
    """Store named tables, in place of any earlier result under `key`."""
    stored = {name: _portable_frame(table).rename(index=str) for name, table in tables.items()}
    entry = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "tables": stored,
        "params": _plain(params, keep_arrays=False),
    }
    adata.uns[key] = entry
    adata.varm.pop(key, None)


def read_table(adata: AnnData, key: str, kind: str, table: str) -> pd.DataFrame:
    """Return a copy of one stored table."""
    tables = read_entry(adata, key, kind=kind)["tables"]
    if table not in tables:
        raise ValueError(f"table={table!r} is not one of {listing(sorted(tables))}.")
    return _portable_frame(in_memory(tables[table]))


def null_tables(pvalues: Mapping[str, Floats], shapes: np.ndarray) -> dict[str, pd.DataFrame]:
    """Summarise each test's p-values (genes, domains), over all domains and by their shape."""
    summary, quantiles = [], []
    for test, p in pvalues.items():
        has_marker = (adjust_pvalues(p, "benjamini-hochberg") < 0.05).any(axis=0)
        for shape in ("all", *dict.fromkeys(shapes)):
            domains = (shapes == shape) | (shape == "all")
            tested = p[:, domains][np.isfinite(p[:, domains])]
            rates = {f"p_below_{level}": np.mean(tested < level) for level in (0.05, 0.001)}
            sizes = {"test": test, "shape": shape, "n_domains": domains.sum(), "n_tests": len(tested)}
            summary.append(sizes | rates | {"domains_with_marker": has_marker[domains].mean()})
        ordered = np.sort(p[np.isfinite(p)])
        ranks = np.unique(np.geomspace(1, len(ordered), _QUANTILES).round().astype(int))
        quantiles.append(
            pd.DataFrame({"test": test, "expected": ranks / (len(ordered) + 1), "observed": ordered[ranks - 1]})
        )
    return {"summary": pd.DataFrame(summary), "quantiles": pd.concat(quantiles, ignore_index=True)}
