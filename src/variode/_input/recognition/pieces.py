"""Labels that lie on separate pieces of tissue, as on a tissue array, and so describe samples and not domains."""

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask
from variode._input.columns.labels import determines, screen_columns
from variode._input.space.neighbours import CELLS_EXAMINED, apart, nearest, some_rows
from variode._notes import note
from variode._wording import listing

_NEIGHBOURS = 8
_PROBES = 400
_VOTES = 5  # cells whose median value stands for a place
_BORDERS = 0.05  # of the pairs of neighbours; where more have different values, there is no need to look for pieces
#: A piece of n cells with a border along one side has some 3√n links across it. It stands apart with under this × √n.
_TOUCHING = 1.0
_MOST_CELLS = 0.7  # lie in pieces that stand apart
_FRAGMENT = 0.1  # of the largest piece; smaller ones are not counted
#: Pieces that make a study, with and without a column that names them. Fewer are often regions that were cut out.
_NAMED_PIECES, _UNNAMED_PIECES = 4, 6


def refuse_separate_pieces(
    adata: AnnData, key: str, values: Floats, rows: Indices, positions: Floats, sections: Indices
) -> None:
    """Raise if the `values` of the column `key`, in the `rows` that take part, are constant on many separate pieces."""
    cells = some_rows(np.flatnonzero(np.isfinite(sum(positions.T))), CELLS_EXAMINED)
    takes_part = np.isin(cells, rows, kind="table")
    if takes_part.sum() <= _NEIGHBOURS or _share_borders(values[cells], takes_part, positions[cells], sections[cells]):
        return
    piece, stands_apart = _find_pieces(values[cells], takes_part, positions[cells], sections[cells])
    sizes = np.bincount(piece[takes_part], minlength=len(stands_apart))
    is_counted = stands_apart & (sizes >= max(_NEIGHBOURS, _FRAGMENT * sizes.max()))
    if sizes[is_counted].sum() < _MOST_CELLS * sizes.sum():
        return
    pieces = [cells[takes_part & (piece == number)] for number in np.flatnonzero(is_counted)]
    n_on_one_section = np.bincount([sections[part[0]] for part in pieces]).max()
    columns = _columns_of_pieces(adata, pieces, values, sections)
    if n_on_one_section >= _UNNAMED_PIECES or (columns and len(pieces) >= _NAMED_PIECES):
        guess = f" Perhaps that is replicate_key={listing(columns, 3).replace(', ', ' or ')}." if columns else ""
        raise ValueError(
            f"The cells lie on {len(pieces)} separate pieces of tissue, each with one value of {key!r}. If those are "
            "cores or samples, their cells are not independent: name the obs column of patients or animals in "
            f"replicate_key=.{guess} To compare just these pieces, as regions of one tissue, pass replicate_key=False."
        )
    if n_on_one_section > 1:
        note(
            f"The values of {key!r} lie on separate pieces of tissue, so the result describes these pieces only. If "
            "they come from different individuals, name those in replicate_key=."
        )


def _share_borders(values: Floats, takes_part: Mask, positions: Floats, sections: Indices) -> bool:
    probes = some_rows(np.flatnonzero(takes_part), _PROBES)
    neighbours = nearest(positions, _NEIGHBOURS, sections, probes)
    return bool((takes_part[neighbours] & (values[neighbours] != values[probes, None])).mean() > _BORDERS)


def _find_pieces(values: Floats, takes_part: Mask, positions: Floats, sections: Indices) -> tuple[Indices, Mask]:
    """Return each cell's connected piece of one value, and whether each piece hardly touches the others."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    # Every cell takes the value of the tested cells around it. That corrects single mislabelled cells, and lets
    # regions meet across the cells that are not tested.
    positions = apart(positions, sections)
    values = np.median(values[takes_part][KDTree(positions[takes_part]).query(positions, _VOTES)[1]], axis=1)
    cells, neighbours = np.repeat(np.arange(len(values)), _NEIGHBOURS), nearest(positions, _NEIGHBOURS).ravel()
    graph = sp.csr_array((np.ones(len(cells)), (cells, neighbours)), shape=(len(values), len(values)))
    links = (graph * graph.T).tocoo()  # only mutual neighbours, so that a stray cell joins no two pieces
    links.data = (values[links.row] == values[links.col]).astype(np.float64)
    at_borders = links.row[links.data == 0]
    links.eliminate_zeros()
    n_pieces, piece = connected_components(links, directed=False)
    return piece, np.bincount(piece[at_borders], minlength=n_pieces) < _TOUCHING * np.sqrt(np.bincount(piece))


def _columns_of_pieces(adata: AnnData, pieces: list[Indices], values: Floats, sections: Indices) -> list[str]:
    """List the columns with one label on each piece that are no copy of the values or the sections, coarsest first."""
    cells, piece = np.concatenate(pieces), np.repeat(np.arange(len(pieces)), [len(part) for part in pieces])
    usual = np.unique([np.median(values[part]) for part in pieces], return_inverse=True)[1][piece]
    found = {
        name: codes.max()
        for name, codes in screen_columns(adata, cells)
        if determines(piece, codes) and not determines(usual, codes) and not determines(sections[cells], codes)
    }
    return sorted(found, key=found.__getitem__)
