"""What all plots share: their axes, colours, text and last step."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from textwrap import fill
from typing import Any, cast

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D
from matplotlib.ticker import AutoLocator, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Affine2DBase, ScaledTranslation
from numpy.typing import ArrayLike

from variode._arrays import Floats, Mask
from variode._input.columns.labels import label_name
from variode._input.table import obs_column

type Panels = Axes | Sequence[Axes] | None
type FigSize = tuple[float, float] | None

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, PINK = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
PALE, GREY, INK = "#EEEEEE", "#BBBBBB", "#222222"
TEST_COLOURS = {"spatial": BLUE, "nonspatial": ORANGE}
TEST_NAMES = {"spatial": "spatial", "nonspatial": "non-spatial"}
MODEL_COLOURS = {"poisson": ORANGE, "nb": BLUE, "zip": GREEN, "zinb": PINK}
MODEL_NAMES = {"poisson": "Poisson", "nb": "NB", "zip": "ZIP", "zinb": "ZINB"}
COUNT_TEST_NAMES = {
    "poisson_nb": "NB over Poisson",
    "poisson_zip": "ZIP over Poisson",
    "zip_zinb": "ZINB over ZIP",
    "nb_zinb": "ZINB over NB",
    "spatial": "zeros cluster",
}
MOST_PANELS = 64
MOST_ROWS = 120
COLUMN_INCHES = 0.21
_LONGEST_LABEL = 44
_LEGEND_ROWS = 13
_LETTER_INCHES = 0.075


def panels(
    ax: Panels, n: int, size: tuple[float, float], figsize: FigSize, *, n_cols: int = 4, margin: float = 0
) -> list[Axes]:
    """Return the user's `n` axes, or those of a new figure.

    Unless the user gave `figsize`, it fits panels of `size`, with `margin` more inches of width.
    """
    check_panels(n, "Ask for fewer genes or sections.")
    if ax is not None:
        axes = list(np.ravel(np.array(ax, dtype=object)))
        if len(axes) != n:
            raise ValueError(f"This plot has {n} panels, so ax= needs {n} axes; got {len(axes)}.")
        return axes
    n_rows = -(-n // n_cols)
    n_cols = -(-n // n_rows)
    fitting = (size[0] * n_cols + margin, size[1] * n_rows)
    figure = plt.figure(figsize=fitting if figsize is None else figsize, layout="constrained")
    axes = [figure.add_subplot(n_rows, n_cols, number + 1) for number in range(n)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(False)
    return axes


def check_panels(n: int, cure: str) -> None:
    """Refuse more panels than a page can show."""
    if n > MOST_PANELS:
        raise ValueError(f"That would be {n} panels; the limit is {MOST_PANELS}. {cure}")


def finish[T: (Axes, list[Axes])](axes: T, show: bool | None) -> T | None:
    """Show the figure, or else return the axes. If scanpy is not imported, its `autoshow` has its default, True."""
    for panel in axes if isinstance(axes, list) else [axes]:
        _space_ticks(panel)
    if show is None:
        show = "scanpy" not in sys.modules or sys.modules["scanpy"].settings.autoshow
    if not show:
        return axes
    plt.show()
    return None


def _space_ticks(ax: Axes) -> None:
    """Leave room between the numbers of the x axis. matplotlib takes them all to be about four characters long."""
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoLocator):
        numbers = ax.xaxis.get_major_formatter().format_ticks(list(locator()))
        room = ax.bbox.width / ax.figure.dpi / (text_width(numbers) + 0.15)
        locator.set_params(nbins=int(np.clip(room, 2, 8)))


def number_log_axis(ax: Axes) -> None:
    """Give a logarithmic x axis a few plain numbers, however narrow or wide its range."""
    span = ax.get_xlim()[1] / ax.get_xlim()[0]
    locator = MaxNLocator(3) if span < 8 else LogLocator(subs=(1, 3) if span < 300 else (1,), numticks=6)
    ax.xaxis.set(major_locator=locator, major_formatter="{x:,.9g}", minor_formatter=NullFormatter())


def plain(label: object) -> str:
    """Return a user's label as text that matplotlib draws as it stands, without its middle if it is very long."""
    text, half = str(label), _LONGEST_LABEL // 2
    text = text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
    return text.replace("$", r"\$")


def text_width(labels: Iterable[object]) -> float:
    """Return about how many inches the longest label takes."""
    letters = max((len(plain(label)) for label in labels), default=0)
    return _LETTER_INCHES * letters * float(mpl.rcParams["font.size"]) / 10


