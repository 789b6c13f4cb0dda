"""Count models per gene, and the tests between them."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._adjust import check_correction
from variode._counts.analysis import Analysis, plan
from variode._counts.groups import cells_needed, shuffle
from variode._counts.layout import Cells
from variode._counts.summary import MAX_COUNT
from variode._input.coordinates import has_coordinates, read_coordinates
from variode._input.covariates import read_covariates
from variode._input.expression import Expression, read_expression
from variode._input.labels import Labels, read_labels
from variode._input.table import as_keys, open_table
from variode._parallel import Workers
from variode._results import zero_inflation as results
from variode._results.result import build_result
from variode._results.store import check_writable, write_mask, write_result
from variode._wording import listing

logger = logging.getLogger("variode")

MAX_GROUPS = 1000
MAX_FITS = 5_000_000  # genes times runs; their results take 1.6 GB


def zero_inflation_test(
    adata: Any,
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
    adata
        An :class:`~anndata.AnnData` of counts, or a SpatialData with `table_key`.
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
    layer
        The layer that holds the counts; `X` by default. Log-normalised counts are accepted if they can be recovered.
    library_size
        Column of `obs` with each cell's depth; by default the cell's total count.
    spatial_key
        Key of `obsm` with the coordinates. With `None`, or if there is no ``obsm["spatial"]``, the columns of the
        spatial test are NaN.
    table_key
        The table to use, if `adata` is a SpatialData.
    mask_obs, mask_var
        The cells and the genes to use: a boolean array, or the name of such a column.
    corr_method
        Correction over the fitted genes, for each test and group: `"bonferroni"` as in the paper,
        `"benjamini-hochberg"`, or a method of :func:`statsmodels.stats.multitest.multipletests`.
    key_added
        Where the result is stored.
    copy
        Return the table of :func:`variode.get.zero_inflation_df` and store nothing.
    n_jobs
        Number of threads; all cores by default. The result does not depend on it.
    show_progress_bar
        Whether long work shows a progress bar.

    Returns
    -------
    The table if `copy`. Otherwise `None`, having set:

    ``adata.varm[key_added]``
        The numbers for each gene, as an array of genes by runs by columns.
    ``adata.uns[key_added]``
        The names of those runs and columns, and the settings in ``["params"]``.
    ``adata.obs[key_added + "_mask_obs"]``
        `mask_obs`, if it was an array.

    Read them with :func:`variode.get.zero_inflation_df`, :func:`variode.get.zero_inflation_summary` and
    :func:`variode.get.zero_inflation_ratios`.

    Examples
    --------
    >>> vd.tl.zero_inflation_test(adata, "domain")
    >>> vd.get.zero_inflation_summary(adata)[["group", "scope", "recommended_model"]]
    """
    data, adata = adata, open_table(adata, table_key)
    workers = Workers(n_jobs, show_progress_bar)
    check_correction(corr_method)
    if null not in ("boundary", "chi2"):
        raise ValueError(f"null={null!r} must be 'boundary' or 'chi2'.")
    if not copy:
        check_writable(adata, key_added)
    generator = np.random.default_rng(rng)
    labels = None if groupby is None else read_labels(adata, groupby, argument="groupby")
    sections = None if library_key is None else read_labels(adata, library_key, argument="library_key")
    if labels is not None and len(labels.names) > MAX_GROUPS:
        raise ValueError(
            f"groupby={groupby!r} has {len(labels.names)} groups; the limit is {MAX_GROUPS}. "
            "Merge groups, or pass a measurement as one of the covariates."
        )

    expression = read_expression(
        adata,
        layer=layer,
        library_size=library_size,
        mask_obs=mask_obs,
        mask_var=mask_var,
        need_counts=True,
        workers=workers,
    )
    used = _labelled(expression.used, {"groupby": labels, "library_key": sections})
    adjustment = read_covariates(adata, covariates, used=used)
    used &= adjustment.complete
    xy = None
    # A key other than the default was typed on purpose, so its absence is an error.
    if spatial_key is not None and (spatial_key != "spatial" or has_coordinates(data, adata, spatial_key)):
        xy = read_coordinates(data, adata, spatial_key, used=used, sections=sections)
    section = np.where(used, 0 if sections is None else sections.codes, -1)
    cells = Cells(expression.depth if offset else np.ones(adata.n_obs), section, adjustment.matrix, xy)

    groups = _usable_groups(labels, cells)
    shuffled = _shuffled(adata, groups, cells, expression, generator) if groups and shuffled_baseline else None
    runs = _name_runs(groups, adjusted=bool(adjustment.sources), shuffled=shuffled is not None)
    _check_size(expression, len(runs))
    analysis = plan(cells, used, groups.codes if groups else None, shuffled)
    columns = results.stored_columns(_fit(expression, analysis), null=null, corr_method=corr_method)
    if failed := np.count_nonzero(columns["status"] == results.STATUSES.index("did not converge")):
        warnings.warn(f"{failed} fits did not converge. Their rows hold NaN, with the reason in status.", stacklevel=2)

    result: dict[str, Any] = {
        "columns": columns,
        "categories": {"status": results.STATUSES},
        "runs": runs.join(_describe_runs(analysis, expression.depth)),
        "params": {
            "groupby": groupby,
            "covariates": as_keys(covariates),
            "offset": bool(offset),
            "null": null,
            "library_key": library_key,
            "layer": layer,
            "library_size": library_size,
            "mask_obs": mask_obs if isinstance(mask_obs, str) else None,
            "depth_source": expression.depth_source,
            "n_vars": adata.n_vars,
            "spatial_key": None if xy is None else spatial_key,
            "corr_method": corr_method,
        },
        "extra": {},
    }
    built = build_result(expression.genes, **result)
    if copy:
        return results.gene_table(built)
    depth = np.where(used, expression.depth, 0)
    write_result(adata, key_added, built, kind=results.KIND, gene_index=expression.gene_index, depth=depth)
    write_mask(adata, key_added, mask_obs)
    return None


