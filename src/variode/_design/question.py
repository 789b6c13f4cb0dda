"""What a question must offer to be answered. A new question is one new file that follows this protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple

from variode._arrays import Floats, Indices, Mask
from variode._design.replicates import Plan
from variode._design.samples import Cells
from variode._input.question import Columns, Groups, Trend
from variode._input.study import Study
from variode._kinds import Kind
from variode._spatial.combine.curves import Curve
from variode._spatial.sample import Family, Sample
from variode._spatial.scores import FamilyScores, Scores
from variode._status import Status, UntestableError


@dataclass(frozen=True)
class Comparison:
    """One test of every gene, named by `labels`: number `index` of its `family`, or else the `problem` with it.

    `plan` is set where replicates are the observations. `sizes` counts the cells of the group and of the reference.
    Between samples, `units` labels each unit's condition, and `is_contrast` marks a test that need not have two sides.
    A trend has the `usual_range` of its predictor.
    """

    labels: dict[str, str]
    family: Family | None = None
    index: int = 0
    plan: Plan | None = None
    problem: UntestableError | None = None
    sizes: tuple[int, int] = (0, 0)
    units: Sequence[dict[str, str]] = ()
    is_contrast: bool = False
    usual_range: tuple[float, float] | None = None

    @property
    def compares_conditions(self) -> bool:
        """Whether the effect is one inside samples, less the same in the samples of another condition."""
        return self.plan is not None and self.plan.is_difference and bool(self.samples)

    @property
    def samples(self) -> list[Sample]:
        """The samples that make this comparison by themselves."""
        if self.family is None or self.family.between_samples:
            return []
        return [sample for sample in self.family.samples if self.index in sample.tested]


def families_of(comparisons: Iterable[Comparison]) -> list[Family]:
    """Return the distinct families of the comparisons that can be tested, in their order."""
    return list(dict.fromkeys(comparison.family for comparison in comparisons if comparison.family is not None))


class CurveAt(NamedTuple):
    """The `curve` of one comparison at the points `along`, in the unit of the named `effect`."""

    labels: dict[str, str]
    effect: str
    along: Floats
    curve: Curve


@dataclass(frozen=True)
class Answer:
    """The comparisons to report, with the `scores` of each that could be tested.

    Attributes
    ----------
    is_signed
        Whether `z` has a direction.
    has_sections
        Whether each section's effect is an estimate of the reported one.
    categories
        For the details that hold codes, the name of each code.
    when_empty
        The status of a gene whose total is 0.
    is_log_rate
        What the model says of its leading effect.
    fits
        The families' fits, if each sample's effects in them are comparable with the `scores`.
    """

    comparisons: list[Comparison]
    scores: list[Scores | None]
    is_signed: bool = True
    has_sections: bool = True
    categories: dict[str, list[str]] = field(default_factory=dict)
    curves: list[CurveAt] = field(default_factory=list)
    when_empty: Status = Status.NO_COUNTS
    is_log_rate: bool = True
    fits: Mapping[Family, FamilyScores] = field(default_factory=dict)


class Question(ABC):
    """What is asked of every gene, in each stratum."""

    @property
    def needs_coordinates(self) -> bool:
        """Whether the comparisons fit a field."""
        return True

    @property
    @abstractmethod
    def codes(self) -> Indices:
        """Each cell's label, if the question has labels; -1 for the cells that take no part."""

    @property
    @abstractmethod
    def kind(self) -> Kind:
        """The kind of test, by which tables, plots and summaries know how to read its rows."""

    @property
    @abstractmethod
    def n_comparisons(self) -> int:
        """How many comparisons one stratum takes."""

    @property
    @abstractmethod
    def params(self) -> dict[str, Any]:
        """The settings to store."""

    @property
    def predictor(self) -> Groups | Trend | None:
        """The user's column; `None` if the question has none."""
        return None

    @property
    def columns(self) -> Columns:
        """The columns by which the replicates are recognised."""
        if (predictor := self.predictor) is None:
            return {}
        return {predictor.key: predictor.labels if isinstance(predictor, Groups) else predictor.values}

    def settle(self, study: Study, used: Mask) -> "Question":
        """Return the question to ask, now that the cells are known."""
        return self

    def relabelled(self, codes: Indices) -> "Question":
        """Return the same comparisons of groups, for cells with other `codes`."""
        raise NotImplementedError

    @abstractmethod
    def plan(self, cells: Cells, rows: Indices) -> Iterable[Comparison]:
        """List the comparisons among the `rows` of one stratum."""

    def plan_jointly(self, cells: Cells, rows: Indices, parts: Sequence[Comparison]) -> Comparison | None:
        """Return one test of all the `parts` that `plan` listed, if one is better than merging their p-values."""
        return None

    def conclude(self, answer: Answer) -> Answer:
        """Take any step that looks across the comparisons or across all genes."""
        return answer


@dataclass(frozen=True)
class Wrapper(Question):
    """A question that is made from the comparisons of another, `parts`, to which it delegates its description."""

    parts: Question

    needs_coordinates = property(attrgetter("parts.needs_coordinates"))
    codes = property(attrgetter("parts.codes"))
    predictor = property(attrgetter("parts.predictor"))
    columns = property(attrgetter("parts.columns"))
    n_comparisons = property(attrgetter("parts.n_comparisons"))

    def relabelled(self, codes: Indices) -> Question:
        """Relabel the parts."""
        return replace(self, parts=self.parts.relabelled(codes))
