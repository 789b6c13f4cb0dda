"""The steps of count splitting: read, estimate the overdispersion, thin the counts and their totals."""

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats, Indices
from variode._diagnostics.thinning import MomentEstimator, Thinning
from variode._input.counts.expression import read_expression
from variode._input.recognition.totals import trusted_total
from variode._parallel import Workers


def split_matrix(
    adata: AnnData,
    groups: Indices,
    known: Floats | None,
    *,
    fraction: float,
    layer: str | None,
    library_size: str | None,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[list[sp.csr_matrix], tuple[Floats, Floats], Floats]:
    """Return the two parts, their whole-cell totals, and the overdispersion: `known`, or estimated within `groups`."""
    expression = read_expression(
        adata, layer=layer, library_size=library_size, mask_obs=None, mask_var=None, need_counts=True, workers=workers
    )
    spread = (
        MomentEstimator(expression.depth, expression.used, groups, is_sum=expression.whole_cell)
        if known is None
        else known
    )
    thin = Thinning(fraction, spread, int(rng.integers(2**63)))
    split = expression.map_panels(thin, description="Splitting counts")
    indptr = np.concatenate([[0], np.cumsum(split.n_values)])
    parts = [sp.csc_matrix((part, split.cells, indptr), adata.shape).tocsr() for part in (split.train, split.test)]
    for part in parts:
        part.eliminate_zeros()

    # Counts of genes that the matrix no longer holds are part of the depth, so they are split too.
    train_sums, test_sums = (np.asarray(part.sum(axis=1), dtype=np.float64).ravel() for part in parts)
    row_sums = train_sums + test_sums
    whole = expression.depth if library_size is None else (trusted_total(adata, layer, row_sums) or ("", row_sums))[1]
    unseen = np.rint(np.maximum(whole - row_sums, 0)).astype(np.int64)
    unseen_train = rng.binomial(unseen, fraction)
    totals = train_sums + unseen_train, test_sums + unseen - unseen_train
    return parts, totals, split.overdispersion
