"""The distance to a region's border, and the composition of each cell's neighbourhood."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from numpy.typing import ArrayLike

from variode._arrays import Floats, Indices, Mask, split
from variode._docs import with_shared_parameters
from variode._input.columns.labels import read_labels
from variode._input.recognition.study import with_sections
from variode._input.request import Request
from variode._input.space.coordinates import read_coordinates
from variode._input.table import Data, open_table, read_mask
from variode._notes import note, taking_notes, tell
from variode._parallel import Workers
from variode._results.store import check_writable
from variode._surroundings import label_shares, neighbour_gaps, signed_distance
from variode._wording import listing

_MOST_LABELS = 200  # the table is dense, and a column with more labels is nearly always an id or a measurement
_MOST_NEIGHBOURS = 300
_RESERVED_COLUMNS = (".", "..", "_index")  # h5ad and zarr cannot store these, or a name with a slash


@contextmanager
def _showing_notes() -> Iterator[None]:
    """Show a call's notes when it ends, since no result keeps them."""
    with taking_notes() as notes:
        yield
    if notes:
        tell(lambda: "\n".join(notes))


@with_shared_parameters
@_showing_notes()
def distance_to_border(
    adata: Data,
    groupby: str,
    groups: str | int | Sequence[str | int],
    *,
    library_key: str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    key_added: str = "border_distance",
    copy: bool = False,
    n_jobs: int | None = None,
) -> pd.DataFrame | None:
    """Measure how far each cell lies from the border of a region: negative inside it, and positive outside.

    The distance is that to the nearest cell of the same section on the other side of the border. Most effects of a
    border fade within a few cells, so its logarithm is written too, and is usually the better predictor for
    :func:`variode.tl.spatial_trend`. To leave out the step between the two sides, test one side with `mask_obs`.

    Parameters
    ----------
    groupby
        The obs column of labels. Cells without a label get no distance, unless the region is all that is labelled.
    groups
        The label of the region, or several labels that together make it up.
    library_key
        The obs column of sections. A section that lacks one side of the border gets no distances.

    Returns
    -------
    With `copy=True`, a table of these two columns. Otherwise `None`, having written:

    `obs[key_added]`
        The signed distance, in the unit of the coordinates.
    `obs["log_" + key_added]`
        log2(1 + distance / spacing), with the same sign. The spacing is the median distance between neighbouring
        cells, so a trend's `log2fc` is about the change for each doubling of the distance.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.pp.distance_to_border(adata, "domain", "D1")
    >>> vd.tl.spatial_trend(adata, "log_border_distance", mask_obs=adata.obs["border_distance"] > 0)
    """
    table, n_threads, log_key = open_table(adata, table_key), Workers(n_jobs).n_threads, f"log_{key_added}"
    if not copy:
        _check_key(table, key_added, (groupby, library_key))
    labels = read_labels(table, groupby, argument="groupby")
    region = labels.codes_of(groups, argument="groups")
    inside = np.isin(labels.codes, region)
    has_side = labels.codes >= 0
    if len(region) == len(labels.names):
        note(f"Every label of obs[{groupby!r}] is in the region, so the cells without a label count as outside it.")
        has_side[:] = True
    used = has_side & read_mask(table, mask_obs, axis="obs")
    xy, sections = _read_sections(adata, table, used, library_key, spatial_key)
    bordered = {name: rows for name, rows in sections.items() if 0 < inside[rows].sum() < len(rows)}
    if not bordered:
        raise ValueError(
            f"No section has cells both inside and outside groups={groups!r}, so there is no border. "
            "Name a region that covers a part of a section."
        )
    distance = np.full(table.n_obs, np.nan)
    for rows in bordered.values():
        distance[rows] = signed_distance(xy[rows], inside[rows], n_threads)
    gaps = np.concatenate([neighbour_gaps(xy[rows]) for rows in bordered.values()])
    spacing = np.median(gaps[gaps > 0]) if gaps.any() else 1
    columns = {key_added: distance, log_key: np.sign(distance) * np.log2(1 + np.abs(distance) / spacing)}

    if without := [name for name in sections if name not in bordered]:
        note(f"The sections {listing(without)} lie wholly inside or outside the region, and get no distances.")
    if n_unlabelled := np.count_nonzero(~has_side):
        note(f"{n_unlabelled:,} cells have no label in obs[{groupby!r}], and get no distance.")
    if copy:
        return pd.DataFrame(columns, table.obs_names)
    for name, values in columns.items():
        table.obs[name] = values
    note(f"Most effects of a border fade with distance, so try vd.tl.spatial_trend along {log_key!r} first.")
    return None


