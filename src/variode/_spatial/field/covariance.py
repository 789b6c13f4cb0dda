"""Correlation as a function of distance, between single cells and between sets of cells."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, ratio
from variode._jit import kernel

type Correlation = Callable[[NDArray[Any]], NDArray[Any]]


def exponential(lag: NDArray[Any]) -> NDArray[Any]:
    """Describe a rough field. `lag` is distance over range."""
    return np.exp(-lag)


def matern32(lag: NDArray[Any]) -> NDArray[Any]:
    """Describe a field with one derivative."""
    scaled = 3**0.5 * lag
    values: NDArray[Any] = (1 + scaled) * np.exp(-scaled)
    return values


def gaussian(lag: NDArray[Any]) -> NDArray[Any]:
    """Describe an infinitely smooth field."""
    values: NDArray[Any] = np.exp(-lag * lag)
    return values


# Each must be a scale mixture of Gaussians, which is what keeps `Blobs.distances` positive definite.
CORRELATIONS: dict[str, Correlation] = {"exponential": exponential, "matern32": matern32, "gaussian": gaussian}


@dataclass(frozen=True)
class Fields:
    """Candidate fields, one for each of `ranges`."""

    correlation: Correlation
    ranges: Floats
    dtype: type[np.floating[Any]] = np.float64

    def __call__(self, distances: Floats) -> Floats:
        """Return the correlations at these distances, with the candidates on a new first axis."""
        # In units of the first range, which single precision can hold whatever the unit of the coordinates.
        lags = np.divide(distances, self.ranges[0], out=np.empty(distances.shape, self.dtype), casting="same_kind")
        return np.stack([self.correlation(lags * float(self.ranges[0] / reach)) for reach in self.ranges])


def squared_distances(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return all squared distances between two sets of points, in their number type."""
    total = np.zeros((len(first), len(second)), dtype=first.dtype)
    for axis in range(first.shape[1]):
        step = first[:, axis, None] - np.ascontiguousarray(second[:, axis])
        total += np.square(step, out=step)
    return total


def spacing_and_diameter(points: Floats) -> tuple[float, float]:
    """Return the median distance to the nearest other position, and the largest distance; 1 if there is neither."""
    nearest, largest = [], 0.0
    for start in range(0, len(points), 256):
        squares = squared_distances(points[start : start + 256], points)
        largest = max(largest, squares.max())
        nearest.append(np.where(squares > 1e-12 * largest, squares, np.inf).min(axis=1))
    return (float(np.sqrt(np.median(np.concatenate(nearest)))), float(np.sqrt(largest))) if largest else (1.0, 1.0)


@dataclass(frozen=True)
class Blobs:
    """Weighted sets of cells, each reduced to what the covariance of its mean depends on.

    Two blobs correlate as two points at the root mean square distance between their cells. That is exact for single
    cells, and costs the same for a million.

    Attributes
    ----------
    mass, squares
        Sums of the cells' weights and of their squares.
    centre, spread
        Weighted mean position, and mean squared distance from it.
    """

    mass: Floats
    squares: Floats
    centre: Floats
    spread: Floats

    @classmethod
    def of_cells(cls, xy: Floats, weights: Floats) -> Self:
        """One blob per cell."""
        return cls(weights, weights**2, xy, np.zeros(len(xy)))

    def __getitem__(self, index: Any) -> "Blobs":
        return Blobs(self.mass[index], self.squares[index], self.centre[index], self.spread[index])

    def scaled(self, factors: Floats) -> "Blobs":
        """Multiply the weights in each blob."""
        return Blobs(self.mass * factors, self.squares * factors**2, self.centre, self.spread)

    def merged(self, groups: Indices, n_groups: int) -> "Blobs":
        """Join the blobs of each group."""

        def mean(values: Floats) -> Floats:
            return ratio(np.bincount(groups, self.mass * values, n_groups), mass)

        mass = np.bincount(groups, self.mass, n_groups)
        centre = [mean(axis) for axis in self.centre.T]
        spread = self.spread + sum((old - new[groups]) ** 2 for old, new in zip(self.centre.T, centre, strict=True))
        return Blobs(mass, np.bincount(groups, self.squares, n_groups), np.column_stack(centre), mean(spread))

    def distances(self, other: "Blobs") -> Floats:
        """Root mean square distance from each blob to each of `other`."""
        apart = np.add.outer(self.spread, other.spread)
        _to_distances(np.array(self.centre.T, order="C"), np.array(other.centre.T, order="C"), apart)
        return apart

    def correlations(self, other: "Blobs", twins: Indices, shared: Floats, fields: Fields) -> Floats:
        """Covariance of a unit field's means over these blobs and `other`, of shape (ranges, these, other).

        Blob i has cells in common with ``other[twins[i]]`` alone, and `shared` is the sum over them of the product of
        their two weights. Those cells correlate perfectly with themselves, which matters in small blobs.
        """
        distances, rows = self.distances(other), np.arange(len(twins))
        same_cell = np.minimum(shared / (self.mass * other.mass[twins]), 1 - 1e-12)
        distances[rows, twins] /= np.sqrt(1 - same_cell)
        tables = fields(distances)
        tables[:, rows, twins] = same_cell + (1 - same_cell) * tables[:, rows, twins]
        return tables

    def mutual_correlations(self, fields: Fields) -> Floats:
        """Covariance among these blobs, which have no cells in common."""
        return self.correlations(self, np.arange(len(self.mass)), self.squares, fields)


@kernel
def _to_distances(first: Floats, second: Floats, spreads: Floats) -> None:
    """Add the squared distances between centres (axes, blobs) to `spreads`, and take the root in place."""
    for blob in range(len(spreads)):
        row = spreads[blob]
        for axis in range(len(first)):
            position, others = first[axis, blob], second[axis]
            for other in range(len(row)):
                row[other] += (position - others[other]) ** 2
        for other in range(len(row)):
            row[other] = np.sqrt(row[other])
