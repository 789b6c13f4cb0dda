"""The image of a section, from Visium's entry in `uns` or from a SpatialData."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from variode._arrays import Floats, Indices
from variode._input.space.elements import coordinate_systems, read_centroids, read_raster, resolutions
from variode._input.space.neighbours import some_rows
from variode._input.table import Data, in_memory, obs_column
from variode._notes import tell
from variode._wording import listing

if TYPE_CHECKING:
    from spatialdata import SpatialData

# The coordinates must be an affine map of the centroids, to within this share of the section's width.
_MISFIT = 0.01
_SCREENED = 200  # cells on which a column must be constant


@dataclass(frozen=True)
class Image:
    """`pixels` (rows, columns, colours), and the 3 x 3 `affine` map from a pixel's corner (x, y) to the coordinates."""

    pixels: NDArray[Any]
    affine: Floats
    spot_diameter: float | None = None


def read_image(
    data: Data, adata: AnnData, name: str | None, *, section: str | None, cells: Indices, xy: Floats
) -> Image | None:
    """Return the image called `name`, or by default the one image that belongs to the section.

    `section` is `None` if the object has only one. `xy` holds the positions of the rows `cells`.
    """
    image = _from_uns(adata, name, section, cells)
    if image is None and not isinstance(data, AnnData) and "spatialdata_attrs" in adata.uns:
        image = _from_elements(data, adata, name, cells, xy)
    if image is None and name is not None:
        raise KeyError(
            f"image={name!r} was not found for this section, in uns['spatial'][section]['images'] or as a colour image "
            "that shares a coordinate system with its spots. Pass image=False to draw none."
        )
    return image


def _from_uns(adata: AnnData, name: str | None, section: str | None, cells: Indices) -> Image | None:
    entry = adata.uns.get("spatial")
    libraries = {key: value for key, value in entry.items() if isinstance(value, Mapping)} if entry else {}
    if section is None and len(libraries) == 1:
        (section,) = libraries
    elif libraries and section not in libraries:
        section = _library_in_obs(adata, libraries, cells)
    library = libraries.get(section, {})
    images, scales = library.get("images", {}), library.get("scalefactors", {})
    for key in ("hires", "lowres") if name is None else (name,):
        if key in images and f"tissue_{key}_scalef" in scales:
            step = 1 / float(in_memory(scales[f"tissue_{key}_scalef"]))
            diameter = float(in_memory(scales.get("spot_diameter_fullres", 0))) or None
            return Image(np.asarray(in_memory(images[key])), np.diag([step, step, 1]), diameter)
    return None


def _library_in_obs(adata: AnnData, libraries: Iterable[str], cells: Indices) -> str | None:
    """Return the one library that a column of obs gives all these cells, as in a section cut from a merged object."""
    screened = in_memory(adata.obs.iloc[some_rows(cells, _SCREENED)]).astype(str)
    constants = set(screened.iloc[0][screened.nunique() == 1])
    # CosMx numbers an image for each field of view, and a constant such as in_tissue=1 does not refer to those.
    named = [name for name in libraries if name in constants and not (name.isdigit() and len(name) <= 3)]
    return named[0] if len(named) == 1 else None


def _from_elements(sdata: "SpatialData", adata: AnnData, name: str | None, cells: Indices, xy: Floats) -> Image | None:
    link = adata.uns["spatialdata_attrs"]
    regions = obs_column(adata, link["region_key"], argument="region_key").iloc[cells].unique()
    if len(regions) > 1 or regions[0] not in sdata or (name := _choose_image(sdata, regions[0], name)) is None:
        return None

    # The plot's coordinates may come from obsm, so they are tied to the image through the cells' centroids.
    system = min(coordinate_systems(sdata[regions[0]]) & coordinate_systems(sdata[name]))
    instances = obs_column(adata, link["instance_key"], argument="instance_key").to_numpy()[cells]
    centroids = read_centroids(sdata[regions[0]], system, overview=True)[["x", "y"]].reindex(instances).to_numpy()
    known = np.isfinite(centroids).all(axis=1)
    source, target = (np.column_stack([points[known], np.ones(known.sum())]) for points in (centroids, xy[:, :2]))
    to_plot, _, rank, _ = np.linalg.lstsq(source, target)
    if rank < 3 or np.abs(source @ to_plot - target).mean() > _MISFIT * np.ptp(xy, axis=0).max():
        return None
    channels, to_system = read_raster(sdata[name], system, overview=True)
    pixels = np.moveaxis(np.asarray(channels), 0, -1)
    brightest = 1 if pixels.dtype.kind == "f" and pixels.max() <= 1 else max(255, pixels.max())
    return Image(pixels / brightest, to_plot.T @ to_system)


def _choose_image(sdata: "SpatialData", region: str, name: str | None) -> str | None:
    """Name the one colour image that shares a coordinate system with the element `region`."""
    systems = coordinate_systems(sdata[region])
    names = [
        key
        for key, image in sdata.images.items()
        if name in (None, key) and systems & coordinate_systems(image) and _is_colour(resolutions(image)[0])
    ]
    # Space Ranger gives one section in several sizes. Its spots are called "S" or "S_square_008um" beside these.
    hires = [
        key for key in names if key.endswith("_hires_image") and f"{region}_".startswith(key[: -len("hires_image")])
    ]
    if hires or len(names) == 1:
        return max(hires or names, key=len)
    if names:
        tell(lambda: f"Several images lie under this section. Choose one of {listing(names)} with image=.")
    return None


def _is_colour(image: Any) -> bool:
    """Whether an image is RGB or RGBA. Four channels of 16 bits are fluorescence, as in Xenium's morphology images."""
    return bool(image.ndim == 3 and (len(image) == 3 or (len(image) == 4 and image.dtype != np.uint16)))
