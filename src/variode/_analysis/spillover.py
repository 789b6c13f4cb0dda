"""The pass that measures how much of each effect is neighbours' transcripts."""

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats, split
from variode._design.question import Comparison
from variode._design.samples import Cells
from variode._input.labels import Labels, read_labels
from variode._input.request import Inputs
from variode._parallel import serial_blas

MAX_CELL_TYPES = 200


def read_cell_types(adata: AnnData, key: str | None) -> Labels | None:
    """Read `cell_type_key`, if it was given."""
    types = None if key is None else read_labels(adata, key, argument="cell_type_key")
    if types is not None and len(types.names) > MAX_CELL_TYPES:
        raise ValueError(
            f"cell_type_key={key!r} has {len(types.names)} types; the limit is {MAX_CELL_TYPES}. Merge some."
        )
    return types


def measure_spillover(comparisons: list[Comparison], cells: Cells, types: Labels, inputs: Inputs) -> list[Floats]:
    """Return, for each comparison, the share of each gene's effect that the neighbours' types predict."""
    from variode._diagnostics.spillover import Screen, neighbour_shares

    # Cells outside mask_obs and the strata still leak into their neighbours.
    samples, n_threads = cells.study.samples.codes, inputs.workers.n_threads
    codes = np.where((cells.depth > 0) & (samples >= 0) & np.isfinite(cells.xy).all(axis=1), types.codes, -1)
    parts = split(samples)
    shares = [neighbour_shares(cells.xy[part], codes[part], len(types.names), n_threads) for part in parts]
    families = list(dict.fromkeys(each.family for each in comparisons if each.family is not None))
    with serial_blas():
        screen = Screen(
            families, sp.vstack(shares, format="csr")[np.argsort(np.concatenate(parts))], codes, cells.depth
        )
    sums = inputs.expression.reduce(
        screen.summarise, screen.finish, bytes_per_gene=screen.bytes_per_gene, description="Measuring spillover"
    )
    explained = dict(zip(families, screen.explained(sums), strict=True))
    return [np.zeros(0) if each.family is None else explained[each.family][each.index] for each in comparisons]
