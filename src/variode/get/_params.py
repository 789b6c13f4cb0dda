"""The settings of a stored result."""

from typing import Any

from anndata import AnnData

from variode._results.store import read_result


def stored_params(adata: AnnData, key: str, kind: str = "spatial_de") -> dict[str, Any]:
    """Return the arguments of the call that wrote `key`, as plain values and lists.

    `n_vars` is how many genes the object had then, where the result shows it, and otherwise 0.
    """
    result = read_result(adata, key, kind=kind)
    return {"n_vars": len(result.extra.get("names", ()))} | result.params
