"""Draws values and outlines on a section: cell by cell, or as pixels where the cells are too many to see."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import Normalize
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, label
from scipy.spatial import KDTree

from variode._arrays import Floats, ratio
from variode._input.space.images import Image
from variode.pl._style import INK

_MOST_DISCS = 20_000  # more would be smaller than a pixel of the figure
_PIXELS = 240
_CELLS_PER_PIXEL = 8  # enough that few pixels inside the tissue are empty
_BACKGROUND = "#EEEEEE"
_FEWEST_TOUCHING = 100  # fewer are regions picked on a slide, which do not fill it
# One count in a cell of little depth is a high rate, so cells fade below this share of the median depth.
_SHALLOW, _FAINTEST = 0.25, 0.15
_NEIGHBOURS = 6
# A line round an island or a hole of fewer cells would cover more than it shows.
_SMALLEST_ISLAND = 6
# The stain is paled, so that the spots' colours stand out from it.
_IMAGE_ALPHA = 0.6


class Tissue:
    """A section's cells, seen from above, with y pointing down as in its image.

    `spot_size` scales the discs, which by default touch, or over an image have the spots' true diameter.
    """

    def __init__(self, xy: Floats, *, image: Image | None = None, spot_size: float = 1) -> None:
        if not spot_size > 0:
            raise ValueError(f"spot_size must be above 0, where 1 is the usual size; got {spot_size}.")
        self.xy, self.image = xy[:, :2], image
        self.is_crowded = len(xy) > _MOST_DISCS
        self.sample = np.random.default_rng(0).permutation(len(xy))[:_MOST_DISCS]
        self.tree = KDTree(self.xy[self.sample])
        width = np.ptp(self.xy, axis=0).max() or 1.0
        # The third neighbour is as far as the first on a grid, and steadier among scattered cells.
        gaps = self.tree.query(self.tree.data[:2000], [min(4, len(xy))])[0]
        spacing = float(np.clip(np.median(gaps), width / 1000, width / 12))
        self.reach = float(np.clip(np.quantile(gaps, 0.9), spacing, 2 * spacing))  # bridges sparse stretches
        usual = spacing * (1 if len(xy) > _FEWEST_TOUCHING and image is None else 0.6)
        usual = usual if len(xy) > _FEWEST_TOUCHING else max(usual, width / 25)
        self.diameter = spot_size * ((image and image.spot_diameter) or usual)
        margin = 1.4 * self.reach  # room for the outline
        self.low, self.high = self.xy.min(axis=0) - margin, self.xy.max(axis=0) + margin
        n_pixels = min(_PIXELS, np.sqrt(len(xy) / _CELLS_PER_PIXEL)) / max(spot_size, 0.25)
        self.shape = np.ceil((self.high - self.low) / width * n_pixels).astype(int)
        self.pixel = ((self.xy - self.low) / (self.high - self.low) * self.shape).astype(np.intp) @ [1, self.shape[0]]

    @property
    def aspect(self) -> float:
        """Height over width."""
        width, height = self.high - self.low
        return float(height / width)

    def draw_labels(self, ax: Axes, colours: Floats, on_top: NDArray[np.bool_]) -> None:
        """Paint each cell in its RGBA colour; transparent ones are background."""
        if self.is_crowded:
            image = np.zeros((self.shape.prod(), 4))
            image[self.pixel] = colours
            self._pixels(ax, image)
            return
        if self.image is None:
            colours = np.where(colours[:, 3:] > 0, colours, 0.93)
        order = np.argsort(on_top, kind="stable")
        self._discs(ax, self.xy[order], facecolors=colours[order])

    def rates(self, values: Floats, depth: Floats) -> tuple[Floats, Floats]:
        """Return values over depth, NaN without any, and the depth: for each cell or, if they are many, each pixel."""
        values = np.where(depth > 0, values, 0)
        if self.is_crowded:
            values, depth = (np.bincount(self.pixel, sums, self.shape.prod()).astype(float) for sums in (values, depth))
        return ratio(values, depth, np.nan), depth

    def draw_rates(self, ax: Axes, rates: Floats, depth: Floats, cmap: str, norm: Normalize) -> None:
        """Paint what :meth:`rates` returned, where the median cell has depth 1. Cells without a rate are background."""
        if self.is_crowded:
            self._pixels(ax, rates, cmap=cmap, norm=norm)
            return
        is_missing = np.isnan(rates)
        self._discs(ax, self.xy[is_missing], facecolors=_BACKGROUND if self.image is None else "none")
        order = np.argsort(rates)[: np.count_nonzero(~is_missing)]  # where discs overlap, the higher one shows
        opacity = np.clip(depth[order] / _SHALLOW, _FAINTEST, 1) if len(order) else None
        self._discs(ax, self.xy[order], array=rates[order], cmap=cmap, norm=norm, alpha=opacity)

    def is_domain(self, inside: NDArray[np.bool_]) -> bool:
        """Whether the cells `inside` keep together: their neighbours are over half way from chance to all alike."""
        inside = inside[self.sample]
        if inside.all() or not inside.any():
            return False
        nearest = self.tree.query(self.tree.data[inside][:2000], min(_NEIGHBOURS + 1, len(inside)))[1][:, 1:]
        return bool(inside[nearest].mean() > (1 + inside.mean()) / 2)

    def outline(self, axes: list[Axes], inside: NDArray[np.bool_]) -> None:
        """Draw a line round the cells `inside`, leaving out the smallest islands and holes."""
        step = (self.high - self.low).max() / _PIXELS
        x, y = (np.arange(low, high + step, step) for low, high in zip(self.low, self.high, strict=True))
        nearest = self.tree.query(np.stack(np.meshgrid(x, y), axis=-1), distance_upper_bound=0.9 * self.reach)[1]
        blur = 0.3 * self.reach / step
        covered = gaussian_filter(np.append(inside[self.sample], False)[nearest].astype(float), blur) > 0.5
        least = _SMALLEST_ISLAND * np.count_nonzero(nearest < len(self.sample)) / len(self.sample)
        covered = _large_pieces(~_large_pieces(~covered, least), least)
        if covered.any():
            surface = gaussian_filter(covered.astype(float), max(blur / 2, 0.7), mode="constant")
            for ax in axes:
                ax.contour(x, y, surface, [0.5], colors=INK, linewidths=0.8)

    def frame(self, ax: Axes) -> None:
        """Put the image underneath, fit the axes to the section, and hide them."""
        if self.image is not None:
            height, width = self.image.pixels.shape[:2]
            ax.imshow(
                self.image.pixels,
                extent=(0, width, height, 0),
                origin="upper",
                transform=Affine2D(self.image.affine) + ax.transData,
                cmap="gray",
                alpha=_IMAGE_ALPHA,
                zorder=-1,
            )
        ax.set(xlim=(self.low[0], self.high[0]), ylim=(self.high[1], self.low[1]), aspect="equal", anchor="N")
        ax.set_axis_off()

    def _discs(self, ax: Axes, xy: Floats, **colours: Any) -> None:
        size = self.diameter
        discs = EllipseCollection(size, size, 0, units="xy", offsets=xy, offset_transform=ax.transData, **colours)
        discs.set(linewidth=0, rasterized=len(xy) > 2000)
        ax.add_collection(discs, autolim=False)

    def _pixels(self, ax: Axes, pixels: Floats, **colours: Any) -> None:
        extent = (self.low[0], self.high[0], self.high[1], self.low[1])
        image = pixels.reshape(*self.shape[::-1], *pixels.shape[1:])
        alpha = None if self.image is None else 0.7  # pixels leave no gaps for the stain to show through
        ax.imshow(image, extent=extent, origin="upper", interpolation="nearest", alpha=alpha, **colours)


def _large_pieces(mask: NDArray[np.bool_], least: float) -> NDArray[np.bool_]:
    pieces = label(mask)[0]
    return np.asarray(mask & (np.bincount(pieces.ravel()) >= least)[pieces])
