"""The count models' covariates, where the categorical one with most levels has codes and not indicators."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask, n_distinct
from variode._input.columns.covariates import check_columns, check_levels, read_covariates
from variode._input.columns.labels import Labels, as_labels, determines
from variode._input.table import as_keys, obs_column
from variode._notes import note_left_out

MAX_LEVELS = 1000  # a column with more is nearly always a measurement or an id that was stored as text


def labelled_cells(used: Mask, columns: Mapping[str, Labels | None]) -> Mask:
    """Return the used cells that have a label in every column given."""
    used = used.copy()
    for argument, labels in columns.items():
        if labels is not None:
            note_left_out(used & (labels.codes < 0), f"a label in {argument}")
            used &= labels.codes >= 0
            if not used.any():
                raise ValueError(f"None of the cells in use has a label in {argument}. Check it, and mask_obs.")
    return used


def read_mean_model(
    adata: AnnData, covariates: str | Sequence[str], sections: Labels | None, used: Mask
) -> tuple[Mask, Indices, Indices, Floats]:
    """Return the `used` cells that have every covariate, their section, their level, and the other covariates.

    The levels are the very array of the sections, unless a covariate has more. Other cells have the code -1.
    """
    keys = list(dict.fromkeys(as_keys(covariates)))
    factors = {key: labels for key in keys if (labels := _read_factor(adata, key)) is not None}
    used = labelled_cells(used, {f"the covariate {key!r}": labels for key, labels in factors.items()})
    section = np.zeros(adata.n_obs, dtype=np.intp) if sections is None else sections.codes
    n_levels = {key: n_distinct(labels.codes[used]) for key, labels in factors.items()}
    widest = max(n_levels, key=n_levels.__getitem__, default=None)
    if widest is not None:
        check_levels(n_levels[widest], widest, MAX_LEVELS)
    level = factors[widest].codes if widest is not None and n_levels[widest] > n_distinct(section[used]) else section

    implied = [key for key, labels in factors.items() if determines(level[used], labels.codes[used])]
    others = read_covariates(adata, [key for key in keys if key not in implied], used=used)
    used, matrix = used & others.complete, others.matrix
    as_columns = section[:0] if determines(level[used], section[used]) else np.unique(section[used])[1:]
    check_columns(matrix.shape[1] + len(as_columns), keys)
    matrix = np.hstack([matrix, section[:, None] == as_columns])
    in_use = np.where(used, section, -1)
    return used, in_use, in_use if level is section else np.where(used, level, -1), matrix


def _read_factor(adata: AnnData, key: str) -> Labels | None:
    if not isinstance(key, str) or key not in adata.obs.columns:
        return None
    values = obs_column(adata, key, argument="covariates")
    return None if pd.api.types.is_numeric_dtype(values.infer_objects()) else as_labels(values)
