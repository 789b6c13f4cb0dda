"""The count models' verdicts on each gene and their summaries, which depend on the level and the genes asked for."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from variode._arrays import Floats, Mask
from variode._counts.curves import fit_curves
from variode._counts.inference import MODELS, TESTS, aic
from variode._counts.recommendation import inflated_within_groups, informative_genes, recommend
from variode._results.result import Result
from variode._results.zero_inflation import FITTED, GROUP, NO_COVARIATES, SAMPLE_MOMENTS, SHUFFLED, TISSUE

_INFLATED_MODELS = ("zip", "zinb")
_NONE, _GROUPS, _PARTLY_GROUPS = "none", "explained by groups", "partly explained by groups"
_COVARIATES, _CLUSTERED, _UNEXPLAINED = "explained by covariates", "clustered in space", "unexplained"
_READINGS = (_NONE, _GROUPS, _PARTLY_GROUPS, _COVARIATES, _CLUSTERED, _UNEXPLAINED)


def with_verdicts(result: Result, alpha: float) -> Result:
    """Add the AICs, the preferred model and the verdict `zero_inflated`."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
    stored, n_coefficients = result.columns, result.runs["n_coefficients"].to_numpy()
    aics = {f"aic_{model}": aic(model, stored[f"loglik_{model}"], n_coefficients) for model in MODELS}
    leading = {name: stored[name] for name in SAMPLE_MOMENTS} | {
        "best_model": np.where(stored["status"] == FITTED, np.argmin(list(aics.values()), axis=0), np.nan),
        "zero_inflated": stored["pval_adj_nb_zinb"] < alpha,
        "status": stored["status"],
    }
    return replace(result, columns=leading | aics | stored, categories=result.categories | {"best_model": MODELS})


def gene_table(result: Result, *, alpha: float = 0.05, baseline: bool = False) -> pd.DataFrame:
    """One row per gene and run: either the fits asked for, or their baselines."""
    runs = result.runs["scope"].isin([NO_COVARIATES, SHUFFLED] if baseline else [TISSUE, GROUP]).to_numpy()
    if baseline and not runs.any():
        raise ValueError("These fits have no baseline: it takes covariates=, or groupby= with shuffled_baseline=True.")
    columns = {name: column.compress(runs, axis=1) for name, column in result.columns.items()}
    judged = with_verdicts(replace(result, columns=columns, runs=result.runs[runs]), alpha)
    labels = judged.runs["group"].cat.remove_unused_categories().to_frame()
    return replace(judged, runs=labels[[]] if result.params["groupby"] is None else labels).table()


def summary_table(result: Result, alpha: float) -> pd.DataFrame:
    """Return one row per run, from a result with its verdicts."""
    calls, scopes = _calls(result, alpha), result.runs["scope"].to_numpy()
    within = None
    if (scopes == GROUP).any():
        within = inflated_within_groups(
            (result.columns["loglik_zinb"] - result.columns["loglik_nb"])[:, scopes == GROUP]
        )
    rows = []
    for run, (scope, n_cells) in enumerate(zip(scopes, result.runs["n_cells"], strict=True)):
        columns = {name: values[:, run] for name, values in result.columns.items()}
        called = {name: values[:, run] for name, values in calls.items()}
        advice = _advise(columns, called, n_cells, within if scope == TISSUE else None)
        rows.append(
            {"n_genes": len(result.genes), "n_fitted": (columns["status"] == FITTED).sum()}
            | advice
            | _describe(columns, called)
        )
    in_groups = [row["recommended_model"] for row, scope in zip(rows, scopes, strict=True) if scope == GROUP]
    if rows[0]["zero_inflation"] == _GROUPS and set(in_groups) & set(_INFLATED_MODELS):
        rows[0] |= {"recommended_model": "zinb", "zero_inflation": _PARTLY_GROUPS}
    if NO_COVARIATES in scopes and rows[0]["zero_inflation"] == _NONE != rows[1]["zero_inflation"]:
        rows[0]["zero_inflation"] = rows[1]["zero_inflation"] = _COVARIATES
    summary = result.runs.drop(columns="n_coefficients").join(pd.DataFrame(rows))
    categories = {"recommended_model": MODELS, "zero_inflation": _READINGS}
    return summary.astype({name: pd.CategoricalDtype(list(names)) for name, names in categories.items()})


