"""Draws values and outlines on a section: cell by cell, or as pixels where the cells are too many to see."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import Normalize
from matplotlib.transforms import Affine2D
from scipy.ndimage import gaussian_filter, label
from scipy.spatial import KDTree

from variode._arrays import Floats, Indices, Mask, ratio
from variode._input.space.images import Image
from variode.pl._style import GREY, INK, PALE

_MOST_DISCS = 20_000  # more would be smaller than a pixel of the figure
_PIXELS = 240
_CELLS_PER_PIXEL = 8  # enough that few pixels inside the tissue are empty
_ACROSS = 50  # discs of a sparse cell type are enlarged until this many span the section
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

    The `shown` cells get colours, and the others are pale. `spot_size` scales the discs, which by default touch, or
    over an image have the spots' true diameter.
    """

    def __init__(self, xy: Floats, shown: Mask, *, image: Image | None, spot_size: float) -> None:
        if not spot_size > 0:
            raise ValueError(f"spot_size must be above 0, where 1 is the usual size; got {spot_size}.")
        self.xy, self.shown, self.image = xy[:, :2], shown, image
        self.is_crowded = shown.sum() > _MOST_DISCS
        self.sample = np.random.default_rng(0).permutation(len(xy))[:_MOST_DISCS]
        self.tree = KDTree(self.xy[self.sample])
        width = np.ptp(self.xy, axis=0).max() or 1.0
        gaps = _gaps(self.tree)
        spacing = float(np.clip(np.median(gaps), width / 1000, width / 12))
        # A reach above the spacing closes the outline over sparse tissue.
        self.reach = float(np.clip(np.quantile(gaps, 0.9), spacing, 2 * spacing))
        usual = max(0.6 * spacing, width / 25) if len(xy) <= _FEWEST_TOUCHING else spacing * (0.6 if image else 1)
        self.diameter = spot_size * ((image and image.spot_diameter) or usual)
        self.shown_diameter = self.diameter
        if 0 < shown.mean() < 0.5 and not self.is_crowded:
            roomy = min(np.median(_gaps(KDTree(self.xy[shown]))), width / _ACROSS)
            self.shown_diameter = max(self.diameter, spot_size * roomy)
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

    def draw_labels(self, ax: Axes, colours: Floats, on_top: Mask) -> None:
        """Paint each shown cell in its RGBA colour."""
        order = np.flatnonzero(self.shown)[np.argsort(on_top[self.shown], kind="stable")]
        if self.is_crowded:
            image = np.zeros((self.shape.prod(), 4))
            image[self.pixel[self.shown]] = colours[self.shown]
            self._pixels(ax, image)
        else:
            self._discs(ax, order, facecolors=colours[order])

    def rates(self, values: Floats, depth: Floats) -> tuple[Floats, Floats]:
        """Return values over depth, and the depth: for each shown cell or, if they are many, each pixel."""
        values, depth = values[self.shown], depth[self.shown]
        if self.is_crowded:
            pixel, n_pixels = self.pixel[self.shown], self.shape.prod()
            values, depth = (np.bincount(pixel, sums, n_pixels).astype(float) for sums in (values, depth))
        return ratio(values, depth, np.nan), depth

    def draw_rates(self, ax: Axes, rates: Floats, depth: Floats, cmap: str, norm: Normalize) -> None:
        """Paint what :meth:`rates` returned, where the median cell has depth 1."""
        if self.is_crowded:
            self._pixels(ax, rates, cmap=cmap, norm=norm)
            return
        order = np.argsort(rates)  # where discs overlap, the higher one shows
        opacity = np.clip(depth[order] / _SHALLOW, _FAINTEST, 1) if len(order) else None
        self._discs(ax, np.flatnonzero(self.shown)[order], array=rates[order], cmap=cmap, norm=norm, alpha=opacity)

    def is_domain(self, inside: Mask) -> bool:
        """Whether the cells `inside` keep together: their neighbours are over half way from chance to all alike."""
        inside = inside[self.sample]
        if inside.all() or not inside.any():
            return False
        nearest = self.tree.query(self.tree.data[inside][:2000], min(_NEIGHBOURS + 1, len(inside)))[1][:, 1:]
        return bool(inside[nearest].mean() > (1 + inside.mean()) / 2)

    def outline(self, axes: list[Axes], inside: Mask) -> None:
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
            # A dark line would hide the few cells of one type, so it is grey and lies under them.
            look: dict[str, Any] = {"colors": INK, "linewidths": 0.8 if len(self.xy) < 5000 else 0.5}
            look |= {"colors": "grey", "zorder": 0.9} if self.shown_diameter > self.diameter else {}
            for ax in axes:
                ax.contour(x, y, surface, [0.5], **look)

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

    def _discs(self, ax: Axes, rows: Indices, **colours: Any) -> None:
        """Draw the shown cells in the order of `rows`, over the pale others unless an image shows the tissue."""
        others = self.sample[~self.shown[self.sample] & (self.image is None)]
        # A pale disc that stands alone needs an edge. Thousands of edges would turn the map grey.
        stand_alone = self.shown_diameter > self.diameter or len(self.xy) <= _FEWEST_TOUCHING
        edges = {"edgecolors": GREY, "linewidths": 0.3 * (stand_alone and len(rows) < 2000)}
        layers = [
            (others, self.diameter, {"facecolors": PALE, "zorder": 0}),
            (rows, self.shown_diameter, edges | colours),
        ]
        for cells, size, look in layers:
            discs = EllipseCollection(size, size, 0, units="xy", offsets=self.xy[cells], **look)
            discs.set(offset_transform=ax.transData, rasterized=len(cells) > 2000)
            ax.add_collection(discs, autolim=False)

    def _pixels(self, ax: Axes, pixels: Floats, **colours: Any) -> None:
        extent = (self.low[0], self.high[0], self.high[1], self.low[1])
        image = pixels.reshape(*self.shape[::-1], *pixels.shape[1:])
        alpha = None if self.image is None else 0.7  # pixels leave no gaps for the stain to show through
        ax.imshow(image, extent=extent, origin="upper", interpolation="nearest", alpha=alpha, **colours)


def _gaps(tree: KDTree) -> Floats:
    """Return some cells' distance to their third neighbour: as far as the first on a grid, and less variable off it."""
    return np.asarray(tree.query(tree.data[:2000], [min(4, tree.n)])[0])


def _large_pieces(mask: Mask, least: float) -> Mask:
    pieces = label(mask)[0]
    return np.asarray(mask & (np.bincount(pieces.ravel()) >= least)[pieces])
