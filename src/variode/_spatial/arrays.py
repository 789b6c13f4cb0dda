"""Array types and the sparse sum that the whole engine shares."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]
#: Like `map`, perhaps on threads.
type Each = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


def summing(groups: Indices, n_groups: int | np.integer[Any], weights: Floats | None = None) -> sp.csr_array:
    """Return the matrix that adds rows, times `weights`, into their `groups`."""
    weights = np.ones(len(groups)) if weights is None else weights
    return sp.csr_array((weights, (groups, np.arange(len(groups)))), shape=(n_groups, len(groups)))


def ratio(top: Floats, bottom: Floats | np.floating[Any], otherwise: float = 0.0) -> Floats:
    """Divide where `bottom` is positive."""
    out = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), otherwise)
    return np.divide(top, bottom, out=out, where=np.greater(bottom, 0))


def renumber(keys: Indices) -> tuple[Indices, Indices]:
    """Return the distinct keys in order and each key's position among them, without sorting: keys must be small."""
    present = np.bincount(keys) > 0
    return np.flatnonzero(present), (present.cumsum() - 1)[keys]
