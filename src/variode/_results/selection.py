"""Choosing comparisons of a stored result, and reading a comparison from its other side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from variode._arrays import Mask
from variode._input.columns.labels import label_name, rows_labelled
from variode._input.table import as_keys
from variode._kinds import Kind
from variode._results.result import Result
from variode._results.spatial_de import LABELS, best_first, tidy
from variode._wording import listing, suggestion

type Label = str | int
type Where = Mapping[str, Label | Iterable[Label]] | None

#: The columns that change sign when a comparison's sides change places.
SIGNED = ("log2fc", "border_log2fc", "z", "z_nonspatial", "z_uncorrected", "coef", "difference", "border_difference")


def label_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that name a comparison: its labels, and its kind of test."""
    return [name for name in (*LABELS, "test") if name in table.columns]


def rows_where(table: pd.DataFrame, where: Where) -> Mask:
    """Mark the rows whose labels are those in `where`."""
    chosen = np.ones(len(table), dtype=bool)
    for column, labels in (where or {}).items():
        if column not in label_columns(table):
            raise KeyError(f"where= has the key {column!r}, but this result has {listing(label_columns(table))}.")
        if isinstance(labels, str) and (table[column] == labels).all():  # also a blank reference, which is no label
            continue
        chosen[chosen] = rows_labelled(table[column][chosen], labels, argument=f"where[{column!r}]")
    return chosen


def select(result: Result, groups: object, where: Where = None, *, argument: str = "group") -> Result:
    """Keep the comparisons of `groups` that match `where`. Asking for the one reference gives its side of them."""
    references = result.runs["reference"].unique()
    has_one_reference = result.params["test"] == Kind.PAIR and len(references) == 1
    if groups is not None and has_one_reference and references[0] not in set(result.runs["group"]):
        asked = groups if isinstance(groups, Iterable) and not isinstance(groups, str) else [groups]
        if references[0] in map(label_name, asked):
            result = with_both_sides(result)
    result = result.of_groups(groups, argument=argument)
    if not where:
        return result
    chosen = rows_where(result.runs, where)
    columns = {name: values[:, chosen] for name, values in result.columns.items()}
    return replace(result, runs=result.runs[chosen].reset_index(drop=True), columns=columns)


def of_genes(result: Result, genes: str | Sequence[str] | None, *, argument: str = "genes") -> Result:
    """Keep the named genes, in that order; `None` keeps all."""
    if genes is None:
        return result
    names = as_keys(genes)
    rows = result.genes.get_indexer(pd.Index(names))
    if (rows < 0).any():
        name = names[rows.argmin()]
        raise KeyError(f"{argument}: {name!r} is not in this result. {suggestion(name, result.genes)}")
    columns = {name: values[rows] for name, values in result.columns.items()}
    return replace(result, genes=result.genes[rows], columns=columns)


def mirrored(result: Result) -> Result:
    """Return each comparison with its group and its reference exchanged."""
    columns = {name: result.columns[_other_side(name)] for name in result.columns}
    columns |= {name: -columns[name] for name in SIGNED if name in columns}
    runs = pd.DataFrame({name: result.runs[_other_side(name)] for name in result.runs.columns})
    return replace(result, columns=columns, runs=runs)


def with_both_sides(result: Result) -> Result:
    """Follow the comparisons by their mirror images."""
    other = mirrored(result)
    runs = pd.concat([result.runs, other.runs], ignore_index=True)
    columns = {name: np.hstack([values, other.columns[name]]) for name, values in result.columns.items()}
    return replace(result, runs=runs, columns=columns)


def lowered_first(result: Result) -> pd.DataFrame:
    """Return the table with each comparison's genes in the order that they have as markers of its reference."""
    return tidy(result, best_first(mirrored(result)))


def _other_side(name: str) -> str:
    """Name a column's counterpart, as `pct_reference` is that of `pct_group`."""
    head, separator, side = name.rpartition("_")
    return head + separator + {"group": "reference", "reference": "group"}.get(side, side)
