"""Picks one group's fits from a count-model result."""

import pandas as pd
from anndata import AnnData

from variode import get
from variode._results.selection import Label


def group_fits(
    adata: AnnData, key: str, group: Label | None, *, baseline: bool = False
) -> tuple[pd.DataFrame, str | None]:
    """Return the rows of `group` and its stored name; without a group, the whole tissue's rows and `None`."""
    fits = get.zero_inflation_df(adata, group, key=key, baseline=baseline)
    if fits.empty:
        raise ValueError("None of the fitted genes is left in this object. Plot before dropping them.")
    if "group" not in fits:
        return fits, None
    name = fits["group"].iloc[0]
    return fits[fits["group"] == name], None if group is None else name
