"""A whole obsm table as the predictors of a trend."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Mask
from variode._input.columns.numbers import read_obsm_table
from variode._input.columns.outliers import clip_outliers
from variode._notes import note_left_out

MAX_COLUMNS = 30  # each column is a test that is adjusted for all the others, so the cost grows with their cube
_SAME_SUM = 0.01  # shares that were saved with two or three decimals still add up to within this


@dataclass(frozen=True)
class TrendTable:
    """The columns of ``obsm[key]``, with NaN in the rows that take no part. Shares are scaled to add up to 1."""

    key: str
    names: tuple[str, ...]
    values: Floats
    are_shares: bool

    @property
    def known(self) -> Mask:
        """The cells that can take part."""
        return np.isfinite(self.values).all(axis=1)


def names_table(adata: AnnData, along: str) -> bool:
    """Whether `along` is a key of obsm. A column of obs with that name comes first."""
    return along in adata.obsm and along not in adata.obs.columns


def read_trend_table(adata: AnnData, key: str) -> TrendTable:
    """Read the table. Rows with one sum are shares, whether they add up to 1, to 100 or to a number of neighbours."""
    names, values = read_obsm_table(adata, key, argument="along", limit=MAX_COLUMNS)
    sums = values.sum(axis=1)
    has_any = np.nan_to_num(sums) > 0
    may_be_shares = len(names) > 1 and not (values < 0).any() and has_any.any()
    if are_shares := bool(may_be_shares and np.ptp(sums[has_any]) <= 2 * _SAME_SUM * sums[has_any].max()):
        values /= np.where(has_any, sums, np.nan)[:, None]  # a cell with no neighbours has no shares
    else:
        values = np.column_stack([clip_outliers(*column) for column in zip(values.T, names, strict=True)])
    table = TrendTable(key, names, values, are_shares)
    if not np.ptp(values[table.known], axis=0).any():
        raise ValueError(f"along={key!r} does not vary, so it has no trend to test.")
    note_left_out(~table.known, f"a complete row in obsm[{key!r}]")
    return table
