"""How unlike two cells are, against the distance between them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from variode._analysis.spatial_test import read_request
from variode._analysis.variogram import measure_variogram
from variode._docs import with_shared_parameters
from variode._input.recognition.study import with_sections
from variode._input.table import Data, open_table
from variode._notes import taking_notes
from variode._parallel import Workers
from variode._report.summary import announce
from variode._results.result import portable_frame
from variode._results.store import check_writable, write_tables


@with_shared_parameters
def variogram(
    adata: Data,
    genes: str | Sequence[str] | None = None,
    *,
    groupby: str | None = None,
    n_bins: int = 20,
    method: Literal["rate", "lmm"] = "rate",
    library_key: str | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    background: bool | str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "variogram",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Compute genes' empirical semivariograms and fit each `covariance` to them, to help choose one.

    A curve that leaves the origin at a slope calls for `"exponential"`; one that starts flat, for `"matern32"` or
    `"gaussian"`.

    Parameters
    ----------
    genes
        By default, the 6 with the most spatial structure among the 60 with the most counts.
    groupby
        An obs column whose labels' means are removed first, as the test removes them.
    n_bins
        Bins of distance, up to a third of the tissue's diameter.
    method
        The scale: `"rate"` for counts per depth relative to their mean, `"lmm"` for log-normalised values.
    rng
        A seed or a generator, for the sample of up to 200,000 pairs of cells.
    copy
        Return the curves and write nothing.

    Returns
    -------
    With `copy=True`, the curves. Otherwise `None`, having written `uns[key_added]`; read it with
    :func:`variode.get.variogram_df`.
    """
    request = read_request(locals())
    workers, table = Workers(n_jobs, show_progress_bar), open_table(adata, table_key)
    if not isinstance(n_bins, int | np.integer) or not 4 <= n_bins <= 200:
        raise ValueError(f"n_bins must be an integer from 4 to 200; got {n_bins!r}.")
    if not copy:
        check_writable(table, key_added)
    with taking_notes():
        request = with_sections(adata, table, request)
        tables = measure_variogram(
            adata, table, request, workers, genes=genes, groupby=groupby, n_bins=n_bins, rng=np.random.default_rng(rng)
        )
        params = request.params() | {"groupby": groupby}
        if not copy:
            write_tables(table, key_added, "variogram", tables, params)
        announce("variogram", params, tables)
        return portable_frame(tables["curves"]) if copy else None
