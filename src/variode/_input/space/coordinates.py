"""Cell positions, from `obsm` or from the elements that a SpatialData table annotates."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Mask
from variode._input.columns.labels import Labels, label_name
from variode._input.recognition.fields_of_view import refuse_overlapping_fields, slide_positions
from variode._input.recognition.sections import refuse_concatenated_sections
from variode._input.space.elements import coordinate_systems, read_centroids
from variode._input.space.extent import settle_extent
from variode._input.table import Data, as_numbers, in_memory, obs_column
from variode._wording import listing, suggestion

if TYPE_CHECKING:
    from spatialdata import SpatialData

_FARTHEST = 1e100  # whose square is still finite


def has_coordinates(data: Data, adata: AnnData, spatial_key: str) -> bool:
    """Whether :func:`read_coordinates` has anywhere to read from. `data` is the user's object, `adata` its table."""
    return spatial_key in adata.obsm or _annotates_elements(data, adata, spatial_key)


def read_coordinates(
    data: Data,
    adata: AnnData,
    spatial_key: str,
    *,
    used: Mask,
    sections: Labels | None,
    narrow_gaps: bool = True,
) -> Floats:
    """Return a new array of shape (n_obs, 2 or 3), finite in the `used` rows (others may be NaN).

    Positions that are local to fields of view give way to the slide's. Wide gaps in a section are narrowed for the
    spatial model; plots and distances pass `narrow_gaps=False`. With `sections` unset, cells that evidently come from
    several sections are an error that names `library_key`.
    """
    source, positions = _stored_positions(data, adata, spatial_key)
    if not np.isfinite(positions).all() and (n_bad := (used & ~np.isfinite(positions).all(axis=1)).sum()):
        if spatial_key not in adata.obsm:
            raise ValueError(
                f"The instance ids of {n_bad} rows, in obs[{adata.uns['spatialdata_attrs']['instance_key']!r}], match "
                "no shape or label of the elements that the table annotates. Correct the ids, or leave those cells "
                "out with mask_obs=."
            )
        raise ValueError(
            f"{source} has missing (NaN) or infinite coordinates in {n_bad} rows. "
            "Fill them in, or leave those cells out with mask_obs=."
        )
    rows = np.flatnonzero(used)
    if not len(rows):
        return positions
    frames = np.zeros(adata.n_obs, dtype=np.intp) if sections is None else sections.codes + 1
    settle_extent(positions, rows, sections, source, narrow_gaps=narrow_gaps)
    if spatial_key == "spatial" and (slide := slide_positions(adata, positions, rows, frames)):
        source, positions = slide
        settle_extent(positions, rows, sections, source, narrow_gaps=narrow_gaps)
    if sections is None:
        refuse_concatenated_sections(adata, positions, rows)
    refuse_overlapping_fields(adata, positions, rows, frames, source)
    return positions


def rough_positions(data: Data, adata: AnnData, spatial_key: str, sections: Labels) -> Floats | None:
    """Return the positions that a test would use, before any check of them; `None` if there are none."""
    if not has_coordinates(data, adata, spatial_key):
        return None
    positions = _stored_positions(data, adata, spatial_key)[1].clip(-_FARTHEST, _FARTHEST)
    rows = np.flatnonzero(np.isfinite(sum(positions.T)))
    slide = slide_positions(adata, positions, rows, sections.codes + 1) if spatial_key == "spatial" else None
    return positions if slide is None else slide[1]


def _stored_positions(data: Data, adata: AnnData, spatial_key: str) -> tuple[str, Floats]:
    """Return what messages call the positions, and a copy of them, unchecked but for its shape."""
    if not has_coordinates(data, adata, spatial_key):
        raise KeyError(
            f"spatial_key={spatial_key!r} is not in obsm, so none of the {adata.n_obs} cells has coordinates. "
            f"{suggestion(spatial_key, adata.obsm)} Store them as adata.obsm[{spatial_key!r}], with columns x and y. "
            "To compare whole samples, which needs none, name the patients or animals in replicate_key=."
        )
    if spatial_key in adata.obsm or isinstance(data, AnnData):
        source = f"obsm[{spatial_key!r}]"
        positions = as_numbers(in_memory(adata.obsm[spatial_key]), what=source)
    else:
        source, positions = "The element that the table annotates", _centroids(data, adata)
    if positions.ndim != 2 or positions.shape[1] not in (2, 3):
        raise ValueError(f"{source} must have two or three columns (x, y and maybe z); its shape is {positions.shape}.")
    return source, positions


def _annotates_elements(data: Data, adata: AnnData, spatial_key: str) -> bool:
    # Any other key was typed on purpose, so its absence is an error.
    return data is not adata and spatial_key == "spatial" and "spatialdata_attrs" in adata.uns


def _centroids(sdata: "SpatialData", adata: AnnData) -> Floats:
    """Join the centroids of the annotated elements to the table's rows; NaN for rows with no such instance."""
    link = adata.uns["spatialdata_attrs"]
    regions = obs_column(adata, link["region_key"], argument="region_key")
    instances = obs_column(adata, link["instance_key"], argument="instance_key").to_numpy()
    rows_of = {str(name): rows for name, rows in regions.groupby(regions.to_numpy()).indices.items()}
    if absent := [name for name in rows_of if name not in sdata]:
        raise KeyError(f"The table has no obsm['spatial'], and the elements it annotates are gone: {listing(absent)}.")
    systems = {name: coordinate_systems(sdata[name]) for name in rows_of}
    shared = set.intersection(*systems.values())
    positions, n_axes = np.full((adata.n_obs, 3), np.nan), 3
    for name, rows in rows_of.items():
        choices = shared or systems[name]
        system = "global" if "global" in choices else min(choices)
        centroids = read_centroids(sdata[name], system)
        axes = [axis for axis in "xyz" if axis in centroids]
        ids = pd.Index(instances[rows])
        if ids.dtype != centroids.index.dtype:  # 7 and "7" are one id
            ids, centroids.index = ids.map(label_name), centroids.index.map(label_name)
        positions[rows, : len(axes)] = centroids[axes].reindex(ids).to_numpy()
        n_axes = min(n_axes, len(axes))
    return positions[:, :n_axes].copy()
