"""Results that hold arrays in named tuples, plain tuples and dicts, treated as one array would be."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import scipy.sparse as sp


def map_arrays[T](function: Callable[..., Any], first: T, *others: T) -> T:
    """Apply `function` to the matching arrays of trees that have one structure. `None` stays `None`."""
    trees: tuple[Any, ...] = (first, *others)
    if first is None:
        return first
    if isinstance(first, dict):
        return cast(T, {name: map_arrays(function, *(tree[name] for tree in trees)) for name in first})
    if isinstance(first, tuple):
        branches = (map_arrays(function, *parts) for parts in zip(*trees, strict=True))
        return cast(T, getattr(type(first), "_make", tuple)(branches))
    return cast(T, function(*trees))


def stack[T](trees: Sequence[T]) -> T:
    """Join trees along a new first axis."""
    return map_arrays(lambda *arrays: np.stack(arrays), *trees)


def join_genes[T](panels: Sequence[T]) -> T:
    """Join the results of consecutive panels of genes, which lie on the last axis."""
    return map_arrays(
        lambda *arrays: sp.hstack(arrays, "csr") if sp.issparse(arrays[0]) else np.concatenate(arrays, -1), *panels
    )


def select[T](tree: T, index: Any) -> T:
    """Index every array."""
    return map_arrays(lambda array: array[index], tree)
