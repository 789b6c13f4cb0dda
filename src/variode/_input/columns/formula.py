"""A formula over the columns of `obs` that describe whole samples, and its design matrix."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from numpy.typing import NDArray

from variode._arrays import Floats, Indices
from variode._input.columns.labels import Labels, as_labels
from variode._input.study import Study
from variode._input.table import as_numbers, column_names, obs_column
from variode._notes import note
from variode._wording import listing

#: A label's text, or a number.
type Value = str | float

# formulaic's own list of a formula's variables lacks those inside transforms that learn from the data, such as bs().
_NAME = re.compile(r"`([^`]+)`|'[^']*'|\"[^\"]*\"|([^\W\d][\w.]*+)(?!\s*[(=])")


@dataclass(frozen=True)
class Variables:
    """A parsed formula, with each cell's value of its columns."""

    text: str
    formula: SimpleFormula
    columns: Mapping[str, Labels | Floats]

    @property
    def known(self) -> NDArray[np.bool_]:
        """The cells that have every value."""
        known: NDArray[np.bool_] = np.all([np.isfinite(_numbers(column)) for column in self.columns.values()], axis=0)
        return known


@dataclass(frozen=True)
class DesignMatrix:
    """A formula's `matrix`, with a row for each setting: each combination of its columns' values that occurs.

    `setting` is each cell's row, or -1, and `table` has the rows' values.
    """

    spec: ModelSpec
    table: pd.DataFrame
    matrix: Floats
    setting: Indices

    def levels(self, name: str) -> Sequence[Value] | None:
        """Return a column's levels, the reference first, or `None` if the formula takes it as a number."""
        for factor, coding in self.spec.factor_contrasts.items():
            if name in self.spec.factor_variables[factor] and set(coding.levels) <= set(self.table[name]):
                base = getattr(coding.contrasts, "base", None)
                return sorted(coding.levels, key=lambda level: level != base)
        return None

    def columns_with(self, name: str) -> list[int]:
        """Return the columns of every term that involves an obs column."""
        terms = self.spec.term_indices.items()
        return [index for term, indices in terms if name in self.spec.term_variables[term] for index in indices]

    def largest_factor(self, is_spared: NDArray[np.bool_]) -> tuple[Indices, Sequence[int]]:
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
        """Return the rows for other settings, which give some columns' values. The rest are at their reference.

        For a number, that is where its terms are 0.
        """
        table, unset = self.table.iloc[[0] * len(settings)].reset_index(drop=True), []
        for name in table.columns:
            if name in settings[0]:
                values = [setting[name] for setting in settings]
            elif (levels := self.levels(name)) is not None:
                values = [levels[0]] * len(settings)
                if any(set(self.columns_with(name)) & set(self.columns_with(other)) for other in settings[0]):
                    note(f"The contrast is that at the reference level {levels[0]!r} of obs[{name!r}].")
            else:
                unset += self.columns_with(name)
                continue
            table[name] = pd.Series(values, dtype=table[name].dtype if table[name].dtype == "category" else None)
        rows = _evaluate(self.spec, table, "contrast=")[0]
        rows[:, unset] = 0
        return rows


def read_variables(adata: AnnData, design: str) -> Variables:
    """Parse the formula and read its columns. Labels become levels and never part of the formula."""
    try:
        formula = Formula(design)
        names = {str(name) for name in formula.required_variables}
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"design={design!r} is not a formula that formulaic can read. Put names with spaces or signs in backticks, "
            f"and name patients in replicate_key=, not as a random effect. {str(error).splitlines()[0]}"
        ) from None
    if not isinstance(formula, SimpleFormula):
        raise ValueError(f"design={design!r} must have only a right-hand side, such as '~ genotype * treatment'.")
    names |= {quoted or bare for quoted, bare in _NAME.findall(design)} & set(column_names(adata))
    variables = Variables(design, formula, {name: _read_column(adata, name) for name in sorted(names)})
    if not names:
        raise ValueError(f"design={design!r} names no column of obs.")
    if n_missing := (~variables.known).sum():
        note(f"{n_missing:,} cells lack a value of a column of design= and take no part.")
    return variables


def build_matrix(variables: Variables, study: Study, used: NDArray[np.bool_]) -> DesignMatrix:
    """Evaluate the formula on the samples, refusing a column that varies inside one."""
    rows = np.flatnonzero(used)
    _, firsts, sample = np.unique(study.samples.codes[rows], return_index=True, return_inverse=True)
    samples = {}
    for name, column in variables.columns.items():
        values = _numbers(column)[rows]
        if (differs := values != values[firsts][sample]).any():
            mixed = [study.sections.names[code] for code in np.unique(study.sections.codes[rows[differs]])]
            raise ValueError(
                f"design= takes columns that describe whole samples, but obs[{name!r}] varies inside {listing(mixed)}. "
                "Pass a column of cells in within= or covariates=, or let library_key= name pieces with one value each."
            )
        samples[name] = _as_series(column, values[firsts])
    table = pd.DataFrame(samples)
    matrix, spec = _evaluate(ModelSpec(variables.formula), table, f"design={variables.text!r}")
    by_sample = np.column_stack([_numbers(column)[rows[firsts]] for column in variables.columns.values()])
    _, distinct, setting_of = np.unique(by_sample, axis=0, return_index=True, return_inverse=True)
    setting = np.full(len(used), -1)
    setting[rows] = setting_of[sample]
    return DesignMatrix(spec, table.iloc[distinct], matrix[distinct], setting)


def _read_column(adata: AnnData, name: str) -> Labels | Floats:
    column = obs_column(adata, name, argument="design")
    is_number = pd.api.types.is_numeric_dtype(column.dtype) and not pd.api.types.is_bool_dtype(column.dtype)
    return as_numbers(column, what=f"obs[{name!r}]") if is_number else as_labels(column)


def _numbers(column: Labels | Floats) -> Floats:
    return np.where(column.codes < 0, np.nan, column.codes) if isinstance(column, Labels) else column


def _as_series(column: Labels | Floats, values: Floats) -> pd.Series:
    if not isinstance(column, Labels):
        return pd.Series(values.astype(np.int64) if (values % 1 == 0).all() else values)  # "[T.1]", not "[T.1.0]"
    return pd.Series(
        pd.Categorical.from_codes(values.astype(np.intp), pd.Index(column.names))
    ).cat.remove_unused_categories()


def _evaluate(spec: ModelSpec, table: pd.DataFrame, what: str) -> tuple[Floats, ModelSpec]:
    try:
        with np.errstate(all="ignore"):
            found = spec.get_model_matrix(table, context={}, output="numpy", na_action="ignore")
    except FormulaicError as error:
        raise ValueError(f"{what} cannot be evaluated. {error}") from None
    matrix = np.array(found, dtype=np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(matrix).all(axis=0))):
        names = [found.model_spec.column_names[column] for column in bad]
        raise ValueError(f"{what} is not finite in {listing(names)}. For the logarithm of a dose of 0, use np.log1p.")
    return matrix, found.model_spec
