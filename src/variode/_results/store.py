"""Writes results into an AnnData and reads them back. `docs/format.md` describes what is stored."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._arrays import Floats, Indices, Mask
from variode._input.table import in_memory, read_mask
from variode._notes import call_record
from variode._results.cells import Renaming, cell_keys, find_renaming, remember_cells, stale, stored_depth
from variode._results.migrate import upgrade_entry, upgrade_values
from variode._results.result import Result, as_records, build_result, plain, portable_frame
from variode._results.stamp import is_stamped, make_stamp
from variode._wording import listing

#: For attributes of an AnnData, the elements to set, with `None` for those to delete.
type Changes = dict[str, dict[str, Any]]

FORMAT_VERSION = 3
SECTIONS_KIND, CURVES_KIND = "section_effects", "trend_curves"
#: Results that belong to a test, by kind, and the suffix that they add to its key.
COMPANIONS = {SECTIONS_KIND: "_sections", CURVES_KIND: "_curves"}
_FORMAT_ENTRIES = {"format_version", "kind", "stamp", "columns", "categories", "runs", "params", "cells"}
_FORMAT_ENTRIES |= {"features", "notes", "versions"}
_PORTABLE_KEY = re.compile(r"(?!__|\.+$)[\w.-]+")  # what h5ad, zarr and SpatialData all accept


def companion_key(key: str, kind: str) -> str:
    """Name the entry of this kind that belongs to the test under `key`."""
    return key + COMPANIONS[kind]


class StoredCall(NamedTuple):
    """Any tool's result, with the record of its call. Formats 1 and 2 have no `notes`."""

    kind: str
    params: dict[str, Any]
    content: Result | dict[str, pd.DataFrame]
    notes: list[str] | None
    versions: dict[str, str]


def result_keys(adata: AnnData) -> list[str]:
    """List the keys of the results in the object, without their companions: spatial tests first, then by name."""
    keys = [key for key, entry in adata.uns.items() if _is_result(entry) and entry["kind"] not in COMPANIONS]
    return sorted(keys, key=lambda key: (not holds(adata, key, "spatial_de"), key))


def holds(adata: AnnData, key: str, kind: str) -> bool:
    """Whether `key` holds a result of this kind."""
    return _is_result(entry := adata.uns.get(key, {})) and entry["kind"] == kind


def check_writable(adata: AnnData, key: str, *, argument: str = "key_added") -> None:
    """Raise, before any fitting, if a result could not be stored under `key` or would replace other data."""
    if not isinstance(key, str) or not _PORTABLE_KEY.fullmatch(key):
        raise ValueError(f"{argument}={key!r} could not be saved. Use letters, digits, '_', '.' and '-'.")
    if adata.is_view and adata.isbacked:
        raise ValueError(
            "A view of a backed AnnData cannot hold results. "
            "Pass the whole object with mask_obs= or mask_var=, or pass copy=True to get the table."
        )
    labels_key, depth_key = cell_keys(key)
    has_our_labels = labels_key in adata.obsm and is_stamped(adata.obsm[labels_key])
    taken = {
        f"uns[{key!r}]": key in adata.uns and not _is_result(adata.uns[key]),
        # Format 1 had three dimensions.
        f"varm[{key!r}]": key in adata.varm and len(adata.varm[key].shape) != 3 and not is_stamped(adata.varm[key]),
        **{f"obsm[{name!r}]": name in adata.obsm and not has_our_labels for name in (labels_key, depth_key)},
    }
    for place, is_foreign in taken.items():
        if is_foreign:
            raise ValueError(
                f"{place} holds something other than a variode result. "
                f"Choose another {argument}=, or delete that entry."
            )


def write_result(
    adata: AnnData,
    key: str,
    result: Result,
    *,
    kind: str,
    gene_index: Indices | None = None,
    depth: Floats | None = None,
    mask_obs: str | ArrayLike | None = None,
    companions: Mapping[str, Result] | None = None,
    flags: Mask | None = None,
) -> None:
    """Store a result, in place of all that `key` held. The entries of its `extra` go at the top of ``uns[key]``.

    `kind` names the family of tools that can read it. `gene_index` gives the rows of `var` that the result covers, and
    is not needed for other features. `depth` has a value for every cell of `adata`: 0 or NaN if it took no part.
    A `mask_obs` that is an array goes to `obs`, so that plots find the same cells, and `flags` go to `var`.
    """
    changes = _clearing(adata, key)
    if mask_obs is not None and not isinstance(mask_obs, str):
        changes["obs"] = {f"{key}_mask_obs": read_mask(adata, mask_obs, axis="obs")}
        result = replace(result, params=result.params | {"mask_obs": f"{key}_mask_obs"})
    if flags is not None:
        changes["var"] = {key: flags}
    for part_kind, part in ({kind: result} | dict(companions or {})).items():
        name = key + COMPANIONS.get(part_kind, "")
        changes["uns"][name], changes["varm"][name] = _pack(part, part_kind, gene_index, adata.n_vars)
    _add_record(changes, adata, key, result.params, depth)
    commit(adata, changes)


