"""From scores to the table: statuses, p-values and their correction."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from variode._adjust import adjust_pvalues
from variode._arrays import Floats, Indices, Mask
from variode._design.question import Answer, Comparison
from variode._normal import two_sided
from variode._notes import note
from variode._results.result import Result, build_result
from variode._spatial.combine.unit_regression import Layout
from variode._spatial.scores import Scores
from variode._status import Status
from variode._trees import map_arrays

# If all of a gene's counts lay on the smaller side, the p-value would be about share ** counts. A gene for which even
# that is above exp(-this) could only be found if it were almost absent from the other side.
_MIN_BEST_LOG_P = 29.0


def build_tests(genes: pd.Index, answer: Answer, params: dict[str, Any], is_off_panel: Mask) -> Result:
    """Return the result, whose columns are those that the scores have. Some samples' panels lack the marked genes."""
    scores = side_by_side(answer.scores)
    when_empty = Status.BACKGROUND if params.get("background_source") else answer.when_empty
    of_genes = params["values"] is None
    status = _statuses(answer.comparisons, scores, when_empty, of_genes=of_genes)
    if is_off_panel.any():
        _mark_unmeasured(status, is_off_panel, scores)
    effects = {
        column: values
        for name, estimate in scores.estimates.items()
        for column, values in zip((name, f"{name}_se"), estimate, strict=True)
    }
    score = "z" if answer.is_signed else "score"
    fitted = {
        score: scores.z,
        "dof": scores.dof,
        **effects,
        **scores.details,
        f"{score}_nonspatial": scores.z_nonspatial,
    }
    optional = {"z_uncorrected": scores.z_uncorrected, "spillover": scores.spillover, "leak": scores.leak}
    fitted |= {name: values for name, values in optional.items() if values is not None}
    is_tested = status == Status.OK.code
    is_untested = ~is_tested
    for values in fitted.values():  # they are copies, so this changes no fit
        np.copyto(values, np.nan, where=is_untested)
    columns = fitted | scores.summaries | {"pval": two_sided(scores.z)}
    if answer.is_signed:
        columns["pval_nonspatial"] = two_sided(scores.z_nonspatial)
    if of_genes:
        status[is_tested & has_few_counts(answer.comparisons, scores.total)] = Status.FEW_COUNTS.code
    if scores.spillover is not None:
        status[_is_spillover(scores.z, scores.spillover)] = Status.SPILLOVER.code

    candidates = np.where(status == Status.OK.code, columns["pval"], np.nan)
    columns |= adjusted_columns(candidates, params["corr_method"], has_strata=bool(params["within"]))
    shown = {"clustered": params["clustered"]} if "clustered" in params else {}
    return build_result(
        genes,
        columns={"status": status} | columns,
        categories={"status": list(Status)} | answer.categories,
        runs=[_describe(comparison, params["test"]) | shown for comparison in answer.comparisons],
        params=params,
        of_genes=of_genes,
    )


def adjusted_columns(pvalues: Floats, corr_method: str, *, has_strata: bool) -> dict[str, Floats]:
    """Correct p-values (genes, runs) within each run and, if there are strata, also over all runs."""
    columns = {"pval_adj": adjust_pvalues(pvalues, corr_method)}
    if has_strata:
        columns["pval_adj_all"] = adjust_pvalues(pvalues.ravel(), corr_method).reshape(pvalues.shape)
    return columns


def side_by_side[T](scores: list[T | None]) -> T:
    """Join comparisons' arrays as (genes, comparisons), with NaN for those that were not tested."""
    tested = next(found for found in scores if found is not None)
    blank = map_arrays(lambda values: np.full(len(values), np.nan), tested)
    return map_arrays(lambda *arrays: np.stack(arrays, dtype=np.float64).T, *(found or blank for found in scores))


def _statuses(comparisons: list[Comparison], scores: Scores, when_empty: Status, *, of_genes: bool) -> Indices:
    # A gene may have counts in too few replicates, but a score has a value in each.
    has_plan = np.array([comparison.plan is not None for comparison in comparisons])
    no_score = np.where(has_plan & of_genes, Status.FEW_REPLICATES.code, Status.NO_VARIATION.code)
    status = np.where(np.isfinite(scores.z), Status.OK.code, no_score)
    for estimate in list(scores.estimates.values())[:1]:
        status[np.isfinite(scores.z) & ~np.isfinite(estimate.value)] = Status.FAILED.code
    status[~np.isfinite(scores.total)] = Status.FAILED.code
    status[scores.total == 0] = when_empty.code
    for index, comparison in enumerate(comparisons):
        if comparison.problem is not None:
            status[:, index] = comparison.problem.status.code
    if n_failed := (status == Status.FAILED.code).any(axis=1).sum():
        warnings.warn(f"The fit failed for {n_failed} genes; see the column 'status'.", stacklevel=5)
    return status


def _mark_unmeasured(status: Indices, is_off_panel: Mask, scores: Scores) -> None:
    """Leave untested, in place, the genes that are off the panel and have no count on one side.

    A joint test has no sides, so it leaves out all that are off the panel.
    """
    is_absent = np.minimum(scores.summaries.get("pct_group", 0.0), scores.summaries.get("pct_reference", 0.0)) == 0
    if (is_unmeasured := is_off_panel[:, None] & is_absent & (status == Status.OK.code)).any():
        status[is_unmeasured] = Status.NOT_MEASURED.code
        note(
            f"{is_unmeasured.any(axis=1).sum():,} genes have no count at all in one condition, as if its panel lacked "
            "them, and are not tested. If they were measured, test them by themselves with mask_var=."
        )


def has_few_counts(comparisons: list[Comparison], total: Floats) -> Mask:
    """Mark the genes that would only dilute the correction. The rule does not look at where their counts lie."""
    sizes = np.array([comparison.sizes for comparison in comparisons])
    share = sizes.min(axis=1).clip(1) / sizes.sum(axis=1).clip(2)
    is_few: Mask = total * -np.log(share) < _MIN_BEST_LOG_P
    return is_few


def _is_spillover(z: Floats, share: Floats) -> Mask:
    """Mark the effects of which neighbours explain half, or a quarter and enough to leave no discovery."""
    is_left = adjust_pvalues(two_sided(z * (1 - share)), "benjamini-hochberg") < 0.05
    return (two_sided(z) < 0.05) & (share >= np.where(is_left, 0.5, 0.25))


def _describe(comparison: Comparison, test: str) -> dict[str, Any]:
    if comparison.plan is not None:
        design, n_replicates = comparison.plan.name, comparison.plan.n_replicates
    else:
        design, n_replicates = ("untested", "one section", "sections")[min(len(comparison.samples), 2)], 0
    n_group, n_reference = comparison.sizes
    described: dict[str, Any] = {
        **comparison.labels,
        "test": test,
        "design": design,
        "n_replicates": n_replicates,
        "n_group": n_group,
        "n_reference": n_reference,
    }
    if comparison.usual_range is not None:
        described["along_low"], described["along_high"] = comparison.usual_range
    if comparison.plan is not None:
        described["n_per_side"] = sum(map(_n_per_side, comparison.plan.layouts))
    return described


def _n_per_side(layout: Layout) -> float:
    """Return the size of two equal sides that would be as precise; for pairs and mean effects, their number."""
    tested = layout.design[:, -1]
    n_upper = np.count_nonzero(tested > tested.mean()) if np.ptp(tested) > 1e-9 else 0
    return 2 * n_upper * (1 - n_upper / len(tested)) if n_upper else len(tested)
