"""Labels that lie on separate pieces of tissue, as on a tissue array, and so describe samples and not domains."""

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats, Indices, split
from variode._input.columns.labels import determines, screen_columns
from variode._input.space.neighbours import CELLS_EXAMINED, nearest, some_rows
from variode._notes import note
from variode._wording import listing

_NEIGHBOURS = 8
_PROBES = 400
_TOUCHING = 0.03  # of the pairs of neighbours; where more have different labels, the labels share borders
_PURE = 0.9  # of a piece's cells have one label
_MOST_CELLS = 0.7  # lie in such pieces
_FRAGMENT = 0.1  # of the largest piece; smaller ones are not counted
#: Pieces that make a study, with and without a column that names them. Fewer are often regions that were cut out.
_NAMED_PIECES, _UNNAMED_PIECES = 4, 6


def refuse_separate_pieces(
    adata: AnnData, key: str, values: Floats, rows: Indices, positions: Floats, sections: Indices
) -> None:
    """Raise if the `values` of the column `key`, in the `rows` that take part, are constant on many separate pieces."""
    cells = some_rows(np.flatnonzero(np.isfinite(positions.sum(axis=1))), CELLS_EXAMINED)
    # Cells that take no part still join the regions around them into one piece.
    takes_part = np.isin(cells, rows, kind="table")
    if takes_part.sum() <= _NEIGHBOURS or _share_borders(values[cells], takes_part, positions[cells], sections[cells]):
        return
    piece, cells = _connected(positions[cells], sections[cells])[takes_part], cells[takes_part]
    parts = [cells[part] for part in split(piece)]
    smallest = max(_NEIGHBOURS, _FRAGMENT * max(map(len, parts)))
    pure = [
        part for part in parts if len(part) >= smallest and (values[part] == np.median(values[part])).mean() > _PURE
    ]
    if sum(map(len, pure)) < _MOST_CELLS * len(cells):
        return
    n_on_one_section = np.bincount([sections[part[0]] for part in pure]).max()
    columns = _columns_of_pieces(adata, pure, values, sections)
    if n_on_one_section >= _UNNAMED_PIECES or (columns and len(pure) >= _NAMED_PIECES):
        guess = f" Perhaps that is replicate_key={listing(columns, 3).replace(', ', ' or ')}." if columns else ""
        raise ValueError(
            f"The cells lie on {len(pure)} separate pieces of tissue, each with one value of {key!r}. If those are "
            "cores or samples, their cells are not independent: name the obs column of patients or animals in "
            f"replicate_key=.{guess} To compare just these pieces, as regions of one tissue, pass replicate_key=False."
        )
    if n_on_one_section > 1:
        note(
            f"The values of {key!r} lie on separate pieces of tissue, so the result describes these pieces only. If "
            "they come from different individuals, name those in replicate_key=."
        )


def _share_borders(values: Floats, takes_part: np.ndarray, positions: Floats, sections: Indices) -> bool:
    probes = some_rows(np.flatnonzero(takes_part), _PROBES)
    neighbours = nearest(positions, _NEIGHBOURS, sections, probes)
    return bool((takes_part[neighbours] & (values[neighbours] != values[probes, None])).mean() > _TOUCHING)


def _connected(positions: Floats, sections: Indices) -> Indices:
    """Return each cell's piece. Only mutual neighbours are linked, so that a stray cell joins no two pieces."""
    from scipy.sparse.csgraph import connected_components

    neighbours = nearest(positions, _NEIGHBOURS, sections)
    cells = np.repeat(np.arange(len(positions)), _NEIGHBOURS)
    graph = sp.csr_array((np.ones(len(cells)), (cells, neighbours.ravel())), shape=(len(positions), len(positions)))
    return np.asarray(connected_components(graph * graph.T, directed=False)[1], dtype=np.intp)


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