def write_tables(
    adata: AnnData,
    key: str,
    kind: str,
    tables: Mapping[str, pd.DataFrame],
    params: Mapping[str, Any],
    *,
    labelled_by: Mapping[str, Any] | None = None,
) -> None:
    """Store named tables, in place of all that `key` held.

    If they hold a test's labels, `labelled_by` is that test's settings, and they follow a renaming as it does.
    """
    stored = {name: _storable(portable_frame(table)) for name, table in tables.items()}
    stamp = make_stamp([pd.util.hash_pandas_object(table).sum() for table in stored.values()])
    changes = _clearing(adata, key)
    changes["uns"][key] = {"tables": stored} | header(kind, stamp, params)
    _add_record(changes, adata, key, labelled_by, None)
    commit(adata, changes)


def commit(adata: AnnData, changes: Changes) -> None:
    """Make changes that have all been computed. If Ctrl-C interrupts them, they are finished before it is passed on."""
    try:
        _apply(adata, changes)
    except KeyboardInterrupt:
        _apply(adata, changes)
        raise


def read_entry(adata: AnnData, key: str, *, kind: str) -> Mapping[str, Any]:
    """Return ``uns[key]`` in the present format, having checked that it is a result of this kind."""
    entry: Mapping[str, Any] = adata.uns.get(key, {})
    if not _is_result(entry):
        stored = [name for name in adata.uns if holds(adata, name, kind)]
        cure = f"Pass key= as one of {listing(stored)}." if stored else f"Run vd.tl.{kind} first."
        raise KeyError(f"There is no {kind} result under key={key!r}. {cure}")
    if entry["kind"] != kind:
        raise ValueError(f"key={key!r} holds a {entry['kind']} result, not a {kind} result.")
    if entry["format_version"] > FORMAT_VERSION:
        raise ValueError(f"key={key!r} was written by a newer variode (format {entry['format_version']}). Upgrade it.")
    return upgrade_entry(adata, entry, adata.uns.get(_owner_key(key, kind), {}))


def read_params(adata: AnnData, key: str, kind: str = "spatial_de") -> dict[str, Any]:
    """Return the settings of the call that wrote `key`, as plain values and lists."""
    entry = read_entry(adata, key, kind=kind)
    return _renaming(adata, key, entry).of_params(plain(entry["params"], keep_arrays=False))


def read_result(adata: AnnData, key: str, *, kind: str) -> Result:
    """Read a stored result under today's labels, for the requested genes that `adata` still has, in their order."""
    entry = read_entry(adata, key, kind=kind)
    names, runs = plain(entry["columns"], keep_arrays=False), in_memory(entry["runs"])
    genes, values = _read_values(adata, key, entry)
    requested = values[:, 0] == entry["stamp"]
    if values.shape[1] != 1 + len(runs) * len(names) or (~requested & ~np.isnan(values[:, 0])).any():
        raise stale(key, f"varm[{key!r}] holds another run's numbers, as after raw.to_adata() or a merge")
    rows, renaming = slice(None) if requested.all() else requested, _renaming(adata, key, entry)
    columns = np.split(values[rows, 1:], len(names), axis=1)
    categories = plain(entry.get("categories", {}), keep_arrays=False)  # ad.concat drops an empty dict
    if "strongest" in categories:
        categories["strongest"] = renaming.of_comparisons(
            categories["strongest"], plain(entry["cells"], keep_arrays=False)
        )
    return build_result(
        genes[rows],
        columns={name: column.copy(order="F") for name, column in zip(names, columns, strict=True)},
        categories=categories,
        runs=renaming.of_table(runs),
        params=renaming.of_params(plain(entry.get("params", {}), keep_arrays=False)),
        extra={name: value for name, value in entry.items() if name not in _FORMAT_ENTRIES},
        of_genes="features" not in entry,
    )


def read_depth(adata: AnnData, key: str, kind: str = "spatial_de", *, whole: bool = False) -> Floats | None:
    """Return each cell's depth as the test used it; `None` if it stored none, as in format 1.

    Whatever reads the cells behind a result calls this first: it raises if cells were added or relabelled since and,
    with `whole`, if any that took part were dropped.
    """
    return stored_depth(adata, key, read_entry(adata, key, kind=kind), whole=whole)


