"""The power of a larger study."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from variode import get
from variode._input.table import Data
from variode._power import LEVEL, POWER
from variode._results.selection import Label, Where
from variode.pl import _style as style
from variode.pl._comparisons import comparisons, title


def power(
    adata: Data,
    group: Label | Sequence[Label] | None = None,
    *,
    n_replicates: Sequence[int] = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20),
    log2fc: float | Sequence[float] = (0.5, 1, 2),
    pval: float = LEVEL,
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Plot the share of changed genes that a study would find against its replicates, with a line for each change.

    A grey line marks 80%. The parameters are those of :func:`variode.get.power_df` and :func:`volcano`.

    Returns
    -------
    Unless the figure is shown, the axes, one per comparison.
    """
    options = {"n_replicates": n_replicates, "log2fc": log2fc, "pval": pval, "where": where}
    table = get.power_df(adata, group, key=key, table_key=table_key, **options)  # type: ignore[arg-type]
    parts, entries = comparisons(table.sort_values("n_replicates", kind="stable")), {}
    axes = style.panels(ax, len(parts), (3.3, 3), figsize, n_cols=3, margin=1)
    for panel, rows in zip(axes, parts, strict=True):
        for change, curve in rows.groupby("log2fc", sort=False):
            (entries[f"{change:g}"],) = panel.plot(curve["n_replicates"], curve["power"], "o-", ms=3, clip_on=False)
        panel.axhline(POWER, color=style.GREY, linewidth=0.8, zorder=0)
        panel.set(ylim=(0, 1), xlabel="replicates on each side", ylabel=f"genes found at p < {pval:g}")
        panel.set_title(title(rows), fontsize="medium")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    style.legend(axes[-1], entries, beside=True, title="true change\n(log₂ for counts)")
    return style.finish(axes, show)
