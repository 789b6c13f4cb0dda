"""False-positive rates on the user's own tissue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from variode._analysis.null_check import measure_null
from variode._analysis.spatial_test import SpatialSettings
from variode._docs import with_shared_parameters
from variode._input.recognition.study import with_sections
from variode._input.table import Data, open_table
from variode._notes import taking_notes
from variode._report.summary import announce
from variode._results.result import portable_frame
from variode._results.store import check_writable, write_tables


@with_shared_parameters
def null_check(
    adata: Data,
    *,
    n_draws: int = 12,
    method: Literal["rate", "lmm"] = "rate",
    covariance: Literal["exponential", "matern32", "gaussian"] = "exponential",
    covariates: str | Sequence[str] = (),
    library_key: str | None = None,
    replicate_key: str | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    background: bool | str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "null_check",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Measure how often the spatial and the non-spatial test find markers of domains that were drawn blind.

    Such domains have no markers, so a sound test gives p < 0.05 for 5% of genes and a discovery in at most 5% of
    domains. Genes rise and fall together, so both shares move by a few points with the draw.

    Parameters
    ----------
    n_draws
        How often to cut the tissue, into regions, patches, bands and islands in turn. Each draw tests four or five
        domains and takes about as long as one call of :func:`variode.tl.spatial_de`.
    copy
        Return the summary and write nothing.

    Returns
    -------
    With `copy=True`, the summary. Otherwise `None`, having written `uns[key_added]`; read it with
    :func:`variode.get.null_check_df`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 100, n_markers=0, field_strength=0.5)
    >>> rates = vd.tl.null_check(adata, copy=True).query("shape == 'all'").set_index("test")["p_below_0.05"]
    >>> bool(rates["spatial"] < 0.07 < rates["nonspatial"])
    True
    """
    settings = SpatialSettings.read(locals())
    table = open_table(adata, table_key)
    if not isinstance(n_draws, int | np.integer) or n_draws < 1:
        raise ValueError(f"n_draws must be a positive integer; got {n_draws!r}.")
    if not copy:
        check_writable(table, key_added)
    with taking_notes():
        settings = replace(settings, request=with_sections(adata, table, settings.request))
        tables = measure_null(adata, table, settings, n_draws, np.random.default_rng(rng))
        params = settings.request.params() | settings.params() | {"n_draws": n_draws}
        if not copy:
            write_tables(table, key_added, "null_check", tables, params)
        announce("null_check", params, tables)
        return portable_frame(tables["summary"]) if copy else None
