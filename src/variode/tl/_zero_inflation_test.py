"""Count models per gene, and the tests between them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from variode._analysis.count_models import CountSettings, run_count_models
from variode._arguments import from_arguments
from variode._docs import with_shared_parameters
from variode._input.recognition.study import with_sections
from variode._input.request import Request
from variode._input.table import Data, open_table
from variode._notes import taking_notes
from variode._parallel import Workers


@with_shared_parameters
def zero_inflation_test(
    adata: Data,
    groupby: str | None = None,
    *,
    covariates: str | Sequence[str] = (),
    offset: bool = True,
    null: Literal["boundary", "chi2"] = "boundary",
    shuffled_baseline: bool = True,
    rng: int | np.random.Generator = 0,
    library_key: str | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    spatial_key: str | None = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    corr_method: str = "bonferroni",
    key_added: str = "zero_inflation",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Ask, gene by gene, whether the zeros need a zero-inflated model.

    Fits the Poisson, the negative binomial (NB) and their zero-inflated forms (ZIP, ZINB) by maximum likelihood, and
    compares them by AIC and four likelihood-ratio tests, as in Zhao et al. (2022). With coordinates it also tests
    whether the zeros that the fit leaves unexplained cluster in space, which points to tissue structure.

    Parameters
    ----------
    groupby
        Column of `obs` with clusters or domains. The analysis is repeated inside each, beside all labelled cells.
    covariates
        Columns of `obs`, or keys of `obsm` such as cell-type proportions. They enter the count part's log mean. The
        whole tissue is also fitted without them, for comparison.
    offset
        Whether the count part's mean is proportional to the cell's depth.
    null
        The tests' null distribution. `"boundary"` is the equal mixture of 0 and chi-squared, which is right where the
        simpler model lies on the larger one's boundary; `"chi2"` is the paper's, and is conservative.
    shuffled_baseline
        With `groupby`, also fit random groups of the same sizes, drawn within sections. Smaller groups alone give
        fewer significant genes, and this measures by how much.
    rng
        Seed or generator for the shuffled baseline.
    library_key
        Column of `obs` with sections. Each has its own rate and its own coordinates.
    library_size
        Column of `obs` with each cell's depth; by default the cell's total count.
    spatial_key
        Key of `obsm` with the coordinates. With `None`, or if there is no ``obsm["spatial"]``, the columns of the
        spatial test are NaN.
    corr_method
        Correction over the fitted genes, for each test and group: `"bonferroni"` as in the paper,
        `"benjamini-hochberg"`, or a method of :func:`statsmodels.stats.multitest.multipletests`.
    copy
        Return the table of :func:`variode.get.zero_inflation_df` and store nothing.

    Returns
    -------
    The table if `copy`. Otherwise `None`, having set:

    ``adata.varm[key_added]``, ``adata.uns[key_added]``
        The numbers for each gene, their names, and the settings in ``["params"]``.
    ``adata.obsm[key_added + "_depth"]``, ``adata.obsm[key_added + "_labels"]``
        Each cell's depth and labels, as they were tested.
    ``adata.obs[key_added + "_mask_obs"]``
        `mask_obs`, if it was an array.

    Read them with :func:`variode.get.zero_inflation_df`, :func:`variode.get.zero_inflation_summary` and
    :func:`variode.get.zero_inflation_ratios`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.tl.zero_inflation_test(adata, "domain")
    >>> vd.get.zero_inflation_summary(adata).loc[0, ["recommended_model", "zero_inflation"]].tolist()
    ['nb', 'none']
    """
    request = from_arguments(Request, locals(), spatial_key=spatial_key or "spatial")
    table = open_table(adata, table_key)
    with taking_notes():
        request = request if spatial_key is None else with_sections(adata, table, request)
        workers = Workers(n_jobs, show_progress_bar)
        settings = from_arguments(
            CountSettings, locals(), request=request, workers=workers, rng=np.random.default_rng(rng)
        )
        return run_count_models(adata, table, settings, None if copy else key_added)
