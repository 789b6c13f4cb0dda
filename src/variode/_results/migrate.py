"""Results of earlier formats, read as the present one. The object that holds them is left as it is."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from variode._arrays import Floats
from variode._input.columns.labels import as_labels
from variode._input.table import in_memory, obs_column
from variode._kinds import Kind
from variode._results.cells import Renaming
from variode._results.result import plain

_FORMAT_1_STAMP = 1  # the value that marked a requested gene


def upgrade_entry(adata: AnnData, entry: Mapping[str, Any], owner: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return an entry of `uns` as the present format has it. `owner` is the entry itself, or a companion's test."""
    if entry["format_version"] < 2:
        entry = _from_format_1(adata, entry)
    if entry["format_version"] < 3:
        params = entry.get("params", {})
        needs = {"needs_counts": params["method"] != "lmm"} if "method" in params else {}
        entry = _from_format_2({**entry, "params": {**params, **needs}}, owner)
    return entry


def _from_format_2(entry: Mapping[str, Any], owner: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add the kind of test to the tables that have a `reference`. Notes and versions were not recorded."""
    tables = {name: in_memory(table) for name, table in entry.get("tables", {}).items()}
    table = in_memory(entry["runs"]) if "runs" in entry else tables.get("sets")
    if table is None or "reference" not in table:
        return entry
    test = {"test": _kind(set(table["reference"]), owner).value}
    table = table.assign(**test)
    tables = {"runs": table} if "runs" in entry else {"tables": {"sets": table}}
    return {**entry, **tables, "params": {**entry.get("params", {}), **test}}


def _kind(references: set[str], owner: Mapping[str, Any]) -> Kind:
    """Tell the kind of a test from its settings and from the words that earlier formats kept in `reference`."""
    params, cells = (plain(owner.get(name, {}), keep_arrays=False) for name in ("params", "cells"))
    if params.get("joint"):
        return Kind.JOINT
    if references == {"trend"} and params.get("groupby") is None and "reference" not in cells:
        return Kind.CURVE if params.get("shape") == "smooth" else Kind.TREND
    if references == {"contrast"} and cells.get("reference") == "labels":
        return Kind.CONTRAST
    return Kind.REST if references == {"rest"} else Kind.PAIR


def _from_format_1(adata: AnnData, entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a format 1 entry as format 2 has it, though with no record of the cells."""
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