@with_shared_parameters
@_showing_notes()
def neighbourhood_composition(
    adata: Data,
    groupby: str,
    *,
    n_neighbors: int = 15,
    library_key: str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    key_added: str = "neighbourhood",
    copy: bool = False,
    n_jobs: int | None = None,
) -> pd.DataFrame | None:
    """Find each label's share of the cells around each cell, in the same section. The cell itself is left out.

    Parameters
    ----------
    groupby
        The obs column of labels, usually cell types. Cells without a label have neighbours, but count as nobody's.
    n_neighbors
        How many of the nearest cells to count. Cells that tie for the last places, as on a grid, share them.
    library_key
        The obs column of sections.

    Returns
    -------
    With `copy=True`, the table. Otherwise `None`, having written:

    `obsm[key_added]`
        A table with a column for each label, whose rows add up to 1. Pass its key as `along` or in `covariates`. A
        slash in a label becomes `_`, since the object could not be saved with it.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40, layout="cells", n_cell_types=3)
    >>> vd.pp.neighbourhood_composition(adata, "cell_type")
    >>> vd.tl.spatial_trend(adata, "neighbourhood", within="cell_type")
    """
    table, n_threads = open_table(adata, table_key), Workers(n_jobs).n_threads
    if not copy:
        _check_key(table, key_added, (spatial_key,))
    if not isinstance(n_neighbors, int | np.integer) or not 1 <= n_neighbors <= _MOST_NEIGHBOURS:
        raise ValueError(f"n_neighbors must be an integer from 1 to {_MOST_NEIGHBOURS}; got {n_neighbors!r}.")
    labels = read_labels(table, groupby, argument="groupby")
    if len(labels.names) > _MOST_LABELS:
        raise ValueError(
            f"groupby={groupby!r} has {len(labels.names)} labels; the limit is {_MOST_LABELS}. Merge some."
        )
    xy, sections = _read_sections(adata, table, read_mask(table, mask_obs, axis="obs"), library_key, spatial_key)
    shares = np.full((table.n_obs, len(labels.names)), np.nan)
    for rows in sections.values():
        if np.count_nonzero(labels.codes[rows] >= 0) > 1:
            shares[rows] = label_shares(xy[rows], labels.codes[rows], len(labels.names), n_neighbors, n_threads)
    if n_missing := np.isnan(shares[:, 0]).sum():
        note(f"{n_missing:,} cells are masked, or lie in no section with two labelled cells, and get no composition.")

    names = [f"{name}_" if name in _RESERVED_COLUMNS else name.replace("/", "_") for name in labels.names]
    composition = pd.DataFrame(shares, table.obs_names, make_index_unique(pd.Index(names)))
    if renamed := list(composition.columns[composition.columns != list(labels.names)]):
        note(f"Some labels cannot be saved as the names of columns, so their columns are called {listing(renamed)}.")
    if copy:
        return composition
    table.obsm[key_added] = composition
    return None


def _check_key(adata: AnnData, key_added: str, inputs: Sequence[str | None]) -> None:
    if key_added in inputs:
        raise ValueError(f"key_added={key_added!r} would replace what this call reads. Choose another.")
    check_writable(adata, key_added)


def _read_sections(
    data: Data, adata: AnnData, used: Mask, library_key: str | None, spatial_key: str
) -> tuple[Floats, dict[str, Indices]]:
    """Return the positions, and the `used` rows of each section by its name."""
    request = Request(library_key=library_key, spatial_key=spatial_key, mask_obs=used)
    library_key = with_sections(data, adata, request).library_key if used.any() else library_key
    sections = None if library_key is None else read_labels(adata, library_key, argument="library_key")
    used = used if sections is None else used & (sections.codes >= 0)
    rows = np.flatnonzero(used)
    xy = read_coordinates(data, adata, spatial_key, used=used, sections=sections, narrow_gaps=False)
    if sections is None:
        return xy, {"all": rows}
    return xy, {sections.names[sections.codes[rows[part[0]]]]: rows[part] for part in split(sections.codes[rows])}
