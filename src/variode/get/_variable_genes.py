"""The table of spatially variable genes."""

import pandas as pd

from variode._docs import with_shared_parameters
from variode._input.table import Data, open_table
from variode._results.store import read_result
from variode._results.variable_genes import KIND, tidy


@with_shared_parameters
def spatially_variable_genes_df(
    adata: Data, *, key: str = "spatially_variable", table_key: str | None = None
) -> pd.DataFrame:
    """Return one row per stratum and gene: the discoveries by falling `spatial_share`, then the rest by p-value.

    Parameters
    ----------
    key
        The `key_added` of :func:`variode.tl.spatially_variable_genes`.

    Returns
    -------
    A table with these columns.

    `gene`, `within`, `cell_type`
        The gene and, if there are strata or proportions, which stratum and which type.
    `spatial_share`
        The share of a cell's variance that it has in common with its neighbours, from 0 to 1.
    `length_scale`
        The distance, in the unit of the coordinates, over which the pattern's correlation falls to 37%.
    `pval`, `pval_adj`
        The test. `pval_adj` is per stratum; with `within`, `pval_adj_all` is over all strata.
    `mean`
        The mean count, or value, of a cell.
    `status`
        `"ok"`, or why there is no test.
    `variable`
        Whether the gene is flagged.
    `n_cells`, `n_sections`, `n_replicates`
        How many took part.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.tl.spatially_variable_genes(adata)
    >>> list(vd.get.spatially_variable_genes_df(adata).columns[:4])
    ['gene', 'spatial_share', 'length_scale', 'pval']
    """
    return tidy(read_result(open_table(adata, table_key), key, kind=KIND))
