"""The columns of a count-model result: those that are stored, and those that follow from them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from variode._adjust import adjust_pvalues
from variode._counts.inference import MODELS, TESTS, aic, likelihood_ratio_pvalues, skewed_pvalues
from variode._results.result import Result

KIND = "zero_inflation_test"
STATUSES = ("ok", "no counts", "did not converge")
#: The `group` of a run over every cell.
ALL_CELLS = "all cells"
#: The `scope` of a run. The last two are what the first two are compared with.
TISSUE, GROUP, NO_COVARIATES, SHUFFLED = "tissue", "group", "no covariates", "shuffled"
SAMPLE_MOMENTS = ("mean", "variance", "zero_fraction")


def stored_columns(fits: dict[str, np.ndarray], *, null: str, corr_method: str) -> dict[str, np.ndarray]:
    """Add the tests and the status to the fits, which are arrays of genes by runs."""
    columns = dict(fits)
    converged, skewness = columns.pop("converged"), columns.pop("skewness")
    for name in columns.keys() - SAMPLE_MOMENTS:
        columns[name] = np.where(converged, columns[name], np.nan)

    pvalues = {
        test: likelihood_ratio_pvalues(
            columns[f"loglik_{large}"] - columns[f"loglik_{small}"], boundary=null == "boundary"
        )
        for test, (small, large) in TESTS.items()
    }
    pvalues["spatial"] = skewed_pvalues(columns["zero_clustering"], skewness)
    for test, p in pvalues.items():
        columns[f"pval_{test}"], columns[f"pval_adj_{test}"] = p, adjust_pvalues(p, corr_method)
    status = np.select([converged, columns["mean"] == 0], [0, 1], 2)
    return columns | {"status": status}


def with_verdicts(result: Result, alpha: float) -> Result:
    """Add the AICs, the preferred model and the verdict `zero_inflated`."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
    stored, n_coefficients = result.columns, result.runs["n_coefficients"].to_numpy()
    aics = {f"aic_{model}": aic(model, stored[f"loglik_{model}"], n_coefficients) for model in MODELS}
    leading = {name: stored[name] for name in SAMPLE_MOMENTS} | {
        "best_model": np.where(stored["status"] == 0, np.argmin(list(aics.values()), axis=0), np.nan),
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
