"""Tables of the null check and the variogram."""

from typing import Literal

import pandas as pd

from variode._docs import with_shared_parameters
from variode._input.table import Data, open_table
from variode._results.store import read_table


@with_shared_parameters
def null_check_df(
    adata: Data,
    *,
    table: Literal["summary", "quantiles"] = "summary",
    key: str = "null_check",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return a table of :func:`variode.tl.null_check`.

    Parameters
    ----------
    table
        `"summary"` has a row for each `test` (`spatial`, `nonspatial`) and `shape` (`all` first), with `n_domains`,
        `n_tests`, the shares `p_below_0.05` and `p_below_0.001`, and `domains_with_marker`, the share of domains with a
        gene at 5% FDR. `"quantiles"` has `test`, and the `expected` and `observed` p-values.
    """
    return read_table(open_table(adata, table_key), key, "null_check", table)


@with_shared_parameters
def variogram_df(
    adata: Data,
    *,
    table: Literal["curves", "fits"] = "curves",
    key: str = "variogram",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return a table of :func:`variode.tl.variogram`.

    Parameters
    ----------
    table
        `"curves"` has a row for each `gene` and `distance`, with `n_pairs`, the `semivariance`, and a column for each
        covariance's fitted value. `"fits"` has a row for each `gene` and `covariance`, with `nugget`, `sill` (the
        field's variance), `range` and the relative `error`; the lowest error is the closest curve.
    """
    return read_table(open_table(adata, table_key), key, "variogram", table)
