"""Recovers counts from log-normalised values.

With the logarithm undone, a cell's values are its counts times one unit, `target_sum` / depth. The largest number
that divides them all is that unit, unless the counts share a factor, which only a cell with few genes is likely to do.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._jit import kernel
from variode._matrix.blocks import Unlog
from variode._matrix.jobs import Matrix

logger = logging.getLogger("variode")

_TOLERANCE = 3e-6  # relative error in the ratio of two values whose logarithms were held in float32
_LARGEST_MINIMUM = 2000  # the search's limit for a cell's smallest count
_LARGEST_DEPTH = 100_000  # beyond this, float32 cannot tell whole depths from others
_DOUBT_ALLOWED = 0.01  # expected share of cells whose counts may have a common factor, with no total to settle it


@dataclass(frozen=True)
class Recovery:
    """How to get the counts, and each cell's depth if the size factors tell of more than the matrix holds."""

    unlog: Unlog
    depth: NDArray[np.float64] | None


def recover_counts(matrix: Matrix, base: float | None, totals: Iterable[NDArray[np.float64]]) -> Recovery | None:
    """Return the recovery, or `None` if these are not beyond doubt log-normalised counts.

    `base` is that of the logarithm, if recorded. `totals` are candidates for the depths that were divided by.
    """
    for log_base in dict.fromkeys([float(np.log(base or np.e)), 1.0, float(np.log(2))]):
        divisor, sums, n_values = _divisors(matrix, log_base)
        if not np.isnan(divisor).any():
            break
    else:
        return None
    filled = n_values > 0

    def recovery(unit: Any, depth: NDArray[np.float64] | None) -> Recovery:
        return Recovery(Unlog(log_base, np.where(filled, unit, 1.0)), depth)

    if _is_whole(divisor[filled]).all():  # logged but never normalised
        return recovery(1.0, None)
    is_whole_cell = np.ptp(sums[filled]) < 1e-4 * sums.max()
    for total in totals:
        products = (divisor * total)[filled]
        if (products > 0).all() and _is_whole(products / products.min()).all():
            target = np.median(products[products < 1.5 * products.min()])
            return recovery(target / np.where(filled, total, 1.0), None if is_whole_cell else total)

    doubt = 0.5 ** (n_values[filled] if is_whole_cell else n_values)
    shows_multiples = (sums > divisor * (n_values + 0.5)).any()
    if doubt.mean() > _DOUBT_ALLOWED or not shows_multiples:
        return None
    if doubt.sum() > 1:
        logger.info("Without obs['total_counts'], the counts of about %d cells with few genes are unsure.", doubt.sum())
    tells_depth = not is_whole_cell and np.ptp(divisor[filled]) > _TOLERANCE * divisor.max()
    return recovery(divisor, _depth_from_units(divisor, sums.max(), n_values) if tells_depth else None)


def _is_whole(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.abs(values - np.rint(values)) <= _TOLERANCE * values


def _depth_from_units(unit: NDArray[np.float64], least_target: float, n_values: NDArray[Any]) -> NDArray[np.float64]:
    """Find the `target_sum` that makes the depths whole numbers. Other size factors give depth up to a scale."""
    inverse = np.divide(1, unit, out=np.zeros_like(unit), where=n_values > 0)
    witnesses = np.unique(inverse[n_values >= np.median(n_values[n_values > 0])])[:200]
    targets = np.arange(np.floor(least_target * witnesses[0]), _LARGEST_DEPTH) / witnesses[0]
    fits = np.zeros(len(targets))
    for witness in witnesses:
        fits += _is_whole(targets * witness)
    found = targets[fits >= 0.95 * len(witnesses)]
    return np.rint(found[0] * inverse) if len(found) else least_target * inverse


def _divisors(matrix: Matrix, log_base: float) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Return each cell's greatest common divisor (0 if empty, NaN if there is none), sum and number of values."""
    divisor, sums, n_values = np.zeros((3, matrix.shape[0]))
    for cells, _, part in matrix.scan(partial(_part_divisors, log_base), "Recovering counts"):
        pairs = np.column_stack([divisor[cells], part[0]])
        divisor[cells] = _row_divisors(pairs.ravel(), np.arange(0, pairs.size + 1, 2))[0]
        sums[cells] += part[1]
        n_values[cells] += part[2]
        if np.isnan(divisor[cells]).any():
            break
    return divisor, sums, n_values


def _part_divisors(log_base: float, values: sp.csr_array, _cells: slice, _columns: slice) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        unlogged = np.expm1(np.multiply(values.data, log_base, dtype=np.float64))
    return _row_divisors(unlogged, values.indptr.astype(np.int64))


@kernel
def _row_divisors(data: NDArray[np.float64], indptr: NDArray[np.int64]) -> NDArray[np.float64]:
    found = np.zeros((3, len(indptr) - 1))
    for row in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        smallest, total, n_values = np.inf, 0.0, 0
        for k in range(start, stop):
            if data[k] != 0:
                smallest = min(smallest, data[k])
                total += data[k]
                n_values += 1
        if n_values == 0:
            continue
        found[0, row], found[1, row], found[2, row] = np.nan, total, n_values
        for smallest_count in range(1, _LARGEST_MINIMUM):
            scale = smallest_count / smallest
            for k in range(start, stop):
                count = data[k] * scale
                if not abs(count - np.rint(count)) <= _TOLERANCE * count or count > 1e8:
                    break
            else:
                found[0, row] = smallest / smallest_count
                break
        if np.isnan(found[0, row]):
            break  # one such cell settles the matter
    return found
