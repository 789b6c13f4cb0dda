"""The table of an enrichment analysis."""

from collections.abc import Sequence

import pandas as pd

from variode._docs import with_shared_parameters
from variode._input.columns.labels import rows_labelled
from variode._input.table import Data, open_table
from variode._results.gsea import KIND, TABLE, tidy
from variode._results.store import read_table


@with_shared_parameters
def gsea_df(
    adata: Data,
    group: str | int | Sequence[str | int] | None = None,
    *,
    key: str = "gsea",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return the result of :func:`variode.tl.gsea` as one row per comparison, ranking and set, lowest `pval` first.

    Parameters
    ----------
    key
        The `key_added` of that call.

    Returns
    -------
    A table with these columns.

    `group`, `reference`, `ranking`, `term`
        The comparison (also `within`, `cell_type` or conditions, if used), `"spatial"` or `"nonspatial"`, and the set.
    `es`, `nes`, `leading_edge`
        gseapy's enrichment score, positive for a set that is up in the group; its normalised form; and the genes
        before its peak, joined by `;`.
    `t`, `pval`, `pval_adj`, `variance_inflation`, `dof`
        The test that allows for correlated genes, with its FDR over the sets of one comparison and ranking. With
        `allow_correlation=False`, the p-values are gseapy's and the others NaN.
    `pval_independent`, `pval_adj_independent`
        gseapy's own p-value, which takes genes as independent, and its FDR.
    `n_genes`, `n_measured`
        Genes in the set as given, and those in the ranking.
    `status`
        `"ok"`; `"too few genes"` or `"too many genes"`; `"no ranking"` if the comparison was not tested or its scores
        are constant; `"too few regions"` if nothing is left from which to estimate the correlation. Where hardly
        any random set has the sign of `es`, gseapy gives no p-value, and `nes` is relative to random sets of either
        sign; with `allow_correlation=False` the status is then `"one-sided ranking"`.
    """
    table = read_table(open_table(adata, table_key), key, KIND, TABLE)
    return tidy(table[rows_labelled(table["group"], group, argument="group")])
