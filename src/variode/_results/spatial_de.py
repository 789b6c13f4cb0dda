"""The stored form of a spatial test: p-values, statuses, per-section effects and scanpy's layout."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.special import erfc

from variode._arrays import Floats
from variode._design.plan import Run
from variode._input.study import Study
from variode._results.adjust import adjust_pvalues
from variode._results.store import SECTIONS_KIND, Result, build_result, sections_key, write_result
from variode._spatial.family import Columns
from variode._status import Status

KIND = "spatial_de"
LABELS = ("group", "reference", "within", "condition", "reference_condition")
_COLUMNS = ("log2fc", "log2fc_se", "z", "pval", "pval_adj", "pval_nonspatial", "pct_group", "pct_reference")
_FIELD = ("range", "spatial_fraction", "aic_spatial", "aic_nonspatial")
# h5ad keeps the fields of a record array, with their names, in a header of 64 kB.
_MOST_SCANPY_GROUPS, _MOST_LABEL_BYTES = 300, 40_000


def two_sided(z: Floats) -> Floats:
    """Return the p-value of a normal score."""
    return erfc(np.abs(z) / np.sqrt(2))


def build_tests(genes: pd.Index, runs: list[Run], fits: list[Columns], params: dict[str, Any]) -> Result:
    """Turn each run's arrays over genes (none if it was not tested) into the result."""
    blank = np.full(len(genes), np.nan)

    def gather(name: str) -> Floats:
        return np.stack([fit.get(name, blank) for fit in fits]).T

    status = _statuses(runs, gather("total"), gather("z"), gather("log2fc"))
    extras = ["dof", "z_nonspatial", *(("coef", "coef_se") if params["method"] == "lmm" else ())]
    extras += ["spillover"] * (params["cell_type_key"] is not None)
    computed = (*_COLUMNS[:3], *_FIELD, *extras)
    columns = {name: np.where(status == Status.OK.code, gather(name), np.nan) for name in computed}
    columns |= {name: gather(name) for name in ("pct_group", "pct_reference")}
    columns |= {"pval": two_sided(columns["z"]), "pval_nonspatial": two_sided(columns["z_nonspatial"])}
    if "spillover" in columns:
        status[_is_spillover(columns["z"], columns["spillover"])] = Status.SPILLOVER.code
    candidates = np.where(status == Status.OK.code, columns["pval"], np.nan)
    columns["pval_adj"] = adjust_pvalues(candidates, params["corr_method"])
    if params["within"]:
        columns["pval_adj_all"] = adjust_pvalues(candidates.ravel(), params["corr_method"]).reshape(candidates.shape)
        extras.append("pval_adj_all")
    return build_result(
        genes,
        columns={name: columns[name] for name in (*_COLUMNS, *_FIELD)}
        | {"status": status}
        | {n: columns[n] for n in extras},
        categories={"status": list(Status)},
        runs=pd.DataFrame([run.labels | _describe(run) for run in runs]),
        params=params,
        extra={},
    )


def build_sections(tests: Result, runs: list[Run], fits: list[Columns], study: Study) -> Result | None:
    """Return the effect in each section that makes a comparison, if there are several."""
    rows: dict[tuple[str, ...], tuple[dict[str, str], Floats]] = {}
    for run, fit in zip(runs, fits, strict=True):
        if run.family is None or "by_sample" not in fit:
            continue
        for sample in run.samples:
            named = {"section": study.sections, "replicate": study.replicates, "condition": study.conditions}
            labels = {name: label for name, label in run.labels.items() if "condition" not in name}
            labels |= {name: of.names[of.codes[sample.cells[0]]] for name, of in named.items() if of is not None}
            rows[tuple(labels.values())] = labels, fit["by_sample"][:, run.family.samples.index(sample)]
    if not rows:
        return None
    log2fc, error, z = np.stack([values for _, values in rows.values()], axis=-1)
    columns = {"log2fc": log2fc, "log2fc_se": error, "z": z}
    table = pd.DataFrame([labels for labels, _ in rows.values()])
    return build_result(tests.genes, columns=columns, categories={}, runs=table, params={}, extra={})


