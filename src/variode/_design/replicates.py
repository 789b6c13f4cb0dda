"""Which replicates a test observes, and whether they are paired."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, ratio, renumber, summing
from variode._spatial.combine.unit_regression import Layout
from variode._status import Status, UntestableError

FEWEST_REPLICATES = 2
ROUNDING = 1e-6  # what is left of a column, over its length, when others explain it

_NO_BASELINES = np.zeros(0, dtype=np.intp)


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
    """The observations of a test across replicates, and the name of its design. A pair is one replicate."""

    name: str
    layouts: list[Layout]
    n_replicates: int


def plan_mean(is_observed: NDArray[np.bool_]) -> Plan:
    """Plan the test of an effect that each of the observed units shows by itself."""
    observed = np.flatnonzero(is_observed)
    if len(observed) < FEWEST_REPLICATES:
        raise UntestableError(
            Status.FEW_REPLICATES,
            f"Too few replicates: the comparison can be made in {len(observed)}, and needs {FEWEST_REPLICATES}. "
            "Leave out replicate_key= for a claim about these sections alone.",
        )
    layout = Layout(picking(observed, len(is_observed)), np.ones((len(observed), 1)), _NO_BASELINES)
    return Plan("replicates", [layout], len(observed))


def plan_difference(units: Units, is_case: NDArray[np.bool_], is_control: NDArray[np.bool_]) -> Plan:
    """Plan the comparison of two sets of units: within replicates that are in both, and between the others."""
    cases, controls, n_units = np.flatnonzero(is_case), np.flatnonzero(is_control), len(is_case)
    paired, first, second = np.intersect1d(units.replicate[cases], units.replicate[controls], return_indices=True)
    layouts, alone = {}, is_case | is_control
    if len(paired) >= FEWEST_REPLICATES:
        mix = picking(cases[first], n_units) - picking(controls[second], n_units)
        layouts["paired"] = lay_out(units, mix, np.ones((len(paired), 1)))
        alone &= ~np.isin(units.replicate, paired)
    if min((alone & is_case).sum(), (alone & is_control).sum()) >= FEWEST_REPLICATES:
        layouts["unpaired"] = lay_out_between(units, np.flatnonzero(alone), is_case[alone, None] * 1.0)
    usable = {name: layout for name, layout in layouts.items() if layout.dof > 0}
    if not usable:
        raise UntestableError(
            Status.FEW_REPLICATES,
            f"Too few replicates: {len(cases)} against {len(controls)}. Conditions need {FEWEST_REPLICATES} replicates "
            f"a side or {FEWEST_REPLICATES} pairs, and one more for each per-sample covariate. Cells do not count.",
        )
    name = next(iter(usable)) if len(usable) == 1 else "partly paired"
    return Plan(name, list(usable.values()), sum(len(layout.design) for layout in usable.values()))


def collinear(source: str) -> UntestableError:
    """Return the error for a covariate that the comparison cannot be told apart from."""
    return UntestableError(
        Status.COLLINEAR,
        f"The covariate {source!r} is collinear with the comparison, so their effects cannot be told apart. "
        "Remove it from covariates=.",
    )


def picking(chosen: Indices, n_units: int) -> sp.csr_array:
    """Return the matrix that takes the `chosen` units as they are."""
    return sp.csr_array(summing(chosen, n_units).T)


def lay_out(
    units: Units, mix: sp.csr_array, tested: Floats, baselines: Indices = _NO_BASELINES, others: Floats | None = None
) -> Layout:
    """Lay out the test of the columns `tested`, beside the `others` and the covariates that add something."""
    others = tested[:, :0] if others is None else others
    nuisance = spanning(centred(others, baselines), others)
    rank = spanning(beyond(centred(tested, baselines), nuisance), tested).shape[1]
    for column, source in zip((mix @ units.covariates).T, units.sources, strict=True):
        added = spanning(beyond(centred(column[:, None], baselines), nuisance), column[:, None])
        wider = np.column_stack([nuisance, added])
        if spanning(beyond(centred(tested, baselines), wider), tested).shape[1] == rank:
            nuisance = wider
        elif len(tested) > nuisance.shape[1] + rank + len(np.unique(baselines)):
            raise collinear(source)
    return Layout(mix, np.column_stack([nuisance, tested]), baselines, tested.shape[1])


def lay_out_between(units: Units, chosen: Indices, tested: Floats, others: Floats | None = None) -> Layout:
    """Lay out a comparison of the `chosen` units, with a baseline for each slide if slides hold both sides."""
    mix, sections = picking(chosen, len(units.replicate)), units.section[chosen]
    if (sections >= 0).all() and len(np.unique(sections)) < len(sections):
        with suppress(UntestableError):
            layout = lay_out(units, mix, tested, renumber(sections)[1], others)
            if layout.dof > 0 and is_identified(layout):
                return layout
    return lay_out(units, mix, tested, np.zeros(len(chosen), dtype=np.intp), others)


def is_identified(layout: Layout) -> bool:
    """Whether the baselines and the other columns leave all of the hypothesis to be tested."""
    others, tested = np.split(layout.design, [-layout.n_tested], axis=1)
    return spanning(beyond(centred(tested, layout.baselines), others), tested).shape[1] == layout.n_tested


def centred(columns: Floats, baselines: Indices) -> Floats:
    """Subtract the mean of the rows that share a baseline."""
    if not len(baselines):
        return columns
    sizes = np.bincount(baselines)
    return columns - ratio(summing(baselines, len(sizes)) @ columns, sizes[:, None])[baselines]


def spanning(columns: Floats, before: Floats | None = None) -> Floats:
    """Return an orthonormal basis of the columns, less what is only rounding beside their length `before`."""
    scaled = ratio(columns, np.linalg.norm(columns if before is None else before, axis=0))
    basis, lengths, _ = np.linalg.svd(scaled[:, np.linalg.norm(scaled, axis=0) > ROUNDING], full_matrices=False)
    return basis[:, lengths > ROUNDING]


def beyond(columns: Floats, basis: Floats) -> Floats:
    """Return the part of the columns that an orthonormal `basis` does not explain."""
    return columns - basis @ (basis.T @ columns)