def ratio_table(after: Result, before: Result | None, alpha: float) -> pd.DataFrame:
    """Compare the numbers of genes of two results with their verdicts; without `before`, of one with its baselines."""
    pairs = _baseline_pairs(after.runs) if before is None else _matching_pairs(after.runs, before.runs)
    before = before or after
    shared = after.genes.intersection(before.genes)
    runs_after, runs_before = np.array(pairs).T
    cells_after = np.ix_(after.genes.get_indexer(shared), runs_after)
    cells_before = np.ix_(before.genes.get_indexer(shared), runs_before)
    fitted = (after.columns["status"][cells_after] == FITTED) & (before.columns["status"][cells_before] == FITTED)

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


def _calls(result: Result, alpha: float) -> dict[str, Mask]:
    """Which genes (by runs) prefer each model and are significant in each test."""
    best = {f"best_{model}": result.columns["best_model"] == code for code, model in enumerate(MODELS)}
    return best | {f"significant_{test}": result.columns[f"pval_adj_{test}"] < alpha for test in (*TESTS, "spatial")}


def _advise(columns: dict[str, Floats], calls: dict[str, Mask], n_cells: int, within: Mask | None) -> dict[str, Any]:
    """Recommend one run's model, and say what its extra zeros are. `within` marks the genes inflated inside groups."""
    fitted = columns["status"] == FITTED
    mean = columns["mean_poisson"][fitted]
    for_dispersion, for_zeros = informative_genes(mean, columns["variance_poisson"][fitted] - mean + mean**2, n_cells)
    rejects = {test: calls[f"significant_{test}"][fitted] for test in TESTS}
    model = recommend(rejects, for_dispersion, for_zeros)
    reading = None if model is None else _NONE
    if model in _INFLATED_MODELS:
        inflated = rejects["nb_zinb"] & for_zeros
        is_clustered = calls["significant_spatial"][fitted][inflated].mean() > 0.5
        reading = _CLUSTERED if is_clustered else _UNEXPLAINED
        if within is not None:
            given_groups = recommend(rejects | {"nb_zinb": inflated & within[fitted]}, for_dispersion, for_zeros)
            if given_groups not in _INFLATED_MODELS:
                model, reading = given_groups, _GROUPS
    return {"n_judged": for_dispersion.sum(), "recommended_model": model, "zero_inflation": reading}


def _describe(columns: dict[str, Floats], calls: dict[str, Mask]) -> dict[str, Any]:
    """Return the rest of one run's row of the summary."""
    fitted = columns["status"] == FITTED
    mean, variance, zero_fraction = (columns[name][fitted] for name in SAMPLE_MOMENTS)
    row = {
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


def _share(some: Mask, among: Mask) -> float:
    return some.sum() / among.sum() if among.any() else np.nan


def _baseline_pairs(runs: pd.DataFrame) -> list[tuple[int, int]]:
    """(after, before) within one result, whose first run is the tissue."""
    return [(0, run) if scope == NO_COVARIATES else (run, 0) for run, scope in enumerate(runs["scope"]) if run]


def _matching_pairs(after: pd.DataFrame, before: pd.DataFrame) -> list[tuple[int, int]]:
    """(after, before) between two results."""
    position = {labels: run for run, labels in enumerate(zip(before["scope"], before["group"], strict=True))}
    labelled = enumerate(zip(after["scope"], after["group"], strict=True))
    return [(run, position.get(labels, 0)) for run, labels in labelled if labels[0] != NO_COVARIATES]
