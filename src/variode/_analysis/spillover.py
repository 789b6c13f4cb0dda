"""The screen for neighbours' transcripts: whether it runs, and its pass over the matrix."""

from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, split
from variode._design.question import Comparison, families_of
from variode._design.samples import Cells
from variode._input.columns.labels import Labels, read_labels
from variode._input.request import Inputs
from variode._input.table import as_keys
from variode._notes import note
from variode._parallel import serial_blas
from variode._spatial.scores import Scores
from variode._trees import join_genes

#: An obs column; `None` to look among those of `within`; `False` for no screen.
type CellTypeKey = str | Literal[False] | None

MAX_CELL_TYPES = 200  # each gene's cost grows with the square of this
_DEEPEST_CELL = 50_000  # median depth; more than this are regions of many cells, such as GeoMx segments


class CellTypes(NamedTuple):
    """The labels in the obs column `key`, and the cells' positions."""

    key: str
    labels: Labels
    xy: Floats


def read_cell_types(adata: AnnData, key: CellTypeKey) -> Labels | None:
    """Read `cell_type_key`, if it names a column."""
    if key is None or key is False:
        return None
    types = read_labels(adata, key, argument="cell_type_key")
    if len(types.names) > MAX_CELL_TYPES:
        raise ValueError(
            f"cell_type_key={key!r} has {len(types.names)} types; the limit is {MAX_CELL_TYPES}. Merge some, or pass "
            "cell_type_key=False."
        )
    return types


def choose_cell_types(key: CellTypeKey, given: Labels | None, cells: Cells, inputs: Inputs) -> CellTypes | None:
    """Return the types that were `given`, or by default the first column of `within` whose labels interleave."""
    if inputs.proportions is not None or inputs.request.values is not None:  # neither holds single cells' transcripts
        return None
    if key and given:
        return CellTypes(key, given, _positions(cells, inputs))
    candidates = as_keys(inputs.request.within)
    if key is False or not candidates or not inputs.expression.is_counts:
        return None
    if np.median(inputs.depth[inputs.used]) > _DEEPEST_CELL:
        return None
    try:
        xy = _positions(cells, inputs)
    except (KeyError, ValueError) as error:  # a test of conditions needs no coordinates, so it is not refused for them
        note(f"No screen for neighbours' transcripts, for want of coordinates. {error}")
        return None
    from variode._diagnostics.neighbours import are_interleaved

    for candidate in candidates:
        types = CellTypes(candidate, read_labels(inputs.adata, candidate, argument="within"), xy)
        codes = _known_types(types, cells)
        if len(types.labels.names) <= MAX_CELL_TYPES and are_interleaved(xy, codes, cells.study.samples.codes):
            note(f"obs[{candidate!r}] looks like cell types, so neighbours' transcripts are screened for.")
            return types
    return None


def with_spillover(
    scores: list[Scores | None], comparisons: list[Comparison], cells: Cells, types: CellTypes, inputs: Inputs
) -> list[Scores | None]:
    """Add to each comparison's details the share of each gene's effect that neighbours' transcripts can explain."""
    from variode._diagnostics.neighbours import neighbour_shares
    from variode._diagnostics.spillover import Screen, explained

    codes, parts = _known_types(types, cells), split(cells.study.samples.codes)
    n_types, n_threads = len(types.labels.names), inputs.workers.n_threads
    by_part = [neighbour_shares(types.xy[part], codes[part], n_types, n_threads) for part in parts]
    shares = sp.vstack(by_part, format="csr")[np.argsort(np.concatenate(parts))]
    families = families_of(comparisons)
    with serial_blas():
        screen = Screen(families, shares, codes, cells.depth)
    panels = inputs.expression.reduce_panels(
        screen.summarise, screen.finish, bytes_per_gene=screen.bytes_per_gene, description="Measuring spillover"
    )
    found = dict(zip(families, map(explained, join_genes(panels)), strict=True))
    return [
        own._replace(details=own.details | {"spillover": found[each.family][each.index]})
        if own is not None and each.family is not None
        else None
        for own, each in zip(scores, comparisons, strict=True)
    ]


def _positions(cells: Cells, inputs: Inputs) -> Floats:
    return cells.xy if cells.xy.size else inputs.coordinates()


def _known_types(types: CellTypes, cells: Cells) -> Indices:
    """Return -1 for cells with no type or place. Those outside mask_obs and the strata still leak into neighbours."""
    is_known: NDArray[np.bool_] = (cells.depth > 0) & (cells.study.samples.codes >= 0)
    return np.where(is_known & np.isfinite(types.xy).all(axis=1), types.labels.codes, -1)
