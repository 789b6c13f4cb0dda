"""Draws values and outlines on a section: cell by cell, or as pixels where the cells are too many to see."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection
from matplotlib.colors import Normalize
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from variode._arrays import Floats, ratio

_MOST_DISCS = 20_000
_PIXELS = 240
_CELLS_PER_PIXEL = 8
_BACKGROUND = "#EEEEEE"


class Tissue:
    """A section's cells, seen from above, with y pointing down as in its image."""

    def __init__(self, xy: Floats) -> None:
        self.xy = xy[:, :2]
        self.is_crowded = len(xy) > _MOST_DISCS
        self.sample = np.random.default_rng(0).permutation(len(xy))[:_MOST_DISCS]
        self.tree = KDTree(self.xy[self.sample])
        width = np.ptp(self.xy, axis=0).max() or 1.0
        # The third neighbour is as far as the first on a grid, and steadier among scattered cells.
        gaps = self.tree.query(self.tree.data[:2000], [min(4, len(xy))])[0]
        self.spacing = float(np.clip(np.median(gaps), width / 1000, width / 12))
        self.reach = float(np.clip(np.quantile(gaps, 0.9), self.spacing, 2 * self.spacing))  # bridges sparse stretches
        self.low, self.high = self.xy.min(axis=0) - self.reach, self.xy.max(axis=0) + self.reach
        n_pixels = min(_PIXELS, np.sqrt(len(xy) / _CELLS_PER_PIXEL))
        self.shape = np.ceil((self.high - self.low) / width * n_pixels).astype(int)
        self.pixel = ((self.xy - self.low) / (self.high - self.low) * self.shape).astype(np.intp) @ [1, self.shape[0]]

    @property
    def aspect(self) -> float:
        """Height over width."""
        width, height = self.high - self.low
        return float(height / width)

    def draw_labels(self, ax: Axes, colours: Floats) -> None:
        """Paint each cell in its RGBA colour; transparent ones are background."""
        if not self.is_crowded:
            self._discs(ax, self.xy, facecolors=np.where(colours[:, 3:] > 0, colours, 0.93))
            return
        image = np.zeros((self.shape.prod(), 4))
        image[self.pixel] = colours
        self._image(ax, image)

    def draw_rates(self, ax: Axes, counts: Floats, depth: Floats, cmap: str) -> ScalarMappable:
        """Paint counts over depth, up to their 99th percentile. Cells without depth are background."""
        if self.is_crowded:
            counts, depth = (np.bincount(self.pixel, v, self.shape.prod()) for v in (counts * (depth > 0), depth))
        rates = ratio(counts, depth, np.nan)
        norm = Normalize(0, np.nanquantile(rates, 0.99) or np.nanmax(rates) or 1)
        if self.is_crowded:
            return self._image(ax, rates, cmap=cmap, norm=norm)
        self._discs(ax, self.xy[depth == 0], facecolors=_BACKGROUND)
        order = np.argsort(rates)[: np.count_nonzero(depth)]  # where discs overlap, the higher one shows
        return self._discs(ax, self.xy[order], array=rates[order], cmap=cmap, norm=norm)

    def membership(self, inside: np.ndarray) -> tuple[Floats, Floats, Floats]:
        """Return x, y and a surface over them that is above one half among the cells `inside`."""
        step = (self.high - self.low).max() / _PIXELS
        x, y = (np.arange(low, high + step, step) for low, high in zip(self.low, self.high, strict=True))
        nearest = self.tree.query(np.stack(np.meshgrid(x, y), axis=-1), distance_upper_bound=0.9 * self.reach)[1]
        surface = np.append(inside[self.sample], False)[nearest].astype(float)
        return x, y, gaussian_filter(surface, 0.3 * self.reach / step, mode="constant")

    def frame(self, ax: Axes) -> None:
        """Fit the axes to the section, and hide them."""
        ax.set(xlim=(self.low[0], self.high[0]), ylim=(self.high[1], self.low[1]), aspect="equal")
        ax.set_axis_off()

    def _discs(self, ax: Axes, xy: Floats, **colours: Any) -> EllipseCollection:
        size = self.spacing * (1 if len(self.xy) > 200 else 0.6)
        discs = EllipseCollection(size, size, 0, units="xy", offsets=xy, offset_transform=ax.transData, **colours)
        discs.set(linewidth=0, rasterized=len(xy) > 2000)
        ax.add_collection(discs, autolim=False)
        return discs

    def _image(self, ax: Axes, pixels: Floats, **colours: Any) -> ScalarMappable:
        extent = (self.low[0], self.high[0], self.high[1], self.low[1])
        image = pixels.reshape(*self.shape[::-1], *pixels.shape[1:])
        return ax.imshow(image, extent=extent, origin="upper", interpolation="nearest", **colours)
