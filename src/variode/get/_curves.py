"""The curves of smooth trends."""

from collections.abc import Sequence

import pandas as pd

from variode._docs import with_shared_parameters
from variode._input.table import Data, open_table
from variode._results.selection import of_genes
from variode._results.spatial_de import KIND
from variode._results.store import CURVES_KIND, companion_key, read_params, read_result


@with_shared_parameters
def trend_curves_df(
    adata: Data, genes: str | Sequence[str] | None = None, *, key: str = "spatial_trend", table_key: str | None = None
) -> pd.DataFrame:
    """Return the curves that :func:`variode.tl.spatial_trend` fitted with ``shape="smooth"``, at up to 32 points.

    Parameters
    ----------
    genes
        The genes to return; by default all.

    Returns
    -------
    One row per comparison, point and gene: `gene`, the comparison's labels, the point `along`, and `log2fc`, the
    curve's height above its own mean, with `log2fc_se`. For `values=`, they are `difference` and `difference_se`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40, n_markers=0, n_trend_genes=1)
    >>> vd.tl.spatial_trend(adata, "distance", shape="smooth")
    >>> curve = vd.get.trend_curves_df(adata, "gene01")["log2fc"]
    >>> bool(curve.iloc[0] > 0 > curve.iloc[-1])
    True
    """
    table = open_table(adata, table_key)
    if read_params(table, key, KIND).get("shape") != "smooth":
        raise KeyError(f"key={key!r} has no curves. Run vd.tl.spatial_trend with shape='smooth'.")
    curves = read_result(table, companion_key(key, CURVES_KIND), kind=CURVES_KIND)
    return of_genes(curves, genes).table()
