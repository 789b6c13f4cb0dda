"""Covariates from `obs` and `obsm` as one well-conditioned matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask, independent_columns
from variode._input.columns.labels import Labels, as_labels
from variode._input.table import as_keys, as_numbers, in_memory, obs_column
from variode._notes import note_left_out
from variode._wording import listing, suggestion

MAX_LEVELS = 200  # of the largest categorical covariate, which costs little to fit
MAX_COLUMNS = 64  # of all the others together; each gene's regression costs their square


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

    matrix: Floats
    sources: tuple[str, ...]
    complete: Mask


def read_covariates(adata: AnnData, covariates: str | Sequence[str] | None, *, used: Mask) -> Covariates:
    """Read obs columns and obsm tables. Text and categoricals become indicators; redundant columns are dropped."""
    keys = as_keys(covariates)
    variables = [(key, variable) for key in keys for variable in _read_variables(adata, key)]
    _check_size(variables, used)
    found = [(key, column) for key, variable in variables for column in _columns(variable, used)]
    if not found:
        return Covariates(np.zeros((adata.n_obs, 0)), (), np.ones(adata.n_obs, dtype=bool))
    sources, columns = [key for key, _ in found], np.array([column for _, column in found])
    complete = ~np.isnan(columns).any(axis=0)
    rows = used & complete
    if not rows.any():
        raise ValueError(f"No cell has a value for every one of covariates={keys}. Name only those with values.")
    note_left_out(used & ~complete, "a covariate")
    for key, column in zip(sources, columns, strict=True):
        _standardise(column, rows, key)
    independent = independent_columns(columns @ columns.T / rows.sum())
    return Covariates(np.ascontiguousarray(columns[independent].T), tuple(sources[i] for i in independent), complete)


def have_covariates(adata: AnnData, keys: Sequence[str]) -> Mask:
    """Mark the cells that have a value for every covariate, however many levels those have."""
    variables = (variable for key in keys for variable in _read_variables(adata, key))
    known = [variable.codes >= 0 if isinstance(variable, Labels) else ~np.isnan(variable) for variable in variables]
    return np.asarray(np.all([np.ones(adata.n_obs, dtype=bool), *known], axis=0))


def check_columns(n_columns: int, keys: Sequence[str]) -> None:
    """Refuse more columns than can be fitted to every gene."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The covariates {listing(keys)} make {n_columns} columns, counting levels and not counting the "
            f"categorical covariate with the most; the limit is {MAX_COLUMNS}. Merge levels or cell types, or use "
            "the leading principal components of the tables."
        )


def check_levels(n_levels: int, key: str, limit: int) -> None:
    """Refuse a categorical covariate with more levels than the model can take."""
    if n_levels > limit:
        raise ValueError(
            f"The covariate {key!r} has {n_levels} levels; the limit is {limit}. "
            "Merge levels, or convert it to numbers if it is a measurement."
        )


def _read_variables(adata: AnnData, key: str) -> Iterator[Floats | Labels]:
    if not isinstance(key, str):
        raise TypeError(f"covariates must be names of obs columns or obsm keys; got a {type(key).__name__}.")
    if key in adata.obs.columns:
        table = obs_column(adata, key, argument="covariates").to_frame()
    elif key in adata.obsm:
        element = in_memory(adata.obsm[key])
        check_columns(element.shape[-1] if element.ndim > 1 else 1, [key])
        table = pd.DataFrame(element.toarray() if sp.issparse(element) else element)
    else:
        hint = suggestion(key, [*adata.obs.columns, *adata.obsm])
        raise KeyError(f"covariates: {key!r} is neither a column of obs nor a key of obsm. {hint}")
    for _, values in table.items():
        is_numeric = pd.api.types.is_numeric_dtype(values.infer_objects())
        yield as_numbers(values, what=f"The covariate {key!r}") if is_numeric else as_labels(values)


def _check_size(variables: list[tuple[str, Floats | Labels]], used: Mask) -> None:
    factors = [(len(_levels(variable, used)), key) for key, variable in variables if isinstance(variable, Labels)]
    check_levels(*max(factors, default=(0, "")), MAX_LEVELS)
    n_indicators = sum(size - 1 for size, _ in sorted(factors)[:-1])
    check_columns(len(variables) - len(factors) + n_indicators, list(dict(variables)))


def _levels(labels: Labels, used: Mask) -> Indices:
    return np.unique(labels.codes[used & (labels.codes >= 0)])


def _columns(variable: Floats | Labels, used: Mask) -> list[Floats]:
    if not isinstance(variable, Labels):
        return [variable]
    # A lone level has a column for its missing values, which is then dropped as constant.
    levels = _levels(variable, used)[1:].tolist() or [-1]
    return [np.where(variable.codes < 0, np.nan, variable.codes == level) for level in levels]


def _standardise(column: Floats, rows: Mask, key: str) -> None:
    """Centre and scale in place over `rows`; zero elsewhere, and everywhere if the column is constant."""
    values = column[rows]
    if n_infinite := np.isinf(values).sum():
        raise ValueError(f"The covariate {key!r} is infinite in {n_infinite} cells. Mend them, or use mask_obs=.")
    column[:] = 0
    if np.ptp(values) > 1e-12 * np.abs(values).max():
        column[rows] = (values - values.mean()) / values.std()
