"""Finds the matrix to test, and explains what to do when it does not hold counts."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats
from variode._input.counts.survey import Survey
from variode._input.table import in_memory, layer_names
from variode._matrix.blocks import unlogged, wrap_csr
from variode._matrix.jobs import Matrix
from variode._wording import listing, suggestion

_CORNER = (slice(0, 200), slice(0, 500))
_STORE_COUNTS = "Put the raw counts in a layer and pass layer= with its name."
_LARGEST_LOGARITHM = 20  # log2 of a million
#: With the logarithm undone, normalised cells have similar sums, while values that had none span orders of magnitude.
_UNEVEN_SUMS = 30


def stored_values(adata: AnnData, layer: str | None) -> Any:
    """Return `X` or the layer, in whatever container it is."""
    if 0 in adata.shape:
        raise ValueError(f"There is nothing to test: the data has {adata.n_obs} cells and {adata.n_vars} genes.")
    if layer is not None and layer not in adata.layers:
        raise KeyError(f"layer={layer!r} is not in layers. {suggestion(layer, layer_names(adata))}")
    values: Any = adata.X if layer is None else adata.layers[layer]
    if values is None:
        raise ValueError(f"adata.X is empty. {_where_counts_are(adata, layer) or _STORE_COUNTS}")
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{_name(layer)} must hold numbers, not {values.dtype}. Convert it with .astype('float32').")
    return values


def check_gene_names(adata: AnnData) -> None:
    """Refuse repeated gene names, since results are matched by name."""
    if not adata.var_names.is_unique:
        repeated = adata.var_names[adata.var_names.duplicated()].unique()
        raise ValueError(f"Gene names are repeated: {listing(repeated, 10)}. Call adata.var_names_make_unique().")


def not_counts_error(adata: AnnData, layer: str | None, survey: Survey, *, need_counts: bool) -> ValueError:
    """Say what the matrix holds instead of counts, and where they are or how to get them."""
    name, cure = _name(layer), _where_counts_are(adata, layer)
    if not survey.is_finite:
        found = f"NaN or infinite values in {np.count_nonzero(~np.isfinite(survey.row_sums))} cells"
        cure = cure or f"{_STORE_COUNTS} If sections measured different genes, concatenate them with join='inner'."
    elif survey.has_negative:
        found = "negative values, as after scaling"
    else:
        found = "fractional values from which counts cannot be recovered with certainty"
        cure = cure or (
            f"{_STORE_COUNTS} If these are expected counts, as from Proseg or bin2cell, round them: "
            f"adata.layers['rounded'] = np.rint({name}), then pass layer='rounded'. If they are log-normalised, "
            + ("method='lmm' fits them as they are." if need_counts else "put them in X and set uns['log1p'] = {}.")
        )
    needed = "counts" if need_counts else "counts or their logarithms"
    return ValueError(f"{name} holds {found}, but {needed} are needed. {cure or _STORE_COUNTS}")


def are_logged(adata: AnnData, layer: str | None, matrix: Matrix) -> bool | None:
    """Whether fractional values are logarithms, or else stand in for counts; `None` if they had better not be used."""
    sums, largest = np.zeros(matrix.shape[0]), 0.0
    for cells, _, part in matrix.scan(_unlog_part, "Checking values"):
        sums[cells] += part[0]
        largest = max(largest, part[1])
    if largest > _LARGEST_LOGARITHM:
        return None if _where_counts_are(adata, layer) else False
    # scanpy's record does not say which matrix it logged, and nearly always it is X.
    if "log1p" in adata.uns and layer is None:
        return True
    typical, large = np.quantile(sums[sums > 0], [0.5, 0.99])
    return True if large < _UNEVEN_SUMS * typical else None


def _unlog_part(values: sp.csr_array, _cells: slice, _columns: slice) -> tuple[Floats, float]:
    undone = unlogged(np.minimum(values.data, _LARGEST_LOGARITHM), 1.0)
    return wrap_csr(undone, values.indices, values.indptr, values.shape[1]).sum(axis=1), values.data.max(initial=0)


def _name(layer: str | None) -> str:
    return "adata.X" if layer is None else f"adata.layers[{layer!r}]"


def _where_counts_are(adata: AnnData, layer: str | None) -> str | None:
    for other in [*layer_names(adata), None]:
        values = adata.X if other is None else adata.layers[other]
        if other != layer and values is not None and _looks_like_counts(_corner(values)):
            return f"{_name(other)} looks like counts: pass layer={other!r}."
    if adata.raw is not None and (corner := _corner(adata.raw.X)).min(initial=0) >= 0:
        kind = "looks like counts" if _looks_like_counts(corner) else "may hold log-normalised counts, which will do"
        return f"adata.raw {kind}: pass adata.raw.to_adata(), or put the counts in a layer and pass layer=."
    return None


def _corner(values: Any) -> Any:
    corner = in_memory(values[_CORNER])
    return corner.data if sp.issparse(corner) else np.asarray(corner)


def _looks_like_counts(values: Any) -> bool:
    return bool(values.any() and (values >= 0).all() and (np.floor(values) == values).all())
