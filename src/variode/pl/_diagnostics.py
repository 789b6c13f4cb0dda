"""The null check and the variogram."""

import numpy as np
from matplotlib.axes import Axes

from variode import get
from variode._input.table import Data
from variode.pl import _style as style
from variode.pl._genes import Genes, find_genes

_LINES = ((style.BLUE, "-"), (style.RED, "--"), (style.GREEN, ":"), (style.PINK, "-."))


def null_check(
    adata: Data,
    *,
    key: str = "null_check",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot the p-values of :func:`variode.tl.null_check` against uniform ones. A sound test follows the diagonal.

    The parameters are those of :func:`volcano`.
    """
    quantiles = get.null_check_df(adata, table="quantiles", key=key, table_key=table_key)
    summary = get.null_check_df(adata, key=key, table_key=table_key).query("shape == 'all'").set_index("test")
    (ax,), entries = style.panels(ax, 1, (4.6, 4.4), figsize), {}
    for test, colour in style.TEST_COLOURS.items():
        rows = quantiles[quantiles["test"] == test]
        x, y = (-np.log10(np.maximum(rows[name], np.finfo(float).tiny)) for name in ("expected", "observed"))
        style.scatter(ax, x, y, colour, label=test)
        share = summary["domains_with_marker"][test]
        entries[f"{style.TEST_NAMES[test]}: markers in {share:.0%} of domains"] = style.swatch(colour)
    ax.axline((0, 0), slope=1, color=style.INK, linewidth=0.8)
    # The diagonal is what matters, and a test that is far off would flatten it.
    ax.set(xlim=(0, None), ylim=(0, min(ax.get_ylim()[1], 3 * x.max())), title="Domains drawn blind")
    ax.set(xlabel="expected −log₁₀ p", ylabel="observed −log₁₀ p")
    style.legend_below(ax, entries, ncols=1)
    return style.finish(ax, show)


def variogram(
    adata: Data,
    genes: Genes = None,
    *,
    key: str = "variogram",
    table_key: str | None = None,
    figsize: style.FigSize = None,
    ax: style.Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Plot the semivariograms of :func:`variode.tl.variogram`, with each covariance's fitted curve.

    All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    genes
        The genes to show; by default the first 12 that were computed.

    Returns
    -------
    Unless the figure is shown, the axes, one per gene.
    """
    curves, fits = (get.variogram_df(adata, table=name, key=key, table_key=table_key) for name in ("curves", "fits"))
    known = np.asarray(curves["gene"].unique())
    names = known[:12] if genes is None else known[find_genes(known, genes)]
    axes, entries = style.panels(ax, len(names), (3, 2.6), figsize, n_cols=3, margin=1.3), {}
    for panel, gene in zip(axes, names, strict=True):
        rows, errors = curves[curves["gene"] == gene], fits[fits["gene"] == gene].set_index("covariance")["error"]
        entries["observed"] = style.scatter(panel, rows["distance"], rows["semivariance"], style.INK, zorder=3)
        for name, (colour, dashes) in zip(errors.index, _LINES, strict=False):
            (entries[name],) = panel.plot(rows["distance"], rows[name], color=colour, linestyle=dashes)
        panel.set(xlabel="distance (unit of the coordinates)", ylabel="semivariance", xlim=(0, None))
        closest = f"\nclosest: {errors.idxmin()}" if errors.notna().any() else ""
        panel.set_title(style.plain(gene) + closest, fontsize="medium")
    style.legend(axes[-1], entries, beside=True)
    return style.finish(axes, show)
