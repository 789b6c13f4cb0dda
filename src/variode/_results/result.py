"""A result in memory: arrays of genes by runs, with their names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, Mask
from variode._input.columns.labels import rows_labelled
from variode._input.table import in_memory


@dataclass(frozen=True)
class Result:
    """The outcome of one call, whether just computed or read back.

    Attributes
    ----------
    genes
        Names of the genes that were asked for.
    columns
        Float arrays of shape (genes, runs). Each run is contiguous, which is how they are computed and read.
    categories
        For the columns that hold integer codes, the name of each code. NaN or -1 is a missing value.
    runs
        One row per comparison or group. Text columns are categorical, in order of appearance.
    params
        The call's settings, as plain Python values and lists.
    extra
        Whatever else the tool stored.
    of_genes
        False if `genes` names other features, such as pathway scores, which are no rows of `var`.
    """

    genes: pd.Index
    columns: dict[str, Floats]
    categories: dict[str, tuple[str, ...]]
    runs: pd.DataFrame
    params: dict[str, Any]
    extra: dict[str, Any]
    of_genes: bool = True

    def has_status(self, status: str) -> Mask:
        """Mark the genes and runs with this status, which a result of an earlier release may not know."""
        known = self.categories["status"]
        return np.asarray(self.columns["status"] == (known.index(status) if status in known else np.nan))

    def of_groups(self, groups: object, *, argument: str = "group") -> "Result":
        """Keep the runs of one group or several; `None` keeps all."""
        if groups is None:
            return self
        wanted = rows_labelled(self.runs["group"], groups, argument=argument)
        columns = {name: values[:, wanted] for name, values in self.columns.items()}
        return replace(self, runs=portable_frame(self.runs[wanted]), columns=columns)

    def table(self, order: Indices | None = None) -> pd.DataFrame:
        """Return one row per run and gene, run by run: `gene`, the columns of `runs`, then `columns`.

        `order`, of shape (genes, runs), gives each run's genes in the order wanted, as ``argsort(axis=0)`` does.
        """
        n_genes, n_runs = len(self.genes), len(self.runs)
        gene = np.tile(np.arange(n_genes), n_runs) if order is None else order.T.ravel()
        run = np.repeat(np.arange(n_runs), n_genes)
        flat = run * n_genes + gene
        table: dict[Any, Any] = {"gene": self.genes.array.take(gene)}
        table |= {name: labels.array.take(run) for name, labels in self.runs.items()}
        for name, column in self.columns.items():
            table[name] = column.T.take(flat)
            if name in self.categories:
                codes = np.nan_to_num(table[name], nan=-1).astype(np.int32)
                table[name] = pd.Categorical.from_codes(codes, pd.Index(self.categories[name]))
        return pd.DataFrame(table, copy=False)


def build_result(
    genes: pd.Index,
    *,
    columns: Mapping[str, NDArray[Any]],
    runs: pd.DataFrame | Sequence[Mapping[str, Any]],
    categories: Mapping[str, Sequence[str]] = {},
    params: Mapping[str, Any] = {},
    extra: Mapping[str, Any] = {},
    of_genes: bool = True,
) -> Result:
    """Return a result in the form that it has after being stored and read back."""
    return Result(
        genes=genes,
        columns={name: np.asfortranarray(column, dtype=np.float64) for name, column in columns.items()},
        categories={name: tuple(map(str, names)) for name, names in categories.items()},
        runs=portable_frame(runs),
        params=plain(params, keep_arrays=False),
        extra=plain(extra, keep_arrays=True),
        of_genes=of_genes,
    )


def portable_frame(table: pd.DataFrame | Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return a table, or its rows, with categorical text columns: the one form in which missing labels can be saved."""
    if isinstance(table, pd.DataFrame):
        columns: dict[Any, Any] = {name: column.to_numpy() for name, column in table.items()}
    else:
        names = dict.fromkeys(name for row in table for name in row)
        columns = {name: np.array([row.get(name, np.nan) for row in table], dtype=object) for name in names}
        columns |= {
            name: np.array(values.tolist())
            for name, values in columns.items()
            if not any(isinstance(value, str) for value in values)
        }
    for name, values in columns.items():
        if values.dtype.kind == "O":
            codes, labels = pd.factorize(values)
            columns[name] = pd.Categorical.from_codes(codes, pd.Index(labels, dtype=str), validate=False)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows as ``to_dict("records")`` does, in a third of its time for small tables of categories."""
    columns = {}
    for name, column in table.items():
        if isinstance(values := column.array, pd.Categorical):
            labels = [*values.categories.tolist(), np.nan]
            columns[str(name)] = [labels[code] for code in values.codes]
        else:
            columns[str(name)] = column.tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def plain(value: Any, *, keep_arrays: bool) -> Any:
    """Give settings one form, before saving (no tuples) and after loading (no numpy scalars, nothing lazy)."""
    value = in_memory(value)
    if isinstance(value, Mapping):
        return {name: plain(item, keep_arrays=keep_arrays) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, keep_arrays=keep_arrays) for item in value]
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not keep_arrays):
        return value.tolist()
    return value
