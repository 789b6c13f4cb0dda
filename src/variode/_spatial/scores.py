"""What the engine answers. Every array has genes on its last axis.

Shapes: S samples, U units, C comparisons, G genes.
"""

from typing import NamedTuple

from variode._arrays import Floats


class Estimate(NamedTuple):
    """An effect and its standard error, in the unit in which they are reported."""

    value: Floats
    error: Floats


class Effects(NamedTuple):
    """Effects per unit of the predictor on the model's scale, such as the natural logarithm; each (U, C, G).

    `linear` is the first-order estimate if all units have one effect, which is unbiased however few the counts, and
    `null_variance` its variance; that is infinite for a unit with no counts.
    """

    estimate: Floats
    variance: Floats
    linear: Floats
    null_variance: Floats

    @classmethod
    def of_linear(cls, estimate: Floats, variance: Floats) -> "Effects":
        """Wrap the effects of a linear model, whose first-order estimate is the estimate."""
        return cls(estimate, variance, estimate, variance)


class Scores(NamedTuple):
    """The test of each comparison and gene, (C, G), or of one comparison, (G). The dicts' keys name table columns.

    Attributes
    ----------
    total
        How much there is to test, such as the counts; 0 where there is nothing.
    z
        The normal score of the p-value, which stays finite where that underflows. A test without a sign keeps it at or
        above 0. NaN where there is no test.
    estimates
        The effects, the leading one first; there may be none.
    summaries
        Descriptions of the cells, which hold whether or not the gene could be tested.
    details
        Further columns from the fit, such as the field's range. They are NaN for a gene that is not tested.
    z_nonspatial
        The score of the test that takes cells to be independent; NaN where there is none.
    z_uncorrected
        After the correction for clusters, the score of the labels as given.
    spillover, leak
        The share of the effect that neighbouring cells, or other types in a spot, explain, if that was measured.
    """

    total: Floats
    z: Floats
    dof: Floats
    estimates: dict[str, Estimate]
    summaries: dict[str, Floats]
    details: dict[str, Floats]
    z_nonspatial: Floats
    z_uncorrected: Floats | None = None
    spillover: Floats | None = None
    leak: Floats | None = None


class SampleScores(NamedTuple):
    """Each sample's leading effect and normal score, (S, C, G); NaN where it has nothing to test."""

    value: Floats
    error: Floats
    z: Floats


class FamilyScores(NamedTuple):
    """A family's `scores`, those of its samples if it has several, and each unit's effects if it has units."""

    scores: Scores
    by_sample: SampleScores | None
    by_unit: dict[str, Effects] | None
