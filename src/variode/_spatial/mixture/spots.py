"""The spots of one sample as the model sees them: each type's exposure, and the two sides of a comparison."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from variode._arrays import Floats, Indices, Mask, ratio
from variode._spatial.mixture.rates import RIDGE, Design
from variode._spatial.sample import Sample
from variode._status import Status

RATE_UNIT = 1e4  # rates are counts per so many of the type's own molecules
# A type's shares on one side must add up to so many spots, and their squares to that of one half-filled spot.
_FEWEST_SPOTS, _FEWEST_SQUARES = 1.5, 0.25
# Of a type's squared shares, the part that no mix of the other types reproduces: a variance inflation of 100.
_LEAST_DISTINCT = 0.01


@dataclass(frozen=True)
class Spots:
    """Per spot, the types' `shares` of its molecules (n, K), its `depth` in `RATE_UNIT`, and centred `covariates`."""

    shares: Floats
    depth: Floats
    covariates: Floats

    @classmethod
    def of(cls, sample: Sample, shares: Floats) -> "Spots":
        """Take a sample's rows of all spots' `shares`. Rates are linear here, so numbers also enter squared."""
        centred = sample.covariates - sample.covariates.mean(axis=0)
        is_number = np.array([len(np.unique(column)) > 2 for column in centred.T], dtype=bool)
        terms = np.hstack([centred, centred[:, is_number] ** 2 - centred[:, is_number].var(axis=0)])
        return cls(shares[sample.cells], sample.depth / RATE_UNIT, ratio(terms, terms.std(axis=0)))

    def __getitem__(self, rows: Indices) -> "Spots":
        return Spots(self.shares[rows], self.depth[rows], self.covariates[rows])

    @cached_property
    def exposure(self) -> Floats:
        """(n, K): each type's molecules."""
        return self.shares * self.depth[:, None]

    def design(self, *memberships: Floats) -> Design:
        """Give each type a rate for each membership, or else one for all spots, and its own slope on each covariate."""
        factors = [*(memberships or [np.ones(len(self.depth))]), *self.covariates.T]
        return Design(np.hstack([self.exposure * factor[:, None] for factor in factors]), self.depth)

    def distinct(self) -> Floats:
        """(n, K): each type's shares, less the mix of the other types' shares that comes closest to them."""
        inverse = np.linalg.inv(self.shares.T @ self.shares + RIDGE**2 * np.eye(self.shares.shape[1]))
        residuals: Floats = self.shares @ inverse / np.diag(inverse)
        return residuals

    def statuses(self) -> Indices:
        """Say for each type whether these spots can give it a rate."""
        squares = np.square(self.shares).sum(axis=0)
        is_rare = (self.shares.sum(axis=0) < _FEWEST_SPOTS) | (squares < _FEWEST_SQUARES)
        is_alike = np.square(self.distinct()).sum(axis=0) < _LEAST_DISTINCT * squares
        return np.select([is_rare, is_alike], [Status.FEW_CELLS.code, Status.ALIKE_TYPES.code], Status.OK.code)


class Sides:
    """The predictor of one comparison, as a `membership` that is 0 at the reference and 1 at the group.

    For a number, those are the means of its lower and its upper part, which lie `span` apart.
    """

    def __init__(self, sample: Sample, comparison: int) -> None:
        hypothesis = sample.hypothesis
        values = hypothesis.on_labels[comparison, sample.labels] + sample.columns @ hypothesis.on_columns[comparison]
        self.is_upper: Mask = values > min(values.mean(), np.nextafter(values.max(), -np.inf))
        self.rows = np.flatnonzero(~self.is_upper), np.flatnonzero(self.is_upper)
        low, high = (values[rows].mean() for rows in self.rows)
        self.span = float(high - low)
        self.membership: Floats = (values - low) / self.span

    def statuses(self, spots: Spots) -> Indices:
        """Say for each type whether both sides can give it a rate."""
        lower, upper = (spots[rows].statuses() for rows in self.rows)
        return np.where((lower == Status.OK.code) | (upper == Status.FEW_CELLS.code), upper, lower)
