"""Evidence that several sections share one coordinate frame, where their cells would pass for neighbours."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from variode._input.labels import as_labels
from variode._input.table import obs_column
from variode._wording import listing

_SUFFIX = r"s?[ _.-]?(id|name|key|number|no)?"
_SECTION_NAME = re.compile(rf"(sample|library|section|slide|slice|orig[._]ident){_SUFFIX}", re.IGNORECASE)
# These may also vary from cell to cell in one section, so they count only when their rows come in runs.
_SOURCE_NAME = re.compile(rf"(batch|patient|donor|subject|mouse|animal|replicate|dataset){_SUFFIX}", re.IGNORECASE)
_SMALLEST_SECTION = 8
_CELLS_EXAMINED = 20_000
# Mixing is 1 for sections laid exactly over each other and near 0 for pieces side by side, as on a tissue array.
_OVERLAPPING = 0.35


def refuse_concatenated_sections(adata: AnnData, positions: NDArray[np.float64], used: NDArray[np.bool_]) -> None:
    """Raise if the used cells evidently come from more than one section."""
    evidence = _libraries_in_use(adata, used) or _overlapping_column(adata, positions, used)
    if evidence := evidence or _repeated_spots(adata, used):
        raise ValueError(
            f"These cells seem to come from several sections: {evidence}. Pass library_key= with the obs column of "
            "sections, or analyse one section. (If they really are one section, pass a constant column.)"
        )


def _used_values(adata: AnnData, key: str, used: NDArray[np.bool_]) -> pd.Series:
    return obs_column(adata, key, argument="obs").reset_index(drop=True)[used]


def _libraries_in_use(adata: AnnData, used: NDArray[np.bool_]) -> str | None:
    entries = adata.uns.get("spatial")
    if not isinstance(entries, Mapping):
        return None
    libraries = [name for name, entry in entries.items() if isinstance(entry, Mapping)]
    if len(libraries) < 2:
        return None
    for key in _column_names(adata):
        values = _used_values(adata, key, used)
        if values.dtype.kind == "O" and len(names := as_labels(values).names) > 1 and set(names) <= set(libraries):
            return f"obs[{key!r}] refers to the uns['spatial'] entries {listing(names, 5)}"
    return None


def _repeated_spots(adata: AnnData, used: NDArray[np.bool_]) -> str | None:
    keys = ("array_row", "array_col")
    if not set(keys) <= set(_column_names(adata)):
        return None
    spots = pd.DataFrame({key: _used_values(adata, key, used) for key in keys}).dropna()
    repeats = spots.duplicated().sum()
    return f"{repeats} spots repeat an array_row and array_col" if repeats > 0.05 * len(spots) else None


def _overlapping_column(adata: AnnData, positions: NDArray[np.float64], used: NDArray[np.bool_]) -> str | None:
    element_column = adata.uns.get("spatialdata_attrs", {}).get("region_key")
    for key in _column_names(adata):
        names_sections = key == element_column or _SECTION_NAME.fullmatch(key)
        if not (names_sections or _SOURCE_NAME.fullmatch(key)):
            continue
        labels = as_labels(_used_values(adata, key, used))
        labelled = labels.codes >= 0
        codes, n_levels = labels.codes[labelled], len(labels.names)
        if n_levels < 2 or len(codes) < _SMALLEST_SECTION * n_levels:
            continue
        in_runs = np.count_nonzero(np.diff(codes)) < 2 * n_levels
        if (names_sections or in_runs) and _mixing(positions[used][labelled], codes) > _OVERLAPPING:
            return f"obs[{key!r}] splits them into {n_levels} parts that overlap in space"
    return None


def _mixing(positions: NDArray[np.float64], codes: NDArray[np.intp]) -> float:
    """Return the share of near neighbours with another code, relative to that of shuffled codes."""
    from scipy.spatial import KDTree

    sample = np.random.default_rng(0).choice(len(codes), min(len(codes), _CELLS_EXAMINED), replace=False)
    positions, codes = positions[sample], codes[sample]
    neighbours = KDTree(positions).query(positions, k=4)[1]
    foreign = (codes[neighbours] != codes[:, None]).sum(axis=1).mean() / 3  # one of the four is the cell itself
    shuffled = 1 - np.square(np.bincount(codes) / len(codes)).sum()
    return float(foreign / shuffled) if shuffled else 0.0


def _column_names(adata: AnnData) -> list[str]:
    columns = pd.Index(adata.obs.columns).drop_duplicates(keep=False)
    return [key for key in columns if isinstance(key, str)]
