"""Expression of the top genes, label by label."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from variode._arrays import Floats, Indices, Mask
from variode._diagnostics.profiles import profile
from variode._input.columns.labels import Labels
from variode._input.table import Data
from variode._results.selection import Label, Where
from variode._results.verdicts import ALPHA
from variode.pl import _style as style
from variode.pl._cells import ShownCells
from variode.pl._genes import Genes
from variode.pl._tests import Direction, Tests

_TREND_BINS = 12
_FEWEST_CELLS = 5


def heatmap(
    adata: Data,
    groups: Label | Sequence[Label] | None = None,
    *,
    genes: Genes = None,
    n_genes: int | None = None,
    direction: Direction = None,
    alpha: float = ALPHA,
    cmap: str = "RdBu_r",
    where: Where = None,
    gene_symbols: str | None = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the expression of each comparison's top discoveries under every label, in a block for each stratum.

    Colours are counts per depth, against the gene's average over the rows of the block, with differences between
    sections taken out. A dot marks a discovery. The rows of a trend are bins of its predictor, and those of
    conditions in one stratum are the replicates. The parameters are those of :func:`dotplot`.
    """
    tests = Tests(adata, groups, where=where, gene_symbols=gene_symbols, key=key, table_key=table_key)
    tests.need_whole_cells()
    shown = tests.pick_for_all(genes, n_genes, direction, alpha)
    if shown.empty:
        return style.finish(style.nothing_found(ax, figsize, alpha), show)
    cells = ShownCells(tests, shown["gene"])
    rows, levels = labelled_levels(cells)
    levels -= pd.DataFrame(levels).groupby(rows["block"]).transform("mean").to_numpy()
    if genes is None and (tests.effect is None or tests.is_trend):
        order = np.argsort(levels.argmax(axis=0), kind="stable")  # by the row in which they peak
        shown, levels = shown.iloc[order].reset_index(drop=True), levels[:, order]

    size = style.genes_size(shown, len(rows), "Choose fewer strata with where=.")
    (ax,) = style.panels(ax, 1, size, figsize, margin=style.text_width(rows["text"]) + 2.4)
    style.label_rows(ax, rows["text"])
    quantity = "value less its average" if cells.is_signed else "log₂ expression over its average"
    style.colour_table(ax, levels, _discoveries(tests, rows, shown, alpha), alpha, cmap, quantity)
    ax.hlines(np.flatnonzero(np.diff(rows["band"])) + 0.5, -0.5, len(shown) - 0.5, color="white", linewidth=3)
    style.label_genes(ax, shown)
    ax.set_ylabel(style.plain(tests.predictor))
    return style.finish(ax, show)


def labelled_levels(cells: ShownCells) -> tuple[pd.DataFrame, Floats]:
    """Return the rows of labels, bins or replicates, and their levels about the mean, (rows, genes)."""
    rows, row_of = _rows(cells.tests, cells)
    totals, depth, (sample, row) = cells.totals(cells.study.samples.codes, row_of)
    # Where samples are what is compared, their differences must stay in.
    baseline = rows["block"].to_numpy()[row] * (sample.max() + 1) + sample * (not cells.tests.between_samples)
    return rows, profile(totals, depth, baseline, row, is_signed=cells.is_signed).T


def _rows(tests: Tests, cells: ShownCells) -> tuple[pd.DataFrame, Indices]:
    """Return the rows, and each cell's row or -1. Rows of a `block` share an average, and a `band` is ruled off."""
    study, used = cells.study, cells.used
    parts = {"within": study.strata, "condition": study.conditions}
    parts["group"] = cells.labels or _bins(cells)
    if tests.between_samples and ("within" not in tests.table or tests.table["within"].nunique() == 1):
        parts["replicate"] = study.replicates
    present = {name: labels for name, labels in parts.items() if labels is not None}
    codes = pd.DataFrame({name: labels.codes[used] for name, labels in present.items()}).groupby(list(present))
    sizes, row_of = codes.size(), np.full(len(used), -1)
    # A row of a cell or two would have the strongest colours, by chance. Regions of a slide are few but deep.
    is_shown = (sizes >= min(_FEWEST_CELLS, sizes.median())).to_numpy()
    keys = sizes.index[is_shown].to_frame(index=False)
    row_of[used] = np.where(is_shown, is_shown.cumsum() - 1, -1)[codes.ngroup()]

    rows = pd.DataFrame({name: np.array(labels.names)[keys[name]] for name, labels in present.items()})
    rows["block"] = keys.get("within", 0)
    bands = keys.columns.drop("replicate" if "replicate" in keys else "group")
    rows["band"] = keys.groupby(list(bands)).ngroup() if len(bands) else 0
    rows["text"] = rows["group"]
    for name, text in {"replicate": "{0}: {1}", "within": "{0}, within {1}", "condition": "{0} ({1})"}.items():
        if name in rows:
            rows["text"] = list(map(text.format, rows["text"], rows[name]))
    return rows, row_of


def _bins(cells: ShownCells) -> Labels:
    bins, centres = cells.bins(_TREND_BINS)
    return Labels(bins, tuple(f"{centre:,.0f}" if abs(centre) >= 100 else f"{centre:.3g}" for centre in centres))


def _discoveries(tests: Tests, rows: pd.DataFrame, shown: pd.DataFrame, alpha: float) -> Mask:
    """Mark the discoveries, (rows, genes), if each row is the group of just one comparison."""
    labels = [name for name in ("group", "within", "condition") if name in rows]
    table = tests.table.merge(shown[["gene"]].reset_index(names="x"))
    is_found = np.zeros((len(rows), len(shown)), dtype=bool)
    if not (tests.is_trend or tests.effect is None or "replicate" in rows or table.duplicated(["x", *labels]).any()):
        found = table[table["pval_adj"] < alpha].merge(rows[labels].reset_index(names="y"))
        is_found[found["y"], found["x"]] = True
    return is_found
