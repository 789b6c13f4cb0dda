"""Genes that follow a gradient."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd
from numpy.typing import ArrayLike

from variode._analysis.spatial_test import Settings, run_test
from variode._design.trend import LinearTrend
from variode._input.question import read_trend
from variode._input.request import Request
from variode._input.table import Data, open_table
from variode._parallel import Workers


def spatial_trend(
    adata: Data,
    along: str | tuple[str, str],
    *,
    within: str | Sequence[str] | None = None,
    method: Literal["rate", "lmm"] = "rate",
    covariance: Literal["exponential", "matern32", "gaussian"] = "exponential",
    covariates: str | Sequence[str] = (),
    library_key: str | None = None,
    replicate_key: str | None = None,
    condition_key: str | None = None,
    reference_condition: str | int | None = None,
    cell_type_key: str | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    corr_method: str = "benjamini-hochberg",
    key_added: str = "spatial_trend",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Test every gene for a log-linear trend along a number, such as the distance to a vessel.

    All other parameters are those of :func:`variode.tl.spatial_de`.

    Parameters
    ----------
    adata
        An AnnData, or a SpatialData with `table_key`.
    along
        A numeric obs column; a column of `obsm["design_matrix"]`, where `sq.tl.var_by_distance` puts its distances; or
        a pair of an obsm key and a column. Cells where it is NaN take no part.

    Returns
    -------
    What :func:`variode.tl.spatial_de` returns or writes, without scanpy's layout; read it with
    ``vd.get.spatial_de_df(adata, key="spatial_trend")``. `log2fc` is per unit of `along`, `group` is its name, and
    `pct_group` and `pct_reference` describe the cells above and below its mean.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40, n_markers=0, n_trend_genes=1)
    >>> vd.tl.spatial_trend(adata, "distance", copy=True)["gene"].iloc[-1]
    'gene01'
    """
    request = Request(
        within=within,
        method=method,
        covariates=covariates,
        library_key=library_key,
        replicate_key=replicate_key,
        condition_key=condition_key,
        reference_condition=reference_condition,
        layer=layer,
        library_size=library_size,
        spatial_key=spatial_key,
        mask_obs=mask_obs,
        mask_var=mask_var,
    )
    settings = Settings(
        request=request,
        workers=Workers(n_jobs, show_progress_bar),
        covariance=covariance,
        corr_method=corr_method,
        cell_type_key=cell_type_key,
    )
    table = open_table(adata, table_key)
    question = LinearTrend(read_trend(table, along), along)
    return run_test(adata, table, question, settings, None if copy else key_added, {"descriptive": False})
