"""What each row of a spatial test says in plain words, and how large a change it could have shown.

These columns follow from the stored ones. They are made when a table is read, so earlier formats have them too.
"""

from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum

import numpy as np

from variode._arrays import Floats
from variode._kinds import Kind
from variode._normal import two_sided
from variode._power import LEVEL, detectable_effect, detectable_rise, margin_of_error
from variode._results.result import Result
from variode._status import Status

ALPHA = 0.05  # for a discovery's adjusted p-value, and for any other p-value that is called small
_CELLS_ALPHA = 0.01  # a non-spatial p-value that stands clearly apart from a spatial one above ALPHA
_TWOFOLD = 1.0  # in log2; an interval that holds such a change does not show the absence of one
_LN2 = float(np.log(2))
_MOSTLY = 0.5  # the share of a change that is due to other cell types


class Verdict(StrEnum):
    """The values of the `verdict` column. A gene that is no candidate for another reason has its status there."""

    RAISED = "significantly raised"
    LOWERED = "significantly lowered"
    DIFFERS = "significant"
    SUGGESTIVE = "suggestive, not significant"
    RAISED_BY_DRIFT = "higher, but within its drift"
    LOWERED_BY_DRIFT = "lower, but within its drift"
    DIFFERS_BY_DRIFT = "differs, but within its drift"
    NOT_REPLICATED = "not shown across replicates"
    CIRCULAR = "may only reflect the clustering"
    OTHER_TYPES = "explained by other cell types"
    NO_SIGN = "no sign of a difference"
    UNCERTAIN = "too uncertain to tell"
    FEW_COUNTS = "too few counts to tell"


def effect_column(columns: Iterable[object]) -> str | None:
    """Name the column of the effect, unless the test has none with a sign."""
    return next((name for name in ("log2fc", "difference") if name in list(columns)), None)


def with_verdicts(result: Result) -> Result:
    """Add `verdict` and, where the test has an effect, the detectable one and a trend's change over its range."""
    columns = dict(result.columns)
    if effect := effect_column(columns):
        columns[f"detectable_{effect}"] = detectable(result, effect)
        if "along_low" in result.runs:
            columns[f"{effect}_over_range"] = columns[effect] * effect_scale(result)
    categories = {"verdict": (*map(str, Verdict), *result.categories["status"])}
    return replace(result, columns=columns | {"verdict": _verdicts(result)}, categories=result.categories | categories)


def detectable(result: Result, effect: str) -> Floats:
    """Return the sharp rise that each gene would need to reach p < 0.001 four times in five."""
    columns, runs = result.columns, result.runs
    border_error = columns.get(f"border_{effect}_se", np.nan)  # the test rests on the border, where it has one
    error = np.where(np.isnan(border_error), columns[f"{effect}_se"], border_error)
    has_two_sides = result.params["test"] in (Kind.REST, Kind.PAIR) and "condition" not in runs
    if not has_two_sides or "mean_expression" not in columns:  # scores have no counts, and format 1 stored none
        return detectable_effect(error, columns["dof"])
    n_group, n_reference = (runs[side].to_numpy().clip(1) for side in ("n_group", "n_reference"))
    total, share = columns["mean_expression"] * (n_group + n_reference), n_group / (n_group + n_reference)
    return detectable_rise(error * _LN2, columns["dof"], columns[effect] * _LN2, total, share) / _LN2


def effect_scale(result: Result) -> Floats:
    """Return what turns each run's effect into a whole change: 1, or a trend's usual range. NaN if that is unknown."""
    runs = result.runs
    if "along_low" in runs:
        return (runs["along_high"] - runs["along_low"]).to_numpy(dtype=np.float64)
    # A formula's contrast may be a slope in any unit.
    return np.full(len(runs), 1.0 if result.params["test"] in (Kind.REST, Kind.PAIR) else np.nan)


def _verdicts(result: Result) -> Floats:
    """Return codes: the position in `Verdict` of the first rule that holds, or that of the status after them."""
    columns, missing = result.columns, np.full_like(result.columns["pval"], np.nan)
    z, effect = columns.get("z", missing), columns.get(effect_column(columns) or "", missing)
    is_discovery = columns["pval_adj"] < ALPHA
    cells_differ = two_sided(columns.get("z_nonspatial", columns.get("score_nonspatial", missing))) < _CELLS_ALPHA
    largest_log2fc = np.abs(effect) + margin_of_error(columns.get("log2fc_se", missing), columns["dof"])
    rules = {
        Verdict.RAISED: is_discovery & (z > 0),
        Verdict.LOWERED: is_discovery & (z < 0),
        Verdict.DIFFERS: is_discovery,
        Verdict.SUGGESTIVE: columns["pval"] < ALPHA,
        Verdict.OTHER_TYPES: cells_differ & (columns.get("leak", missing) >= _MOSTLY),
        Verdict.CIRCULAR: two_sided(columns.get("z_uncorrected", missing)) < LEVEL,
        Verdict.NOT_REPLICATED: cells_differ & (result.runs["n_replicates"].to_numpy() > 0),
        Verdict.RAISED_BY_DRIFT: cells_differ & (effect > 0),
        Verdict.LOWERED_BY_DRIFT: cells_differ & (effect < 0),
        Verdict.DIFFERS_BY_DRIFT: cells_differ,
        Verdict.UNCERTAIN: largest_log2fc * effect_scale(result) > _TWOFOLD,
    }
    code = {verdict: number for number, verdict in enumerate(Verdict)}
    tested = np.select(list(rules.values()), [code[verdict] for verdict in rules], code[Verdict.NO_SIGN])
    is_rare = result.has_status(Status.FEW_COUNTS) | result.has_status(Status.NO_COUNTS)
    untested = np.where(is_rare, code[Verdict.FEW_COUNTS], len(Verdict) + columns["status"])
    return np.where(result.has_status(Status.OK), tested, untested)
