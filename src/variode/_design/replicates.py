"""Which replicates a test observes, and whether they are paired."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from variode._arrays import Floats, Indices
from variode._spatial.combine.replicates import Stratum
from variode._status import Status, UntestableError

FEWEST_REPLICATES = 2


@dataclass(frozen=True)
class Units:
    """One row per unit: the cells of one replicate in one condition.

    `section` is -1 for a unit that lies on several, and `covariates` has the per-sample ones, named by `sources`.
    """

    replicate: Indices
    section: Indices
    covariates: Floats
    sources: Sequence[str]


@dataclass(frozen=True)
class Plan:
    """The observations of a test across replicates, and the name of its design."""

    name: str
    strata: list[Stratum]

    @property
    def n_replicates(self) -> int:
        """A pair counts once."""
        return sum(len(stratum.design) for stratum in self.strata)


def plan_mean(is_observed: np.ndarray) -> Plan:
    """Plan the test of an effect that each of the observed units shows by itself."""
    if is_observed.sum() < FEWEST_REPLICATES:
        raise UntestableError(
            Status.FEW_REPLICATES,
            f"Too few replicates: the comparison can be made in {is_observed.sum()}, and needs {FEWEST_REPLICATES}. "
            "Leave out replicate_key= for a claim about these sections alone.",
        )
    return Plan("replicates", [Stratum(np.eye(len(is_observed))[is_observed], np.ones((is_observed.sum(), 1)))])


def plan_difference(units: Units, is_case: np.ndarray, is_control: np.ndarray) -> Plan:
    """Plan the comparison of two sets of units: within replicates that are in both, and between the others."""
    identity = np.eye(len(is_case))
    cases, controls = np.flatnonzero(is_case), np.flatnonzero(is_control)
    paired, first, second = np.intersect1d(units.replicate[cases], units.replicate[controls], return_indices=True)
    strata, alone = {}, is_case | is_control
    if len(paired) >= FEWEST_REPLICATES:
        mix = identity[cases[first]] - identity[controls[second]]
        strata["paired"] = Stratum(mix, _design(np.ones((len(mix), 1)), mix @ units.covariates, units.sources))
        alone &= ~np.isin(units.replicate, paired)
    if min((alone & is_case).sum(), (alone & is_control).sum()) >= FEWEST_REPLICATES:
        design = np.column_stack([is_case[alone], np.ones(alone.sum())])
        design = _design(design, units.covariates[alone], units.sources)
        strata["unpaired"] = Stratum(identity[alone], _with_slides(design, units.section[alone]))
    usable = {name: stratum for name, stratum in strata.items() if stratum.dof > 0}
    if not usable:
        raise UntestableError(
            Status.FEW_REPLICATES,
            f"Too few replicates: {len(cases)} against {len(controls)}. Conditions need {FEWEST_REPLICATES} replicates "
            f"a side or {FEWEST_REPLICATES} pairs, and one more for each per-sample covariate. Cells do not count.",
        )
    return Plan(next(iter(usable)) if len(usable) == 1 else "partly paired", list(usable.values()))


def collinear(source: str) -> UntestableError:
    """Return the error for a covariate that the comparison cannot be told apart from."""
    return UntestableError(
        Status.COLLINEAR,
        f"The covariate {source!r} is collinear with the comparison, so their effects cannot be told apart. "
        "Remove it from covariates=.",
    )


def _design(design: Floats, covariates: Floats, sources: Sequence[str]) -> Floats:
    """Append the covariates that add something, refusing one that explains the effect in column 0."""
    for column, source in zip(covariates.T, sources, strict=True):
        wider = np.column_stack([design, column])
        if _rank(wider) == wider.shape[1]:
            design = wider
        elif _rank(wider[:, 1:]) == design.shape[1] and len(design) > design.shape[1]:
            raise collinear(source)
    return design


def _with_slides(design: Floats, section: Indices) -> Floats:
    """Give each slide its own baseline, if slides hold several replicates and both conditions."""
    if (section >= 0).all():
        slides = np.unique(section)
        with suppress(UntestableError):
            wider = _design(design, (section[:, None] == slides) * 1.0, ["slide"] * len(slides))
            return wider if len(wider) > wider.shape[1] else design
    return design


def _rank(matrix: Floats) -> int:
    return int(np.linalg.matrix_rank(matrix, tol=1e-6))
