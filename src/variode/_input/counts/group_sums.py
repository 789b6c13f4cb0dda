"""Each gene's counts, added up over groups of cells."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._input.counts.expression import Expression
from variode._matrix.jobs import GeneResults, Summary


def sum_by_group(expression: Expression, groups: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the totals as genes by groups. Cells in group -1 are left out."""
    n_groups = int(groups.max()) + 1
    summarise = partial(_summarise, np.where(groups < 0, n_groups, groups), n_groups)
    return expression.reduce(summarise, _finish, bytes_per_gene=8 * n_groups, description="Summing counts")["total"]


def _summarise(groups: NDArray[np.intp], n_groups: int, block: sp.csr_array, cells: slice) -> Summary:
    n_genes = block.shape[1]
    places = np.repeat(groups[cells] * n_genes, np.diff(block.indptr)) + block.indices
    return (np.bincount(places, block.data, (n_groups + 1) * n_genes).reshape(-1, n_genes)[:-1],)


def _finish(sums: Summary, genes: slice) -> GeneResults:
    return {"total": sums[0].T}
