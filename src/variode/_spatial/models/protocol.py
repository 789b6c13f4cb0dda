"""What a model must offer for the engine to run it. Nothing outside this folder knows one model from another.

`F` is the model's fit of one sample: a tree of arrays with comparisons on their first axis.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from variode._arrays import Floats, Map
from variode._spatial.combine.effects import Pool
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._spatial.sums import Summer, Sums


class Pooled(NamedTuple):
    """The normal score and the named effects of each unit of samples, (U, C, G). `dof` defaults to the residual one."""

    z: Floats
    effects: dict[str, Effects]
    dof: Floats | None = None


class Description(NamedTuple):
    """The fields of `Scores` that do not come from the test, (C, G)."""

    total: Floats
    summaries: dict[str, Floats]
    details: dict[str, Floats]
    z_nonspatial: Floats


class UnitLevels(NamedTuple):
    """For a comparison of conditions, its description, and each unit's level (U, 1, G) under each effect's name."""

    description: Description
    effects: dict[str, Effects]


class Prepared[F](Protocol):
    """A model that is set up for one sample."""

    @property
    def summers(self) -> Sequence[Summer]:
        """What to add up over the cells."""

    def fit(self, sums: list[Sums]) -> F:
        """Fit a panel of genes from what the `summers` made of all cells."""


class Model[F](Protocol):
    """One way to test."""

    @property
    def reported(self) -> Mapping[str, float]:
        """The effects' names, the leading one first, each with the factor that turns it into its reported unit."""

    @property
    def tested(self) -> str:
        """The effect that replicates are compared by."""

    @property
    def is_log_rate(self) -> bool:
        """Whether the leading effect is a log ratio of counts' rates, or else a difference in each feature's unit."""

    def in_tissue(self, sample: Sample, parallel: Map) -> Prepared[F]:
        """Prepare the comparisons that one sample can make, in the order of `sample.tested`."""

    def pool(self, fits: F, pool: Pool) -> Pooled:
        """Pool fits (S, C, ...) over each unit. They are zero where a sample cannot make a comparison."""

    def totals(self, fits: F) -> Floats:
        """Return how much each sample has to test, (S, C, G)."""

    def describe(self, fits: F, sizes: Floats) -> Description:
        """Describe all samples together. `sizes` (S, C, 2) counts their cells on each side."""

    def in_units(self, sample: Sample) -> Prepared[UnitLevels]:
        """Prepare a comparison of conditions. No field is fitted: it is part of how units differ."""