def read_table(adata: AnnData, key: str, kind: str, table: str) -> pd.DataFrame:
    """Return a copy of one stored table, under today's labels."""
    entry = read_entry(adata, key, kind=kind)
    if table not in entry["tables"]:
        raise ValueError(f"table={table!r} is not one of {listing(sorted(entry['tables']))}.")
    return _renaming(adata, key, entry).of_table(in_memory(entry["tables"][table]))


def read_call(adata: AnnData, key: str) -> StoredCall:
    """Read the result of whichever tool wrote `key`."""
    entry = read_entry(adata, key, kind=(kind := adata.uns[key]["kind"]))
    tables = {name: read_table(adata, key, kind, name) for name in entry.get("tables", {})}
    content = read_result(adata, key, kind=kind) if "runs" in entry else tables
    # Formats 1 and 2 record no versions, but each was written by one release.
    record = entry.get("notes"), entry.get("versions", {"variode": f"0.{entry['format_version']}"})
    return StoredCall(kind, read_params(adata, key, kind), content, *plain(record, keep_arrays=False))


def _apply(adata: AnnData, changes: Changes) -> None:
    for attribute, elements in changes.items():
        for name, element in elements.items():
            if element is not None:
                getattr(adata, attribute)[name] = element
            elif name in getattr(adata, attribute):
                del getattr(adata, attribute)[name]


def _clearing(adata: AnnData, key: str) -> Changes:
    """Return the changes that remove a result. ``uns[key]`` comes first, since setting it turns a view into a copy."""
    keys = [key, *(companion_key(key, kind) for kind in COMPANIONS if holds(adata, companion_key(key, kind), kind))]
    return {"uns": dict.fromkeys(keys), "varm": dict.fromkeys(keys), "obsm": dict.fromkeys(cell_keys(key))}


def _pack(result: Result, kind: str, gene_index: Indices | None, n_vars: int) -> tuple[dict[str, Any], Floats | None]:
    """Return a result's entry of `uns` and, if it is of genes, its array for `varm`."""
    values = np.vstack([np.zeros((1, len(result.genes))), *(column.T for column in result.columns.values())]).T
    values[:, 0] = stamp = make_stamp((as_records(result.runs), result.params, list(result.columns)), values)
    entry = result.extra | header(kind, stamp, result.params)
    entry["columns"], entry["runs"] = list(result.columns), _storable(result.runs)
    entry["categories"] = plain(result.categories, keep_arrays=False)
    if not result.of_genes:
        return entry | {"features": {"names": np.asarray(result.genes, dtype=object), "values": values}}, None
    if gene_index is None or np.array_equal(gene_index, np.arange(n_vars)):
        return entry, values
    of_all_genes = np.full((n_vars, values.shape[1]), np.nan, order="F")
    of_all_genes[gene_index] = values
    return entry, of_all_genes


def header(kind: str, stamp: int, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parts that every entry of `uns` has."""
    return {"format_version": FORMAT_VERSION, "kind": kind, "stamp": stamp, "params": plain(params, keep_arrays=False)}


def _storable(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis([str(row) for row in range(len(table))])


def _add_record(
    changes: Changes, adata: AnnData, key: str, labelled_by: Mapping[str, Any] | None, depth: Floats | None
) -> None:
    """Add the call's notes and versions and, if its result has labels, what it remembers of the cells."""
    entry = changes["uns"][key]
    entry |= call_record()
    if labelled_by is not None:
        entry["cells"], codes = remember_cells(adata, labelled_by, depth)
        codes[:, 0] = entry["stamp"]
        depths = None if depth is None else np.array(depth, dtype=np.float64)[:, None]
        changes["obsm"] = dict(zip(cell_keys(key), (codes, depths), strict=True))


def _read_values(adata: AnnData, key: str, entry: Mapping[str, Any]) -> tuple[pd.Index, Floats]:
    if "features" in entry:
        features = plain(entry["features"], keep_arrays=True)
        return pd.Index(features["names"].tolist()), features["values"]
    if key not in adata.varm:
        raise KeyError(f"varm[{key!r}] is gone, as after raw.to_adata() or a merge. Run the test again.")
    values = np.asarray(in_memory(adata.varm[key]))
    return adata.var_names, upgrade_values(values) if values.ndim == 3 else values


def _renaming(adata: AnnData, key: str, entry: Mapping[str, Any]) -> Renaming:
    owner = _owner_key(key, entry["kind"])
    return find_renaming(adata, owner, entry if owner == key else adata.uns.get(owner, {}))


def _owner_key(key: str, kind: str) -> str:
    """Return the key of a companion's test, and any other key as it is."""
    return key.removesuffix(COMPANIONS.get(kind, ""))


def _is_result(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "format_version" in entry and "kind" in entry
