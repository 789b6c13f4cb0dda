"""From a question and a study to the list of tests to run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from variode._arrays import Indices, renumber, split
from variode._design.replicates import Plan, plan_difference, plan_mean
from variode._design.samples import FEWEST_CELLS, Cells, few_cells
from variode._input.question import REST, Groups, Trend
from variode._input.study import Study
from variode._spatial.family import Family
from variode._spatial.sample import Sample
from variode._status import UntestableError

MAX_COMPARISONS = 5000
MAX_TESTS = 20_000_000  # about 3.5 GB of results


@dataclass(frozen=True)
class Run:
    """One comparison, named by `labels`: number `comparison` of its `family`, or else the `problem` with it.

    `plan` is set where replicates are the observations.
    """

    labels: dict[str, str]
    family: Family | None = None
    comparison: int = 0
    plan: Plan | None = None
    problem: UntestableError | None = None
    sizes: tuple[int, int] = field(default=(0, 0))

    @property
    def samples(self) -> list[Sample]:
        """The samples that make this comparison by themselves."""
        return [sample for sample in self.family.samples if self.comparison in sample.tested] if self.family else []


def check_size(n_runs: int, study: Study, n_genes: int) -> None:
    """Refuse at once a request whose results could not be held. `n_runs` counts the comparisons in one stratum."""
    n_runs *= len(study.strata.names) if study.strata else 1
    n_runs *= len(study.conditions.names) - 1 if study.conditions else 1
    if n_runs > MAX_COMPARISONS or n_runs * n_genes > MAX_TESTS:
        raise ValueError(
            f"That is {n_runs:,} comparisons of {n_genes:,} genes; the limits are {MAX_COMPARISONS:,} comparisons and "
            f"{MAX_TESTS:,} tests. Choose fewer with groups=, coarser strata in within=, or keep fewer genes."
        )


def compares_conditions(question: Groups | Trend, study: Study, used: np.ndarray) -> bool:
    """Whether the labels are a property of whole samples, such as disease."""
    if isinstance(question, Trend) or not study.has_sections:
        return False
    samples = study.samples.codes[used]
    combinations = np.bincount(samples * len(question.labels.names) + question.labels.codes[used])
    if np.count_nonzero(combinations) > np.count_nonzero(np.bincount(samples)):
        return False
    if study.conditions is not None:
        raise ValueError(
            f"groupby={question.key!r} is constant within samples, so it has no effect inside them for condition_key= "
            "to compare. Put the domains in groupby=, or leave out condition_key=."
        )
    return True


def plan_runs(question: Groups | Trend, cells: Cells, used: np.ndarray, *, between_samples: bool) -> list[Run]:
    """List the comparisons. If none of them can be made, that is an error."""
    runs = []
    for stratum, part in cells.study.by_stratum(np.flatnonzero(used)).items():
        within = {} if stratum is None else {"within": stratum}
        if isinstance(question, Trend):
            found = _trend_runs(question, cells, part)
        else:
            found = (_condition_runs if between_samples else _group_runs)(question, cells, part)
        runs += [replace(run, labels=run.labels | within) for run in found]

    if all(run.problem for run in runs):
        raise ValueError(str(runs[0].problem))
    return runs


def _names(question: Groups, group: int, reference: int) -> dict[str, str]:
    names = question.labels.names
    return {"group": names[group], "reference": "rest" if reference == REST else names[reference]}


def _pair_rows(question: Groups, rows: Indices, group: int, reference: int) -> tuple[Indices, np.ndarray]:
    """Return the rows that one comparison uses, and which of them are in the group."""
    codes = question.labels.codes[rows]
    is_used = np.ones(len(rows), dtype=bool) if reference == REST else (codes == group) | (codes == reference)
    return rows[is_used], codes[is_used] == group


def _group_runs(question: Groups, cells: Cells, rows: Indices) -> Iterator[Run]:
    if question.pairs[0][1] == REST:
        groups = np.array([group for group, _ in question.pairs])
        families = [(rows, question.labels.codes[rows], groups, question.pairs)]
    else:
        pairs = ((*_pair_rows(question, rows, *pair), pair) for pair in question.pairs)
        families = [(part, is_group.astype(np.intp), np.array([1]), [pair]) for part, is_group, pair in pairs]
    for part, labels, groups, members in families:
        names = [_names(question, *pair) for pair in members]
        try:
            family = Family(cells.group_samples(part, labels, groups))
        except UntestableError as problem:
            yield from _failed(names, cells.study, problem)
        else:
            yield from _family_runs(family, names, cells)


def _trend_runs(question: Trend, cells: Cells, rows: Indices) -> Iterator[Run]:
    names, values = [{"group": question.key, "reference": "trend"}], question.values[rows]
    scale = float(2 * values.std()) or 1.0  # as between two equal groups
    try:
        family = Family(cells.trend_samples(rows, (values - values.mean()) / scale), scale=scale)
    except UntestableError as problem:
        if np.ptp(values) > 0 and all(np.ptp(values[part]) == 0 for part in split(cells.study.samples.codes[rows])):
            problem = UntestableError(
                problem.status,
                f"along={question.key!r} is constant within each section, and trends are estimated within sections. "
                "Cut it into conditions and pass those as groupby= of vd.tl.spatial_de.",
            )
        yield from _failed(names, cells.study, problem)
    else:
        yield from _family_runs(family, names, cells)


def _condition_runs(question: Groups, cells: Cells, rows: Indices) -> Iterator[Run]:
    for pair in question.pairs:
        part, is_case = _pair_rows(question, rows, *pair)
        run = Run(_names(question, *pair), sizes=(int(is_case.sum()), int((~is_case).sum())))
        try:
            if not len(part):
                raise few_cells()
            family, units, cases = cells.conditions(part, is_case)
            yield replace(run, family=family, plan=plan_difference(units, cases, ~cases))
        except UntestableError as problem:
            yield replace(run, problem=problem)


def _condition_contrasts(study: Study) -> list[tuple[int, dict[str, str]]]:
    """Return the code and the labels of each condition that is set against the baseline, or one blank."""
    if study.conditions is None:
        return [(-1, {})]
    names = study.conditions.names
    others = (code for code in range(len(names)) if code != study.baseline)
    return [(code, {"condition": names[code], "reference_condition": names[study.baseline]}) for code in others]


def _failed(names: list[dict[str, str]], study: Study, problem: UntestableError) -> Iterator[Run]:
    return (Run(labels | more, problem=problem) for labels in names for _, more in _condition_contrasts(study))


def _family_runs(family: Family, names: list[dict[str, str]], cells: Cells) -> Iterator[Run]:
    study, first_rows = cells.study, np.array([sample.cells[0] for sample in family.samples])
    if study.conditions is not None:
        n_conditions = len(study.conditions.names)
        keys, units = renumber(study.replicates.codes[first_rows] * n_conditions + study.conditions.codes[first_rows])
        condition, family = keys % n_conditions, replace(family, units=units)
        lengths = [len(sample.cells) for sample in family.samples]
        described = cells.units(np.concatenate([sample.cells for sample in family.samples]), units.repeat(lengths))
    elif study.has_replicates:
        family = replace(family, units=renumber(study.replicates.codes[first_rows])[1])

    sizes = np.stack([sample.side_sizes() for sample in family.samples])
    for comparison, labels in enumerate(names):
        n_reference, n_group = sizes[:, comparison].sum(axis=0).astype(int).tolist()
        for code, more in _condition_contrasts(study):
            run = Run(labels | more, sizes=(n_group, n_reference))
            try:
                if min(run.sizes) < FEWEST_CELLS:
                    raise few_cells()
                if family.units is not None:
                    seen = np.bincount(family.units, sizes[:, comparison].sum(axis=1)) > 0
                    if more:
                        plan = plan_difference(
                            described, seen & (condition == code), seen & (condition == study.baseline)
                        )
                    run = replace(run, plan=plan if more else plan_mean(seen))
                yield replace(run, family=family, comparison=comparison)
            except UntestableError as problem:
                yield replace(run, problem=problem)
