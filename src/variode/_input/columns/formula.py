"""A formula over the columns of `obs` that describe whole samples, and its design matrix."""

import re
import warnings
from collections import UserString
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms.contrasts import ContrastsState, SASContrasts
from formulaic.utils.sentinels import UNSET

from variode._arrays import Floats, Indices, Mask
from variode._input.columns.labels import Labels, as_labels, as_values, label_name
from variode._input.study import Study
from variode._input.table import as_numbers, column_names, obs_column
from variode._notes import note, note_left_out
from variode._wording import listing

#: A label's text, or a number.
type Value = str | float

# formulaic's own list of a formula's variables lacks those inside transforms that learn from the data, such as bs().
_NAME = re.compile(r"`([^`]+)`|'[^']*'|\"[^\"]*\"|((?:[^\W\d]|\.)[\w.]*+)(?!\s*(?:\(|=(?!=)))")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Variables:
    """A parsed formula, with each cell's value of its columns."""

    text: str
    formula: SimpleFormula
    columns: Mapping[str, Labels | Floats]

    @property
    def known(self) -> Mask:
        """The cells that have every value."""
        known: Mask = np.all([np.isfinite(as_values(column)) for column in self.columns.values()], axis=0)
        return known


@dataclass(frozen=True)
class DesignMatrix:
    """A formula's `matrix`, with a row for each setting: each combination of its columns' values that occurs.

    `setting` is each cell's row, or -1, and `table` has the rows' values. `means` are the numbers', over samples.
    """

    spec: ModelSpec
    table: pd.DataFrame
    matrix: Floats
    setting: Indices
    means: Mapping[str, float]

    def levels(self, name: str) -> Sequence[Value] | None:
        """Return a column's levels, the reference first, or `None` if the formula does not code them one by one."""
        if (coding := self._coding(name)) is None:
            return None
        reference = coding.contrasts.get_drop_field(coding.levels, reduced_rank=False)
        present = set(self.table[name])
        return sorted((level for level in coding.levels if level in present), key=lambda level: level != reference)

    def states_base(self, name: str) -> bool:
        """Whether the formula itself chooses a column's reference level."""
        contrasts = getattr(self._coding(name), "contrasts", None)
        return isinstance(contrasts, SASContrasts) or getattr(contrasts, "base", UNSET) is not UNSET

    def columns_with(self, name: str) -> list[int]:
        """Return the columns of every term that involves an obs column."""
        terms = self.spec.term_indices.items()
        return [index for term, indices in terms if name in self.spec.term_variables[term] for index in indices]

    def largest_factor(self, is_spared: Mask) -> tuple[Indices, Sequence[int]]:
        """Return the levels and the columns of the widest factor that is a term by itself and has no spared column."""
        best: tuple[Indices, Sequence[int]] = np.zeros(len(self.table), dtype=np.intp), []
        for term, columns in self.spec.term_indices.items():
            is_factor = len(term.factors) == 1 and term.factors[0] in self.spec.factor_contrasts
            if is_factor and len(columns) > len(best[1]) and not is_spared[columns].any():
                names = [name for name in self.table.columns if name in self.spec.term_variables[term]]
                levels = self.table.groupby(names, observed=True).ngroup().to_numpy().astype(np.intp)
                best = (levels, columns) if levels.max() <= len(columns) else best
        return best

    def rows_at(self, settings: Sequence[Mapping[str, Value]]) -> Floats:
        """Return the rows for other settings, which give some columns' values.

        Columns that interact with those are held at their reference. The others cancel in any difference of rows.
        """
        given = {column for name in settings[0] for column in self.columns_with(name)}
        others = [name for name in self.table.columns if name not in settings[0]]
        held = {name: self._reference(name) for name in others if given & set(self.columns_with(name))}
        rows = _evaluate(self.spec, self._table_of([{**held, **setting} for setting in settings]), "contrast=")[0]
        _check_finite(rows[:, list(given)], "contrast=", [self.spec.column_names[column] for column in given])
        return rows * np.isin(np.arange(rows.shape[1]), list(given))

    def _reference(self, name: str) -> Value:
        """Return the value at which to hold a column, and tell the user.

        That of a number lies within the data: it is 0 if the number's terms vanish there, and otherwise its mean.
        """
        values = self.table[name]
        if (levels := self.levels(name)) is not None:
            candidates = [levels[0]]
        elif name in self.means:
            candidates = [self.means[name], *([0] if values.min() <= 0 <= values.max() else [])]
        else:
            candidates = list(values.cat.categories)
        rows = _evaluate(self.spec, self._table_of([{name: value} for value in candidates]), "design=")[0]
        value = candidates[(np.abs(rows[:, self.columns_with(name)]) < 1e-9).all(axis=1).argmax()]
        at = f"the mean, {value:.4g}," if value == self.means.get(name) else f"the reference {label_name(value)!r}"
        note(f"The contrast is that at {at} of obs[{name!r}]. A dict in contrast= can choose another value.")
        return value

    def _table_of(self, settings: Sequence[Mapping[str, Value]]) -> pd.DataFrame:
        """Return a row for each setting, in which the other columns are those of the first sample."""
        table = self.table.iloc[[0] * len(settings)].reset_index(drop=True)
        for name in settings[0]:
            dtype = None if name in self.means else table[name].dtype
            table[name] = pd.Series([setting[name] for setting in settings], dtype=dtype)
        return table

    def _coding(self, name: str) -> ContrastsState | None:
        present = set(map(label_name, self.table[name]))
        for factor, coding in self.spec.factor_contrasts.items():
            if name in self.spec.factor_variables[factor] and present <= set(map(label_name, coding.levels)):
                return coding
        return None


