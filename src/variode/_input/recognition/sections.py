"""Evidence that several sections share one coordinate frame, where their cells would pass for neighbours."""

import math
import re
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask, n_distinct, split
from variode._input.columns.labels import Labels, as_labels, screen_columns
from variode._input.space.neighbours import CELLS_EXAMINED, nearest, some_rows
from variode._input.table import column_names, obs_column

SUFFIX = r"s?[ _.-]?(id|name|key|number|no)?"
_SECTION_NAME = re.compile(rf"(sample|library|section|slide|slice|orig[._]ident){SUFFIX}", re.IGNORECASE)
# These may also vary from cell to cell in one section, so they count only when their rows come in runs.
_SOURCE_NAME = re.compile(rf"(batch|patient|donor|subject|mouse|animal|replicate|dataset|field){SUFFIX}", re.IGNORECASE)
FIELD_NAME = re.compile(r"(fov|field[ _.-]?of[ _.-]?view)s?[ _.-]?(id|name|labels?|number|no)?", re.IGNORECASE)
_SMALLEST_SECTION = 8  # cells on average; a column with smaller groups names no sections
# Mixing is 1 for sections laid exactly over each other and near 0 for pieces side by side, as on a tissue array.
_OVERLAPPING = 0.35
_CELLS_PER_PART = 50  # with fewer, most of a tile is rim
_SMALLEST_GRID = 30  # fewer repeated positions could be chance
_ROWS_SCREENED = 1000  # a column that fails on these is not read in full
_WINDOW = 4000  # cells in which crowding is examined; a random choice from more would hide it
_CROWDED = 0.6  # of the typical distance to the fourth neighbour, so that no two spots of one grid are this close
_FEWEST_PAIRS = 20  # expected within the parts; under half of that is no accident


def find_sections(adata: AnnData, rows: Indices, frames: Indices, locate: Callable[[], Floats | None]) -> str | None:
    """Return the coarsest column named for sections whose parts are single sections, if the `rows` hold several.

    The largest of the `frames`, and the largest part of a column, stand for all. ``locate()`` gives the positions.
    """
    rows = _largest_part(rows, frames)
    named = {key: codes for key, codes in _section_columns(adata).items() if n_distinct(codes[rows]) > 1}
    if not named or (positions := locate()) is None:
        return None
    rows = rows[np.isfinite(positions[rows]).all(axis=1)]
    if not len(rows) or not _evidence(adata, positions, rows):
        return None
    for key, codes in sorted(named.items(), key=lambda item: n_distinct(item[1][rows])):
        part = _largest_part(rows, codes)
        is_complete = (codes[rows] >= 0).all() and len(rows) >= _SMALLEST_SECTION * n_distinct(codes[rows])
        if is_complete and not _evidence(adata, positions, part):
            return key
    return None


def in_same_section(adata: AnnData, positions: Floats, known: Mask, used: Mask) -> Mask:
    """Mark the `known` cells that lie in the one section of the `used` cells, as far as that can be told."""
    for codes in _section_columns(adata).values():
        known = known & np.isin(codes, np.unique(codes[used]))
    return used if _evidence(adata, positions, np.flatnonzero(known)) else known


def refuse_stacked_labels(
    adata: AnnData, key: str, values: Floats, rows: Indices, positions: Floats, sections: Indices
) -> None:
    """Raise if a section holds a separate tissue for each of the `values`, as when animals are numbered within arms."""
    rows = _largest_part(rows[np.isfinite(positions[rows]).all(axis=1)], sections)
    n_runs = np.count_nonzero(np.diff(values[rows])) + 1
    if (
        1 < n_runs <= len(rows) / _SMALLEST_SECTION
        and n_runs == len(np.unique(values[rows]))
        and (evidence := _evidence(adata, positions, rows))
    ):
        raise ValueError(
            f"A section of library_key= seems to hold another tissue for each value of {key!r}: {evidence}. If animals "
            f"are numbered anew in each arm, pass replicate_key=[{key!r}, their column]; if the same ones were sampled "
            "again, replicate_key= with their column alone. If it is one tissue, pass replicate_key=False."
        )


def refuse_concatenated_sections(adata: AnnData, positions: Floats, rows: Indices) -> None:
    """Raise if the `rows` evidently come from more than one section."""
    if evidence := _evidence(adata, positions, rows):
        raise ValueError(
            f"These cells seem to come from several sections: {evidence}. Pass library_key= with the obs column of "
            "sections, and replicate_key= with that of patients or animals. If they really are one section, pass a "
            "constant column as library_key=."
        )


def _evidence(adata: AnnData, positions: Floats, rows: Indices) -> str | None:
    """Say why the `rows` cannot be one section, if anything shows it."""
    return (
        _libraries_in_use(adata, rows)
        or _overlapping_column(adata, positions, rows)
        or _repeated_spots(adata, rows)
        or _superposed_column(adata, positions, rows)
        or _repeated_positions(positions[rows])
    )


def _section_columns(adata: AnnData) -> dict[str, Indices]:
    """Return the codes of the columns that their name, SpatialData or `uns["spatial"]` marks as sections."""
    keys = [adata.uns.get("spatialdata_attrs", {}).get("region_key"), *_library_columns(adata)]
    return {
        key: _labels(adata, key).codes for key in column_names(adata) if key in keys or _SECTION_NAME.fullmatch(key)
    }


def _library_columns(adata: AnnData) -> list[str]:
    """List the columns whose labels are entries of `uns["spatial"]`, unless those are a slide's fields of view."""
    entries = adata.uns.get("spatial")
    if not isinstance(entries, Mapping) or len(entries) < 2:
        return []
    texts = (key for key in column_names(adata) if adata.obs[key].dtype.kind not in "biuf" or FIELD_NAME.fullmatch(key))
    keys = [key for key in texts if (names := _labels(adata, key).names) and set(names) <= set(entries)]
    return [] if any(map(FIELD_NAME.fullmatch, keys)) else keys


def _labels(adata: AnnData, key: str) -> Labels:
    return as_labels(obs_column(adata, key, argument="obs"))


def _largest_part(rows: Indices, codes: Indices) -> Indices:
    return np.compress(codes[rows] + 1 == np.bincount(codes[rows] + 1, minlength=1).argmax(), rows)


def _libraries_in_use(adata: AnnData, rows: Indices) -> str | None:
    keys = [key for key in _library_columns(adata) if n_distinct(_labels(adata, key).codes[rows]) > 1]
    return f"obs[{keys[0]!r}] refers to several entries of uns['spatial']" if keys else None


def _repeated_spots(adata: AnnData, rows: Indices) -> str | None:
    keys = ("array_row", "array_col")
    if not set(keys) <= set(column_names(adata)):
        return None
    spots = pd.DataFrame({key: obs_column(adata, key, argument="obs").to_numpy()[rows] for key in keys}).dropna()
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


def _overlapping_column(adata: AnnData, positions: Floats, rows: Indices) -> str | None:
    sections = _section_columns(adata)
    sources = {key: _labels(adata, key).codes for key in filter(_SOURCE_NAME.fullmatch, column_names(adata))}
    for key, codes in (sections | sources).items():
        labelled = rows[codes[rows] >= 0]
        n_parts = n_distinct(codes[labelled])
        if n_parts < 2 or len(labelled) < _SMALLEST_SECTION * n_parts:
            continue
        in_runs = np.count_nonzero(np.diff(codes[labelled])) < 2 * n_parts
        if (key in sections or in_runs) and overlap(positions, codes, labelled):
            return f"obs[{key!r}] splits them into {n_parts} parts that overlap in space"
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
        codes = _labels(adata, key).codes + 1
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
