"""One effect, section by section."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from variode._input.table import Data
from variode._results.selection import Label, Where
from variode._status import Status
from variode.pl import _style as style
from variode.pl._comparisons import gene_title, interval, title
from variode.pl._genes import Genes
from variode.pl._replicates import draw_replicates
from variode.pl._tests import Direction, Tests

_REASON: dict[str, Any] = {"ha": "center", "va": "center", "color": "grey", "fontsize": "small", "style": "italic"}


def forest(
    adata: Data,
    group: Label | None = None,
    *,
    genes: Genes = None,
    n_genes: int = 3,
    direction: Direction = None,
    where: Where = None,
    gene_symbols: str | None = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Plot genes' effects in each section and pooled, with 95% intervals, or their levels in each replicate.

    A test of conditions gets a point for each replicate instead: lines join a replicate's points, a bar marks each
    condition's mean, and the title has the effect with its 95% interval.

    A section that lacks one side of the comparison has no row. With `condition_key`, sections are coloured by
    condition, and the last row is the difference between conditions. All other parameters are those of
    :func:`volcano`.

    Parameters
    ----------
    genes
        The genes to show; by default the first `n_genes` of :func:`variode.get.spatial_de_df`.

    Returns
    -------
    Unless the figure is shown, the axes, one per gene.
    """
    tests = Tests(adata, group, where=where, gene_symbols=gene_symbols, key=key, table_key=table_key)
    effect, shown = tests.need_effect("vd.pl.heatmap"), tests.pick(genes, n_genes, direction)
    labels, effects = shown.iloc[0], tests.section_effects(shown)
    if effects.empty:
        raise ValueError("No section holds both sides of this comparison, so there is no effect per section.")
    if tests.between_samples:
        return style.finish(draw_replicates(tests, shown, effects, ax, figsize), show)
    conditions = [labels[name] for name in ("reference_condition", "condition") if name in labels]
    if conditions:
        effects = pd.concat(effects[effects["condition"] == condition] for condition in conditions)
    sections = effects[effects["gene"] == shown["gene"].iloc[0]]
    names = [_name(section) for section in sections.itertuples()]
    names.append(" − ".join(conditions[::-1]) if conditions else "pooled")
    palette = style.category_colours(tests.adata, tests.params["condition_key"], conditions)
    colour_of = dict(zip(conditions, palette, strict=True))
    colours = [colour_of[name] for name in sections["condition"]] if conditions else style.BLUE

    height = 0.3 + style.rows_height(len(names), "Plot vd.get.section_effects_df yourself.")
    margin = style.text_width(names) + style.legend_width(conditions) + 0.6
    axes, last = style.panels(ax, len(shown), (2.4, height), figsize, n_cols=6, margin=margin), len(sections)
    for panel, row in zip(axes, shown.itertuples(), strict=True):
        estimates, errors = effects.loc[effects["gene"] == row.gene, [effect, f"{effect}_se"]].to_numpy().T
        reach = ndtri(0.975) * errors
        panel.axvline(0, color=style.GREY, linewidth=0.8, zorder=0)
        panel.hlines(range(last), estimates - reach, estimates + reach, colors=colours)
        panel.scatter(estimates, np.arange(last), color=colours, marker="s", s=20)
        pooled, pooled_reach = interval(row, effect)
        panel.errorbar(pooled, last, xerr=pooled_reach, color=style.INK, marker="D")
        for place in np.flatnonzero(np.isnan([*estimates, pooled])).tolist():
            reason = row.status if place == last else Status.NO_COUNTS if effect == "log2fc" else Status.NO_VARIATION
            panel.text(0.5, place, str(reason), transform=panel.get_yaxis_transform(), **_REASON)
        style.label_rows(panel, names)
        panel.tick_params(labelleft=ax is not None or panel.get_subplotspec().is_first_col())  # type: ignore[union-attr]
        panel.set_xlabel(tests.effect_label(of_sections=True))
        panel.set_title(gene_title(row), fontsize="medium")
    axes[0].set_ylabel(title(shown.drop(columns="condition", errors="ignore")))
    if conditions:
        style.legend(axes[-1], {name: style.swatch(colour, "s") for name, colour in colour_of.items()}, beside=True)
    return style.finish(axes, show)


def _name(row: Any) -> str:
    return row.section if row.section == row.replicate else f"{row.section} ({row.replicate})"
