"""Tables of numbers that users keep in `obsm` or `obs`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats
from variode._input.columns.labels import label_name
from variode._input.table import as_keys, as_numbers, in_memory, obs_column
from variode._wording import listing, suggestion

MAX_VALUES = 20_000  # as many as genes; the table is held dense


def read_obsm_table(
    adata: AnnData, key: str, *, argument: str, limit: int, missing: float = np.nan
) -> tuple[tuple[str, ...], Floats]:
    """Return the names of the columns of ``obsm[key]``, their positions if it has none, and a copy of its numbers.

    Values that the table lacks read as `missing`.
    """
    element, what = adata.obsm[key], f"{argument}={key!r}"
    if isinstance(element, pd.DataFrame) and element.size and element.isna().all(axis=None):
        if element.columns.isin(adata.obs_names).any():
            raise ValueError(f"{what} is empty, and its columns are barcodes. Transpose the table before storing it.")
        raise ValueError(
            f"{what} is empty, as when the table's barcodes match no row of obs. Spell them as in obs_names, such as "
            f"{adata.obs_names[0]!r}, and store the table again."
        )
    if len(element.shape) > 2:
        raise ValueError(f"{what} must be a table of cells by columns; its shape is {element.shape}.")
    if len(element.shape) == 2 and not 1 <= element.shape[1] <= limit:
        raise ValueError(f"{what} has {element.shape[1]} columns; it needs one and may have {limit}. Keep fewer.")
    element = in_memory(element)
    table = pd.DataFrame(element.toarray() if sp.issparse(element) else element)
    numbers = as_numbers(table, what=what)
    return _checked(tuple(map(label_name, table.columns)), np.where(np.isnan(numbers), missing, numbers), what)


def read_values(adata: AnnData, values: str | Sequence[str]) -> tuple[tuple[str, ...], Floats]:
    """Read one obsm table, or obs columns."""
    keys = list(dict.fromkeys(as_keys(values)))
    if not keys:
        raise ValueError("values= is empty. Name an obsm table or obs columns, or leave it out to test the genes.")
    if isinstance(values, str) and values in adata.obsm:
        if values in adata.obs.columns:
            raise ValueError(f"values={values!r} is in both obsm and obs. Rename one, or pass [{values!r}] for obs.")
        return read_obsm_table(adata, values, argument="values", limit=MAX_VALUES)
    for key in keys:
        if key not in adata.obs.columns:
            hint = suggestion(key, [*adata.obs.columns, *adata.obsm])
            raise KeyError(f"values= takes one key of obsm, or columns of obs; {key!r} is no such column. {hint}")
    columns = [as_numbers(obs_column(adata, key, argument="values"), what=f"values: {key!r}") for key in keys]
    return _checked(tuple(keys), np.column_stack(columns), "values=")


def _checked(names: tuple[str, ...], values: Floats, what: str) -> tuple[tuple[str, ...], Floats]:
    if (repeated := pd.Index(names).duplicated()).any():
        raise ValueError(f"{what} repeats the column names {listing(np.array(names)[repeated], 5)}. Rename them.")
    if (is_infinite := np.isinf(values).any(axis=0)).any():
        raise ValueError(f"{what} is infinite in {listing(np.array(names)[is_infinite], 5)}. Set those cells to NaN.")
    if (is_empty := np.isnan(values).all(axis=0)).any():
        raise ValueError(f"{what} has no value at all in {listing(np.array(names)[is_empty], 5)}. Fill them in.")
    if np.isnan(values).any(axis=1).all():
        raise ValueError(f"{what} has no cell with a value in every column. Pass the columns that belong together.")
    return names, values
