"""Results in `varm` and `uns`.

``varm[key]`` is one float64 array of shape (n_vars, runs, columns), so it follows a gene subset. Its last column is 1
for the genes that were asked for. ``uns[key]`` names the runs and columns. Labels are only ever values, never keys.
Results that are not per gene are tables in ``uns[key]`` alone.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from variode._input.labels import rows_labelled
from variode._input.table import in_memory, read_mask
from variode._wording import listing

FORMAT_VERSION = 1
SECTIONS_KIND = "section_effects"
_OWN_ENTRIES = ("format_version", "kind", "columns", "categories", "runs", "params")
_PORTABLE_KEY = re.compile(r"(?!__|\.+$)[\w.-]+")  # what h5ad, zarr and SpatialData all accept


@dataclass(frozen=True)
class Result:
    """The outcome of one call, whether just computed or read back.

    Attributes
    ----------
    genes
        Names of the genes that were asked for.
    columns
        Float arrays of shape (genes, runs).
    categories
        For the columns that hold integer codes, the name of each code. NaN or -1 is a missing value.
    runs
        One row per comparison or group. Text columns are categorical, in order of appearance.
    params
        The call's settings, as plain Python values and lists.
    extra
        Whatever else the tool stored.
    """

    genes: pd.Index
    columns: dict[str, NDArray[np.float64]]
    categories: dict[str, tuple[str, ...]]
    runs: pd.DataFrame
    params: dict[str, Any]
    extra: dict[str, Any]

    def of_groups(self, groups: object, *, argument: str = "group") -> "Result":
        """Keep the runs of one group or several; `None` keeps all."""
        if groups is None:
            return self
        wanted = rows_labelled(self.runs["group"], groups, argument=argument)
        columns = {name: values[:, wanted] for name, values in self.columns.items()}
        return replace(self, runs=_portable_frame(self.runs[wanted]), columns=columns)

    def table(self, order: NDArray[np.intp] | None = None) -> pd.DataFrame:
        """Return one row per run and gene, run by run: `gene`, the columns of `runs`, then `columns`.

        `order`, of shape (genes, runs), gives each run's genes in the order wanted, as ``argsort(axis=0)`` does.
        """
        n_genes, n_runs = len(self.genes), len(self.runs)
        gene = np.tile(np.arange(n_genes), n_runs) if order is None else order.T.ravel()
        run = np.repeat(np.arange(n_runs), n_genes)
        flat = gene * n_runs + run
        table: dict[Any, Any] = {"gene": self.genes.array.take(gene)}
        table |= {name: labels.array.take(run) for name, labels in self.runs.items()}
        for name, column in self.columns.items():
            table[name] = column.take(flat)
            if name in self.categories:
                codes = np.nan_to_num(table[name], nan=-1).astype(np.int32)
                table[name] = pd.Categorical.from_codes(codes, pd.Index(self.categories[name]))
        return pd.DataFrame(table, copy=False)


def build_result(
    genes: pd.Index,
    *,
    columns: Mapping[str, NDArray[Any]],
    categories: Mapping[str, Sequence[str]],
    runs: pd.DataFrame,
    params: Mapping[str, Any],
    extra: Mapping[str, Any],
) -> Result:
    """Return what :func:`write_result` followed by :func:`read_result` would, without touching any object."""
    return Result(
        genes=genes,
        columns={name: np.ascontiguousarray(column, dtype=np.float64) for name, column in columns.items()},
        categories={name: tuple(map(str, names)) for name, names in categories.items()},
        runs=_portable_frame(runs),
        params=_plain(params, keep_arrays=False),
        extra=_plain(extra, keep_arrays=True),
    )


def sections_key(key: str) -> str:
    """Name the entry that holds the per-section effects of the result under `key`."""
    return f"{key}_sections"


def check_writable(adata: AnnData, key: str, *, argument: str = "key_added") -> None:
    """Raise, before any fitting, if a result could not be stored under `key` or would replace other data."""
    if not isinstance(key, str) or not _PORTABLE_KEY.fullmatch(key):
        raise ValueError(f"{argument}={key!r} could not be saved. Use letters, digits, '_', '.' and '-'.")
    if adata.is_view and adata.isbacked:
        raise ValueError(
            "A view of a backed AnnData cannot hold results. "
            "Pass the whole object with mask_obs= or mask_var=, or pass copy=True to get the table."
        )
    # A merge can keep varm and drop uns; only this package leaves a three-dimensional array there.
    foreign_varm = key in adata.varm and len(adata.varm[key].shape) != 3
    if foreign_varm or (key in adata.uns and not _is_result(adata.uns[key])):
        raise ValueError(
            f"{'varm' if foreign_varm else 'uns'}[{key!r}] holds something other than a variode result. "
            f"Choose another {argument}=, or delete that entry."
        )


def write_result(
    adata: AnnData,
    key: str,
    *,
    kind: str,
    gene_index: NDArray[np.intp],
    columns: Mapping[str, NDArray[Any]],
    categories: Mapping[str, Sequence[str]],
    runs: pd.DataFrame,
    params: Mapping[str, Any],
    extra: Mapping[str, Any],
) -> None:
    """Store a result; see :class:`Result` for the arguments. The entries of `extra` go at the top of ``uns[key]``.

    `kind` names the family of tools that can read it, and `gene_index` gives the rows of `var` that `columns` cover.
    """
    values = np.full((adata.n_vars, len(runs), len(columns) + 1), np.nan)
    values[gene_index] = np.stack([*columns.values(), np.ones((len(gene_index), len(runs)))], axis=-1)
    entry = {
        **_plain(extra, keep_arrays=True),
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "columns": [*columns, "requested"],
        "categories": _plain(categories, keep_arrays=False),
        "runs": _portable_frame(runs).rename(index=str),
        "params": _plain(params, keep_arrays=False),
    }
    adata.varm[key] = values  # first, since it turns a view into a copy with its own uns
    adata.uns[key] = entry
    _drop_sections(adata, key)


def write_mask(adata: AnnData, key: str, mask_obs: str | ArrayLike | None) -> None:
    """Keep a mask that came as an array in `obs`, so that what reads the cells again finds those of the result."""
    if mask_obs is not None and not isinstance(mask_obs, str):
        column = f"{key}_mask_obs"
        adata.obs[column] = read_mask(adata, mask_obs, axis="obs")
        adata.uns[key]["params"]["mask_obs"] = column


def read_entry(adata: AnnData, key: str, *, kind: str) -> Mapping[str, Any]:
    """Return ``uns[key]`` as stored, having checked that it is a result of this kind in a known format."""
    entry = adata.uns.get(key)
    if not _is_result(entry):
        stored = [name for name, other in adata.uns.items() if _is_result(other) and other["kind"] == kind]
        cure = f"Pass key= as one of {listing(stored)}." if stored else f"Run vd.tl.{kind} first."
        raise KeyError(f"There is no {kind} result under key={key!r}. {cure}")
    if entry["kind"] != kind:
        raise ValueError(f"key={key!r} holds a {entry['kind']} result, not a {kind} result.")
    if entry["format_version"] > FORMAT_VERSION:
        raise ValueError(f"key={key!r} was written by a newer variode (format {entry['format_version']}). Upgrade it.")
    return entry


def read_params(adata: AnnData, key: str, kind: str = "spatial_de") -> dict[str, Any]:
    """Return the settings of the call that wrote `key`, as plain values and lists."""
    return _plain(read_entry(adata, key, kind=kind)["params"], keep_arrays=False)


def read_result(adata: AnnData, key: str, *, kind: str) -> Result:
    """Read a stored result for the requested genes that `adata` still has, in their present order."""
    entry = read_entry(adata, key, kind=kind)
    names, runs = _plain(entry["columns"], keep_arrays=False), in_memory(entry["runs"])
    if key not in adata.varm or adata.varm[key].shape[1:] != (len(runs), len(names)):
        raise KeyError(f"varm[{key!r}] is gone or does not match uns[{key!r}], as after a merge. Run the test again.")
    values = np.asarray(in_memory(adata.varm[key]))
    requested = (values[:, :, -1] == 1).any(axis=1)
    columns = np.moveaxis(values if requested.all() else values[requested], -1, 0).copy()
    return build_result(
        adata.var_names[requested],
        columns=dict(zip(names[:-1], columns[:-1], strict=True)),
        categories=_plain(entry["categories"], keep_arrays=False),
        runs=runs,
        params=entry["params"],
        extra={name: value for name, value in entry.items() if name not in _OWN_ENTRIES},
    )


def write_tables(
    adata: AnnData, key: str, kind: str, tables: Mapping[str, pd.DataFrame], params: Mapping[str, Any]
) -> None:
    """Store named tables, in place of any earlier result under `key`."""
    stored = {name: _portable_frame(table).rename(index=str) for name, table in tables.items()}
    entry = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "tables": stored,
        "params": _plain(params, keep_arrays=False),
    }
    adata.uns[key] = entry  # first, since it turns a view into a copy
    adata.varm.pop(key, None)
    _drop_sections(adata, key)


def read_table(adata: AnnData, key: str, kind: str, table: str) -> pd.DataFrame:
    """Return a copy of one stored table."""
    tables = read_entry(adata, key, kind=kind)["tables"]
    if table not in tables:
        raise ValueError(f"table={table!r} is not one of {listing(sorted(tables))}.")
    return _portable_frame(in_memory(tables[table]))


def _drop_sections(adata: AnnData, key: str) -> None:
    """Remove the per-section effects of the result that `key` held before."""
    name = sections_key(key)
    if _is_result(entry := adata.uns.get(name)) and entry["kind"] == SECTIONS_KIND:
        del adata.uns[name]
        adata.varm.pop(name, None)


def _is_result(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "format_version" in entry and "kind" in entry


def _portable_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Make text columns categorical, the one form in which missing labels can be saved."""
    frame = frame.reset_index(drop=True)
    for name, column in frame.items():
        if column.dtype.kind == "O":
            codes, labels = pd.factorize(column.to_numpy(dtype=object))
            frame[name] = pd.Categorical.from_codes(codes, pd.Index(labels, dtype=str))
    return frame


def _plain(value: Any, *, keep_arrays: bool) -> Any:
    """Give settings one form, before saving (no tuples) and after loading (no numpy scalars, nothing lazy)."""
    value = in_memory(value)
    if isinstance(value, Mapping):
        return {name: _plain(item, keep_arrays=keep_arrays) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, keep_arrays=keep_arrays) for item in value]
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not keep_arrays):
        return value.tolist()
    return value
