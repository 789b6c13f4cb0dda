"""Finds the matrix to test, and explains what to do when it does not hold counts."""

from typing import Any

import numpy as np
from anndata import AnnData

from variode._input.counts.survey import Survey
from variode._input.recognition.values import where_counts_are
from variode._input.table import layer_names, matrix_name
from variode._wording import listing, suggestion

_STORE_COUNTS = "Put the raw counts in a layer and pass layer= with its name."


def stored_values(adata: AnnData, layer: str | None) -> Any:
    """Return `X` or the layer, in whatever container it is."""
    if 0 in adata.shape:
        raise ValueError(f"There is nothing to test: the data has {adata.n_obs} cells and {adata.n_vars} genes.")
    if layer is not None and layer not in adata.layers:
        raise KeyError(f"layer={layer!r} is not in layers. {suggestion(layer, layer_names(adata))}")
    values: Any = adata.X if layer is None else adata.layers[layer]
    if values is None:
        raise ValueError(f"adata.X is empty. {where_counts_are(adata, layer) or _STORE_COUNTS}")
    if values.dtype.kind not in "biuf":
        raise TypeError(
            f"{matrix_name(layer)} must hold numbers, not {values.dtype}. Convert it with .astype('float32')."
        )
    return values


def check_gene_names(adata: AnnData) -> None:
    """Refuse repeated gene names, since results are matched by name."""
    if not adata.var_names.is_unique:
        repeated = adata.var_names[adata.var_names.duplicated()].unique()
        raise ValueError(f"Gene names are repeated: {listing(repeated, 10)}. Call adata.var_names_make_unique().")


def not_counts_error(adata: AnnData, layer: str | None, survey: Survey, *, need_counts: bool) -> ValueError:
    """Say what the matrix holds instead of counts, and where they are or how to get them."""
    name, cure = matrix_name(layer), where_counts_are(adata, layer)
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
