"""The ways to name a contrast of a formula, each turned into weights on the design matrix's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from variode._arrays import Floats
from variode._input.columns.formula import DesignMatrix, Value
from variode._input.columns.labels import Labels, label_name
from variode._input.question import REST, Groups
from variode._kinds import Kind
from variode._wording import listing

type AskedContrast = str | Sequence[str | int | float] | Mapping[str, object] | ArrayLike


class Contrast(NamedTuple):
    """Weights on the design's columns, and the labels under which to report their sum."""

    group: str
    reference: str
    weights: Floats
    kind: Kind = Kind.CONTRAST


def read_contrasts(asked: AskedContrast, design: DesignMatrix, groupby: str) -> list[Contrast]:
    """Return what was asked for: one contrast, or one for each row of a matrix or coefficient of a term."""
    if isinstance(asked, str):
        return of_coefficients(_named_columns(asked, design), design)
    if isinstance(asked, Mapping):
        return [_of_values(asked, design, groupby)]
    if isinstance(asked, list | tuple) and asked and isinstance(asked[0], str):
        if len(asked) != 3:
            raise ValueError(f"contrast={asked!r} must be [column, tested level, reference level].")
        return [_of_values({asked[0]: asked[1:]}, design, groupby)]
    return _of_weights(asked, design)


def of_coefficients(columns: Sequence[int], design: DesignMatrix) -> list[Contrast]:
    """Test each of these columns' coefficients."""
    names = design.spec.column_names
    return [Contrast(names[column], "", (np.arange(len(names)) == column) * 1.0) for column in columns]


def of_slope(column: int, name: str, design: DesignMatrix) -> list[Contrast]:
    """Test the one coefficient of the obs column `name`, with the columns that it interacts with at their reference."""
    extremes = design.table[name].iloc[design.matrix[:, column].argsort()[[0, -1]]]
    low, high = design.rows_at([{name: value} for value in extremes])
    if high[column] == low[column]:
        return of_coefficients([column], design)
    return [Contrast(design.spec.column_names[column], "", (high - low) / (high - low)[column])]


def of_groups(groups: Groups, design: DesignMatrix) -> list[Contrast]:
    """Set each group against the mean of its reference's levels, by default a base that the formula states."""
    levels = design.levels(groups.key) or ()
    codes = [groups.labels.code(level, argument="groupby") for level in levels]
    rows = dict(zip(codes, design.rows_at([{groups.key: level} for level in levels]), strict=True))
    contrasts = []
    if design.states_base(groups.key) and all(reference == REST for _, reference in groups.pairs):
        base: tuple[int, ...] = (codes[0],)
        with_base = [(group, base) for group, _ in groups.pairs if group != codes[0]]
        groups = replace(groups, pairs=with_base or groups.pairs)
    groups = groups.name_the_rest(codes)
    for group, reference in groups.pairs:
        others = [code for code in codes if code != group and (reference == REST or code in reference)]
        if group in rows and others:
            weights = rows[group] - np.mean([rows[code] for code in others], axis=0)
            contrasts.append(Contrast(*groups.names_of(group, reference), weights, groups.kind))
    if not contrasts:
        raise ValueError(f"The samples that take part have only {listing(map(label_name, levels))} of {groups.key!r}.")
    return contrasts


def _named_columns(name: str, design: DesignMatrix) -> Sequence[int]:
    """Find a coefficient, or a term with its factors in any order."""
    spec = design.spec
    if name in spec.column_names:
        return [spec.column_names.index(name)]

    def parts(text: str) -> list[str]:
        return sorted(text.replace("`", "").replace(" ", "").split(":"))

    terms = {":".join(factor.expr for factor in term.factors): columns for term, columns in spec.term_indices.items()}
    for term, columns in terms.items():
        if parts(term) == parts(name) and columns:
            return list(columns)
    raise ValueError(
        f"contrast={name!r} is neither a term of design= ({listing(terms)}) nor a coefficient "
        f"({listing(spec.column_names, 20)})."
    )


def _of_values(asked: Mapping[str, object], design: DesignMatrix, groupby: str) -> Contrast:
    """Take the difference for each column that has a pair of values, while those with one value are held at it."""
    chosen: dict[str, list[Value]] = {}
    for name, given in asked.items():
        if name not in design.table:
            raise ValueError(f"contrast= names {name!r}, but design= has the columns {listing(design.table.columns)}.")
        values = list(given) if isinstance(given, list | tuple) else [given]
        chosen[name] = [_value(value, name, design) for value in values]
    pairs = {name: [label_name(value) for value in values] for name, values in chosen.items() if len(values) != 1}
    if not pairs or any(len(values) != 2 for values in pairs.values()):
        raise ValueError(
            f"contrast={asked!r} must give (tested, reference) for at least one column, and one value for any other."
        )
    signs = [prod(corner) for corner in product(*([1, -1][: len(values)] for values in chosen.values()))]
    corners = [dict(zip(chosen, corner, strict=True)) for corner in product(*chosen.values())]
    weights = np.array(signs) @ design.rows_at(corners)
    if list(chosen) == [groupby] and design.levels(groupby) is not None:
        return Contrast(pairs[groupby][0], pairs[groupby][1], weights, Kind.PAIR)
    text = " × ".join(f"{name} ({tested} - {reference})" for name, (tested, reference) in pairs.items())
    held = ", ".join(f"{name} = {label_name(values[0])}" for name, values in chosen.items() if name not in pairs)
    return Contrast(text + (f" at {held}" if held else ""), "", weights)


def _value(given: object, name: str, design: DesignMatrix) -> Value:
    if (levels := design.levels(name)) is not None:
        labels = Labels(np.zeros(0, dtype=np.intp), tuple(map(label_name, levels)))
        return levels[labels.code(given, argument=f"contrast[{name!r}]")]
    try:
        return float(str(given))
    except ValueError:
        raise ValueError(f"obs[{name!r}] holds numbers, so contrast= cannot set it to {given!r}.") from None


def _of_weights(asked: AskedContrast, design: DesignMatrix) -> list[Contrast]:
    names = list(design.spec.column_names)
    problem = f"contrast= needs a finite weight for each of the design's {len(names)} columns: {listing(names, 20)}."
    if isinstance(asked, pd.Series):  # as `cond` of PyDESeq2 and pertpy returns it
        asked = asked.to_frame().T
    if isinstance(asked, pd.DataFrame) and asked.columns.inferred_type == "string":
        # Those give a boolean column's coefficient the bare name of the column.
        asked = asked.rename(columns={name.replace("[T.True]", ""): name for name in names})
        if not set(asked.columns) <= set(names):
            raise ValueError(problem)
        asked = asked.reindex(columns=names, fill_value=0)
    try:
        weights = np.atleast_2d(np.asarray(asked, dtype=np.float64))
    except (TypeError, ValueError):
        raise ValueError(problem) from None
    if weights.shape[1:] != (len(names),) or not len(weights) or not np.isfinite(weights).all():
        raise ValueError(problem)
    texts = (" ".join(f"{row[at]:+g} {names[at]}" for at in np.flatnonzero(row)) for row in weights)
    return list({text: Contrast(text, "", row) for text, row in zip(texts, weights, strict=True)}.values())
