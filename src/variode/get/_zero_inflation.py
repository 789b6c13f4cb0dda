"""Stored count-model results as tables."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._counts.curves import fit_curves
from variode._counts.inference import MODELS, TESTS
from variode._input.table import Data, open_table
from variode._input.values import check_gene_names
from variode._results import zero_inflation as results
from variode._results.result import Result
from variode._results.store import read_result

_TOLERATED_SHARE = 0.05  # of genes that may reject the recommended model


def zero_inflation_df(
    adata: Data,
    group: Any = None,
    *,
    key: str = "zero_inflation",
    alpha: float = 0.05,
    baseline: bool = False,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return the result of :func:`variode.tl.zero_inflation_test`, one row per gene and group.

    Parameters
    ----------
    adata
        The object that holds the result.
    group
        One label of `groupby`, or a list of them; the whole tissue is the group `"all cells"`. By default, all.
    key
        The test's `key_added`.
    alpha
        The adjusted p-value below which a gene is `zero_inflated`.
    baseline
        Return the fits that these are compared with: the tissue without covariates, and the shuffled groups.
    table_key
        The table of a SpatialData.

    Returns
    -------
    A table in the order of `var`. M stands for `poisson`, `nb`, `zip` and `zinb`, and T for the tests `poisson_zip`,
    `poisson_nb`, `nb_zinb`, `zip_zinb` and `spatial`.

    `gene`, `group`
        `group` only if there was a `groupby`.
    `mean`, `variance`, `zero_fraction`
        Of the counts.
    `best_model`, `zero_inflated`, `status`
        The model with the lowest AIC; whether `pval_adj_nb_zinb` is below `alpha`; `"ok"` or why the row holds NaN.
    `loglik_M`, `aic_M`
        Of each fit.
    `rate_M`, `theta_nb`, `theta_zinb`, `pi_zip`, `pi_zinb`
        The count part has mean ``mu = rate * depth`` and variance ``mu + mu**2 / theta``; `pi` is the share of extra
        zeros. With covariates or sections, `rate` is the count part's fitted total over the total depth.
    `mean_M`, `variance_M`, `zero_fraction_M`
        What each fit implies, over all the cells.
    `zero_clustering`
        The spatial test's z score: how far the unexplained zeros of neighbouring cells go together. NaN without
        coordinates, or where a gene has too few zeros or too few counts.
    `pval_T`, `pval_adj_T`
        Adjusted within each group, over the genes that were tested there.
    """
    result = read_result(open_table(adata, table_key), key, kind=results.KIND)
    return results.gene_table(result.of_groups(group), alpha=alpha, baseline=baseline)


def zero_inflation_summary(
    adata: Data, *, key: str = "zero_inflation", alpha: float = 0.05, table_key: str | None = None
) -> pd.DataFrame:
    """Summarise a result of :func:`variode.tl.zero_inflation_test` across genes, and recommend a model.

    Parameters
    ----------
    adata
        The object that holds the result. After a gene subset, the summary covers the genes that remain.
    key
        The test's `key_added`.
    alpha
        The adjusted p-value below which a test is significant.
    table_key
        The table of a SpatialData.

    Returns
    -------
    One row per set of fits, the whole tissue first. Shares are of the fitted genes; M and T are the models and tests
    of :func:`zero_inflation_df`.

    `group`, `scope`
        `scope` is `"tissue"`, `"group"`, or one of their baselines: `"no covariates"` and `"shuffled"`.
    `n_cells`, `median_depth`, `n_genes`, `n_fitted`
        Genes with no counts are not fitted.
    `recommended_model`
        The simplest model that at most 5% of genes reject in a test against a larger one.
    `zero_fraction`
        The share of zeros in the matrix.
    `share_variance_above_mean`, `median_variance_to_mean`
        Of the counts, with no allowance for depth.
    `phi_zeros`, `mse_zeros_poisson`, `mse_zeros_nb`
        The curves ``exp(-mean)`` and ``(1 + mean / phi) ** -phi`` for the genes' zero shares, and their errors.
    `phi_variance`, `mse_variance_poisson`, `mse_variance_nb`
        The curves ``mean`` and ``mean + mean**2 / phi`` for their variances; fitted and judged on the log scale.
    `n_best_M`, `share_best_M`, `n_significant_T`, `share_significant_T`
        Genes that prefer each model, and that are significant in each test.
    `share_overdispersed_also_inflated`, `share_inflated_also_overdispersed`
        The overlap between the genes significant in `poisson_nb` and those significant in `poisson_zip`.
    """
    result = _read(open_table(adata, table_key), key, alpha)
    calls = _calls(result, alpha)
    rows = [
        _summarise(*({name: values[:, run] for name, values in table.items()} for table in (result.columns, calls)))
        for run in range(len(result.runs))
    ]
    summary = result.runs.drop(columns="n_coefficients").join(pd.DataFrame(rows))
    return summary.astype({"recommended_model": pd.CategoricalDtype(MODELS)})


