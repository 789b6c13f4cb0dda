"""Results of earlier formats, read as the present one. The object that holds them is left as it is."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from variode._arrays import Floats
from variode._input.columns.labels import as_labels
from variode._input.table import in_memory, obs_column
from variode._results.cells import Renaming

_FORMAT_1_STAMP = 1  # the value that marked a requested gene


def upgrade_entry(adata: AnnData, entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a format 1 entry of `uns` as format 2 has it, though with no record of the cells."""
    if "columns" not in entry:
        return entry
    runs = in_memory(entry["runs"])
    groupby = entry["params"].get("groupby")
    # `rename_categories` leaves one trace: it renames the fields of scanpy's record arrays. It does so in every copy of
    # the object, since they share the dtype, so the fields count only if `obs` has them in the same order.
    if "names" in entry and groupby in adata.obs.columns:
        fields, labels = (
            in_memory(entry["names"]).dtype.names,
            as_labels(obs_column(adata, groupby, argument="groupby")),
        )
        if fields == labels.names:
            names = dict(zip(runs["group"], fields, strict=True))
            runs = Renaming({"groupby": names}, not (runs["reference"] == "rest").all()).of_table(runs)
    return {**entry, "runs": runs, "columns": entry["columns"][:-1], "stamp": _FORMAT_1_STAMP}


def upgrade_values(values: Floats) -> Floats:
    """Flatten genes by runs by columns, whose last column marks the requested genes."""
    stamps = values[:, :1, -1]
    return np.hstack([stamps, values[:, :, :-1].transpose(0, 2, 1).reshape(len(values), -1)])
