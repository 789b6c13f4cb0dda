"""One gene's evidence in one picture."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from variode._input.space.coordinates import has_coordinates
from variode._input.table import Data
from variode._power import margin_of_error
from variode._results.selection import Label, Where
from variode._results.store import SECTIONS_KIND, companion_key, holds
from variode._status import Status
from variode.pl import _style as style
from variode.pl._cells import ShownCells
from variode.pl._comparisons import gene_title, title
from variode.pl._heatmap import labelled_levels
from variode.pl._maps import Maps
from variode.pl._tests import Tests


def explain(
    adata: Data,
    gene: str,
    group: Label | None = None,
    *,
    section: Label | None = None,
    image: bool | str = True,
    where: Where = None,
    gene_symbols: str | None = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Show why a gene is, or is not, a discovery, as :func:`variode.get.explain` says it in words.

    The panels are the gene's map, its expression under each label or along the predictor, with sections' baselines
    taken out, and its estimated effect. A grey band holds 95% of the effects that the gene's drift, or the variation
    between replicates, gives by chance. A test without a sign has no such panel, and one within the cell types of mixed
    spots has only that. All other parameters are those of :func:`markers`.

    Parameters
    ----------
    gene
        The gene, or a column of `values=`.

    Returns
    -------
    Unless the figure is shown, the axes. Conditions have a map each, and an object without coordinates has none.
    """
    tests = Tests(adata, group, where=where, gene_symbols=gene_symbols, key=key, table_key=table_key)
    shown = tests.pick(gene, 1, None)
    row, heading = shown.iloc[0], gene_title(next(shown.itertuples()))
    if "cell_type" in shown:
        tests.need_effect("vd.get.explain")
        axes, heading = style.panels(ax, 1, (4.5, 3.8), figsize), f"{title(shown)}\n{heading}"
    else:
        cells = ShownCells(tests, shown["gene"])
        has_maps = has_coordinates(adata, tests.adata, cells.inputs.request.spatial_key)
        maps = Maps(cells, row, section=section, image=image, most_sections=2) if has_maps else None
        (rows, levels), values = labelled_levels(cells), cells.values()[0]
        n_maps, height = len(maps.slides) if maps else 0, max(style.rows_height(len(rows), "Use vd.pl.forest."), 3.8)
        n_panels = n_maps + 1 + (tests.effect is not None)
        axes = style.panels(ax, n_panels, (3.2, height), figsize, margin=style.text_width(rows["text"]) + 0.8)
        if maps:
            grid = np.array([axes[:n_maps]], dtype=object)
            maps.draw_gene(grid[0], values, None)
            maps.frame(grid, [title(shown)])
        mean = values[cells.used].sum() / cells.relative_depth[cells.used].sum()
        heights = mean + levels[:, 0] if cells.is_signed else mean * np.exp2(levels[:, 0])
        colours = np.where(rows["group"] == row["group"], style.RED, style.BLUE)
        axes[n_maps].barh(range(len(rows)), heights, color=colours)
        style.label_rows(axes[n_maps], rows["text"])
        axes[n_maps].set(xlabel=f"mean {cells.unit}", ylabel=style.plain(tests.predictor) * tests.is_trend)
    if tests.effect is not None:
        _draw_estimates(axes[-1], tests, shown)
    axes[-1].set_title(heading + f"\n{row['verdict']}" * (row["status"] == Status.OK), fontsize="medium")
    return style.finish(axes, show)


def _draw_estimates(ax: Axes, tests: Tests, shown: pd.DataFrame) -> None:
    """Draw the effect, and the step at the border if there is one, each in front of its 95% range under no effect."""
    row, columns = shown.iloc[0], {"overall": str(tests.effect), "at the border": f"border_{tests.effect}"}
    columns = {name: column for name, column in columns.items() if np.isfinite(row.get(column, np.nan))}
    estimates, errors = (row[[column + end for column in columns.values()]].to_numpy(float) for end in ("", "_se"))
    margins, places = margin_of_error(errors, np.asarray(row["dof"])), np.arange(len(columns))
    ax.use_sticky_edges = False
    ax.axvline(0, color=style.INK, linewidth=0.8)
    entries: dict[str, Any] = {"estimate": ax.plot(estimates, places, "D", color=style.RED, zorder=3)[0]}
    source = "variation between replicates" if row["n_replicates"] else "the gene's drift"
    entries[f"what {source} allows"] = ax.barh(places, 2 * margins, 0.4, -margins, color="#DDDDDD")
    has_sections = holds(tests.adata, companion_key(tests.key, SECTIONS_KIND), SECTIONS_KIND)
    if has_sections and not tests.between_samples and "condition" not in row:
        effects = tests.section_effects(shown)[tests.effect]
        entries["one section"] = style.scatter(ax, effects, np.full(len(effects), 0.1), style.BLUE)
    style.label_rows(ax, columns or ["no estimate"])
    ax.set_xlabel(tests.effect_label())
    style.legend_below(ax, entries, ncols=1)