def rows_height(n_rows: int, cure: str) -> float:
    """Return the height of a panel with so many labelled rows. `cure` tells how to get fewer."""
    if n_rows > MOST_ROWS:
        raise ValueError(f"That would be {n_rows} rows; the limit is {MOST_ROWS}. {cure}")
    return max(1.3 + 0.022 * mpl.rcParams["font.size"] * n_rows, 2.4)


def label_rows(ax: Axes, labels: Iterable[object]) -> None:
    """Name the rows 0, 1 and so on, from the top down."""
    texts = [plain(label) for label in labels]
    ax.set_yticks(range(len(texts)), texts, fontsize="small")
    ax.set_ylim(len(texts) - 0.4, -0.6)


def swatch(colour: Any, marker: str = "o", **style: Any) -> Line2D:
    """Return a legend's symbol."""
    return Line2D([], [], **{"color": colour, "marker": marker, "linestyle": "none"} | style)


def legend(ax: Axes, entries: Mapping[str, Any], *, beside: bool = False, **options: Any) -> None:
    """Draw a legend of handles by label. Passing both keeps the labels that start with an underscore."""
    if beside:
        options |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-len(entries) // _LEGEND_ROWS)}
    defaults: dict[str, Any] = {"frameon": False, "fontsize": "small", "title_fontsize": "small", "handletextpad": 0.4}
    ax.legend(list(entries.values()), [plain(label) for label in entries], **defaults | options)


