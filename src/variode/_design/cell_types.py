"""Any question, asked of each cell type in spots that mix them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from variode._arrays import Floats, Indices, ratio, split
from variode._design.question import Answer, Comparison, Wrapper
from variode._design.samples import Cells
from variode._kinds import Kind
from variode._spatial.mixture.errors import leaked_share
from variode._spatial.mixture.spots import Sides, Spots
from variode._spatial.sample import Family, Hypothesis
from variode._spatial.scores import Estimate, Scores
from variode._status import Status, UntestableError

MAX_COLUMNS = 128  # of a design; a gene's cost grows with the square of this
_CURES = {
    Status.FEW_CELLS: "too few spots hold it on one side. Merge rare types, or compare larger regions",
    Status.ALIKE_TYPES: "its proportions follow those of other types. Add up the columns of types that go together",
}


@dataclass(frozen=True)
class WithinTypes(Wrapper):
    """The comparisons of `parts`, which has been settled, for each of the types `names`.

    The other fields are those of `Mixture`: `shares` may have more types than `names`, which are fitted but not tested.
    """

    names: tuple[str, ...]
    shares: Floats
    sizes: Floats
    leaks: Floats

    @property
    def kind(self) -> Kind:
        """That of the parts."""
        return self.parts.kind

    @property
    def n_comparisons(self) -> int:
        """Those of the parts, for each type."""
        return self.parts.n_comparisons * len(self.names)

    @property
    def params(self) -> dict[str, Any]:
        """Those of the parts, and how the proportions were read."""
        return self.parts.params | {"molecules_per_cell": self.sizes}

    def plan(self, cells: Cells, rows: Indices) -> Iterator[Comparison]:
        """Put the types of each comparison next to each other, in the list and in the hypothesis."""
        families: dict[Family, Family] = {}
        for comparison in self.parts.plan(cells, rows):
            if comparison.plan and comparison.plan.is_joint:  # it has no effect from which to take the types' leaks
                continue
            labels = [comparison.labels | {"cell_type": name} for name in self.names]
            if comparison.family is None:
                yield from (replace(comparison, labels=of_type) for of_type in labels)
                continue
            if comparison.family not in families:
                families[comparison.family] = self._repeated(comparison.family)
            for cell_type, status in enumerate(self._statuses(comparison, comparison.family)[: len(self.names)]):
                if status == Status.OK:
                    index = comparison.index * self.shares.shape[1] + cell_type
                    yield replace(comparison, labels=labels[cell_type], family=families[comparison.family], index=index)
                else:
                    message = f"No cell type can be tested. For {self.names[cell_type]!r}, {_CURES[status]}."
                    yield Comparison(
                        labels[cell_type], problem=UntestableError(status, message), sizes=comparison.sizes
                    )

    def conclude(self, answer: Answer) -> Answer:
        """Allow for the errors of the proportions that all samples share, then let the parts conclude."""
        scores: list[Scores | None] = []
        for start in range(0, len(answer.scores), len(self.names)):
            types = slice(start, start + len(self.names))
            scale = max(part.family.scale if part.family else 0 for part in answer.comparisons[types])
            scores += self._without_leaks(answer.scores[types], scale)
        return replace(self.parts.conclude(replace(answer, scores=scores, fits={})), when_empty=Status.NOT_EXPRESSED)

    def _repeated(self, family: Family) -> Family:
        n_types, shared = self.shares.shape[1], family.samples[0].hypothesis
        n_covariates = max(Spots.of(sample, self.shares).covariates.shape[1] for sample in family.samples)
        n_columns = len(self.names) * (2 + n_covariates)
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"Each cell type has its own effect of each covariate, which makes {n_columns} terms; the limit is "
                f"{MAX_COLUMNS}. Use fewer covariates, or merge cell types."
            )
        if family.between_samples:
            return family
        repeated = np.repeat(np.arange(len(shared)), n_types)
        hypothesis = Hypothesis(
            shared.on_labels[repeated], shared.on_columns[repeated], shared.to_levels[repeated], shared.baselines
        )
        return replace(family, samples=[replace(sample, hypothesis=hypothesis) for sample in family.samples])

    def _statuses(self, comparison: Comparison, family: Family) -> list[Status]:
        """Pass each type that any sample or unit can give rates; for the others, the first one says why not."""
        if family.between_samples:
            spots = Spots.of(family.samples[0], self.shares)
            codes = [spots[rows].statuses() for rows in split(family.samples[0].labels)]
        else:
            codes = [
                Sides(sample, comparison.index).statuses(Spots.of(sample, self.shares)) for sample in comparison.samples
            ]
        return [Status.OK if Status.OK.code in of_type else list(Status)[of_type[0]] for of_type in np.transpose(codes)]

    def _without_leaks(self, scores: list[Scores | None], scale: float) -> list[Scores | None]:
        tested = {
            cell_type: of_type for cell_type, of_type in enumerate(scores) if of_type is not None and of_type.estimates
        }
        if not tested:
            return scores
        z = np.nan_to_num([of_type.z for of_type in tested.values()])
        summaries = [of_type.summaries for of_type in tested.values()]
        levels = np.array([rates["rate_group"] + rates["rate_reference"] for rates in summaries])
        effects = np.nan_to_num([of_type.estimates["log2fc"].value for of_type in tested.values()]) * scale * np.log(2)
        shares = leaked_share(levels * np.tanh(effects / 2), z, self.leaks[np.ix_(list(tested), list(tested))])
        for (cell_type, of_type), share in zip(tested.items(), shares, strict=True):
            (value, error), details = of_type.estimates["log2fc"], dict(of_type.details)
            widened = np.hypot(error, details.pop("misfit") / (scale * np.log(2)))
            scores[cell_type] = of_type._replace(
                z=of_type.z * (1 - share) * ratio(error, widened, 1.0),
                estimates={"log2fc": Estimate(value * (1 - share), widened)},
                details=details,
                leak=share,
            )
        return scores
