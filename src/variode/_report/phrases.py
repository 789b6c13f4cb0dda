"""The phrases that summaries, explanations and methods paragraphs share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from variode._input.table import as_keys
from variode._kinds import Kind

type Params = Mapping[str, Any]


class Text(str):
    """A string that a notebook or a prompt shows as it reads, without quotes or escaped line breaks."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def comparison_name(run: Mapping[Any, Any], *, brief: bool = False) -> str:
    """Name a row of `runs`. If `brief`, "vs rest" is left out."""
    name = f"{run['group']} (joint test)" if run["test"] == Kind.JOINT else str(run["group"])
    if run["test"] == Kind.PAIR or (run["test"] == Kind.REST and not brief):
        name += f" vs {run['reference']}"
    name += "".join(f", within {run[column]}" for column in ("within", "cell_type") if column in run)
    return name + (f", {run['condition']} vs {run['reference_condition']}" if "condition" in run else "")


def question(params: Params, features: str) -> str:
    """Say what a spatial test asked of the `features`, as words that follow "tested"."""
    labels, along = repr(params.get("groupby")), repr(as_keys(params.get("along"))[-1]) if "along" in params else ""
    along = f"each column of {along}, adjusted for the others" if params.get("along_table") else along
    sought = {
        Kind.REST: f"a difference between each group of {labels} and the rest",
        Kind.PAIR: f"a difference between groups of {labels}",
        Kind.CONTRAST: "a contrast",
        Kind.TREND: f"a trend along {along}",
        Kind.CURVE: f"a smooth curve along {along}",
        Kind.JOINT: f"any trend along {along}" if along else f"any difference among the groups of {labels}",
    }[params["test"]]
    if params.get("condition_key"):
        sought = f"a change with {params['condition_key']!r} in {sought}"
    clauses = [f"{features} for {sought}" + (f" in the model {params['design']}" if params.get("design") else "")]
    return ", ".join(clauses + conditioning(params))


def conditioning(params: Params) -> list[str]:
    """Return the clauses that name a test's strata, cell types and covariates."""
    clauses = {
        "within": "separately within each {}",
        "proportions": "inside each cell type of {}",
        "covariates": "adjusted for {}",
    }
    given = {name: as_keys(params.get(name)) for name in clauses}
    return [clauses[name].format(joined(map(repr, keys))) for name, keys in given.items() if keys]


def replicate_columns(params: Params) -> str:
    """Name the obs columns that tell a test's replicates apart."""
    return joined(map(repr, as_keys(params["replicate_key"] or params["library_key"])))


def joined(items: Iterable[str]) -> str:
    """Return "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def span(numbers: Iterable[int]) -> str:
    """Return "5", or "3 to 8" if the numbers differ."""
    distinct = sorted(set(numbers))
    return f"{distinct[0]:,}" + (f" to {distinct[-1]:,}" if len(distinct) > 1 else "")


def counted(number: int, noun: str) -> str:
    """Return "1 gene" or "2,000 genes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rounded(value: float, digits: int = 2) -> str:
    """Return a number with so many significant digits, and no exponent."""
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def fold(log2fc: float) -> str:
    """Return the size of a change, whatever its direction, as "2.5-fold"."""
    if abs(log2fc) > 10:
        return "over 1,000-fold"
    times = 2 ** abs(log2fc)
    return f"{times:,.{2 if times < 1.1 else 1 if times < 10 else 0}f}-fold"


def aligned(columns: Mapping[str, Sequence[object]], limit: int | None = None) -> list[str]:
    """Return the lines of an indented table, with its first column to the left and the others to the right."""
    cells = [
        [name, *(f"{value:,}" if isinstance(value, int) else str(value) for value in values[:limit])]
        for name, values in columns.items()
    ]
    widths = [max(map(len, column)) for column in cells]
    lines = [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip()
        for first, *others in zip(*cells, strict=True)
    ]
    n_hidden = len(next(iter(columns.values()))) + 1 - len(lines)
    return lines + [f"  ... and {n_hidden:,} more, which vd.get.summary lists"] * (n_hidden > 0)
