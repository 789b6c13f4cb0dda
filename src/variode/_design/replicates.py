"""Which replicates a test observes, and whether they are paired."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from variode._arrays import Mask
from variode._design.layouts import Units, lay_out, lay_out_between, picking
from variode._spatial.combine.unit_regression import Layout
from variode._status import Status, UntestableError

FEWEST_REPLICATES = 2  # one has no scatter to measure


@dataclass(frozen=True)
class Plan:
    """The observations of a test across replicates, and the name of its design.

    A joint test has no sign. If it has `stacked` comparisons of its family, its units are those of each in turn.
    """

    name: str
    layouts: list[Layout]
    n_replicates: int
    is_joint: bool = False
    stacked: Sequence[int] = ()

    @property
    def is_difference(self) -> bool:
        """Whether units are set against each other, rather than their mean against 0."""
        return self.layouts[0].is_difference


def plan_mean(is_observed: Mask) -> Plan:
    """Plan the test of an effect that each of the observed units shows by itself."""
    observed = np.flatnonzero(is_observed)
    if len(observed) < FEWEST_REPLICATES:
        raise UntestableError(
            Status.FEW_REPLICATES,
            f"Too few replicates: the comparison can be made in {len(observed)}, and needs {FEWEST_REPLICATES}. "
            "Leave out replicate_key= for a claim about these sections alone.",
        )
    layout = Layout(picking(observed, len(is_observed)), np.ones((len(observed), 1)), np.zeros(0, dtype=np.intp))
    return Plan("replicates", [layout], len(observed))


def plan_difference(units: Units, is_case: Mask, is_control: Mask) -> Plan:
    """Plan the comparison of two sets of units: within replicates that are in both, and between the others."""
    cases, controls, n_units = np.flatnonzero(is_case), np.flatnonzero(is_control), len(is_case)
    paired, first, second = np.intersect1d(units.replicate[cases], units.replicate[controls], return_indices=True)
    layouts, alone = {}, is_case | is_control
    if len(paired) >= FEWEST_REPLICATES:
        mix = picking(cases[first], n_units) - picking(controls[second], n_units)
        layouts["paired"] = lay_out(units, mix, np.ones((len(paired), 1)))
        alone &= ~np.isin(units.replicate, paired)
    if min((alone & is_case).sum(), (alone & is_control).sum()) >= FEWEST_REPLICATES:
        layouts["unpaired"] = lay_out_between(units, np.flatnonzero(alone), is_case[alone, None].astype(float))
    too_few = (
        f"Too few replicates: {len(cases)} against {len(controls)}. Conditions need {FEWEST_REPLICATES} replicates "
        f"a side or {FEWEST_REPLICATES} pairs, and one more for each per-sample covariate. Cells do not count."
    )
    return plan_of(units, layouts, too_few)


def plan_of(units: Units, layouts: dict[str, Layout], too_few: str, *, is_joint: bool = False) -> Plan:
    """Keep the named layouts that have residuals to judge by; if none has, raise the message `too_few`."""
    usable = {name: layout for name, layout in layouts.items() if layout.dof > 0 and layout.n_tested}
    if not usable:
        raise UntestableError(Status.FEW_REPLICATES, too_few)
    observed = np.concatenate([layout.mix.indices for layout in usable.values()])
    name = next(iter(usable)) if len(usable) == 1 else "partly paired"
    return Plan(name, list(usable.values()), len(np.unique(units.replicate[observed])), is_joint)