def read_variables(adata: AnnData, design: str) -> Variables:
    """Parse the formula and read its columns. Labels become levels and never part of the formula."""

    def in_backticks(match: re.Match[str]) -> str:
        """Quote a column such as "age.years", which inside a function would be read as an attribute."""
        return f"`{match[2]}`" if "." in (match[2] or "") and match[2] in column_names(adata) else match[0]

    try:
        formula = Formula(_NAME.sub(in_backticks, design))
        names = {str(name) for name in formula.required_variables}
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"design={design!r} is not a formula that formulaic can read. Put names with spaces or signs in backticks, "
            f"and name patients in replicate_key=, not as a random effect. {str(error).splitlines()[0]}"
        ) from None
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"design={design!r} must have only a right-hand side, such as '~ genotype * treatment'.")
    written = {quoted or bare for quoted, bare in _NAME.findall(design)} & set(column_names(adata))
    names = written | (names - {name.split(".")[0] for name in written})  # formulaic cuts "cell.type" at its dot
    variables = Variables(design, formula, {name: _read_column(adata, name) for name in sorted(names)})
    if not names:
        raise ValueError(f"design={design!r} names no column of obs.")
    note_left_out(~variables.known, "a value of a column of design=")
    return variables


def build_matrix(variables: Variables, study: Study, used: Mask) -> DesignMatrix:
    """Evaluate the formula on the samples, refusing a column that varies inside one."""
    rows = np.flatnonzero(used)
    _, firsts, sample = np.unique(study.samples.codes[rows], return_index=True, return_inverse=True)
    samples = {}
    for name, column in variables.columns.items():
        values = as_values(column)[rows]
        if (differs := values != values[firsts][sample]).any():
            mixed = [study.sections.names[code] for code in np.unique(study.sections.codes[rows[differs]])]
            raise ValueError(
                f"design= takes columns that describe whole samples, but obs[{name!r}] varies inside {listing(mixed)}. "
                "Pass a column of cells in within= or covariates=, or let library_key= name pieces with one value each."
            )
        samples[name] = _as_series(column, values[firsts], variables.text)
    table = pd.DataFrame(samples)
    what = f"design={variables.text!r}"
    matrix, spec = _evaluate(ModelSpec(variables.formula), table, what)
    _check_finite(matrix, what, spec.column_names)
    _check_varying(matrix, spec, table)
    by_sample = np.column_stack([as_values(column)[rows[firsts]] for column in variables.columns.values()])
    _, distinct, setting_of = np.unique(by_sample, axis=0, return_index=True, return_inverse=True)
    setting = np.full(len(used), -1)
    setting[rows] = setting_of[sample]
    means = {str(name): float(table[name].mean()) for name in table.select_dtypes("number")}
    return DesignMatrix(spec, table.iloc[distinct], matrix[distinct], setting, means)


def _read_column(adata: AnnData, name: str) -> Labels | Floats:
    column = obs_column(adata, name, argument="design")
    is_number = pd.api.types.is_numeric_dtype(column.dtype) and not pd.api.types.is_bool_dtype(column.dtype)
    return as_numbers(column, what=f"obs[{name!r}]") if is_number else as_labels(column)


def _as_series(column: Labels | Floats, values: Floats, formula: str) -> pd.Series:
    if not isinstance(column, Labels):
        return pd.Series(values.astype(np.int64) if (values % 1 == 0).all() else values)  # "[T.1]", not "[T.1.0]"
    written = _as_written(column.names, formula)
    levels = pd.Index(written, dtype=bool if isinstance(written[0], bool) else object)
    return pd.Series(pd.Categorical.from_codes(values.astype(np.intp), levels)).cat.remove_unused_categories()


def _as_written(names: Sequence[str], formula: str) -> list[Any]:
    """Return labels as the formula would write them: 2 or True without quotes, unless it quotes one of them."""
    if not any(quote + name + quote in formula for name in names for quote in "'\""):
        if set(names) <= {"False", "True"}:
            return [name == "True" for name in names]
        if all(_NUMBER.fullmatch(name) and label_name(float(name)) == name for name in names):
            return [float(name) if "." in name else int(name) for name in names]
    # formulaic drops the column of a str that begins with two underscores.
    return [UserString(name) if name.startswith("__") else name for name in names]


def _evaluate(spec: ModelSpec, table: pd.DataFrame, what: str) -> tuple[Floats, ModelSpec]:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="error", category=DataMismatchWarning):
            found = spec.get_model_matrix(table, context={}, output="numpy", na_action="ignore")
    except (FormulaicError, DataMismatchWarning) as error:  # the warning is of labels that levels= leaves out
        raise ValueError(f"{what} cannot be evaluated. {error}") from None
    return np.array(found, dtype=np.float64), found.model_spec


def _check_finite(matrix: Floats, what: str, names: Sequence[str]) -> None:
    if bad := [name for name, column in zip(names, matrix.T, strict=True) if not np.isfinite(column).all()]:
        raise ValueError(f"{what} is not finite in {listing(bad)}. For the logarithm of a dose of 0, use np.log1p.")


def _check_varying(matrix: Floats, spec: ModelSpec, table: pd.DataFrame) -> None:
    """Refuse a term such as ``I(line == "b")`` that tells no samples apart, although its column does."""
    for term, columns in spec.term_indices.items():
        names = [name for name in table.columns if name in spec.term_variables[term]]
        if len(names) == 1 and table[names[0]].nunique() > 1 and not np.ptp(matrix[:, columns], axis=0).any():
            values = listing(map(label_name, table[names[0]].unique()))
            raise ValueError(f"The term {term} of design= is the same for all samples. obs[{names[0]!r}] has {values}.")