def _labelled(used: np.ndarray, columns: dict[str, Labels | None]) -> np.ndarray:
    """Return the used cells that have a label in every column given."""
    used = used.copy()
    for argument, labels in columns.items():
        if labels is not None and (n_missing := np.count_nonzero(used & (labels.codes < 0))):
            logger.info("%d cells have no label in %s and take no part.", n_missing, argument)
            used &= labels.codes >= 0
            if not used.any():
                raise ValueError(f"None of the cells in use has a label in {argument}. Check it, and mask_obs.")
    return used


def _usable_groups(labels: Labels | None, cells: Cells) -> Labels | None:
    """Return the groups that are large enough to fit, numbered afresh. Too few cells in all is an error."""
    used = cells.section >= 0
    section, n_covariates = cells.section[used], cells.covariates.shape[1]
    if used.sum() < (least := cells_needed(np.zeros_like(section), section, n_covariates, 1)[0]):
        raise ValueError(
            f"Only {used.sum()} cells can be used, and these models need at least {least}. "
            "Use more cells, or fewer sections and covariates."
        )
    if labels is None:
        return None
    names, sizes = np.array(labels.names, dtype=object), np.bincount(labels.codes[used], minlength=len(labels.names))
    usable = sizes >= cells_needed(labels.codes[used], section, n_covariates, len(names))
    if usable.sum() < 2:
        raise ValueError(
            f"groupby needs two groups with enough cells to fit, and has {listing(names[usable])}. "
            "Merge small groups, or leave groupby out."
        )
    if (tiny := ~usable & (sizes > 0)).any():
        message = f"Too few cells to fit the groups {listing(names[tiny])}. They count only towards the whole tissue."
        warnings.warn(message, stacklevel=3)
    return Labels(np.where(used & usable[labels.codes], np.cumsum(usable)[labels.codes] - 1, -1), tuple(names[usable]))


def _shuffled(
    adata: AnnData, groups: Labels, cells: Cells, expression: Expression, rng: np.random.Generator
) -> np.ndarray | None:
    """Random groups of the same sizes; `None` where groups are whole sections, which leaves nothing to shuffle."""
    place = [pd.util.hash_array(adata.obs_names.to_numpy(object), categorize=False)] if cells.xy is None else cells.xy.T
    shuffled = shuffle(groups.codes, cells.section, [expression.depth, *place], rng)
    return None if np.array_equal(shuffled, groups.codes) else shuffled


def _name_runs(groups: Labels | None, *, adjusted: bool, shuffled: bool) -> pd.DataFrame:
    """Return the group and scope of each run, in the order of `plan`."""
    names, everything = groups.names if groups else (), results.ALL_CELLS
    while everything in names:
        everything = f"({everything})"
    runs = [(everything, results.TISSUE), *[(everything, results.NO_COVARIATES)] * adjusted]
    runs += [(name, scope) for scope in (results.GROUP, *[results.SHUFFLED] * shuffled) for name in names]
    return pd.DataFrame(runs, columns=["group", "scope"])


def _describe_runs(analysis: Analysis, depth: np.ndarray) -> pd.DataFrame:
    rows = [
        (run.n_cells, np.median(depth[analysis.layouts[layout].place[:, 0] == index]), run.n_coefficients)
        for layout, index, run in analysis.runs
    ]
    return pd.DataFrame(rows, columns=["n_cells", "median_depth", "n_coefficients"])


def _check_size(expression: Expression, n_runs: int) -> None:
    if (n_genes := len(expression.gene_index)) * n_runs > MAX_FITS:
        raise ValueError(
            f"{n_genes} genes in {n_runs} groups and baselines make {n_genes * n_runs:,} fits; the limit is "
            f"{MAX_FITS:,}. Pass fewer genes with mask_var=, merge groups, or pass shuffled_baseline=False."
        )
    if (huge := expression.gene_totals[expression.gene_index] > MAX_COUNT).any():
        raise ValueError(
            f"The genes {listing(expression.genes[huge], 5)} have more than {MAX_COUNT:.1e} counts, which is the "
            "limit. Check that layer= holds counts, or leave them out with mask_var=."
        )


def _fit(expression: Expression, analysis: Analysis) -> dict[str, np.ndarray]:
    options: dict[str, Any] = {"panel": analysis.panel, "description": "Fitting count models"}
    if any(run.rows is not None for *_, run in analysis.runs):
        return expression.map_genes(analysis.fit_cells, **options)
    return expression.reduce(analysis.summarise, analysis.finish, bytes_per_gene=analysis.bytes_per_gene, **options)
