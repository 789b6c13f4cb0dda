"""Positions that start anew in each field of view, as the readers of CosMx data leave them."""

from collections.abc import Iterator

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Indices
from variode._input.columns.labels import read_labels
from variode._input.recognition.sections import FIELD_NAME, overlap
from variode._input.space.neighbours import CELLS_EXAMINED, nearest, some_rows
from variode._input.table import as_numbers, column_names, in_memory, obs_column
from variode._notes import note

_SLIDE_KEYS = ("spatial_fov", "global")  # squidpy's and spatialdata-io's
_SLIDE_COLUMNS = (("CenterX_global_px", "CenterY_global_px"), ("x_slide_mm", "y_slide_mm"))
#: Neighbours in one frame that lie this far apart in another, in its standard deviations, are not neighbours.
_SCATTERED = 0.3


def slide_positions(adata: AnnData, positions: Floats, rows: Indices, frames: Indices) -> tuple[str, Floats] | None:
    """Return the name and values of the slide's own coordinates, if `positions` fold them onto one field of view."""
    some = some_rows(rows, CELLS_EXAMINED // 4)
    for source, slide in _candidates(adata):
        if slide.ndim == 2 and slide.shape[1] in (2, 3) and np.isfinite(slide[rows]).all() and len(some) > 1:
            folded = _scatter(positions[some], slide[some], frames[some])
            if folded > max(_SCATTERED, 2 * _scatter(slide[some], positions[some], frames[some])):
                note(
                    f"The positions in obsm['spatial'] start anew in each field of view, so those in {source} are "
                    "used. To use others, store them under another key and name it in spatial_key=."
                )
                return source, slide
    return None


def refuse_overlapping_fields(adata: AnnData, positions: Floats, rows: Indices, frames: Indices, source: str) -> None:
    """Raise if the fields of view of one section lie on top of each other."""
    for key in filter(FIELD_NAME.fullmatch, column_names(adata)):
        if obs_column(adata, key, argument="obs").notna().any():
            fields = read_labels(adata, key, argument="obs").codes
            if overlap(positions, fields, rows[fields[rows] >= 0], frames):
                raise ValueError(
                    f"The fields of view in obs[{key!r}] overlap in {source}, so these positions are local to each. "
                    "Name the slide's own coordinates with spatial_key=: squidpy reads them into obsm['spatial_fov'] "
                    f"and spatialdata-io into obsm['global']. If they are lost, pass library_key={key!r}."
                )


def _candidates(adata: AnnData) -> Iterator[tuple[str, Floats]]:
    for key in _SLIDE_KEYS:
        if key in adata.obsm:
            yield f"obsm[{key!r}]", as_numbers(in_memory(adata.obsm[key]), what=f"obsm[{key!r}]")
    for keys in _SLIDE_COLUMNS:
        if set(keys) <= set(adata.obs.columns):
            axes = [as_numbers(obs_column(adata, key, argument="obs"), what=f"obs[{key!r}]") for key in keys]
            yield f"obs[{list(keys)}]", np.column_stack(axes)


def _scatter(first: Floats, second: Floats, frames: Indices) -> float:
    """Return how far apart in `second` the neighbours in `first` lie, relative to any two cells of a frame."""
    means = np.column_stack([np.bincount(frames, axis) for axis in second.T]) / np.bincount(frames).clip(1)[:, None]
    spread = np.linalg.norm(second - means[frames], axis=1).mean()
    apart = np.linalg.norm(second[nearest(first, 1, frames)[:, 0]] - second, axis=1).mean()
    return float(apart / spread) if spread else 0.0
