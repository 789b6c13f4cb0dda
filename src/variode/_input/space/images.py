"""The picture of a section, from Visium's entry in `uns` or from a SpatialData."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from variode._arrays import Floats, Indices
from variode._input.table import Data, in_memory, obs_column
from variode._notes import note
from variode._wording import listing

if TYPE_CHECKING:
    from spatialdata import SpatialData
    from spatialdata.transformations import BaseTransformation


# A panel of a printed figure shows no more than this across, and a whole slide's scan has gigabytes.
_MOST_PIXELS = 2000
# Centroids that are a copy of the coordinates differ from them by rounding alone.
_MISFIT = 0.01


@dataclass(frozen=True)
class Image:
    """`pixels` (rows, columns, colours), and the 3 x 3 `affine` map from a pixel's corner (x, y) to the coordinates."""

    pixels: NDArray[Any]
    affine: Floats
    spot_diameter: float | None = None


def read_image(
    data: Data, adata: AnnData, name: str | None, *, section: str | None, cells: Indices, xy: Floats
) -> Image | None:
    """Return the image called `name`, or by default the section's own if there is no doubt which that is.

    `section` is `None` if the object has only one. `xy` holds the positions of the rows `cells`.
    """
    image = _from_uns(adata, name, section)
    if image is None and not isinstance(data, AnnData) and "spatialdata_attrs" in adata.uns:
        image = _from_elements(data, adata, name, cells, xy)
    if image is None and name is not None:
        raise KeyError(
            f"image={name!r} was not found for this section, in uns['spatial'][section]['images'] or as a colour image "
            "that shares a coordinate system with its spots. Pass image=False to draw none."
        )
    return image


def _from_uns(adata: AnnData, name: str | None, section: str | None) -> Image | None:
    entry = adata.uns.get("spatial")
    libraries = {key: value for key, value in entry.items() if isinstance(value, Mapping)} if entry else {}
    library = libraries.get(next(iter(libraries), None) if section is None and len(libraries) == 1 else section, {})
    images, scales = library.get("images", {}), library.get("scalefactors", {})
    for key in ("hires", "lowres") if name is None else (name,):
        if key in images and f"tissue_{key}_scalef" in scales:
            step = 1 / float(in_memory(scales[f"tissue_{key}_scalef"]))
            diameter = float(in_memory(scales.get("spot_diameter_fullres", 0))) or None
            return Image(np.asarray(in_memory(images[key])), np.diag([step, step, 1]), diameter)
    return None


def _from_elements(sdata: "SpatialData", adata: AnnData, name: str | None, cells: Indices, xy: Floats) -> Image | None:
    from spatialdata import get_centroids

    link = adata.uns["spatialdata_attrs"]
    regions = obs_column(adata, link["region_key"], argument="region_key").iloc[cells].unique()
    if len(regions) > 1 or regions[0] not in sdata:
        return None
    spots = sdata[regions[0]]
    systems = set(_transformations(spots))
    shared = {key: systems & set(_transformations(image)) for key, image in sdata.images.items()}
    names = [key for key in shared if shared[key] and name in (None, key) and len(_levels(sdata[key])[0]) == 3]
    # Space Ranger's two sizes show the same section.
    names = [key for key in names if key == f"{regions[0]}_hires_image"] or names
    if len(names) != 1:
        if names:
            note(f"Choose one of the images {listing(names)} with image=.")
        return None

    # The plot's coordinates may come from obsm, so they are tied to the image through the spots' centroids.
    system = min(shared[names[0]])
    instances = obs_column(adata, link["instance_key"], argument="instance_key").to_numpy()[cells]
    centroids = in_memory(get_centroids(spots, coordinate_system=system))[["x", "y"]].reindex(instances).to_numpy()
    known = np.isfinite(centroids).all(axis=1)
    source, target = (np.column_stack([points[known], np.ones(known.sum())]) for points in (centroids, xy[:, :2]))
    to_plot, _, rank, _ = np.linalg.lstsq(source, target)
    if rank < 3 or np.abs(source @ to_plot - target).max() > _MISFIT * np.ptp(xy):
        return None
    levels = _levels(sdata[names[0]])
    level = next((level for level in levels[::-1] if max(level.shape) >= _MOST_PIXELS), levels[0])
    stride = max(max(level.shape) // _MOST_PIXELS, 1)
    to_system = _transformations(level)[system].to_affine_matrix(("x", "y"), ("x", "y"))
    pixels = np.moveaxis(np.asarray(level[:, ::stride, ::stride]), 0, -1)
    brightest = 1 if pixels.dtype.kind == "f" and pixels.max() <= 1 else max(255, pixels.max())
    return Image(pixels / brightest, to_plot.T @ to_system @ np.diag([stride, stride, 1]))


def _transformations(element: Any) -> dict[str, "BaseTransformation"]:
    """Return an element's map into each of its coordinate systems."""
    from spatialdata.transformations import get_transformation

    return cast("dict[str, BaseTransformation]", get_transformation(element, get_all=True))


def _levels(image: Any) -> list[Any]:
    """Return an image's arrays of (colours, rows, columns), the largest first."""
    return [level["image"] for level in image.children.values()] if hasattr(image, "children") else [image]
