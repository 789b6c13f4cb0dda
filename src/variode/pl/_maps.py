"""A grid of maps: a column for each section, and a row for each thing shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from numpy.typing import NDArray

from variode._arrays import Floats, Indices
from variode._input.columns.labels import Labels
from variode._input.space.images import read_image
from variode._kinds import Kind
from variode.pl import _style as style
from variode.pl._cells import ShownCells, cells_labelled
from variode.pl._tissue import Tissue

#: Axes, as (rows, sections).
type AxesGrid = NDArray[np.object_]

_MOST_SECTIONS = 8  # fill the width of a page


@dataclass(frozen=True)
class Slide:
    """One section: its caption, its `rows` of obs, and their drawing."""

    caption: str
    rows: Indices
    tissue: Tissue


class Maps:
    """The sections on which one comparison, given by a `row` of its table, is drawn; see :func:`variode.pl.markers`."""

    def __init__(
        self,
        cells: ShownCells,
        row: pd.Series,
        *,
        section: object,
        image: bool | str,
        spot_size: float = 1,
        outline: bool | None = None,
        most_sections: int = _MOST_SECTIONS,
    ) -> None:
        self.cells, self.row, inputs, study = cells, row, cells.inputs, cells.study
        self.conditions = cells.labels if cells.tests.between_samples else study.conditions
        self.in_group, self.has_group = cells.used, row["test"] in (Kind.REST, Kind.PAIR)
        if self.has_group and cells.labels is not None:
            self.in_group = cells_labelled(cells.labels, row["group"], cells.tests.predictor)
        elif cells.predictor is not None:  # the best section for a trend has many cells in both halves of its range
            self.in_group = cells.predictor > np.median(cells.predictor[cells.used])
        codes = self._largest_sections(most_sections) if section is None else self._named_sections(section)
        style.check_panels(len(codes), "Ask for fewer sections.")
        xy = inputs.coordinates(cells.used & np.isin(study.sections.codes, codes), narrow_gaps=False)
        # Without named sections, the cells outside the mask may lie on other slides.
        is_drawn = np.isfinite(xy).all(axis=1) & (study.has_sections | inputs.expression.used | cells.used)
        self.slides = []
        for code in codes:
            name = study.sections.names[code] if study.has_sections else None
            rows, picture = np.flatnonzero((study.sections.codes == code) & is_drawn), None
            # An image lies in the coordinates that came with it, and in no others.
            if isinstance(image, str) or (image and inputs.request.spatial_key == "spatial"):
                wanted = image if isinstance(image, str) else None
                picture = read_image(inputs.data, inputs.adata, wanted, section=name, cells=rows, xy=xy[rows])
            tissue = Tissue(xy[rows], cells.used[rows], image=picture, spot_size=spot_size)
            self.slides.append(Slide(_caption(name, self.conditions, rows), rows, tissue))
        self.is_outlined = [
            self.has_group and (slide.tissue.is_domain(self.in_group[slide.rows]) if outline is None else outline)
            for slide in self.slides
        ]

    def grid(self, ax: style.Panels, n_rows: int, figsize: style.FigSize, margin: float) -> AxesGrid:
        """Return the axes, with `margin` more inches of width. The rows of a single section lie side by side."""
        n_slides = len(self.slides)
        aspect = float(np.clip(max(slide.tissue.aspect for slide in self.slides), 0.5, 1.6))
        if n_slides == 1:
            axes = style.panels(ax, n_rows, (3.2, 0.8 + 2.6 * aspect), figsize, margin=margin)
        else:
            width = float(np.clip(11 / n_slides, 1.5, 2.6))
            size = (width, 0.3 + 0.95 * width * aspect)
            axes = style.panels(ax, n_rows * n_slides, size, figsize, n_cols=n_slides, margin=max(margin, 0.8) + 0.6)
        return np.array(axes, dtype=object).reshape(n_rows, n_slides)

    def label_colours(self) -> tuple[Floats, dict[str, Any]]:
        """Return each cell's RGBA colour, and the legend's entries: none if there are no labels, or one a section."""
        labels, tests = self.cells.labels, self.cells.tests
        drawn = [slide.rows[slide.tissue.shown] for slide in self.slides]
        if labels is None or (tests.between_samples and all(np.ptp(labels.codes[rows]) == 0 for rows in drawn)):
            return np.empty((0, 4)), {}
        colours = style.category_colours(tests.adata, tests.predictor, labels.names)
        if self.has_group and not (tests.between_samples or any(self.is_outlined)):
            # Scattered cells would be lost among many colours.
            labels = Labels((~self.in_group).astype(np.intp), (self.row["group"], "other labels"))
            colours = [style.INK, style.GREY]
        present = np.unique(labels.codes[np.concatenate(drawn)])
        return to_rgba_array(colours)[labels.codes], {labels.names[i]: style.swatch(colours[i]) for i in present}

    def draw_gene(self, panels: AxesGrid, values: Floats, cmap: str | None) -> None:
        """Paint a gene's `values` in each section, scaled to the median depth."""
        cells = self.cells
        # Yellow and red would be lost on a pink stain.
        cmap = cmap or ("viridis" if cells.is_signed or any(slide.tissue.image for slide in self.slides) else "YlOrRd")
        self.paint(panels, values, cells.relative_depth, cmap, cells.unit, cells.is_signed)

    def paint(self, panels: AxesGrid, values: Floats, depth: Floats, cmap: str, name: str, is_signed: bool) -> None:
        """Paint `values` over `depth` in each section, on one scale. Unless `is_signed`, the scale starts at 0."""
        rates = [slide.tissue.rates(values[slide.rows], depth[slide.rows]) for slide in self.slides]
        together, weights = (np.concatenate(parts) for parts in zip(*rates, strict=True))
        # The few highest, which are mostly shallow cells, would leave all others pale.
        low, high = np.nanquantile(together, [0.01, 0.99], weights=weights, method="inverted_cdf")
        norm = Normalize(low, high) if is_signed else Normalize(0, max(high, 0) or max(np.nanmax(together), 0) or 1)
        for panel, slide, (rate, weight) in zip(panels, self.slides, rates, strict=True):
            slide.tissue.draw_rates(panel, rate, weight, cmap, norm)
        place = panel.inset_axes((1.03, 0.15, 0.04, 0.7))
        bar = panel.figure.colorbar(ScalarMappable(norm, cmap), cax=place, extend="both" if is_signed else "max")
        bar.ax.tick_params(labelsize="small")
        bar.set_label(style.plain(name), fontsize="small")

    def frame(self, grid: AxesGrid, names: Sequence[str]) -> None:
        """Outline the group, put the images underneath, and name the rows and the sections."""
        for slide, column, is_outlined in zip(self.slides, grid.T, self.is_outlined, strict=True):
            if is_outlined:
                slide.tissue.outline(list(column), self.in_group[slide.rows])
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

    def _largest_sections(self, most: int) -> list[int]:
        """Choose one section, or `most` over all conditions, by numbers of cells. Expression would bias the choice."""
        sections, conditions, row, used = self.cells.study.sections, self.conditions, self.row, self.cells.used
        sides, per_side = [used], 1
        if conditions is not None:
            pair = row[["reference_condition", "condition"] if "condition" in row else ["reference", "group"]].tolist()
            names = pair if set(pair) <= set(conditions.names) else conditions.names
            if len(names) > most:  # the values of a measurement
                names = [names[place] for place in np.linspace(0, len(names) - 1, most).astype(int)]
            sides = [used & (conditions.codes == conditions.names.index(name)) for name in names]
            per_side = most // len(sides)
        codes = []
        for side in sides:
            parts = (side & self.in_group, side & ~self.in_group)
            inside, outside = (np.bincount(sections.codes[part], minlength=len(sections.names)) for part in parts)
            best = np.lexsort((inside + outside, np.minimum(inside, outside)))[::-1]
            codes += sorted(best[(inside + outside)[best] > 0][:per_side].tolist())
        return list(dict.fromkeys(codes))

    def _named_sections(self, asked: object) -> list[int]:
        """Return the sections that a user named or, for `"all"`, those with cells of the test, by condition."""
        sections, used = self.cells.study.sections, self.cells.used
        conditions = (self.conditions or sections).codes[used]
        present = pd.Series(conditions).groupby(sections.codes[used]).min().sort_values(kind="stable").index
        if isinstance(asked, str) and asked == "all" and asked not in sections.names:
            return list(present)
        codes = sections.codes_of(asked, argument="section")
        if not codes:
            raise ValueError("section= is empty. Name a section, or leave it out.")
        if empty := [sections.names[code] for code in codes if code not in present]:
            raise ValueError(f"The section {empty[0]!r} has no cells of this test. Choose another.")
        return codes


def _caption(section: str | None, conditions: Labels | None, rows: Indices) -> str:
    held = [] if conditions is None else [conditions.names[i] for i in np.unique(conditions.codes[rows]) if i >= 0]
    return style.plain(section or "") + (f" ({style.plain(held[0])})" if len(held) == 1 else "")
