"""Residuals of large samples without covariates, added up from the values as they are stored.

Regrouping a million cells by gene costs more than the test does. With no covariate to fit, a gene's total is all that
its residuals depend on, and they then add over chunks of cells.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, renumber
from variode._spatial.variable.residuals import POWERS, CountResiduals, replace_stored

type Part = tuple[int, Indices, Floats, Floats, Floats]


class Stream:
    """What each rectangle of the matrix needs. `fits` holds each sample's rates (1, G) and scales (tiles, G)."""

    def __init__(self, samples: Sequence[CountResiduals], fits: Sequence[tuple[Floats, Floats]]) -> None:
        self.samples = [
            (sample.rows, sample.tile, sample.depth, *fit) for sample, fit in zip(samples, fits, strict=True)
        ]

    def __call__(self, counts: sp.csr_array, cells: slice, columns: slice) -> list[Part]:
        """Return, for each sample with cells here, its number, their tiles, and what they add to its residuals."""
        parts = []
        for number, (rows, tile, depth, rates, scales) in enumerate(self.samples):
            inside = slice(*rows.searchsorted([cells.start, cells.stop]))
            if inside.stop > inside.start:
                tiles, local = renumber(tile[inside])
                sums, squares, powers = (np.zeros((n, counts.shape[1])) for n in (len(tiles), len(tiles), len(POWERS)))
                per_cell = rows[inside] - cells.start, local, np.zeros_like(local), depth[inside].copy()
                fitted = rates[:, columns].copy(), np.ascontiguousarray(scales[tiles, columns])
                replace_stored(counts.indptr, counts.indices, counts.data, *per_cell, *fitted, sums, squares, powers)
                parts.append((number, tiles, sums, squares, powers))
        return parts
