"""The AnnData behind a call, its annotation columns and masks."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._arrays import Floats, Mask
from variode._wording import listing, suggestion

if TYPE_CHECKING:
    from spatialdata import SpatialData

#: What the public functions take. The alias is evaluated lazily, so spatialdata need not be installed.
type Data = AnnData | SpatialData


def open_table(data: Data, table_key: str | None) -> AnnData:
    """Return `data` if it is an AnnData, or the live table `table_key` of a SpatialData."""
    if isinstance(data, AnnData):
        if table_key is not None:
            raise ValueError(f"table_key={table_key!r} applies to a SpatialData, but this is an AnnData. Leave it out.")
        return data
    if not hasattr(data, "tables"):
        raise TypeError(f"Expected an AnnData or a SpatialData, got {type(data).__name__}.")
    if table_key is None:
        raise ValueError(f"A SpatialData needs table_key=, one of: {listing(data.tables)}.")
    if table_key not in data.tables:
        raise KeyError(f"table_key={table_key!r} is not a table. {suggestion(table_key, data.tables)}")
    return data.tables[table_key]


def in_memory(element: Any) -> Any:
    """Load an element that `read_lazy` left on disk; return any other as it is."""
    if hasattr(element, "to_memory"):
        return element.to_memory()
    return element.compute() if hasattr(element, "__dask_graph__") else element


def obs_column(adata: AnnData, key: str, *, argument: str) -> pd.Series:
    """Return ``adata.obs[key]`` in memory. `argument` is the user's argument that errors should name."""
    return _column(adata, "obs", key, argument)


def var_column(adata: AnnData, key: str, *, argument: str) -> pd.Series:
    """Return ``adata.var[key]`` in memory, as :func:`obs_column` does."""
    return _column(adata, "var", key, argument)


def column_names(adata: AnnData) -> list[str]:
    """Return the names by which one column of obs can be read."""
    uses = Counter(list(adata.obs.columns))
    return [key for key, n_uses in uses.items() if n_uses == 1 and isinstance(key, str)]


def layer_names(adata: AnnData) -> list[str]:
    """Return the names of the layers, without the `None` under which anndata lists `X`."""
    return [name for name in adata.layers.keys() if name is not None]  # noqa: SIM118  # its __iter__ is mistyped


def matrix_name(layer: str | None) -> str:
    """Name `X` or a layer, as messages do."""
    return "adata.X" if layer is None else f"adata.layers[{layer!r}]"


def read_mask(adata: AnnData, mask: str | ArrayLike | None, *, axis: Literal["obs", "var"]) -> Mask:
    """Return a new boolean array along `axis` from `None` (all), a column name or a boolean array.

    Missing values in a nullable boolean count as False. A mask that selects nothing is an error.
    """
    argument, names = f"mask_{axis}", getattr(adata, f"{axis}_names")
    if mask is None:
        return np.ones(len(names), dtype=bool)
    values: Any = _column(adata, axis, mask, argument) if isinstance(mask, str) else mask
    if np.shape(values) != (len(names),):
        raise ValueError(f"{argument} needs one value per row of {axis} ({len(names)}); got shape {np.shape(values)}.")
    if isinstance(values, pd.Series) and not values.index.equals(names) and values.index.isin(names).all():
        values = values.reindex(names)  # the same rows in another order
    values = pd.Series(values.to_numpy(dtype=object) if isinstance(values, pd.Series) else np.asarray(values))
    if pd.api.types.infer_dtype(values) != "boolean":
        raise TypeError(f"{argument} must be boolean, such as `adata.{axis}[column] == value`, or name such a column.")
    selected: Mask = values.to_numpy(dtype=bool, na_value=False, copy=True)
    if not selected.any():
        raise ValueError(f"{argument} selects nothing: it must be True for the rows to keep.")
    return selected


def as_numbers(values: Any, *, what: str) -> Floats:
    """Return a new float64 array, reading digits stored as text and missing values as NaN. `what` starts the error."""
    # numpy's probes for attributes would make a Series hash its index, which is slow for a million names.
    array = values.to_numpy() if isinstance(values, pd.Series) else np.asarray(values)
    try:
        if array.dtype.kind not in "biuf":
            array = np.where(pd.isna(array), np.nan, array.astype(object))
        return np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must hold numbers ({error}).") from None


def _column(adata: AnnData, axis: str, key: str, argument: str) -> pd.Series:
    frame = getattr(adata, axis)
    if not isinstance(key, str):
        raise TypeError(f"{argument} must be the name of a column of {axis}; got a {type(key).__name__}.")
    if key not in frame.columns:
        raise KeyError(f"{argument}={key!r} is not a column of {axis}. {suggestion(key, frame.columns)}")
    is_plain = isinstance(frame, pd.DataFrame) and frame.columns.is_unique  # it needs no copy, which is slow
    selected: pd.DataFrame = frame if is_plain else in_memory(frame[[key]])
    if not is_plain and selected.shape[1] > 1:
        raise ValueError(f"{argument}={key!r} names {selected.shape[1]} columns of {axis}. Rename the others.")
    return selected[key]


def as_keys(keys: str | Sequence[str] | None) -> list[str]:
    """Return none, one or several keys as a list."""
    return [keys] if isinstance(keys, str) else list(() if keys is None else keys)
