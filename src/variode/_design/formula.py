"""The question of a contrast in a formula over sample-level columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask
from variode._design.conditions import compare_settings
from variode._design.contrasts import LinearHypothesis
from variode._design.question import Comparison, Question
from variode._design.samples import Cells
from variode._input.columns.contrasts import (
    AskedContrast,
    Contrast,
    of_coefficients,
    of_groups,
    of_slope,
    read_contrasts,
)
from variode._input.columns.formula import DesignMatrix, Variables, build_matrix, read_variables
from variode._input.columns.labels import Labels, as_values, label_name, read_labels
from variode._input.question import MAX_GROUPS, MAX_PAIRS, Columns, Groups, Trend, read_groups
from variode._input.study import Study
from variode._kinds import Kind

_FEW_SETTINGS = 24  # the depth is normalised across at most this many; an age gives each sample a setting


@dataclass(frozen=True)
class FormulaContrasts(Question):
    """Contrasts between conditions. Without a `contrast`, they are those of the column `key`.

    Attributes
    ----------
    groups
        The comparisons of that column's labels; `None` if it has too many to be anything but a measurement.
    tests_all_terms
        Whether every coefficient that involves the column is asked for, as in a joint test.
    design, contrasts
        Known once the samples that take part are.
    """

    variables: Variables
    key: str
    labels: Labels
    groups: Groups | None
    contrast: AskedContrast | None
    tests_all_terms: bool
    design: DesignMatrix | None = None
    contrasts: tuple[Contrast, ...] = ()

    needs_coordinates = False  # the field is part of how replicates differ

    @classmethod
    def read(
        cls, adata: AnnData, groupby: str, design: str, contrast: AskedContrast | None, joint: bool, **choice: Any
    ) -> Self:
        """Read the formula's columns. `choice` holds the arguments `groups`, `reference` and `pairwise`."""
        variables, labels = read_variables(adata, design), read_labels(adata, groupby, argument="groupby")
        if groupby not in variables.columns:
            raise ValueError(f"groupby={groupby!r} must be a column of design={design!r}: the one under test.")
        is_chosen = choice["groups"] is not None or choice["pairwise"] or str(choice["reference"]) != "rest"
        if is_chosen and contrast is not None:
            raise ValueError("contrast= says what to compare, so leave out groups=, reference= and pairwise=.")
        is_measured = len(labels.names) > MAX_GROUPS and not isinstance(variables.columns[groupby], Labels)
        groups = None if is_measured or contrast is not None else read_groups(adata, groupby, **choice)
        return cls(variables, groupby, labels, groups, contrast, joint and not is_chosen)

    @property
    def codes(self) -> Indices:
        """Each cell's combination of the formula's columns, if those are few, or else its label in the tested one."""
        known = self.variables.known
        crossed = np.zeros(known.sum(), dtype=np.intp)
        for column in self.variables.columns.values():
            codes = pd.factorize(as_values(column)[known])[0]
            crossed = pd.factorize(crossed * (codes.max(initial=0) + 1) + codes)[0]
        settings = np.full(len(known), -1)
        settings[known] = crossed if crossed.max(initial=0) < _FEW_SETTINGS else self.labels.codes[known]
        return settings

    @property
    def predictor(self) -> Groups | Trend:
        """The column under test."""
        column = self.variables.columns[self.key]
        if isinstance(column, Labels) or len(self.labels.names) <= _FEW_SETTINGS:
            return Groups(self.key, self.labels, [])
        return Trend(self.key, column)

    @property
    def columns(self) -> Columns:
        """Every column of the formula."""
        return {self.key: self.variables.columns[self.key], **self.variables.columns}

    @property
    def kind(self) -> Kind:
        """That of the contrasts, which all have the same."""
        return self.contrasts[0].kind

    @property
    def n_comparisons(self) -> int:
        """One until the design matrix is known."""
        return len(self.contrasts) or 1

    @property
    def params(self) -> dict[str, Any]:
        """The formula, and each contrast's weights on its columns."""
        references = {contrast.reference for contrast in self.contrasts}
        return {
            "groupby": self.key,
            "reference": references.pop() if len(references) == 1 else "pairwise",
            "design": self.variables.text,
            "design_labels": [key for key, column in self.variables.columns.items() if isinstance(column, Labels)],
            "design_columns": list(self._design.spec.column_names),
            "contrast": np.stack([contrast.weights for contrast in self.contrasts]),
        }

    def settle(self, study: Study, used: Mask) -> Question:
        """Build the design matrix on the samples that take part, and resolve the contrasts."""
        if not study.has_sections:
            raise ValueError("design= compares replicates, so it needs library_key= or replicate_key=.")
        if study.conditions is not None:
            raise ValueError("design= and condition_key= cannot be combined. Put the condition in the formula.")
        design = build_matrix(self.variables, study, used)
        if len(contrasts := self._resolve(design)) > MAX_PAIRS:
            raise ValueError(
                f"That is {len(contrasts)} contrasts; the limit is {MAX_PAIRS}. Choose some with contrast=."
            )
        return replace(self, design=design, contrasts=tuple(contrasts))

    def plan(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """Make a family of each contrast."""
        for group, reference, weights, _ in self.contrasts:
            yield self._compare(cells, rows, weights[None], {"group": group, "reference": reference})

    def plan_jointly(self, cells: Cells, rows: Indices, parts: Sequence[Comparison]) -> Comparison:
        """Test all the contrasts at once."""
        return self._compare(cells, rows, np.stack([contrast.weights for contrast in self.contrasts]), None)

    @property
    def _design(self) -> DesignMatrix:
        assert self.design is not None
        return self.design

    def _resolve(self, design: DesignMatrix) -> list[Contrast]:
        if self.contrast is not None:
            return read_contrasts(self.contrast, design, self.key)
        columns, has_intercept = design.columns_with(self.key), "Intercept" in design.spec.column_names
        are_labels = design.levels(self.key) is not None
        if self.groups is not None and are_labels and not (self.tests_all_terms and has_intercept):
            return of_groups(self.groups, design)
        if self.tests_all_terms:
            return of_coefficients(columns, design)
        others = {column for name in design.table.columns if name != self.key for column in design.columns_with(name)}
        columns = [column for column in columns if column not in others] or columns
        if len(columns) > 1:
            raise ValueError(
                f"design= gives {self.key!r} {len(columns)} coefficients, so it has no one slope. Test them all "
                f"with joint=True, or two of its values with contrast=[{self.key!r}, tested, reference]."
            )
        return of_coefficients(columns, design) if others >= set(columns) else of_slope(columns[0], self.key, design)

    def _compare(self, cells: Cells, rows: Indices, weights: Floats, labels: dict[str, str] | None) -> Comparison:
        design = self._design
        if not weights.any(axis=1).all():
            raise ValueError(f"That contrast is always 0 under design={self.variables.text!r}. Is a term missing?")
        factor, absorbed = design.largest_factor(weights.any(axis=0))
        hypothesis = LinearHypothesis.of_weights(
            np.delete(design.matrix, absorbed, 1), np.delete(weights, absorbed, 1), factor
        )
        settings = [
            {"level": label_name(row[self.key]), "setting": " | ".join(map(label_name, row.values()))}
            for row in design.table.to_dict("records")
        ]
        return compare_settings(cells, rows, design.setting[rows], settings, hypothesis, labels)
