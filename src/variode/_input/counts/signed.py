"""Signed numbers, such as pathway scores, as the response in place of counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._input.columns.numbers import read_values
from variode._input.counts.expression import Expression
from variode._input.counts.scans import CountMatrix
from variode._input.table import read_mask
from variode._matrix.containers import open_matrix
from variode._notes import note_left_out
from variode._parallel import Workers


def read_signed(
    adata: AnnData, values: str | Sequence[str], mask_obs: str | ArrayLike | None, workers: Workers
) -> Expression:
    """Return the columns of `values` as if they were genes. Every cell has depth 1, and the matrix is not read."""
    names, numbers = read_values(adata, values)
    wanted, is_complete = read_mask(adata, mask_obs, axis="obs"), ~np.isnan(numbers).any(axis=1)
    note_left_out(wanted & ~is_complete, "one of the values")
    numbers[~is_complete] = 0
    return Expression(
        gene_index=np.arange(len(names)),
        depth=np.ones(adata.n_obs),
        depth_source="none",
        used=wanted & is_complete,
        is_counts=False,
        gene_totals=np.abs(numbers[wanted]).sum(axis=0),
        whole_cell=False,
        depth_genes=np.zeros(len(names), dtype=bool),
        var_names=pd.Index(names),
        matrix=CountMatrix(open_matrix(numbers, workers)),
    )
