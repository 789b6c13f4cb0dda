"""Recovers counts from normalised values, logged or not.

With the logarithm undone, a cell's values are its counts times one unit, `target_sum` / depth. The largest number
that divides them all is that unit, unless the counts share a factor, which only a cell with few genes is likely to do.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from variode._arrays import Floats, Mask, ratio
from variode._input.recognition.totals import possible_divisors, recorded_totals
from variode._jit import kernel
from variode._matrix.blocks import Unlog, unlogged
from variode._matrix.jobs import Matrix
from variode._notes import note

_TOLERANCE = 3e-6  # relative error in the ratio of two values whose logarithms were held in float32
_LARGEST_MINIMUM = 2000  # the search's limit for a cell's smallest count
_LARGEST_DEPTH = 100_000  # beyond this, float32 cannot tell whole depths from others
_UNSURE_SHARE = 0.01  # expected share of cells whose counts may have a common factor, with no total to settle it
_FEW_VALUES = 20  # more values share a factor in under one cell in a million
_NEAR_TOTAL = 0.8  # the least share of a recorded total that is genes, when the rest is controls
_CELL_SIZE = re.compile(r"area|volume|nuclei", re.IGNORECASE)


@dataclass(frozen=True)
class Recovery:
    """How to get the counts, and each cell's depth if the size factors tell of more than the matrix holds."""

    unlog: Unlog
    depth: Floats | None


def recover_counts(adata: AnnData, layer: str | None, matrix: Matrix) -> Recovery | None:
    """Return the recovery, or `None` if these are not clearly normalised counts."""
    for log_base in _log_bases(adata):
        divisor, sums, n_values = _divisors(matrix, log_base)
        if not np.isnan(divisor).any():
            break
    else:
        return None
    filled = n_values > 0
    least_depth = np.rint(ratio(sums, divisor))

    def recovery(unit: Floats | float, depth: Floats | None = None) -> Recovery:
        return Recovery(Unlog(log_base, np.where(filled, unit, 1.0)), depth)

    if log_base is not None and _is_whole(divisor[filled]).all():  # logged but never normalised
        return recovery(1.0)
    is_whole_cell = np.ptp(sums[filled]) < 1e-4 * sums.max()
    if _are_multiples(divisor[filled]) and not (is_whole_cell and np.ptp(sums[filled]) < divisor[filled].min() / 2):
        return None  # one unit for cells of different depths: fractions that were rounded to some digits
    for name, total in possible_divisors(adata, layer):
        if _are_multiples(products := (divisor * total)[filled]):
            target = np.median(products[products < 1.5 * products.min()])
            is_depth = _is_whole(total).all() and sums.max() <= target * (1 + 1e-4) and not _CELL_SIZE.search(name)
            return recovery(target / np.where(filled, total, 1.0), total if is_depth and not is_whole_cell else None)

    if is_whole_cell:
        for _, total in recorded_totals(adata, layer):
            if (factor := _common_factors(least_depth, total, n_values)) is not None:
                return recovery(divisor / factor)
    chance_of_factor = 0.5 ** (n_values[filled] if is_whole_cell else n_values)
    if chance_of_factor.mean() > _UNSURE_SHARE or not (least_depth > n_values).any():
        return None
    if chance_of_factor.sum() > 1:
        note(
            f"About {chance_of_factor.sum():,.0f} cells have so few genes that their recovered counts may be too low. "
            "To avoid that, name the raw counts in layer=."
        )
    return recovery(divisor, None if is_whole_cell else _depth_from_units(divisor, sums.max(), n_values))


def _log_bases(adata: AnnData) -> list[float | None]:
    """List the natural logarithms of the bases to try, the recorded one first; `None` is no logarithm."""
    record = adata.uns.get("log1p")
    recorded = np.ravel(record.get("base", ()) if isinstance(record, Mapping) else ())
    bases = [*(recorded[recorded > 1] if recorded.dtype.kind in "iuf" else ()), math.e, 2, 10]
    return [*dict.fromkeys(float(np.log(base)) for base in bases), None]


def _common_factors(least_depth: Floats, total: Floats, n_values: Floats) -> Floats | None:
    """Return the factor that each cell's counts share, from totals that hold a few more counts, such as controls."""
    is_sure = n_values >= np.quantile(n_values[n_values > 0], 0.75)
    share = np.median(ratio(least_depth, total)[is_sure])
    if (total < least_depth).any() or share < _NEAR_TOTAL:
        return None
    factor = np.minimum(np.rint(ratio(share * total, least_depth)), np.floor(ratio(total, least_depth)))
    return np.where(n_values < _FEW_VALUES, np.maximum(factor, 1), 1)


def _are_multiples(values: Floats) -> bool:
    """Whether all are whole multiples of the smallest, and small enough ones for that to mean something."""
    return bool(values.max() < _LARGEST_DEPTH * values.min() and _is_whole(values / values.min()).all())


def _is_whole(values: Floats) -> Mask:
    return np.abs(values - np.rint(values)) <= _TOLERANCE * values


def _depth_from_units(unit: Floats, least_target: float, n_values: Floats) -> Floats | None:
    """Find the `target_sum` that makes the depths whole numbers. Other size factors are not depths."""
    inverse = np.divide(1, unit, out=np.zeros_like(unit), where=n_values > 0)
    inverse_units = np.unique(inverse[n_values >= np.median(n_values[n_values > 0])])[:200]
    least, most = least_target * inverse_units[0], _LARGEST_DEPTH * inverse_units[0] / np.median(inverse_units)
    targets = np.arange(np.floor(least), most) / inverse_units[0]
    fits = np.zeros(len(targets))
    for inverse_unit in inverse_units:
        fits += _is_whole(targets * inverse_unit)
    found = targets[fits >= 0.95 * len(inverse_units)]
    return np.rint(found[0] * inverse) if len(found) else None


def _divisors(matrix: Matrix, log_base: float | None) -> tuple[Floats, Floats, Floats]:
    """Return each cell's greatest common divisor (0 if empty, NaN if there is none), sum and number of values."""
    divisor, sums, n_values = np.zeros((3, matrix.shape[0]))
    visit = partial(_part_divisors, log_base)
    for cells, _, (part_divisor, part_sum, part_size) in matrix.scan(visit, "Recovering counts"):
        pairs = np.column_stack([divisor[cells], part_divisor])
        divisor[cells] = _row_divisors(pairs.ravel(), np.arange(0, pairs.size + 1, 2))[0]
        sums[cells] += part_sum
        n_values[cells] += part_size
        if np.isnan(divisor[cells]).any():
            break
    return divisor, sums, n_values


def _part_divisors(log_base: float | None, values: sp.csr_array, _cells: slice, _columns: slice) -> Floats:
    with np.errstate(over="ignore"):
        return _row_divisors(unlogged(values.data, log_base), values.indptr.astype(np.int64))


@kernel
def _row_divisors(data: Floats, indptr: NDArray[np.int64]) -> Floats:
    found = np.zeros((3, len(indptr) - 1))
    divisors, sums, sizes = found[0], found[1], found[2]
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
        divisors[row], sums[row], sizes[row] = np.nan, total, n_values
        for smallest_count in range(1, _LARGEST_MINIMUM):
            scale = smallest_count / smallest
            for k in range(start, stop):
                count = data[k] * scale
                if not abs(count - np.rint(count)) <= _TOLERANCE * count or count > 1e8:
                    break
            else:
                divisors[row] = smallest / smallest_count
                break
        if np.isnan(divisors[row]):
            break  # one such cell shows that these are not normalised counts
    return found
