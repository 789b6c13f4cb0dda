"""Comparisons in which whole samples differ, by their setting: their condition, or their row of a design matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from variode._arrays import Indices, renumber
from variode._design.contrasts import LinearHypothesis, plan_contrast
from variode._design.layouts import Units
from variode._design.question import Comparison
from variode._design.samples import Cells
from variode._status import UntestableError


def compare_settings(
    cells: Cells,
    rows: Indices,
    setting: Indices,
    settings: Sequence[dict[str, str]],
    hypothesis: LinearHypothesis,
    labels: dict[str, str] | None,
) -> Comparison:
    """Plan the test of a hypothesis with a row for each of the labelled `settings`.

    `setting` follows `rows`. Without `labels` for the comparison, it is a joint test.
    """
    keys, unit = np.unique(cells.study.replicates.codes[rows] * len(settings) + setting, return_inverse=True)
    by_unit = hypothesis.at(keys % len(settings))
    sides = np.sign(by_unit.weights()[:, 0])
    sizes = np.bincount(unit)
    comparison = Comparison(labels or {}, sizes=(int(sizes[sides > 0].sum()), int(sizes[sides < 0].sum())))
    try:
        plan = plan_contrast(cells.units(rows, unit), by_unit, is_joint=labels is None)
    except UntestableError as problem:
        return replace(comparison, problem=problem)
    described = [settings[key] for key in keys % len(settings)]
    return replace(comparison, family=cells.between(rows, unit, sides), plan=plan, units=described, is_contrast=True)


def plan_interaction(parts: Sequence[Comparison], cells: Cells, n_labels: int) -> Comparison | None:
    """Plan one test of whether the effects of one family's comparisons differ between any conditions.

    That is an analysis of variance of one group's effect, or else of all `n_labels` groups' with a baseline for each
    replicate, which takes up what their effects against the rest share. Other cases have no such test.
    """
    tested, conditions = [part for part in parts if part.plan], cells.study.conditions
    family = tested[0].family if tested else None
    if conditions is None or family is None or family.units is None or any(part.family != family for part in tested):
        return None
    indices = sorted({part.index for part in tested})
    units, firsts = cells.units_of(family), np.unique(family.units, return_index=True)[1]
    condition = renumber(conditions.codes[[family.samples[first].cells[0] for first in firsts]])[1]
    hypothesis = LinearHypothesis.of_equality(int(condition.max()) + 1).at(condition)
    is_unpaired = len(np.unique(units.replicate)) == len(condition)
    if len(indices) == 1 or n_labels == 2:
        indices = indices[:1]
    elif len(indices) == n_labels and is_unpaired:
        units, hypothesis = _by_group(units, hypothesis, n_labels)
    else:
        return None
    try:
        plan = plan_contrast(units, hypothesis, is_joint=True)
    except UntestableError:
        return None
    name = "unpaired" if is_unpaired else plan.name
    return replace(tested[0], labels={}, plan=replace(plan, name=name, stacked=indices))


def _by_group(units: Units, hypothesis: LinearHypothesis, n_groups: int) -> tuple[Units, LinearHypothesis]:
    """Repeat the units for each group, and test the products of groups and conditions."""
    groups, n_rows = np.eye(n_groups)[:, 1:], n_groups * len(units.replicate)
    shared = np.column_stack([np.ones(len(units.replicate)), units.covariates])
    others = np.column_stack([np.kron(groups, shared), np.tile(hypothesis.tested, (n_groups, 1))])
    repeated = Units(np.tile(units.replicate, n_groups), np.full(n_rows, -1), np.zeros((n_rows, 0)), [])
    tested = np.kron(groups, hypothesis.tested).astype(float)
    return repeated, LinearHypothesis(tested, others.astype(float), np.zeros(n_rows, dtype=np.intp))
