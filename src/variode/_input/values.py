"""Finds the matrix to test, and explains what to do when it does not hold counts."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._input.survey import Survey
from variode._input.table import in_memory
from variode._wording import listing, suggestion

_CORNER = (slice(0, 200), slice(0, 500))


def stored_values(adata: AnnData, layer: str | None) -> Any:
    """Return `X` or the layer, in whatever container it is."""
    if 0 in adata.shape:
        raise ValueError(f"There is nothing to test: the data has {adata.n_obs} cells and {adata.n_vars} genes.")
    if layer is not None and layer not in adata.layers:
        raise KeyError(f"layer={layer!r} is not in layers. {suggestion(layer, adata.layers)}")
    values = adata.X if layer is None else adata.layers[layer]
    if values is None:
        raise ValueError(f"adata.X is empty. {_where_counts_are(adata, layer)}")
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{_name(layer)} must hold numbers, not {values.dtype}. Convert it with .astype('float32').")
    return values


def check_gene_names(adata: AnnData) -> None:
    """Refuse repeated gene names, since results are matched by name."""
    if not adata.var_names.is_unique:
        repeated = adata.var_names[adata.var_names.duplicated()].unique()
        raise ValueError(f"Gene names are repeated: {listing(repeated, 10)}. Call adata.var_names_make_unique().")


def not_counts_error(adata: AnnData, layer: str | None, survey: Survey) -> ValueError:
    """Say what the matrix holds instead of counts, and where they are."""
    if not survey.is_finite:
        found = f"NaN or infinite values in {np.count_nonzero(~np.isfinite(survey.row_sums))} cells"
    elif survey.has_negative:
        found = "negative values, as after scaling"
    else:
        found = "fractional values from which counts cannot be recovered beyond doubt"
    return ValueError(f"{_name(layer)} holds {found}, but counts are needed. {_where_counts_are(adata, layer)}")


def _name(layer: str | None) -> str:
    return "adata.X" if layer is None else f"adata.layers[{layer!r}]"


def _where_counts_are(adata: AnnData, layer: str | None) -> str:
    for other in [*(name for name in adata.layers if name is not None), None]:
        values = adata.X if other is None else adata.layers[other]
        if other != layer and values is not None and _looks_like_counts(_corner(values)):
            return f"{_name(other)} looks like counts: pass layer={other!r}."
    if adata.raw is not None and (corner := _corner(adata.raw.X)).min(initial=0) >= 0:
        kind = "looks like counts" if _looks_like_counts(corner) else "may hold log-normalised counts, which will do"
        return f"adata.raw {kind}: pass adata.raw.to_adata(), or put the counts in a layer and pass layer=."
    return "Put the raw counts in a layer and pass layer= with its name."


def _corner(values: Any) -> Any:
    corner = in_memory(values[_CORNER])
    return corner.data if sp.issparse(corner) else np.asarray(corner)


def _looks_like_counts(values: Any) -> bool:
    return bool(values.any() and (values >= 0).all() and (np.floor(values) == values).all())
