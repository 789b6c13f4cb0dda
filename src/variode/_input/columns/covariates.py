"""Covariates from `obs` and `obsm` as one well-conditioned matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from variode._arrays import independent_columns
from variode._input.columns.labels import as_labels
from variode._input.table import as_keys, as_numbers, in_memory, obs_column
from variode._notes import note
from variode._wording import suggestion

MAX_COLUMNS = 200  # each gene's regression costs the square of its numeric columns


@dataclass(frozen=True)
class Covariates:
    """Adjustment variables.

    Attributes
    ----------
    matrix
        Shape (n_obs, k), without an intercept; k may be 0. Columns have mean 0 and variance 1 over the used, complete
        cells, where they have full rank together with an intercept. All other rows are 0.
    sources
        The user's key behind each column.
    complete
        The cells with no missing value.
    """

    matrix: NDArray[np.float64]
    sources: tuple[str, ...]
    complete: NDArray[np.bool_]


def read_covariates(adata: AnnData, covariates: str | Sequence[str] | None, *, used: NDArray[np.bool_]) -> Covariates:
    """Read obs columns and obsm tables. Text and categoricals become indicators; redundant columns are dropped."""
    keys = as_keys(covariates)
    found = [(key, column) for key in keys for column in _columns(adata, key, used)]
    if not found:
        return Covariates(np.zeros((adata.n_obs, 0)), (), np.ones(adata.n_obs, dtype=bool))
    sources, columns = [key for key, _ in found], np.array([column for _, column in found])
    complete = ~np.isnan(columns).any(axis=0)
    rows = used & complete
    if not rows.any():
        raise ValueError(f"No cell has a value for every one of covariates={keys}. Name only those with values.")
    if n_incomplete := (used & ~complete).sum():
        note(f"{n_incomplete:,} cells are left out, since they lack a covariate.")
    for key, column in zip(sources, columns, strict=True):
        _standardise(column, rows, key)
    kept = independent_columns(columns @ columns.T / rows.sum())
    return Covariates(np.ascontiguousarray(columns[kept].T), tuple(sources[i] for i in kept), complete)


def _columns(adata: AnnData, key: str, used: NDArray[np.bool_]) -> Iterator[NDArray[np.float64]]:
    if not isinstance(key, str):
        raise TypeError(f"covariates must be names of obs columns or obsm keys; got a {type(key).__name__}.")
    if key in adata.obs.columns:
        table = obs_column(adata, key, argument="covariates").to_frame()
    elif key in adata.obsm:
        element = in_memory(adata.obsm[key])
        _check_width(key, element.shape[-1] if element.ndim > 1 else 1)
        table = pd.DataFrame(element.toarray() if sp.issparse(element) else element)
    else:
        hint = suggestion(key, [*adata.obs.columns, *adata.obsm])
        raise KeyError(f"covariates: {key!r} is neither a column of obs nor a key of obsm. {hint}")
    for _, values in table.items():
        if pd.api.types.is_numeric_dtype(values.infer_objects()):
            yield as_numbers(values, what=f"The covariate {key!r}")
            continue
        codes = as_labels(values).codes
        levels = np.unique(codes[used & (codes >= 0)])
        _check_width(key, len(levels))
        # A lone level is kept for its missing values, and then dropped as constant.
        for level in levels[1:] if len(levels) > 1 else [-1]:
            yield np.where(codes < 0, np.nan, codes == level)


def _check_width(key: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"The covariate {key!r} has {width} levels or columns; the limit is {MAX_COLUMNS}. "
            "Merge levels, keep the leading columns, or convert it to numbers if it is a measurement."
        )


def _standardise(column: NDArray[np.float64], rows: NDArray[np.bool_], key: str) -> None:
    """Centre and scale in place over `rows`; zero elsewhere, and everywhere if the column is constant."""
    values = column[rows]
    if n_infinite := np.isinf(values).sum():
        raise ValueError(f"The covariate {key!r} is infinite in {n_infinite} cells. Mend them, or use mask_obs=.")
    column[:] = 0
    if np.ptp(values) > 1e-12 * np.abs(values).max():
        column[rows] = (values - values.mean()) / values.std()
