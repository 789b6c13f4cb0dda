"""From a linear hypothesis about units to independent observations, however often each replicate was measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from variode._arrays import Floats, Indices, centred, ratio, renumber, summing
from variode._design.layouts import ROUNDING, Units, beyond, lay_out, lay_out_between, picking, spanning
from variode._design.replicates import FEWEST_REPLICATES, Plan, plan_of
from variode._spatial.combine.unit_regression import Layout
from variode._status import Status, UntestableError


@dataclass(frozen=True)
class LinearHypothesis:
    """That the columns `tested` add nothing to the `others` and a baseline for each level of `factor`."""

    tested: Floats
    others: Floats
    factor: Indices

    @classmethod
    def of_weights(cls, design: Floats, weights: Floats, factor: Indices) -> Self:
        """Say that each row of `weights` sums the coefficients to 0. With one row, that sum is what is estimated."""
        is_involved = weights.any(axis=0)
        involved, weights = design[:, is_involved], weights[:, is_involved]
        _, lengths, axes = np.linalg.svd(weights)
        rank = np.count_nonzero(lengths > ROUNDING * lengths[0])
        free = involved @ axes[rank:].T
        free[np.abs(free) < ROUNDING**2 * np.abs(involved).max()] = 0
        tested = involved @ (np.linalg.pinv(weights) if len(weights) == 1 else axes[:rank].T)
        return cls(tested, np.column_stack([design[:, ~is_involved], free]), factor)

    @classmethod
    def of_equality(cls, n_levels: int) -> Self:
        """Say that levels, one in each row, are all alike."""
        return cls(np.eye(n_levels)[:, 1:], np.zeros((n_levels, 0)), np.zeros(n_levels, dtype=np.intp))

    def at(self, rows: Indices) -> "LinearHypothesis":
        """Take rows."""
        return LinearHypothesis(self.tested[rows], self.others[rows], renumber(self.factor[rows])[1])

    def with_baselines(self, baselines: Indices) -> "LinearHypothesis":
        """Give these rows baselines too. The factor's levels become columns, where they differ inside a baseline."""
        levels = picking(self.factor, self.factor.max() + 1)
        together = summing(baselines, baselines.max() + 1) @ levels
        needed = np.unique(together[np.flatnonzero(np.diff(together.indptr) > 1)].indices)
        return LinearHypothesis(self.tested, np.column_stack([self.others, levels[:, needed].toarray()]), baselines)

    def weights(self) -> Floats:
        """Return what the others and the baselines leave of the tested columns: the rows' weights in the test."""
        residual = beyond(centred(self.tested, self.factor), spanning(centred(self.others, self.factor), self.others))
        return np.where(np.abs(residual) > ROUNDING * np.abs(self.tested).max(axis=0), residual, 0)


def plan_contrast(units: Units, hypothesis: LinearHypothesis, *, is_joint: bool = False) -> Plan:
    """Plan the test of a hypothesis with a row for each unit.

    The part that can be estimated within replicates is tested there, and the rest between them.
    """
    if not hypothesis.weights().any():
        raise UntestableError(
            Status.COLLINEAR,
            "These samples cannot tell the contrast from the intercept and the other terms of design=. Check that it "
            "is a difference, that its conditions all have samples, and that no other column determines it. Patients "
            "belong in replicate_key=, and need no term.",
        )
    replicate = renumber(units.replicate)[1]
    n_units, inside = np.bincount(replicate), hypothesis.with_baselines(replicate).weights()
    paired = np.flatnonzero(np.bincount(replicate, inside.any(axis=1)))
    layouts: dict[str, Layout] = {}
    if len(paired) >= FEWEST_REPLICATES:
        is_paired = np.isin(replicate, paired)
        if hypothesis.tested.shape[1] == 1:
            within = _summarised(units, hypothesis, np.arange(len(replicate)), inside[:, 0])
        else:
            within, hypothesis, is_complete = _repeated(units, hypothesis, np.flatnonzero(is_paired), inside)
            is_paired &= is_complete
        layouts["paired"] = within
    else:
        is_paired = np.zeros(len(replicate), dtype=bool)

    rest = np.flatnonzero(~is_paired)
    if len(rest) and (weights := (between := hypothesis.at(rest)).weights()).any():
        if n_units[replicate[rest]].max() == 1:
            layouts["unpaired"] = lay_out_between(units, rest, between.tested, between.others, between.factor)
        else:
            by_unit = weights[:, 0] if weights.shape[1] == 1 else np.ones(len(rest))
            layouts["unpaired"] = _summarised(units, between, rest, by_unit)
    too_few = (
        f"Too few replicates: {len(n_units)} leave nothing to judge the contrast by. It takes more of them than "
        "design= has coefficients. Cells do not count."
    )
    return plan_of(units, layouts, too_few, is_joint=is_joint)


def _summarised(units: Units, hypothesis: LinearHypothesis, chosen: Indices, weights: Floats) -> Layout:
    """Make one observation of each replicate: its units' weighted sum. Its units are not independent."""
    used = np.flatnonzero(weights)
    replicate, weights = renumber(units.replicate[chosen[used]])[1], weights[used]
    lengths = np.sqrt(np.bincount(replicate, weights**2))
    sums = summing(replicate, len(lengths), weights / lengths[replicate])
    levels = sums @ picking(hypothesis.factor[used], hypothesis.factor.max() + 1)
    is_left = abs(levels).max(axis=0).toarray() > ROUNDING
    others = sums @ hypothesis.others[used]
    others *= np.abs(others) > ROUNDING * np.abs(hypothesis.others).max(axis=0)
    others = np.column_stack([others, levels[:, np.flatnonzero(is_left)].toarray()])
    return lay_out(
        units, sums @ picking(chosen[used], len(units.replicate)), sums @ hypothesis.tested[used], others=others
    )


def _repeated(
    units: Units, hypothesis: LinearHypothesis, chosen: Indices, inside: Floats
) -> tuple[Layout, LinearHypothesis, bool]:
    """Give each replicate a baseline. Also return what to test between replicates, and whether none is left."""
    scales = np.linalg.norm(hypothesis.tested, axis=0)
    _, lengths, axes = np.linalg.svd(ratio(inside, scales), full_matrices=False)
    is_seen, axes = lengths > ROUNDING, ratio(axes, scales)
    within = hypothesis.at(chosen).with_baselines(renumber(units.replicate[chosen])[1])
    mix = picking(chosen, len(units.replicate))
    layout = lay_out(units, mix, within.tested @ axes[is_seen].T, within.factor, within.others)
    if is_seen.all():
        return layout, hypothesis, True
    others = np.column_stack([hypothesis.others, hypothesis.tested @ axes[is_seen].T])
    return layout, LinearHypothesis(hypothesis.tested @ axes[~is_seen].T, others, hypothesis.factor), False