def zero_inflation_ratios(
    adata: Data,
    *,
    key: str = "zero_inflation",
    against: str | None = None,
    alpha: float = 0.05,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Count the genes that prefer each model or are significant in each test, after a change against before it.

    Parameters
    ----------
    adata
        The object that holds the results.
    key
        The `key_added` of a run of :func:`variode.tl.zero_inflation_test`: the "after".
    against
        The `key_added` of another run, as the "before": one with ``offset=False``, say. Each group is compared with
        the group of the same name there, or else with the whole tissue. By default `key` is compared with itself.
    alpha
        The adjusted p-value below which a test is significant.
    table_key
        The table of a SpatialData.

    Returns
    -------
    One row per comparison, group and measure.

    `scope`, `group`
        The "after", as in :func:`zero_inflation_summary`. Without `against`, the `"tissue"` is compared with its fit
        without covariates, and each `"group"` and `"shuffled"` group with the tissue.
    `measure`
        `best_M` for each model and `significant_T` for each test.
    `before`, `after`, `ratio`
        Numbers of genes, among those fitted in both, and `after` over `before`; NaN if `before` is 0.
    `median_ratio`
        The median of `ratio` over the groups of that scope.
    """
    adata = open_table(adata, table_key)
    check_gene_names(adata)
    after = _read(adata, key, alpha)
    before = after if against is None else _read(adata, against, alpha)
    pairs = _own_pairs(after.runs) if against is None else _matching_pairs(after.runs, before.runs)
    if not pairs:
        raise ValueError(
            f"The result {key!r} has no groups or covariates to compare. Run the test with groupby= or covariates=, "
            "or pass against= with the key of another run."
        )
    shared = after.genes.intersection(before.genes)
    if shared.empty:
        raise ValueError(f"The results {key!r} and {against or key!r} share no genes. Run both on the same genes.")
    runs_after, runs_before = np.array(pairs).T
    cells_after = np.ix_(after.genes.get_indexer(shared), runs_after)
    cells_before = np.ix_(before.genes.get_indexer(shared), runs_before)
    fitted = (after.columns["status"][cells_after] == 0) & (before.columns["status"][cells_before] == 0)

    calls_before, labels = _calls(before, alpha), after.runs.loc[runs_after, ["scope", "group"]]
    tables = [
        labels.assign(
            measure=measure,
            before=(calls_before[measure][cells_before] & fitted).sum(axis=0),
            after=(called[cells_after] & fitted).sum(axis=0),
        )
        for measure, called in _calls(after, alpha).items()
    ]
    table = pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
    table["ratio"] = table["after"] / table["before"].where(table["before"] > 0)
    # Shuffled groups have no spatial test, which is not the same as no significant gene.
    for result, runs in ((after, runs_after), (before, runs_before)):
        untested = np.isnan(result.columns["pval_spatial"][:, runs]).all(axis=0)
        table.loc[(table["measure"] == "significant_spatial") & untested.repeat(len(tables)), "ratio"] = np.nan
    return table.assign(median_ratio=table.groupby(["scope", "measure"], observed=True)["ratio"].transform("median"))


def _read(adata: AnnData, key: str, alpha: float) -> Result:
    return results.with_verdicts(read_result(adata, key, kind=results.KIND), alpha)


def _calls(result: Result, alpha: float) -> dict[str, np.ndarray]:
    """Which genes (by runs) prefer each model and are significant in each test."""
    best = {f"best_{model}": result.columns["best_model"] == code for code, model in enumerate(MODELS)}
    return best | {f"significant_{test}": result.columns[f"pval_adj_{test}"] < alpha for test in (*TESTS, "spatial")}


def _summarise(columns: dict[str, np.ndarray], calls: dict[str, np.ndarray]) -> dict[str, Any]:
    """One run's row of the summary."""
    fitted = columns["status"] == 0
    mean, variance, zero_fraction = (columns[name][fitted] for name in results.SAMPLE_MOMENTS)
    row = {
        "n_genes": len(fitted),
        "n_fitted": len(mean),
        "recommended_model": _recommend(calls, len(mean)),
        "zero_fraction": columns["zero_fraction"].mean() if len(fitted) else np.nan,
        # A gene with a single count has a variance equal to its mean, which rounding must not tip over.
        "share_variance_above_mean": _share(variance > mean * (1 + 1e-9), fitted),
        "median_variance_to_mean": np.median(variance / mean) if len(mean) else np.nan,
        **fit_curves(mean, variance, zero_fraction),
    }
    for measure, called in calls.items():
        row |= {f"n_{measure}": called.sum(), f"share_{measure}": _share(called, fitted)}
    if np.isnan(columns["pval_spatial"]).all():
        row["share_significant_spatial"] = np.nan
    overdispersed, inflated = calls["significant_poisson_nb"], calls["significant_poisson_zip"]
    return row | {
        "share_overdispersed_also_inflated": _share(overdispersed & inflated, overdispersed),
        "share_inflated_also_overdispersed": _share(overdispersed & inflated, inflated),
    }


def _share(some: np.ndarray, among: np.ndarray) -> float:
    return some.sum() / among.sum() if among.any() else np.nan


def _recommend(calls: dict[str, np.ndarray], n_fitted: int) -> str | None:
    for model in MODELS if n_fitted else ():
        rejections = [calls[f"significant_{test}"] for test, (smaller, _) in TESTS.items() if smaller == model]
        if np.any(rejections, axis=0).sum() <= _TOLERATED_SHARE * n_fitted:
            return model
    return None


def _own_pairs(runs: pd.DataFrame) -> list[tuple[int, int]]:
    """(after, before) within one result, whose first run is the tissue."""
    return [(0, run) if scope == results.NO_COVARIATES else (run, 0) for run, scope in enumerate(runs["scope"]) if run]


def _matching_pairs(after: pd.DataFrame, before: pd.DataFrame) -> list[tuple[int, int]]:
    """(after, before) between two results."""
    position = {labels: run for run, labels in enumerate(zip(before["scope"], before["group"], strict=True))}
    labelled = enumerate(zip(after["scope"], after["group"], strict=True))
    return [(run, position.get(labels, 0)) for run, labels in labelled if labels[0] != results.NO_COVARIATES]
