"""The steps of the count models: read, plan, fit, and test the models against each other."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from variode._adjust import adjust_pvalues, check_correction
from variode._analysis.count_tables import gene_table
from variode._arrays import Floats, Indices
from variode._counts.groups import cells_needed, shuffle
from variode._counts.inference import TESTS, likelihood_ratio_pvalues, skewed_pvalues
from variode._counts.layout import Predictors
from variode._counts.passes import Analysis, plan
from variode._counts.summary import MAX_COUNT
from variode._input.columns.labels import Labels, read_labels
from variode._input.columns.levels import labelled_cells, read_mean_model
from variode._input.counts.expression import Expression
from variode._input.request import Request, read_inputs
from variode._input.space.coordinates import has_coordinates, read_coordinates
from variode._input.table import Data
from variode._parallel import Workers
from variode._report.summary import announce
from variode._results import zero_inflation as results
from variode._results.result import build_result
from variode._results.store import check_writable, write_result
from variode._wording import listing

MAX_GROUPS = 1000  # a column with more is nearly always an id or a measurement
MAX_FITS = 5_000_000  # genes times runs; their results take 1.6 GB


@dataclass(frozen=True, kw_only=True)
class CountSettings:
    """What is fitted and how it is tested; see :func:`variode.tl.zero_inflation_test`."""

    request: Request
    groupby: str | None
    spatial_key: str | None
    offset: bool
    null: str
    corr_method: str
    shuffled_baseline: bool
    rng: np.random.Generator
    workers: Workers

    def __post_init__(self) -> None:
        check_correction(self.corr_method)
        if self.null not in ("boundary", "chi2"):
            raise ValueError(f"null={self.null!r} must be 'boundary' or 'chi2'.")


def run_count_models(data: Data, adata: AnnData, settings: CountSettings, key: str | None) -> pd.DataFrame | None:
    """Fit the models, and store the result under `key` or, without one, return its table."""
    request = settings.request
    if key is not None:
        check_writable(adata, key)
    labels = _read_groups(adata, settings.groupby)
    # The reader gets no labels, since a depth that is steady across them would change the models of the whole tissue.
    inputs = read_inputs(data, adata, replace(request, covariates=()), settings.workers)
    expression, sections = inputs.expression, inputs.study.sections if inputs.study.has_sections else None
    used = labelled_cells(inputs.used, {"groupby": labels})
    used, section, level, covariates = read_mean_model(adata, request.covariates, sections, used)
    xy, spatial_key = None, settings.spatial_key
    # A key other than the default was typed on purpose, so its absence is an error.
    if spatial_key is not None and (spatial_key != "spatial" or has_coordinates(data, adata, spatial_key)):
        xy = read_coordinates(data, adata, spatial_key, used=used, sections=sections)
    cells = Predictors(expression.depth if settings.offset else np.ones(adata.n_obs), section, level, covariates, xy)

    groups = _usable_groups(labels, cells)
    shuffled = (
        _shuffled(adata, groups, cells, expression, settings.rng) if groups and settings.shuffled_baseline else None
    )
    runs = _name_runs(
        groups, adjusted=cells.levels_are_covariate or covariates.shape[1] > 0, shuffled=shuffled is not None
    )
    _check_size(expression, len(runs))
    analysis = plan(cells, used, groups.codes if groups else None, shuffled)
    result = build_result(
        expression.genes,
        columns=_test(_fit(expression, analysis), settings),
        categories={"status": results.STATUSES},
        runs=runs.join(_describe_runs(analysis, expression.depth)),
        params=_params(settings, expression, has_xy=xy is not None),
    )
    if key is not None:
        genes, depth = expression.gene_index, np.where(used, expression.depth, 0)
        write_result(adata, key, result, kind=results.KIND, gene_index=genes, depth=depth, mask_obs=request.mask_obs)
    announce(results.KIND, result.params, result)
    return gene_table(result) if key is None else None


def _read_groups(adata: AnnData, groupby: str | None) -> Labels | None:
    labels = None if groupby is None else read_labels(adata, groupby, argument="groupby")
    if labels is not None and len(labels.names) > MAX_GROUPS:
        raise ValueError(
            f"groupby={groupby!r} has {len(labels.names)} groups; the limit is {MAX_GROUPS}. "
            "Merge groups, or pass a measurement as one of the covariates."
        )
    return labels


def _params(settings: CountSettings, expression: Expression, *, has_xy: bool) -> dict[str, Any]:
    read = settings.request.params()
    return {
        **{name: read[name] for name in ("covariates", "library_key", "layer", "library_size", "mask_obs")},
        "groupby": settings.groupby,
        "offset": bool(settings.offset),
        "null": settings.null,
        "corr_method": settings.corr_method,
        "depth_source": expression.depth_source,
        "n_vars": len(expression.var_names),
        "spatial_key": settings.spatial_key if has_xy else None,
    }


def _usable_groups(labels: Labels | None, cells: Predictors) -> Labels | None:
    """Return the groups that are large enough to fit, numbered afresh. Too few cells in all is an error."""
    used = cells.section >= 0
    level, n_covariates = cells.level[used], cells.covariates.shape[1]
    if used.sum() < (least := cells_needed(np.zeros_like(level), level, n_covariates, 1)[0]):
        raise ValueError(
            f"Only {used.sum()} cells can be used, and these models need at least {least}. "
            "Use more cells, or fewer sections and covariates."
        )
    if labels is None:
        return None
    names, sizes = np.array(labels.names, dtype=object), np.bincount(labels.codes[used], minlength=len(labels.names))
    usable = sizes >= cells_needed(labels.codes[used], level, n_covariates, len(names))
    if usable.sum() < 2:
        raise ValueError(
            f"groupby needs two groups with enough cells to fit, and has {listing(names[usable])}. "
            "Merge small groups, or leave groupby out."
        )
    if (tiny := ~usable & (sizes > 0)).any():
        message = f"Too few cells to fit the groups {listing(names[tiny])}. They count only towards the whole tissue."
        warnings.warn(message, stacklevel=4)
    return Labels(np.where(used & usable[labels.codes], np.cumsum(usable)[labels.codes] - 1, -1), tuple(names[usable]))


def _shuffled(
    adata: AnnData, groups: Labels, cells: Predictors, expression: Expression, rng: np.random.Generator
) -> Indices | None:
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


def _describe_runs(analysis: Analysis, depth: Floats) -> pd.DataFrame:
    rows = [
        (run.n_cells, np.median(depth[analysis.layouts[layout].run == index]), run.n_coefficients)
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


def _fit(expression: Expression, analysis: Analysis) -> dict[str, NDArray[Any]]:
    options: dict[str, Any] = {"panel": analysis.panel, "description": "Fitting count models"}
    if any(run.rows is not None for *_, run in analysis.runs):
        fits = expression.map_panels(analysis.fit_cells, **options)
    else:
        options["bytes_per_gene"] = analysis.bytes_per_gene
        fits = expression.reduce_panels(analysis.summarise, analysis.finish, **options)
    return {name: values.T for name, values in fits.items()}


def _test(fits: dict[str, NDArray[Any]], settings: CountSettings) -> dict[str, NDArray[Any]]:
    """Add the tests and the status to the fits, which are arrays of genes by runs."""
    columns = dict(fits)
    converged, few_counts, skewness = (columns.pop(name) for name in ("converged", "few_counts", "skewness"))
    for name in columns.keys() - results.SAMPLE_MOMENTS:
        columns[name] = np.where(converged, columns[name], np.nan)

    pvalues = {
        test: likelihood_ratio_pvalues(
            columns[f"loglik_{large}"] - columns[f"loglik_{small}"], boundary=settings.null == "boundary"
        )
        for test, (small, large) in TESTS.items()
    }
    for test in ("poisson_zip", "nb_zinb"):
        pvalues[test][few_counts] = np.nan
    pvalues["spatial"] = skewed_pvalues(columns["zero_clustering"], skewness)
    for test, p in pvalues.items():
        columns[f"pval_{test}"], columns[f"pval_adj_{test}"] = p, adjust_pvalues(p, settings.corr_method)
    status = np.select([converged, columns["mean"] == 0], [results.FITTED, results.NO_COUNTS], results.FAILED)
    if failed := np.count_nonzero(status == results.FAILED):
        warnings.warn(f"{failed} fits did not converge. Their rows hold NaN, with the reason in status.", stacklevel=4)
    return columns | {"status": status}
