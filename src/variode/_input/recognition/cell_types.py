"""Which column holds the types of segmented cells, whose neighbours' transcripts are screened for."""

import re
from typing import Literal, NamedTuple

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Indices, split
from variode._input.columns.labels import Labels, read_labels, screen_columns
from variode._input.recognition.sections import in_same_section
from variode._input.request import Inputs
from variode._input.space.neighbours import nearest, some_rows
from variode._input.table import as_keys, column_names, obs_column
from variode._notes import note

#: An obs column; `None` to look for one; `False` for no screen.
type CellTypeKey = str | Literal[False] | None

MAX_CELL_TYPES = 200  # each gene's cost grows with the square of this
_TYPE_NAME = re.compile(r"cell[ _.-]?types?", re.IGNORECASE)
_DEEPEST_CELL = 50_000  # median depth; more than this are regions of many cells, such as GeoMx segments
_CELLS_SCREENED = 2000  # inside the mask, and in all
_DEPLETED = 0.2  # a type that a mask cuts to this part of its share is left out
_LEFT_OUT = 0.1  # of all cells must be of such types
_TOUCHING = 6  # the cells around one cell in a plane
_PROBED_SAMPLES, _PROBES = 8, 4000  # enough to tell a share of 1% from one of 0.5%
# The share of cells that touch none of their own label was under 0.6% for the domains of real sections and over 3% for
# their cell types. On an array of spots, layers one spot thick took it to 6%.
_ALONE_AMONG_CELLS, _ALONE_ON_ARRAYS = 0.01, 0.1
_REGULAR = 0.2  # interquartile range of the distance to the nearest neighbour, over its median; cells have 0.3 to 0.8


class CellTypes(NamedTuple):
    """The labels in the obs column `key`, with -1 for the cells that are nobody's neighbours, and the positions."""

    key: str
    labels: Labels
    xy: Floats


def check_cell_types(adata: AnnData, key: CellTypeKey) -> None:
    """Refuse a `cell_type_key` that cannot be used, before the matrix is read."""
    if key is None or key is False:
        return
    if (n_types := len(read_labels(adata, key, argument="cell_type_key").names)) > MAX_CELL_TYPES:
        raise ValueError(
            f"cell_type_key={key!r} has {n_types} types; the limit is {MAX_CELL_TYPES}. Merge some, or pass "
            "cell_type_key=False."
        )


def choose_cell_types(key: CellTypeKey, tested: str | None, xy: Floats, inputs: Inputs) -> CellTypes | None:
    """Return the types in the column `key` or, by default, those by which the cells were chosen, if there are any.

    `tested` is the column under test, and `xy` has no columns if the test needs no coordinates.
    """
    request, adata = inputs.request, inputs.adata
    if key is False or inputs.proportions is not None or request.values is not None:  # neither has cells' transcripts
        return None
    if key is not None:
        return _read_types(key, xy if xy.size else inputs.coordinates(), inputs)
    if not inputs.expression.is_counts or np.median(inputs.depth[inputs.used]) > _DEEPEST_CELL:
        return None
    if not (candidates := as_keys(request.within) + _split_by_mask(inputs, tested)):
        for name in filter(_TYPE_NAME.search, column_names(adata)):
            if name != tested and xy.size and obs_column(adata, name, argument="obs").nunique() == 1:
                _note_lone_type(name)
        return None
    try:
        xy = xy if xy.size else inputs.coordinates()
    except (KeyError, ValueError) as error:  # a test of conditions needs no coordinates, so it is not refused for them
        note(f"Neighbours' transcripts are not screened for, since the coordinates cannot be used. {error.args[0]}")
        return None
    for name in candidates:
        if len(read_labels(adata, name, argument="within").names) > MAX_CELL_TYPES:
            continue
        types = _read_types(name, xy, inputs)
        if types and are_interleaved(xy, types.labels.codes, inputs.study.samples.codes):
            if name == tested:
                return None
            note(
                f"obs[{name!r}] is taken to hold cell types, so differences that transcripts from neighbouring cells "
                "explain are not called discoveries. To name another column pass cell_type_key=, or False for none."
            )
            return types
    return None


def are_interleaved(xy: Floats, labels: Indices, samples: Indices) -> bool:
    """Whether the labels mingle as cell types do, rather than lying in regions. Cells labelled -1 are passed over."""
    known, alone, is_array = np.flatnonzero(labels >= 0), [], []
    for part in sorted(split(samples[known]), key=len, reverse=True)[:_PROBED_SAMPLES]:
        if len(rows := known[part]) > _TOUCHING:
            probes = np.arange(0, len(rows), len(rows) // _PROBES + 1)
            near, probes = rows[nearest(xy[rows], _TOUCHING, probes=probes)], rows[probes]
            alone.append((labels[near] != labels[probes, None]).all(axis=1))
            lower, middle, upper = np.quantile(np.linalg.norm(xy[near[:, 0]] - xy[probes], axis=1), [0.25, 0.5, 0.75])
            is_array.append(upper - lower <= _REGULAR * middle)
    if not alone:
        return False
    return bool(np.concatenate(alone).mean() > (_ALONE_ON_ARRAYS if is_array[0] else _ALONE_AMONG_CELLS))


def _read_types(key: str, xy: Floats, inputs: Inputs) -> CellTypes | None:
    """Read a column of types. Cells outside `mask_obs` and the strata keep theirs, since they still leak."""
    types = read_labels(inputs.adata, key, argument="cell_type_key")
    if len(types.names) == 1:
        _note_lone_type(key)
        return None
    is_known = (inputs.depth > 0) & (inputs.study.samples.codes >= 0) & np.isfinite(xy).all(axis=1)
    if inputs.request.mask_obs is not None and not inputs.study.has_sections:
        is_known = in_same_section(inputs.adata, xy, is_known, inputs.used)
    return CellTypes(key, Labels(np.where(is_known, types.codes, -1), types.names), xy)


def _split_by_mask(inputs: Inputs, tested: str | None) -> list[str]:
    """List the columns of which `mask_obs` keeps some labels and not others: the tested one, then those named types."""
    if inputs.request.mask_obs is None:
        return []
    samples = inputs.study.samples.codes
    inside = some_rows(np.flatnonzero(inputs.used), _CELLS_SCREENED)
    around = some_rows(np.flatnonzero(np.isin(samples, np.unique(samples[inside]))), _CELLS_SCREENED)
    found = []
    for name, codes in screen_columns(inputs.adata, np.concatenate([inside, around])):
        in_mask, overall = (
            np.bincount(part + 1, minlength=codes.max() + 2)[1:] for part in np.split(codes, [len(inside)])
        )
        is_left_out = in_mask / len(inside) < _DEPLETED * overall / len(around)
        is_flag = len(in_mask) == 2 and not _TYPE_NAME.search(name)  # such as the mask itself, or a check of quality
        is_number = inputs.adata.obs[name].dtype.kind in "iuf" and not _TYPE_NAME.search(name)
        if overall[is_left_out].sum() >= _LEFT_OUT * len(around) and in_mask.sum() and not is_flag and not is_number:
            found.append(name)
    return sorted(found, key=lambda name: (name != tested, not _TYPE_NAME.search(name)))


def _note_lone_type(key: str) -> None:
    note(
        f"All cells have one label in obs[{key!r}]. If they were segmented, transcripts from neighbours of other types "
        "can pass for markers, and cannot be screened for here. Keep all cells and choose these with mask_obs=."
    )
