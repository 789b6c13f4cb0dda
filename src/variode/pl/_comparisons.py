"""Picks comparisons from the tables of `vd.get`, and names them."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from variode._kinds import Kind
from variode._normal import log_two_sided
from variode._report.phrases import comparison_name
from variode._results.selection import label_columns
from variode._status import Status
from variode._wording import listing
from variode.pl._style import plain

_SMALLEST_P = 1e-300  # near the end of floating point
_TITLE_WIDTH = 34  # letters that fit over a map
_OPENINGS: dict[str, str] = {Kind.TREND: "trend along ", Kind.CURVE: "curve along ", Kind.JOINT: "any difference by "}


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
    """Name the comparison of these rows, as in "tumour vs rest, within B cells", on several lines if it is long."""
    labels = {name: plain(rows[name].iloc[0]) for name in label_columns(rows)}
    name = _OPENINGS.get(labels["test"], "") + comparison_name(labels)
    return fill(name, _TITLE_WIDTH, break_long_words=False)


def short_names(table: pd.DataFrame) -> list[str]:
    """Name each comparison of a table in one line, in their order."""
    return [
        comparison_name(run, brief=True) for run in table[label_columns(table)].drop_duplicates().to_dict("records")
    ]


def in_stratum(quantity: str, rows: pd.DataFrame) -> str:
    """Label an axis with its `quantity`, and with the stratum and cell type of these rows if they have any."""
    strata = [f"within {plain(rows[name].iloc[0])}" for name in ("within", "cell_type") if name in rows]
    return "\n".join([quantity, *strata])


def candidates(rows: pd.DataFrame, what: str = "gene") -> pd.DataFrame:
    """Return the rows that were tested and can be discoveries, of which there must be one."""
    if not (is_ok := rows["status"] == Status.OK).any():
        raise ValueError(f"No {what} was tested here; the column 'status' says {listing(rows['status'].unique())}.")
    return rows[is_ok]


def evidence(z: Any) -> np.ndarray:
    """Return −log10 of the p-value of `z`, which stays finite where the p-value underflows."""
    return np.asarray(-log_two_sided(np.asarray(z)) / np.log(10))


def interval(row: Any, effect: str) -> tuple[float, float]:
    """Return a row's effect, and half the width of its 95% interval."""
    return getattr(row, effect), stdtrit(row.dof, 0.975) * getattr(row, f"{effect}_se")


def gene_title(row: Any) -> str:
    """Name a gene, with its adjusted p-value or the reason why it has none."""
    if row.status != Status.OK:
        return f"{plain(row.name)}\n{row.status}"
    relation = f"= {row.pval_adj:.2g}" if row.pval_adj > _SMALLEST_P else f"< {_SMALLEST_P}"
    return f"{plain(row.name)}\nadjusted p {relation}"
