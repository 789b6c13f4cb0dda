"""Whether fractional values are logarithms, and which other matrix of the object holds the counts."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats
from variode._input.table import in_memory, layer_names, matrix_name
from variode._matrix.blocks import unlogged, wrap_csr
from variode._matrix.jobs import Matrix

_CORNER = (slice(0, 200), slice(0, 500))
_LARGEST_LOGARITHM = 20  # log2 of a million
#: With the logarithm undone, normalised cells have similar sums, while values that had none span orders of magnitude.
_UNEVEN_SUMS = 30


def are_logged(adata: AnnData, layer: str | None, matrix: Matrix) -> bool | None:
    """Whether fractional values are logarithms, or else stand in for counts; `None` if they had better not be used."""
    sums, largest = np.zeros(matrix.shape[0]), 0.0
    for cells, _, part in matrix.scan(_unlog_part, "Checking values"):
        sums[cells] += part[0]
        largest = max(largest, part[1])
    if largest > _LARGEST_LOGARITHM:
        return None if where_counts_are(adata, layer) else False
    # scanpy's record does not say which matrix it logged, and nearly always it is X.
    if "log1p" in adata.uns and layer is None:
        return True
    typical, large = np.quantile(sums[sums > 0], [0.5, 0.99])
    return True if large < _UNEVEN_SUMS * typical else None


def _unlog_part(values: sp.csr_array, _cells: slice, _columns: slice) -> tuple[Floats, float]:
    undone = unlogged(np.minimum(values.data, _LARGEST_LOGARITHM), 1.0)
    return wrap_csr(undone, values.indices, values.indptr, values.shape[1]).sum(axis=1), values.data.max(initial=0)


def where_counts_are(adata: AnnData, layer: str | None) -> str | None:
    """Say where else the object seems to hold counts, if anywhere, and how to use them."""
    for other in [*layer_names(adata), None]:
        values = adata.X if other is None else adata.layers[other]
        if other != layer and values is not None and _looks_like_counts(_corner(values)):
            return f"{matrix_name(other)} looks like counts: pass layer={other!r}."
    if adata.raw is not None and (corner := _corner(adata.raw.X)).min(initial=0) >= 0:
        kind = "looks like counts" if _looks_like_counts(corner) else "may hold log-normalised counts, which will do"
        return f"adata.raw {kind}: pass adata.raw.to_adata(), or put the counts in a layer and pass layer=."
    return None


def _corner(values: Any) -> Any:
    corner = in_memory(values[_CORNER])
    return corner.data if sp.issparse(corner) else np.asarray(corner)


def _looks_like_counts(values: Any) -> bool:
    return bool(values.any() and (values >= 0).all() and (np.floor(values) == values).all())
