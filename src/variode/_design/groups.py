"""The question of a difference between groups: inside each sample, or between samples if they are conditions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from variode._arrays import Indices, Mask, n_distinct, renumber
from variode._design.conditions import compare_settings, plan_interaction
from variode._design.contrasts import LinearHypothesis
from variode._design.plan import within_samples
from variode._design.question import Comparison, Question
from variode._design.replicates import plan_difference
from variode._design.samples import Cells, few_cells
from variode._input.question import REST, Groups
from variode._input.recognition.confined import confined_labels, explain_confined
from variode._input.study import Study
from variode._kinds import Kind
from variode._notes import note
from variode._spatial.sample import Hypothesis
from variode._status import Status, UntestableError


@dataclass(frozen=True)
class GroupsDiffer(Question):
    """Groups that share their samples, such as domains or cell types."""

    groups: Groups

    @property
    def codes(self) -> Indices:
        """Each cell's label."""
        return self.groups.labels.codes

    @property
    def predictor(self) -> Groups:
        """The labels."""
        return self.groups

    @property
    def kind(self) -> Kind:
        """Against the rest, or against named labels."""
        return self.groups.kind

    @property
    def n_comparisons(self) -> int:
        """One for each pair."""
        return len(self.groups.pairs)

    @property
    def params(self) -> dict[str, Any]:
        """What scanpy's plots look for."""
        references = {self._names(*pair)["reference"] for pair in self.groups.pairs}
        return {"groupby": self.groups.key, "reference": references.pop() if len(references) == 1 else "pairwise"}

    def settle(self, study: Study, used: Mask) -> Question:
        """Compare conditions instead, if the labels are a property of whole samples, such as disease."""
        if not study.has_sections:
            return self
        samples = study.samples.codes[used]
        if n_distinct(samples * len(self.groups.labels.names) + self.codes[used]) > n_distinct(samples):
            return self
        if study.conditions is not None:
            raise ValueError(
                f"groupby={self.groups.key!r} is constant within samples, so it has no effect inside them for "
                "condition_key= to compare. Put the domains in groupby=, or leave out condition_key=."
            )
        return ConditionsDiffer(self.groups.name_the_rest(np.flatnonzero(np.bincount(self.codes[used])).tolist()))

    def relabelled(self, codes: Indices) -> Question:
        """Keep the names and the pairs."""
        return replace(self, groups=replace(self.groups, labels=replace(self.groups.labels, codes=codes)))

    def plan(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """List the comparisons, leaving untested those of a label that is specific to one patient."""
        confined = confined_labels(self.groups.labels, cells.study, rows)
        problem = UntestableError(Status.FEW_REPLICATES, explain_confined(confined, cells.study))
        for comparison in self._comparisons(cells, rows):
            group, reference = comparison.labels["group"], comparison.labels["reference"]
            if group in confined or (reference in confined and self.kind == Kind.PAIR):
                note(str(problem))
                n_cells = int(np.sum(self.codes[rows] == self.groups.labels.names.index(group)))
                yield Comparison(comparison.labels, problem=problem, sizes=(n_cells, comparison.sizes[1]))
            else:
                yield comparison

    def _comparisons(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """Make one family of all comparisons with the rest, or else one of each pair, on its own cells."""
        pairs = self.groups.pairs
        if pairs[0][1] == REST:
            is_group = np.array([[group] for group, _ in pairs]) == np.arange(len(self.groups.labels.names))
            build = partial(cells.family, rows, self.codes[rows], Hypothesis.of_groups(is_group))
            yield from within_samples(build, [self._names(*pair) for pair in pairs], cells)
            return
        for pair in pairs:
            part, in_group = self._pair_rows(rows, *pair)
            build = partial(
                cells.family, part, in_group.astype(np.intp), Hypothesis.of_groups(np.array([[False, True]]))
            )
            yield from within_samples(build, [self._names(*pair)], cells)

    def plan_jointly(self, cells: Cells, rows: Indices, parts: Sequence[Comparison]) -> Comparison | None:
        """With conditions, test the interaction as a whole."""
        return plan_interaction(parts, cells, len(np.unique(self.codes[rows])))

    def _names(self, group: int, reference: tuple[int, ...]) -> dict[str, str]:
        return dict(zip(("group", "reference"), self.groups.names_of(group, reference), strict=True))

    def _pair_rows(self, rows: Indices, group: int, reference: tuple[int, ...]) -> tuple[Indices, Mask]:
        """Return the rows that one comparison uses, and which of them are in the group."""
        codes = self.codes[rows]
        is_used = np.ones(len(rows), dtype=bool) if reference == REST else np.isin(codes, [group, *reference])
        return rows[is_used], codes[is_used] == group


class ConditionsDiffer(GroupsDiffer):
    """Groups of whole samples. Replicates are the observations."""

    needs_coordinates = False  # the field is part of how replicates differ

    def plan(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """Make a family of each pair."""
        for pair in self.groups.pairs:
            part, is_case = self._pair_rows(rows, *pair)
            comparison = Comparison(self._names(*pair), sizes=(int(is_case.sum()), int((~is_case).sum())))
            try:
                if not len(part):
                    raise few_cells()
                keys, unit = renumber(2 * cells.study.replicates.codes[part] + is_case)
                cases = keys % 2 == 1
                plan = plan_difference(cells.units(part, unit), cases, ~cases)
                units = [{"level": comparison.labels["group" if case else "reference"]} for case in cases]
                yield replace(comparison, family=cells.between(part, unit, 2.0 * cases - 1), plan=plan, units=units)
            except UntestableError as problem:
                yield replace(comparison, problem=problem)

    def plan_jointly(self, cells: Cells, rows: Indices, parts: Sequence[Comparison]) -> Comparison:
        """Test that all sides of the pairs are alike. Labels that no pair tells apart count as one."""
        labels, pairs = np.arange(len(self.groups.labels.names)), self.groups.pairs
        sides = [(group,) for group, _ in pairs] + [reference or labels for _, reference in pairs]
        is_on = np.array([np.isin(labels, side) for side in sides]).T
        rows = rows[is_on.any(axis=1)[self.codes[rows]]]
        _, setting = renumber(np.unique(is_on, axis=0, return_inverse=True)[1][self.codes[rows]])
        n_settings = int(setting.max()) + 1
        return compare_settings(cells, rows, setting, [{}] * n_settings, LinearHypothesis.of_equality(n_settings), None)
