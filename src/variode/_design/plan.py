"""From a question and a study to the list of comparisons."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from variode._arrays import Mask, n_distinct, renumber
from variode._design.question import Comparison, Question
from variode._design.replicates import plan_difference, plan_mean
from variode._design.samples import FEWEST_CELLS, Cells, few_cells
from variode._input.study import Study
from variode._spatial.sample import Family
from variode._status import UntestableError

MAX_COMPARISONS = 5000  # each may need a set-up of its own, of some 20 ms
MAX_TESTS = 8_000_000  # they take about 3.7 GB at the peak, and up to two minutes if each comparison is a pair
MAX_SECTION_EFFECTS = 100_000_000  # three numbers each: 2.4 GB
MAX_UNIT_LEVELS = 100_000_000  # of one comparison of conditions, which holds about 100 bytes for each


def check_size(n_comparisons: int, study: Study, n_genes: int) -> None:
    """Refuse at once a request whose results could not be held. `n_comparisons` counts those of one stratum."""
    n_comparisons *= len(study.strata.names) if study.strata else 1
    n_comparisons *= len(study.conditions.names) - 1 if study.conditions else 1
    if n_comparisons > MAX_COMPARISONS or n_comparisons * n_genes > MAX_TESTS:
        raise ValueError(
            f"That is {n_comparisons:,} comparisons of {n_genes:,} genes; the limits are {MAX_COMPARISONS:,} "
            f"comparisons and {MAX_TESTS:,} tests. Choose fewer with groups=, coarser strata in within=, or keep "
            "fewer genes."
        )


def check_section_effects(n_comparisons: int, study: Study, used: Mask, n_genes: int) -> None:
    """Refuse a test inside samples whose effects per section could not be held."""
    strata = 0 if study.strata is None else study.strata.codes[used]
    n_samples = n_distinct(strata * len(study.samples.names) + study.samples.codes[used])
    if (n_effects := n_comparisons * n_samples * n_genes) > MAX_SECTION_EFFECTS:
        raise ValueError(
            f"That is {n_effects:,} effects per section (genes times comparisons times sections); the limit is "
            f"{MAX_SECTION_EFFECTS:,}. Choose fewer comparisons with groups=, or fewer genes with mask_var=."
        )


def check_unit_levels(study: Study, used: Mask, n_genes: int) -> None:
    """Refuse a test of conditions whose samples' levels could not be held."""
    n_samples = n_distinct(study.samples.codes[used])
    if n_samples * n_genes > MAX_UNIT_LEVELS:
        raise ValueError(
            f"That is {n_samples:,} samples of {n_genes:,} genes; the limit is {MAX_UNIT_LEVELS:,} samples times "
            "genes. Choose fewer genes with mask_var=."
        )


def plan_comparisons(question: Question, cells: Cells, used: Mask) -> list[Comparison]:
    """List the comparisons of every stratum. If none of them can be made, that is an error."""
    comparisons = []
    for stratum, rows in cells.study.by_stratum(np.flatnonzero(used)).items():
        within = {} if stratum is None else {"within": stratum}
        comparisons += [replace(found, labels=found.labels | within) for found in question.plan(cells, rows)]
    if all(comparison.problem for comparison in comparisons):
        raise ValueError(str(comparisons[0].problem))
    return comparisons


def within_samples(build: Callable[[], Family], names: list[dict[str, str]], cells: Cells) -> Iterator[Comparison]:
    """List the comparisons of the family that `build` makes: one for each of `names`, and each condition."""
    study, contrasts = cells.study, _condition_contrasts(cells.study)
    try:
        family = build()
    except UntestableError as problem:
        yield from (Comparison(labels | more, problem=problem) for labels in names for _, more in contrasts)
        return
    first_rows = np.array([sample.cells[0] for sample in family.samples])
    if study.conditions is not None:
        n_conditions = len(study.conditions.names)
        keys, units = renumber(study.replicates.codes[first_rows] * n_conditions + study.conditions.codes[first_rows])
        condition, family = keys % n_conditions, replace(family, units=units)
        described = cells.units_of(family)
    elif study.has_replicates:
        family = replace(family, units=renumber(study.replicates.codes[first_rows])[1])

    sizes = np.stack([sample.side_sizes() for sample in family.samples])
    for index, labels in enumerate(names):
        n_reference, n_group = sizes[:, index].sum(axis=0).astype(int).tolist()
        for code, more in contrasts:
            comparison = Comparison(labels | more, sizes=(n_group, n_reference))
            try:
                if min(comparison.sizes) < FEWEST_CELLS:
                    raise few_cells()
                if family.units is not None:
                    seen = np.bincount(family.units, sizes[:, index].sum(axis=1)) > 0
                    plan = (
                        plan_difference(described, seen & (condition == code), seen & (condition == study.baseline))
                        if more
                        else plan_mean(seen)
                    )
                    comparison = replace(comparison, plan=plan)
                yield replace(comparison, family=family, index=index)
            except UntestableError as problem:
                yield replace(comparison, problem=problem)


def _condition_contrasts(study: Study) -> list[tuple[int, dict[str, str]]]:
    """Return the code and the labels of each condition that is set against the baseline, or one blank."""
    if study.conditions is None:
        return [(-1, {})]
    names = study.conditions.names
    others = (code for code in range(len(names)) if code != study.baseline)
    return [(code, {"condition": names[code], "reference_condition": names[study.baseline]}) for code in others]