def best_first(result: Result) -> NDArray[np.intp]:
    """Order each run's genes by falling z, with those that are not candidates last. Ties go by name."""
    is_candidate = result.columns["status"] == result.categories["status"].index(Status.OK)
    by_name = result.genes.argsort()
    keys = np.where(is_candidate, -result.columns["z"], np.inf)[by_name]
    return by_name[np.argsort(np.ascontiguousarray(keys.T), axis=1, kind="stable")].T


def tidy(result: Result) -> pd.DataFrame:
    """Return the table of :func:`variode.get.spatial_de_df`."""
    table = result.table(best_first(result))
    labels = [name for name in LABELS if name in result.runs]
    return table[["gene", *labels, *result.columns, *result.runs.columns.drop(labels)]]


def write_tests(adata: AnnData, key: str, gene_index: NDArray[np.intp], tests: Result, sections: Result | None) -> None:
    """Store the result, and its per-section effects if it has any."""
    tests = replace(tests, extra=_scanpy_layout(tests, adata.var_names))
    for name, kind, result in ((key, KIND, tests), (sections_key(key), SECTIONS_KIND, sections)):
        if result is not None:
            stored = {field: getattr(result, field) for field in ("columns", "categories", "runs", "params", "extra")}
            write_result(adata, name, kind=kind, gene_index=gene_index, **stored)


def _statuses(runs: list[Run], total: Floats, z: Floats, log2fc: Floats) -> NDArray[np.intp]:
    no_score = [(Status.FEW_REPLICATES if run.plan else Status.NO_VARIATION).code for run in runs]
    status = np.where(np.isfinite(z), np.where(np.isfinite(log2fc), Status.OK.code, Status.FAILED.code), no_score)
    status[~np.isfinite(total)] = Status.FAILED.code
    status[total == 0] = Status.NO_COUNTS.code
    for index, run in enumerate(runs):
        if run.problem is not None:
            status[:, index] = run.problem.status.code
    if n_failed := (status == Status.FAILED.code).any(axis=1).sum():
        warnings.warn(f"The fit failed for {n_failed} genes; see the column 'status'.", stacklevel=5)
    return status


def _is_spillover(z: Floats, share: Floats) -> NDArray[np.bool_]:
    """Mark the effects of which neighbours explain half, or a quarter and enough to leave no discovery."""
    is_left = adjust_pvalues(two_sided(z * (1 - share)), "benjamini-hochberg") < 0.05
    return (two_sided(z) < 0.05) & (share >= np.where(is_left, 0.5, 0.25))


def _describe(run: Run) -> dict[str, Any]:
    if run.plan is not None:
        design, n_replicates = run.plan.name, run.plan.n_replicates
    else:
        design, n_replicates = ("untested", "one section", "sections")[min(len(run.samples), 2)], 0
    return {"design": design, "n_replicates": n_replicates, "n_group": run.sizes[0], "n_reference": run.sizes[1]}


def _scanpy_layout(result: Result, var_names: pd.Index) -> dict[str, Any]:
    """Return the record arrays of `rank_genes_groups`, if each group has one comparison."""
    groups = result.runs["group"]
    can_be_saved = len(groups) <= _MOST_SCANPY_GROUPS and len("".join(groups).encode()) <= _MOST_LABEL_BYTES
    if groups.duplicated().any() or not can_be_saved or result.params["groupby"] is None:
        return {}
    # scanpy's plots need a row for every gene, so those outside mask_var come last.
    names = np.asarray(result.genes.append(var_names.difference(result.genes, sort=False)), dtype=object)
    order, padding = best_first(result), ((0, len(names) - len(result.genes)), (0, 0))
    rest = np.arange(len(result.genes), len(names))[:, None].repeat(len(groups), axis=1)
    fields = {"names": names[np.concatenate([order, rest])]}
    sources = {"scores": "z", "logfoldchanges": "log2fc", "pvals": "pval", "pvals_adj": "pval_adj"}
    for field, column in sources.items():
        values = np.pad(np.take_along_axis(result.columns[column], order, axis=0), padding, constant_values=np.nan)
        fields[field] = values.astype(np.float64 if field.startswith("pvals") else np.float32)
    return {
        field: np.rec.fromarrays(list(values.T), dtype=[(group, values.dtype) for group in groups])
        for field, values in fields.items()
    }
