"""Array types, and the helpers for codes and slices that every layer shares."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Singles = NDArray[np.float32]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
#: Like the built-in `map`, but on threads.
type Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]

# Share of a column's variance that earlier columns must leave unexplained; above the rounding of float32 proportions.
_INDEPENDENT = 1e-9
_MOST_COUNTED = 2**22  # larger keys are sorted, since an array with a place for each would be too long


def summing(groups: Indices, n_groups: int | np.integer[Any], weights: Floats | None = None) -> sp.csr_array:
    """Return the matrix that adds rows, times `weights`, into their `groups`."""
    weights = np.ones(len(groups)) if weights is None else weights
    return sp.csr_array((weights, (groups, np.arange(len(groups)))), shape=(n_groups, len(groups)))


def centred(columns: Floats, groups: Indices) -> Floats:
    """Subtract from each row the mean of its group. If `groups` is empty, there are none and nothing is subtracted."""
    if not len(groups):
        return columns
    sizes = np.maximum(np.bincount(groups), 1)
    means: Floats = summing(groups, len(sizes)) @ columns / sizes[:, None]
    return columns - means[groups]


def ratio(top: Floats | float, bottom: Floats | Indices | np.floating[Any], otherwise: float = 0.0) -> Floats:
    """Divide where `bottom` is positive."""
    # Dividing everywhere and mending afterwards is several times quicker than a masked division.
    with np.errstate(divide="ignore", invalid="ignore"):
        out = np.asarray(np.divide(top, bottom, dtype=np.float64))
    if not (is_positive := np.greater(bottom, 0)).all():
        np.copyto(out, otherwise, where=~is_positive)
    return out


def grid_posterior(log_density: Floats) -> Floats:
    """Normalise over the first axis. Unlike scipy's softmax, it makes no denormal numbers, which are slow."""
    density = np.exp(np.maximum(log_density - log_density.max(axis=0), -50))
    return np.asarray(density / density.sum(axis=0))


def independent_columns(correlation: Floats) -> list[int]:
    """Return the columns that those before them do not explain, given the products of columns of about unit size."""
    independent, left = [], correlation
    for i in range(len(left)):
        if left[i, i] > _INDEPENDENT:
            independent.append(i)
            left = left - np.outer(left[i], left[i]) / left[i, i]
    return independent


def renumber(keys: NDArray[np.integer[Any]]) -> tuple[Indices, Indices]:
    """Return the distinct keys in order and each key's position among them, without sorting: keys must be small."""
    present = np.bincount(keys) > 0
    return np.flatnonzero(present), (present.cumsum() - 1)[keys]


def n_distinct(codes: Indices) -> int:
    """Count the codes that occur, besides -1. They must be small."""
    return int(np.count_nonzero(np.bincount(codes + 1)[1:]))


def combinations(first: Indices, *others: Indices) -> Indices:
    """Return codes for the combinations of codes that occur."""
    for codes in others:
        joint = first * (codes.max() + 1) + codes
        first = renumber(joint)[1] if joint.max() < _MOST_COUNTED else np.unique(joint, return_inverse=True)[1]
    return first


def split(codes: Indices) -> list[Indices]:
    """Return the ascending positions of each code that occurs, in the order of the codes."""
    if len(codes) == 0 or codes.min() == codes.max():
        return [np.arange(len(codes))][: len(codes)]
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def spans(stop: int, step: int, start: int = 0) -> list[slice]:
    """Split ``range(start, stop)`` into the fewest near-equal slices of at most `step`."""
    count = -(-(stop - start) // max(step, 1))
    return between([start + (stop - start) * i // max(count, 1) for i in range(count + 1)])


def between(bounds: Any) -> list[slice]:
    """Return the non-empty slices between consecutive bounds."""
    return [slice(int(start), int(stop)) for start, stop in pairwise(bounds) if stop > start]


def runs(sizes: NDArray[Any], limit: float) -> list[slice]:
    """Group consecutive items so that each group's sizes add up to at most `limit`, or it has a single item."""
    before, bounds = np.concatenate([[0], np.cumsum(sizes)]), [0]
    while (start := bounds[-1]) < len(sizes):
        bounds.append(max(int(np.searchsorted(before, before[start] + limit, side="right")) - 1, start + 1))
    return between(bounds)


def shifted(span: slice, by: int) -> slice:
    """Move a slice."""
    return slice(span.start + by, span.stop + by)