def legend_width(labels: Sequence[object]) -> float:
    """Return about how many inches a legend beside a panel takes."""
    return (text_width(labels) + 0.5) * -(-len(labels) // _LEGEND_ROWS)


def category_colours(adata: AnnData, key: str | None, names: Sequence[str]) -> list[Any]:
    """Return the colours of `names`: those in ``uns[key + "_colors"]`` if it has them all, or else a palette's."""
    stored = adata.uns.get(f"{key}_colors")
    if key is not None and stored is not None and key in adata.obs.columns:
        categories = pd.Categorical(obs_column(adata, key, argument="groupby")).categories
        known = dict(zip(map(label_name, categories), np.asarray(stored).tolist(), strict=False))
        if all(name in known for name in names):
            return [known[name] for name in names]
    maps = ["tab10"] if len(names) <= 10 else ["tab20", "tab20b", "tab20c"]
    palette = [mpl.colormaps[name](index) for name in maps for index in range(mpl.colormaps[name].N)]
    return [palette[index % len(palette)] for index in range(len(names))]


def label_points(ax: Axes, x: ArrayLike, y: ArrayLike, names: ArrayLike, on_right: ArrayLike = True) -> None:
    """Widen the x axis, and name points in its left or right margin, where no two names overlap. Set limits first."""
    points = pd.DataFrame(
        dict(zip(("x", "y", "name", "right"), np.broadcast_arrays(x, y, names, on_right), strict=True))
    )
    sides = [points[points["right"] == is_right].sort_values("y", kind="stable") for is_right in (False, True)]
    inches = np.array([text_width(side["name"]) for side in sides])
    margins, scale = np.minimum(0.05 + inches * ax.figure.dpi / ax.bbox.width, 0.35), ax.xaxis.get_transform()
    ends = scale.transform(ax.get_xlim())
    ax.set_xlim(*scale.inverted().transform(ends + margins * [-1, 1] * np.ptp(ends) / (1 - margins.sum())))
    for is_right, side in enumerate(sides):
        heights = (ax.transScale + ax.transLimits).transform(side[["x", "y"]].to_numpy(dtype=float))[:, 1]
        gap = min(1.25 * mpl.rcParams["font.size"] / 72 * ax.figure.dpi / ax.bbox.height, 0.94 / max(len(side), 1))
        steps = gap * np.arange(len(side))
        # Push the names up until they clear each other, and then down until they clear the top.
        places = np.minimum(np.maximum.accumulate(np.maximum(heights, 0.03) - steps), 0.97 - steps.max(initial=0))
        line = {"arrowstyle": "-", "color": GREY, "lw": 0.6, "relpos": (1 - is_right, 0.5), "shrinkB": 2}
        look: dict[str, Any] = {"ha": "right" if is_right else "left", "va": "center", "fontsize": "small"}
        for (x, y, name, _), place in zip(side.to_numpy(), places + steps, strict=True):
            ax.annotate(plain(name), (x, y), (0.01 + 0.98 * is_right, place), "data", "axes fraction", line, **look)


def scatter(ax: Axes, x: Any, y: Any, colour: Any, **style: Any) -> Line2D:
    """Draw points that shrink with their number, as one raster if many."""
    n = len(x)
    size = float(np.clip(5.5 - np.log10(max(n, 1)) * 0.75, 1.2, 4))
    defaults: dict[str, Any] = {"marker": "o", "markersize": size, "markeredgewidth": 0, "rasterized": n > 2000}
    return ax.plot(x, y, linestyle="none", color=colour, **defaults | style)[0]


def legend_below(ax: Axes, entries: Mapping[str, Any], *, ncols: int) -> None:
    """Draw a legend under the label of the x axis, which must be set."""
    inches = (3.4 + 1.2 * ax.get_xlabel().count("\n")) * mpl.rcParams["font.size"] / 72
    below = ax.transAxes + ScaledTranslation(0, -inches, ax.figure.dpi_scale_trans)
    legend(ax, entries, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=ncols, columnspacing=1)


def label_genes(ax: Axes, genes: pd.DataFrame) -> None:
    """Name the columns 0, 1 and so on by `name`, with a bracket over each run of one `heading`."""
    ax.set_xticks(range(len(genes)), [plain(name) for name in genes["name"]], rotation=90, fontsize="small")
    runs = [(str(heading), rows.index) for heading, rows in genes.groupby("heading", sort=False)]
    fits = all(text_width([heading]) < COLUMN_INCHES * len(places) for heading, places in runs)
    above = ax.get_xaxis_transform() + ScaledTranslation(0, 4 / 72, ax.figure.dpi_scale_trans)
    for heading, places in runs:
        ends = [places[0] - 0.35, places[-1] + 0.35]
        ax.plot(ends, [1, 1], color=INK, linewidth=1, transform=above, clip_on=False, scalex=False, scaley=False)
        look: dict[str, Any] = {"ha": "center", "va": "bottom", "fontsize": "small", "rotation": 0 if fits else 90}
        ax.annotate(plain(heading), (sum(ends) / 2, 1), (0, 3), xycoords=above, textcoords="offset points", **look)


def genes_size(genes: pd.DataFrame, n_rows: int, cure: str) -> tuple[float, float]:
    """Return the size of a panel that has genes as its columns."""
    texts = text_width(genes["name"]) + text_width(genes["heading"].dropna())
    return max(COLUMN_INCHES * len(genes), 1.5), max(rows_height(n_rows, cure) - 0.8, 2.3) + texts


def colour_key(ax: Axes, painted: ScalarMappable, name: str) -> None:
    """Draw a small colour bar beside the foot of a panel."""
    # The axes' transform only scales and shifts, which its type does not say.
    inches_from_corner = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, cast("Affine2DBase", ax.transAxes))
    place = ax.inset_axes((0.25, 0.05, 1.3, 0.1), transform=inches_from_corner)
    ax.figure.colorbar(painted, cax=place, orientation="horizontal", extend="both").ax.tick_params(labelsize="small")
    place.set_title(fill(name, 20), fontsize="small")


def colour_table(ax: Axes, values: Floats, is_found: Mask, alpha: float, cmap: str, name: str) -> None:
    """Paint signed `values` (rows, columns) from the top down, with a dot on each discovery and a colour bar."""
    limit = np.nanquantile(np.abs(values), 0.98) or 1
    painted = ax.imshow(values, cmap, vmin=-limit, vmax=limit, aspect="auto", origin="upper", interpolation="none")
    if is_found.any():
        (dots,) = ax.plot(*np.nonzero(is_found.T), "o", c="white", markeredgecolor=INK, markersize=3.5, mew=0.6)
        legend(ax, {f"adjusted p < {alpha:g}": dots}, beside=True)
    ax.set(ylim=(len(values) - 0.5, -0.5), facecolor=GREY)
    ax.spines[:].set_visible(False)
    colour_key(ax, painted, name)


def nothing_found(ax: Panels, figsize: FigSize, alpha: float) -> Axes:
    """Return a panel that says that there are no discoveries to draw."""
    (panel,) = panels(ax, 1, (4, 1), figsize)
    message = f"No gene has adjusted p < {alpha:g}.\nName some with genes=."
    panel.text(0.5, 0.5, message, ha="center", va="center", transform=panel.transAxes)
    panel.set_axis_off()
    return panel
