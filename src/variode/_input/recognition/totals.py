"""The cells' totals as other tools recorded them in `obs`, and whether they belong to the counts in hand."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats
from variode._input.table import as_numbers, column_names, in_memory, layer_names, obs_column
from variode._notes import note

#: In order of preference. Xenium's `transcript_counts` comes first because its `total_counts` includes the controls.
_TOTAL_NAMES = [
    re.compile(pattern)
    for pattern in (
        "transcript_counts",
        "total_counts",
        r"nCount_(RNA|Spatial.*|Xenium|Nanostring|Vizgen)",
        r"n_counts|nUMI|sum_umi|total_umi|total_UMIs?|transcript_count",
    )
]
_CONTROL_COUNTS = re.compile(r"(control|codeword|neg_?pr(o?be?s?)|blank|falsecode)", re.IGNORECASE)
#: scanpy sums float32 counts in float32.
ROUNDING = 1e-6
_SAME_SUM = 1e-3  # relative; totals that were rounded on saving still agree within this
_NEARLY_ALL = 0.9  # of a cell's counts; dropping empty cells raises the mean total by less than this allows
_CELLS_EXAMINED = 200  # when another layer is read for comparison
_FEW_LEVELS = 0.1  # totals with this share of the row sums' distinct values were set by normalising, not counted


def layer_total_key(layer: str) -> str:
    """Name the obs column that holds the whole-cell totals of one layer."""
    return f"{layer}_total_counts"


def recorded_totals(adata: AnnData, layer: str | None) -> Iterator[tuple[str, Floats]]:
    """Yield the obs columns whose names say that they hold whole-cell totals, the one made for this layer first."""
    names = column_names(adata)
    of_layer = [] if layer is None or layer_total_key(layer) not in names else [layer_total_key(layer)]
    yield from _numeric(
        adata, of_layer + [name for pattern in _TOTAL_NAMES for name in names if pattern.fullmatch(name)]
    )


def possible_divisors(adata: AnnData, layer: str | None) -> Iterator[tuple[str, Floats]]:
    """Yield whatever the counts may have been divided by: totals, totals less their controls, any column of numbers."""
    names = column_names(adata)
    counted = [name for name in names if _CONTROL_COUNTS.search(name) and "count" in name.lower()]
    controls = [values for _, values in _numeric(adata, counted) if (values == np.rint(values)).all()]
    for name, total in recorded_totals(adata, layer):
        yield name, total
        if controls:
            yield name, total - sum(controls)
    yield from _numeric(adata, names)


def trusted_total(adata: AnnData, layer: str | None, row_sums: Floats) -> tuple[str, Floats] | None:
    """Return the first recorded total that can be the sum of these counts and of genes that were since dropped."""
    for key, total in recorded_totals(adata, layer):
        if np.allclose(total, row_sums, rtol=ROUNDING, atol=0):
            return key, total
        if (total < row_sums * (1 - ROUNDING)).any():
            objection = "the matrix holds more counts"
        elif layer is not None and key == layer_total_key(layer):
            return key, total
        elif _is_normalised(total, row_sums):
            objection = "it was taken after normalising"
        elif _precedes_correction(adata, key, total, row_sums) or _sums_other_layer(adata, layer, total, row_sums):
            objection = "it was taken from other values of these genes"
        else:
            return key, total
        note(f"obs[{key!r}] is not used as the cells' total counts, since {objection}. To use it, pass library_size=.")
    return None


def _numeric(adata: AnnData, keys: list[str]) -> Iterator[tuple[str, Floats]]:
    for key in keys:
        if pd.api.types.is_numeric_dtype(column := obs_column(adata, key, argument="obs")):
            yield key, np.nan_to_num(as_numbers(column, what=key), copy=False, posinf=0, neginf=0)


def _is_normalised(total: Floats, row_sums: Floats) -> bool:
    some = np.flatnonzero(row_sums)[:: max(len(total) // 5000, 1)]
    whole = np.rint(total[some])
    is_fractional = (np.abs(total[some] - whole) > 1e-3).any()
    # Sums of values that were scaled to one target differ by rounding alone.
    n_levels = np.count_nonzero(np.diff(np.sort(whole)) > 1e-5 * whole.max(initial=0)) + 1
    return bool(is_fractional or n_levels < _FEW_LEVELS * len(np.unique(row_sums[some])))


def _precedes_correction(adata: AnnData, key: str, total: Floats, row_sums: Floats) -> bool:
    """Whether scanpy's record of the genes shows that their counts have fallen since."""
    if key != "total_counts" or not {"total_counts", "mean_counts"} <= set(adata.var.columns):
        return False
    totals, means = as_numbers(in_memory(adata.var[["total_counts", "mean_counts"]]), what="var").sum(axis=0)
    if abs(totals - means * adata.n_obs) < means / 2:  # the record is of these very cells
        return bool(totals > row_sums.sum() * (1 + _SAME_SUM))
    # Cells were dropped since. Genes that held a whole cell's worth then cannot have been chosen from more.
    return bool(means > _NEARLY_ALL * total.mean())


def _sums_other_layer(adata: AnnData, layer: str | None, total: Floats, row_sums: Floats) -> bool:
    """Whether another matrix of the same genes adds up to the total, so that no gene can be missing."""
    head = slice(0, _CELLS_EXAMINED)
    if np.allclose(total[head], row_sums[head], rtol=ROUNDING):
        return False
    others: list[Any] = [adata.layers[name] for name in layer_names(adata) if name != layer]
    others += [] if layer is None or adata.X is None else [adata.X]
    others += [adata.raw.X] if adata.raw is not None and adata.raw.n_vars == adata.n_vars else []
    sums = (np.ravel(in_memory(values[head]).sum(axis=1)) for values in others if values.dtype.kind in "iuf")
    return any(np.allclose(found, total[head], rtol=10 * ROUNDING) for found in sums)
