"""The question of any difference at all: one test of each gene over all comparisons of another question."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, Mask
from variode._design.question import Answer, Comparison, Question, Wrapper
from variode._design.samples import Cells
from variode._input.study import Study
from variode._kinds import Kind
from variode._spatial.combine.pvalues import among_groups, simes
from variode._spatial.scores import Scores
from variode._trees import map_arrays, stack

_MERGED = ("group", "reference", "condition", "reference_condition")


class Merged(NamedTuple):
    """Comparisons that make one test: what to report them as, those that were tested, and their scores (C, G)."""

    comparison: Comparison
    members: list[Comparison]
    scores: Scores | None


@dataclass(frozen=True)
class Joint(Wrapper):
    """All the comparisons of `parts` in a stratum, reported under the group `name`."""

    name: str

    kind = Kind.JOINT

    @property
    def params(self) -> dict[str, Any]:
        """Those of the parts."""
        return self.parts.params | {"joint": True, "merged_test": self.parts.kind.value}

    def settle(self, study: Study, used: Mask) -> Question:
        """Settle the parts."""
        return replace(self, parts=self.parts.settle(study, used))

    def plan(self, cells: Cells, rows: Indices) -> Iterable[Comparison]:
        """Plan the parts and, if they have one, their F test."""
        parts = list(self.parts.plan(cells, rows))
        if len(parts) == 1 or all(part.problem for part in parts):
            return parts
        whole = self.parts.plan_jointly(cells, rows, parts)
        return parts if whole is None or whole.problem else [*parts, whole]

    def conclude(self, answer: Answer) -> Answer:
        """Merge the p-values, and name the comparison that has the smallest, with its effect."""
        pairs = list(zip(answer.comparisons, answer.scores, strict=True))
        wholes = {part.labels.get("within"): (part, scores) for part, scores in pairs if _is_joint(part)}
        parts = [(part, scores) for part, scores in pairs if not _is_joint(part)]
        answer = Answer([part for part, _ in parts], [scores for _, scores in parts])
        names = list(dict.fromkeys(map(self._name, answer.comparisons)))
        comparisons, tests = [], []
        for comparison, members, scores in merge(answer, _MERGED):
            whole, f_test = wholes.get(comparison.labels.get("within"), (comparison, None))
            labels = {"group": self.name, "reference": ""} | whole.labels
            comparisons.append(replace(whole, labels=labels, sizes=(max(sum(whole.sizes), *comparison.sizes), 0)))
            tests.append(None if scores is None else self._merged(members, scores, f_test, names))
        return Answer(comparisons, tests, is_signed=False, has_sections=False, categories={"strongest": names})

    def _merged(self, members: list[Comparison], singles: Scores, f_test: Scores | None, names: list[str]) -> Scores:
        """Return the `f_test` if there is one, or else the merged `singles` (C, G), with the strongest of those."""
        scores, strongest = any_effect(singles)
        if f_test is not None:
            scores = scores._replace(z=f_test.z, dof=f_test.dof)
        elif self.parts.kind == Kind.REST and all(part.plan is None for part in members):
            shares = np.array([part.sizes[0] / sum(part.sizes) for part in members])
            scores = scores._replace(z=among_groups(_known(singles), shares))
        effect = {f"strongest_{name}": estimate.value for name, estimate in list(scores.estimates.items())[:1]}
        codes = np.array([names.index(self._name(member)) for member in members], dtype=np.float64)
        return described(scores, {"strongest": codes[strongest]} | effect)

    def _name(self, comparison: Comparison) -> str:
        labels = comparison.labels
        against = f" vs {labels['reference']}" if self.parts.kind == Kind.PAIR else ""
        return labels["group"] + against + (f" in {labels['condition']}" if "condition" in labels else "")


def merge(answer: Answer, dropped: Collection[str] = ()) -> Iterator[Merged]:
    """Gather the comparisons whose labels agree, but for the `dropped` ones."""
    gathered: dict[tuple[tuple[str, str], ...], list[tuple[Comparison, Scores | None]]] = {}
    for comparison, scores in zip(answer.comparisons, answer.scores, strict=True):
        labels = tuple(pair for pair in comparison.labels.items() if pair[0] not in dropped)
        gathered.setdefault(labels, []).append((comparison, scores))
    for labels, pairs in gathered.items():
        tested = [(comparison, scores) for comparison, scores in pairs if scores is not None]
        widest = max((comparison for comparison, _ in tested or pairs), key=lambda part: sum(part.sizes))
        yield Merged(
            replace(widest, labels=dict(labels), sizes=(sum(widest.sizes), 0)),
            [comparison for comparison, _ in tested],
            stack([scores for _, scores in tested]) if tested else None,
        )


def any_effect(scores: Scores) -> tuple[Scores, Indices]:
    """Return each gene's scores in its strongest comparison of (C, G), with the joint z, and that comparison."""
    z, strongest = simes(_known(scores))
    genes = np.arange(len(z))
    chosen = map_arrays(lambda values: values[strongest, genes], scores)
    z_nonspatial, _ = simes(scores.z_nonspatial)  # it orders the discoveries
    return chosen._replace(z=z, z_nonspatial=z_nonspatial, total=scores.total.max(axis=0)), strongest


def described(scores: Scores, details: dict[str, Floats]) -> Scores:
    """Drop the columns that describe only the strongest comparison, but for spillover, which can overturn the test."""
    summaries = {name: values for name, values in scores.summaries.items() if name == "mean_expression"}
    return scores._replace(estimates={}, summaries=summaries, details=details, z_uncorrected=None, leak=None)


def _is_joint(comparison: Comparison) -> bool:
    return comparison.plan is not None and comparison.plan.is_joint


def _known(scores: Scores) -> Floats:
    return np.where(scores.total > 0, scores.z, np.nan)
