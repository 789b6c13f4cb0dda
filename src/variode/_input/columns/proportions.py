"""The cell types of mixed spots, as deconvolution tools leave them in `obsm`."""

import re
from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Mask
from variode._input.columns.numbers import read_obsm_table
from variode._notes import note_left_out
from variode._wording import listing, suggestion

MAX_TYPES = 40  # a gene's cost grows with the square of this
_CELL2LOCATION = re.compile(r"^(means|q\d\d)_?cell_abundance_w_sf_(?=.)")
_ROUNDING = 1e-3  # of a spot's total: constrained solvers end a little below 0


@dataclass(frozen=True)
class Proportions:
    """The `table` (spots, types) of ``obsm[key]``, with 0 throughout for a spot that has no estimate."""

    key: str
    names: tuple[str, ...]
    table: Floats

    @property
    def known(self) -> Mask:
        """The spots that have an estimate."""
        return self.table.sum(axis=1) > 0


def read_proportions(adata: AnnData, key: object) -> Proportions:
    """Read shares or abundances of cell types. A missing value is a type that the spot lacks."""
    if not isinstance(key, str):
        raise TypeError(
            f"proportions= takes a key of obsm, not a {type(key).__name__}. Store the table first, with a row for "
            "each spot and a column for each type: adata.obsm['proportions'] = table.reindex(adata.obs_names)."
        )
    if key not in adata.obsm:
        hint = "For one label per cell, use within=." if key in adata.obs.columns else suggestion(key, list(adata.obsm))
        raise KeyError(f"proportions={key!r} is not in obsm. {hint}")
    names, table = read_obsm_table(adata, key, argument="proportions", limit=MAX_TYPES, missing=0)
    if len(names) < 2:
        raise ValueError(f"proportions={key!r} needs a column for each of the spots' cell types, but has only one.")
    if (is_negative := (table < -_ROUNDING * np.abs(table).sum(axis=1, keepdims=True)).any(axis=0)).any():
        raise ValueError(
            f"proportions={key!r} is negative in {listing(np.array(names)[is_negative], 5)}. Pass shares or numbers "
            "of cells, not scores or their logarithms."
        )
    short = tuple(_CELL2LOCATION.sub("", name) for name in names)
    if len(set(short)) < len(short):
        raise ValueError(f"proportions={key!r} has several estimates of one cell type. Keep one, such as the means.")
    proportions = Proportions(key, short, np.maximum(table, 0))
    if not proportions.known.any():
        raise ValueError(f"proportions={key!r} is 0 or missing in every spot. Do its barcodes match obs_names?")
    note_left_out(~proportions.known, f"cell types in obsm[{key!r}]", "spot")
    return proportions
