"""The strength of genes' patterns against their scale."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from variode import get
from variode._input.columns.labels import rows_labelled
from variode._input.table import Data
from variode._wording import listing
from variode.pl import _style as style


def spatially_variable_genes(
    adata: Data,
    within: str | int | None = None,
    *,
    cell_type: str | None = None,
    genes: str | Sequence[str] | None = None,
    n_genes: int = 12,
    key: str = "spatially_variable",
    table_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each gene's spatial share against its length scale, and name the strongest variable genes.

    Parameters
    ----------
    adata
        An AnnData, or a SpatialData with `table_key`.
    within
        The stratum to show, if the test had several.
    cell_type
        The type to show, if the test had `proportions`.
    genes
        The genes to name; by default the first `n_genes` variable ones.
    n_genes
        How many to name.
    key
        The `key_added` of :func:`variode.tl.spatially_variable_genes`.
    table_key
        The table of a SpatialData.
    ax
        The axes to draw on; by default those of a new figure.
    show
        Whether to show the figure; by default ``scanpy.settings.autoshow``.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.tl.spatially_variable_genes(adata)
    >>> ax = vd.pl.spatially_variable_genes(adata, show=False)
    """
    rows = get.spatially_variable_genes_df(adata, key=key, table_key=table_key)
    title = []
    for name, label, option in (("within", within, "within"), ("cell_type", cell_type, "proportions")):
        if name in rows:
            rows = rows if label is None else rows[rows_labelled(rows[name], label, argument=name)]
            if len(labels := list(rows[name].unique())) > 1:
                raise ValueError(f"Pass {name}= as one of {listing(labels)}.")
            title += labels
        elif label is not None:
            raise ValueError(f"key={key!r} was tested without {option}=, so it has no stratum {label!r}.")
    if not rows["length_scale"].notna().any():
        raise ValueError(f"No gene was tested there: {listing(list(rows['status'].unique()))}.")
    rows = rows.dropna(subset="length_scale")
    if genes is None:
        named = rows[rows["variable"]].head(n_genes)
    else:
        named = rows[rows_labelled(rows["gene"].astype("category"), genes, argument="genes")]

    (panel,) = style.panels(ax, 1, (5.2, max(4.2, 1 + 0.17 * len(named))))
    entries = {}
    for name, chosen, colour in (("other", ~rows["variable"], style.GREY), ("variable", rows["variable"], style.BLUE)):
        style.scatter(panel, rows["length_scale"][chosen], rows["spatial_share"][chosen], colour)
        entries[f"{name} ({chosen.sum():,})"] = style.swatch(colour)
    # The names stand in the margin, clear of the points.
    low, high = rows["length_scale"].min() / 1.2, rows["length_scale"].max() * 1.2
    margin = min(0.05 + style.text_width(named["gene"]) * panel.figure.dpi / panel.bbox.width, 0.4)
    panel.set(
        xscale="log", xlim=(low, low * np.power(high / low, 1 / (1 - margin))), title=style.plain(", ".join(title))
    )
    panel.set(ylim=(0, 1.05 * rows["spatial_share"].max()), xlabel="length scale", ylabel="spatial share of variance")
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))
    style.label_points(panel, *(named[name].tolist() for name in ("length_scale", "spatial_share", "gene")), right=True)
    style.legend_below(panel, entries, ncols=2)
    return style.finish(panel, show)
