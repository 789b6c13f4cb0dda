"""The pass over the matrix that screens for neighbours' transcripts."""

import numpy as np
import scipy.sparse as sp

from variode._arrays import split
from variode._design.question import Comparison, families_of
from variode._design.samples import Cells
from variode._input.recognition.cell_types import CellTypes
from variode._input.request import Inputs
from variode._parallel import serial_blas
from variode._spatial.scores import Scores


def with_spillover(
    scores: list[Scores | None], comparisons: list[Comparison], cells: Cells, types: CellTypes, inputs: Inputs
) -> list[Scores | None]:
    """Add to each comparison's scores the share of each gene's effect that neighbours' transcripts can explain."""
    from variode._diagnostics.neighbours import neighbour_shares
    from variode._diagnostics.spillover import Screen, explained

    codes, parts = types.labels.codes, split(cells.study.samples.codes)
    n_types, n_threads = len(types.labels.names), inputs.workers.n_threads
    by_part = [neighbour_shares(types.xy[part], codes[part], n_types, n_threads) for part in parts]
    shares = sp.vstack(by_part, format="csr")[np.argsort(np.concatenate(parts))]
    families = families_of(comparisons)
    with serial_blas():
        screen = Screen(families, shares, codes, cells.depth)
    leakages = inputs.expression.reduce_panels(
        screen.summarise, screen.finish, bytes_per_gene=screen.bytes_per_gene, description="Measuring spillover"
    )
    found = dict(zip(families, map(explained, leakages), strict=True))
    return [
        score._replace(spillover=found[comparison.family][comparison.index])
        if score is not None and comparison.family is not None
        else None
        for score, comparison in zip(scores, comparisons, strict=True)
    ]
