"""The shapes, masks and images of a SpatialData. A whole slide's mask or image is never held in memory."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from variode._arrays import Floats, spans
from variode._input.table import in_memory

_WINDOW = 2**22  # pixels of a mask that are read at once
_OVERVIEW = 2000  # pixels across; a panel of a printed figure shows no more


def coordinate_systems(element: Any) -> set[str]:
    """Return the names of the coordinate systems in which an element lies."""
    from spatialdata.transformations import get_transformation

    return set(get_transformation(element, get_all=True))  # type: ignore[arg-type]


def resolutions(raster: Any) -> list[Any]:
    """Return the arrays of an image or a mask, the largest first."""
    return [level["image"] for level in raster.children.values()] if hasattr(raster, "children") else [raster]


def read_raster(raster: Any, system: str, *, overview: bool) -> tuple[Any, Floats]:
    """Return a lazy array of the pixels, and the affine map from a pixel's corner (x, y and maybe z) into `system`.

    An `overview` has a few thousand pixels across at most.
    """
    from spatialdata.transformations import get_transformation

    levels = resolutions(raster)
    level = next((level for level in levels[::-1] if overview and max(level.shape) >= _OVERVIEW), levels[0])
    stride = max(max(level.shape) // _OVERVIEW, 1) if overview else 1
    axes = tuple(axis for axis in "xyz" if axis in level.dims)
    affine = get_transformation(level, system).to_affine_matrix(axes, axes)  # type: ignore[union-attr]
    return level.data[..., ::stride, ::stride], affine * [stride, stride, *[1] * (len(axes) - 1)]


def read_centroids(element: Any, system: str, *, overview: bool = False) -> pd.DataFrame:
    """Return x, y and maybe z in `system`, by instance id. The `overview` of a mask is rough, and may miss cells."""
    from spatialdata import get_centroids

    if hasattr(element, "columns"):  # shapes or points
        return pd.DataFrame(in_memory(get_centroids(element, coordinate_system=system)))
    mask, affine = read_raster(element, system, overview=overview)
    axes, side = list("xyz"[: mask.ndim]), round(_WINDOW ** (1 / mask.ndim))
    sums = []
    for window in product(*(spans(size, side) for size in mask.shape)):
        ids = np.asarray(mask[window])
        places = np.nonzero(ids)
        centres = {axis: place + span.start + 0.5 for axis, place, span in zip(axes[::-1], places, window, strict=True)}
        sums.append(pd.DataFrame(centres).assign(n_pixels=1).groupby(ids[places]).sum())
    totals = pd.concat(sums).groupby(level=0).sum()
    means = totals[[*axes, "n_pixels"]].div(totals["n_pixels"], axis=0)
    return pd.DataFrame(means.to_numpy() @ affine[:-1].T, means.index, axes)
