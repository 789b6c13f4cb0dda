"""Genes that follow a gradient."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._analysis.spatial_test import SpatialSettings, run_test
from variode._design.composition import TableTrends
from variode._design.curve import SmoothTrend
from variode._design.joint import Joint
from variode._design.question import Question
from variode._design.trend import LinearTrend
from variode._docs import with_shared_parameters
from variode._input.columns.trend_table import names_table, read_trend_table
from variode._input.question import read_trend
from variode._input.table import Data, open_table
from variode._notes import taking_notes
from variode._wording import check_choice

_SHAPES = {"linear": LinearTrend, "smooth": SmoothTrend}


@with_shared_parameters
def spatial_trend(
    adata: Data,
    along: str | tuple[str, str],
    *,
    shape: Literal["linear", "smooth"] = "linear",
    joint: bool = False,
    within: str | Sequence[str] | None = None,
    values: str | Sequence[str] | None = None,
    proportions: str | None = None,
    unlisted_types: bool = True,
    method: Literal["rate", "lmm"] = "rate",
    covariance: Literal["exponential", "matern32", "gaussian"] = "exponential",
    covariates: str | Sequence[str] = (),
    library_key: str | None = None,
    replicate_key: str | Sequence[str] | Literal[False] | None = None,
    condition_key: str | None = None,
    reference_condition: str | int | None = None,
    cell_type_key: str | Literal[False] | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    background: bool | str | None = None,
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
    """Test every gene for a trend along a number, such as the distance to a vessel.

    Parameters
    ----------
    along
        A numeric obs column; a column of `obsm["design_matrix"]`, where `sq.tl.var_by_distance` puts its distances; or
        a pair of an obsm key and a column. Cells where it is NaN take no part. The key of a whole obsm table, such as
        the composition of each cell's neighbourhood, tests each of its columns, adjusted for the others.
    shape
        `"linear"` is a slope on the log scale. `"smooth"` also finds peaks and plateaus.
    joint
        For a table, make one test of each gene: does it follow any column?

    Returns
    -------
    What :func:`variode.tl.spatial_de` returns or writes, without scanpy's layout; read it with
    ``vd.get.spatial_de_df(adata, key="spatial_trend")``. `log2fc` is per unit of `along`, and `log2fc_over_range` is
    the change from its 5th to its 95th percentile. `group` is its name, and `pct_group` and `pct_reference` describe
    the cells above and below its mean.

    A smooth trend has no sign. Its table has the curve's `amplitude` and `net_change` in log2, and where its
    `peak` and `trough` lie, if it clearly turns there;
    :func:`variode.get.trend_curves_df` returns the curves, which are stored under `key_added + "_curves"`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40, n_markers=0, n_trend_genes=1)
    >>> vd.tl.spatial_trend(adata, "distance", copy=True)["gene"].iloc[-1]
    'gene01'
    """
    settings = SpatialSettings.read(locals())
    table = open_table(adata, table_key)
    with taking_notes():
        question = _question(table, along, shape, joint=joint)
        return run_test(adata, table, question, settings, None if copy else key_added)


def _question(adata: AnnData, along: str | tuple[str, str], shape: str, *, joint: bool) -> Question:
    check_choice("shape", shape, _SHAPES)
    if isinstance(along, str) and names_table(adata, along):
        if shape != "linear":
            raise ValueError(
                f"shape={shape!r} draws a curve along one number, and along={along!r} is a table. "
                f"Name one column, as along=({along!r}, column), or leave out shape=."
            )
        trends = TableTrends(read_trend_table(adata, along))
        return Joint(trends, along) if joint else trends
    if joint:
        raise ValueError(f"joint=True merges the columns of a table, and along={along!r} is one number. Leave it out.")
    return _SHAPES[shape](read_trend(adata, along), along)
