"""Evidence that several sections share one coordinate frame, where their cells would pass for neighbours."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, split
from variode._input.columns.labels import as_labels, screen_columns
from variode._input.space.neighbours import nearest, some_rows
from variode._input.table import column_names, obs_column
from variode._wording import listing

SUFFIX = r"s?[ _.-]?(id|name|key|number|no)?"
_SECTION_NAME = re.compile(rf"(sample|library|section|slide|slice|orig[._]ident){SUFFIX}", re.IGNORECASE)
# These may also vary from cell to cell in one section, so they count only when their rows come in runs.
_SOURCE_NAME = re.compile(rf"(batch|patient|donor|subject|mouse|animal|replicate|dataset){SUFFIX}", re.IGNORECASE)
FIELD_NAME = re.compile(r"(fov|field[ _.-]?of[ _.-]?view|field)s?[ _.-]?(id|name|labels?|number|no)?", re.IGNORECASE)
_SMALLEST_SECTION = 8  # cells on average; a column with smaller groups names no sections
CELLS_EXAMINED = 20_000  # bounds the cost of checking a layout, whatever the size of the object
# Mixing is 1 for sections laid exactly over each other and near 0 for pieces side by side, as on a tissue array.
_OVERLAPPING = 0.35
_CELLS_PER_PART = 50  # with fewer, most of a tile is rim
_SMALLEST_GRID = 30  # fewer repeated positions could be chance
_ROWS_SCREENED = 1000  # a column that fails on these is not read in full
_WINDOW = 4000  # cells in which crowding is examined; a random choice from more would hide it
_CROWDED = 0.6  # of the typical distance to the fourth neighbour, so that no two spots of one grid are this close
_FEWEST_PAIRS = 20  # expected within the parts; under half of that is no accident


def refuse_concatenated_sections(adata: AnnData, positions: Floats, used: NDArray[np.bool_]) -> None:
    """Raise if the used cells evidently come from more than one section."""
    if evidence := (
        _libraries_in_use(adata, used)
        or _overlapping_column(adata, positions, used)
        or _repeated_spots(adata, used)
        or _superposed_column(adata, positions, np.flatnonzero(used))
        or _repeated_positions(positions[used])
    ):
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
    for key in column_names(adata):
        values = _used_values(adata, key, used)
        if values.dtype.kind == "O" and len(names := as_labels(values).names) > 1 and set(names) <= set(libraries):
            return f"obs[{key!r}] refers to the uns['spatial'] entries {listing(names, 5)}"
    return None


def _repeated_spots(adata: AnnData, used: NDArray[np.bool_]) -> str | None:
    keys = ("array_row", "array_col")
    if not set(keys) <= set(column_names(adata)):
        return None
    spots = pd.DataFrame({key: _used_values(adata, key, used) for key in keys}).dropna()
    repeats = spots.duplicated().sum()
    return f"{repeats} spots repeat an array_row and array_col" if repeats > 0.05 * len(spots) else None


def _repeated_positions(positions: Floats) -> str | None:
    """Sections on one grid fill most positions equally often. Cells that merely coincide do so in varying numbers."""
    x = positions[:, 0]
    if len(x) > CELLS_EXAMINED:  # a strip holds all the repeats of its cells
        low, high = np.quantile(x[:: len(x) // 5000], 0.5 + np.array([-0.5, 0.5]) * CELLS_EXAMINED / len(x))
        positions = positions[(x >= low) & (x <= high)]
    places = positions @ np.array([1, math.pi, math.e])[: positions.shape[1]]
    n_places = np.bincount(np.unique(places, return_counts=True)[1])
    times = len(n_places) - 1
    # The segments of one region of interest follow each other; the rows of concatenated sections do not.
    are_adjacent = (np.diff(places) == 0).sum() > (len(places) - n_places.sum()) / 2
    if times > 1 and n_places[-1] >= max(_SMALLEST_GRID, len(places) / times / 2) and not are_adjacent:
        return f"most positions occur {times} times"
    return None


def _overlapping_column(adata: AnnData, positions: Floats, used: NDArray[np.bool_]) -> str | None:
    element_column = adata.uns.get("spatialdata_attrs", {}).get("region_key")
    for key in column_names(adata):
        names_sections = key == element_column or _SECTION_NAME.fullmatch(key)
        if not (names_sections or _SOURCE_NAME.fullmatch(key)):
            continue
        labels = as_labels(_used_values(adata, key, used))
        labelled = labels.codes >= 0
        codes, n_levels = labels.codes[labelled], len(labels.names)
        if n_levels < 2 or len(codes) < _SMALLEST_SECTION * n_levels:
            continue
        in_runs = np.count_nonzero(np.diff(codes)) < 2 * n_levels
        if (names_sections or in_runs) and overlap(positions[used], labels.codes, np.flatnonzero(labelled)):
            return f"obs[{key!r}] splits them into {n_levels} parts that overlap in space"
    return None


def _superposed_column(adata: AnnData, positions: Floats, rows: Indices) -> str | None:
    """Cells of one tissue keep each other at a distance, whatever their types. Those of different sections do not."""
    screened = screen_columns(adata, some_rows(rows, _ROWS_SCREENED))
    in_runs = [key for key, codes in screened if (np.diff(codes) >= 0).all() and not FIELD_NAME.fullmatch(key)]
    if not in_runs or len(rows) < _FEWEST_PAIRS:
        return None
    if len(rows) > _WINDOW:
        centre = np.median(positions[some_rows(rows, _ROWS_SCREENED)], axis=0)
        rows = rows[np.argpartition(np.square(positions[rows] - centre).sum(axis=1), _WINDOW)[:_WINDOW]]
    neighbours = rows[nearest(positions[rows], 4)]
    first, fourth = (np.linalg.norm(positions[neighbours[:, k]] - positions[rows], axis=1) for k in (0, 3))
    close = (first < _CROWDED * np.median(fourth)) & (first <= np.quantile(first, 0.2))
    for key in in_runs:
        codes = as_labels(obs_column(adata, key, argument="obs")).codes + 1
        expected = close.sum() * np.square(np.bincount(codes[rows]) / len(rows)).sum()
        if expected >= _FEWEST_PAIRS and (codes[rows] == codes[neighbours[:, 0]])[close].sum() < expected / 2:
            return f"the parts of obs[{key!r}] lie on top of each other"
    return None


def overlap(positions: Floats, codes: Indices, rows: Indices, frames: Indices | None = None) -> bool:
    """Whether, among `rows`, near neighbours in one frame differ in their codes nearly as often as if shuffled."""
    n_parts = int(codes.max() + 1) * (1 if frames is None else int(frames.max() + 1))
    rows = some_rows(rows, max(CELLS_EXAMINED // 4, _CELLS_PER_PART * n_parts))
    codes, frames = codes[rows], np.zeros_like(rows) if frames is None else frames[rows]
    parts = [np.unique(codes[part], return_counts=True)[1] for part in split(frames)]
    shuffled = sum(sizes.sum() - np.square(sizes).sum() / sizes.sum() for sizes in parts)
    if not shuffled or len(rows) < _SMALLEST_SECTION * max(map(len, parts)):
        return False
    foreign = (codes[nearest(positions[rows], 3, frames)] != codes[:, None]).mean(axis=1).sum()
    return bool(foreign > _OVERLAPPING * shuffled)
