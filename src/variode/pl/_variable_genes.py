"""The strength of genes' patterns against their scale."""

from collections.abc import Sequence

from matplotlib.axes import Axes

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
    figsize: style.FigSize = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Plot each gene's spatial share against its length scale, and name the strongest variable genes.

    :func:`markers` maps them. All other parameters are those of :func:`volcano`.

    Parameters
    ----------
    within
        The stratum to show, if the test had several.
    cell_type
        The type to show, if the test had `proportions`.
    genes
        The genes to name; by default the first `n_genes` variable ones.
    key
        The `key_added` of :func:`variode.tl.spatially_variable_genes`.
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

    (panel,) = style.panels(ax, 1, (5.2, max(4.2, 1 + 0.17 * len(named))), figsize)
    entries = {}
    for name, chosen, colour in (("other", ~rows["variable"], style.GREY), ("variable", rows["variable"], style.BLUE)):
        style.scatter(panel, rows["length_scale"][chosen], rows["spatial_share"][chosen], colour)
        entries[f"{name} ({chosen.sum():,})"] = style.swatch(colour)
    panel.set(xscale="log", xlabel="length scale (unit of the coordinates)", title=style.plain(", ".join(title)))
    panel.set(ylim=(0, 1.05 * rows["spatial_share"].max()), ylabel="spatial share of variance")
    style.label_points(panel, named["length_scale"], named["spatial_share"], named["gene"])
    style.number_log_axis(panel)
    style.legend_below(panel, entries, ncols=2)
    return style.finish(panel, show)
