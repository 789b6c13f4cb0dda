"""Picks comparisons from the tables of `vd.get`, and names them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, stdtrit

from variode._kinds import Kind
from variode._results.selection import label_columns
from variode._status import Status
from variode._wording import listing
from variode.pl._style import plain

_SMALLEST_P = 1e-300  # near the end of floating point


def comparisons(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Split a table into its comparisons, in their order."""
    return [rows for _, rows in table.groupby(label_columns(table), observed=True, sort=False)]


def one_comparison(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table, having checked that it holds one comparison."""
    for column in label_columns(table):
        if len(labels := table[column].unique()) > 1:
            cure = f"group={labels[0]!r}" if column == "group" else f"where={{{column!r}: {labels[0]!r}}}"
            raise ValueError(f"This plot shows one comparison. Choose its {column} from {listing(labels)}, as {cure}.")
    return table


def title(rows: pd.DataFrame) -> str:
    """Name the comparison of these rows, as in "B cells: tumour vs rest", on several lines if it is long."""
    phrases = [plain(phrase) for phrase in _phrases(rows.iloc[0], brief=False)]
    return (" " if sum(map(len, phrases)) < 40 else "\n").join(phrases)


def short_names(table: pd.DataFrame) -> list[str]:
    """Name each comparison of a table in one line, in their order, without "vs rest" or "trend along"."""
    runs = table[label_columns(table)].drop_duplicates()
    return [" ".join(_phrases(labels, brief=True)) for _, labels in runs.iterrows()]


def in_stratum(quantity: str, rows: pd.DataFrame) -> str:
    """Label an axis with its `quantity`, and with the stratum and cell type of these rows if they have any."""
    stratum = _stratum(rows.iloc[0])
    return f"{quantity}\nin {plain(stratum)}" if stratum else quantity


def _stratum(labels: pd.Series) -> str:
    return ", ".join(labels[name] for name in ("within", "cell_type") if name in labels)


def _phrases(labels: pd.Series, *, brief: bool) -> list[str]:
    kind, phrases = labels["test"], [f"{stratum}:"] if (stratum := _stratum(labels)) else []
    if kind == Kind.JOINT:
        phrases.append("any difference by")
    elif kind in (Kind.TREND, Kind.CURVE) and not brief:
        phrases.append("trend along")
    phrases.append(labels["group"])
    if kind == Kind.PAIR or (kind == Kind.REST and not brief):
        phrases.append(f"vs {labels['reference']}")
    if "condition" in labels:
        phrases.append(f"({labels['condition']} − {labels['reference_condition']})")
    return phrases


def candidates(rows: pd.DataFrame, what: str = "gene") -> pd.DataFrame:
    """Return the rows that were tested and can be discoveries, of which there must be one."""
    if not (is_ok := rows["status"] == Status.OK).any():
        raise ValueError(f"No {what} was tested here; the column 'status' says {listing(rows['status'].unique())}.")
    return rows[is_ok]


def evidence(z: Any) -> np.ndarray:
    """Return −log10 of the p-value of `z`, which stays finite where the p-value underflows."""
    return np.asarray(-(log_ndtr(-np.abs(np.asarray(z))) + np.log(2)) / np.log(10))


def interval(row: Any, effect: str) -> tuple[float, float]:
    """Return a row's effect, and half the width of its 95% interval."""
    return getattr(row, effect), stdtrit(row.dof, 0.975) * getattr(row, f"{effect}_se")


def gene_title(row: Any) -> str:
    """Name a gene, with its adjusted p-value or the reason why it has none."""
    if row.status != Status.OK:
        return f"{plain(row.name)}\n{row.status}"
    return f"{plain(row.name)}\nadjusted p " + (
        f"= {row.pval_adj:.2g}" if row.pval_adj > _SMALLEST_P else f"< {_SMALLEST_P}"
    )
