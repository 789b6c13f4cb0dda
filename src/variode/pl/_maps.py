"""A grid of maps: a column for each section, and a row for each thing shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from numpy.typing import NDArray

from variode._arrays import Floats, Indices
from variode._input.columns.labels import Labels
from variode._input.request import Inputs
from variode._input.space.images import read_image
from variode.pl import _style as style
from variode.pl._tissue import Tissue

#: Axes, as (rows, sections).
type AxesGrid = NDArray[np.object_]


@dataclass(frozen=True)
class Slide:
    """One section: its caption, its `rows` of obs, and their drawing."""

    caption: str
    rows: Indices
    tissue: Tissue


def named_sections(sections: Labels, used: NDArray[np.bool_], asked: object) -> list[int]:
    """Return the codes of the sections that a user named, or of all that have `used` cells for `"all"`."""
    sizes = np.bincount(sections.codes[used], minlength=len(sections.names))
    if isinstance(asked, str) and asked == "all" and asked not in sections.names:
        return np.flatnonzero(sizes).tolist()
    codes = sections.codes_of(asked, argument="section")
    if not codes:
        raise ValueError("section= is empty. Name a section, or leave it out.")
    if empty := [sections.names[code] for code in codes if sizes[code] == 0]:
        raise ValueError(f"The section {empty[0]!r} has no cells of this test. Choose another.")
    return codes


class Maps:
    """The sections with the given `codes`, in which the `used` cells get colours. Captions name the `conditions`."""

    def __init__(
        self,
        inputs: Inputs,
        used: NDArray[np.bool_],
        codes: Sequence[int],
        *,
        image: bool | str,
        spot_size: float,
        conditions: Labels | None = None,
    ) -> None:
        style.check_panels(len(codes), "Ask for fewer sections.")
        self.inputs, self.used, study = inputs, used, inputs.study
        xy = inputs.coordinates(used & np.isin(study.sections.codes, codes), narrow_gaps=False)
        # Without named sections, the cells outside the mask may lie on other slides.
        is_drawn = np.isfinite(xy).all(axis=1) & (study.has_sections | inputs.expression.used | used)
        self.slides = []
        for code in codes:
            name = study.sections.names[code] if study.has_sections else None
            rows, picture = np.flatnonzero((study.sections.codes == code) & is_drawn), None
            # An image lies in the coordinates that came with it, and in no others.
            if isinstance(image, str) or (image and inputs.request.spatial_key == "spatial"):
                wanted = image if isinstance(image, str) else None
                picture = read_image(inputs.data, inputs.adata, wanted, section=name, cells=rows, xy=xy[rows])
            tissue = Tissue(xy[rows], image=picture, spot_size=spot_size)
            self.slides.append(Slide(_caption(name, conditions, rows), rows, tissue))

    def grid(self, ax: style.Panels, n_rows: int, margin: float = 0) -> AxesGrid:
        """Return the axes, with `margin` more inches of width. The rows of a single section lie side by side."""
        n_slides = len(self.slides)
        aspect = float(np.clip(max(slide.tissue.aspect for slide in self.slides), 0.5, 1.6))
        if n_slides == 1:
            axes = style.panels(ax, n_rows, (3.2, 0.8 + 2.6 * aspect), margin=margin)
        else:
            width = float(np.clip(11 / n_slides, 1.5, 2.6))
            size = (width, 0.3 + 0.95 * width * aspect)
            axes = style.panels(ax, n_rows * n_slides, size, n_cols=n_slides, margin=max(margin, 0.8) + 0.6)
        return np.array(axes, dtype=object).reshape(n_rows, n_slides)

    def draw_genes(self, grid: AxesGrid, values: Floats, cmap: str | None, *, is_signed: bool = False) -> None:
        """Paint a row for each gene's `values`, at the median depth and on one scale in all sections."""
        depth = self.inputs.depth * self.used / np.median(self.inputs.depth[self.used])
        # Yellow and red would be lost on a pink stain.
        cmap = cmap or ("viridis" if is_signed or any(slide.tissue.image for slide in self.slides) else "YlOrRd")
        for panels, gene in zip(grid, values, strict=True):
            rates = [slide.tissue.rates(gene[slide.rows], depth[slide.rows]) for slide in self.slides]
            together, weights = (np.concatenate(parts) for parts in zip(*rates, strict=True))
            # The few highest, which are mostly shallow cells, would leave all others pale.
            low, high = np.nanquantile(together, [0.01, 0.99], weights=weights, method="inverted_cdf")
            norm = Normalize(low, high) if is_signed else Normalize(0, high or np.nanmax(together) or 1)
            for panel, slide, own in zip(panels, self.slides, rates, strict=True):
                slide.tissue.draw_rates(panel, *own, cmap, norm)
            place = panel.inset_axes((1.03, 0.15, 0.04, 0.7))
            bar = panel.figure.colorbar(ScalarMappable(norm, cmap), cax=place, extend="both" if is_signed else "max")
            bar.ax.tick_params(labelsize="small")
            bar.set_label("counts at median depth" if self.inputs.expression.is_counts else "value", fontsize="small")

    def frame(self, grid: AxesGrid, names: Sequence[str]) -> None:
        """Put the images underneath, and name the rows and the sections."""
        for slide, column in zip(self.slides, grid.T, strict=True):
            for panel in column:
                slide.tissue.frame(panel)
        if len(self.slides) == 1:
            names = [f"{names[0]}\n{self.slides[0].caption}".strip(), *names[1:]]
            for panel, name in zip(grid[:, 0], names, strict=True):
                panel.set_title(name, fontsize="medium")
            return
        for panel, slide in zip(grid[0], self.slides, strict=True):
            panel.set_title(slide.caption, fontsize="medium")
        look: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "center", "multialignment": "center"}
        for panel, name in zip(grid[:, 0], names, strict=True):
            panel.text(-0.04, 0.5, name, transform=panel.transAxes, fontsize="small", **look)


def _caption(section: str | None, conditions: Labels | None, rows: Indices) -> str:
    held = [] if conditions is None else [conditions.names[i] for i in np.unique(conditions.codes[rows]) if i >= 0]
    return style.plain(section or "") + (f" ({style.plain(held[0])})" if len(held) == 1 else "")
