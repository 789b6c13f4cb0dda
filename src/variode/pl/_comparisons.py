"""Picks comparisons and genes from the tables of `vd.get`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from variode._input.labels import rows_labelled
from variode._results.spatial_de import LABELS
from variode._wording import listing, suggestion
from variode.pl._style import plain

type Label = str | int
type Where = Mapping[str, Label] | None
type Genes = str | Sequence[str] | None


def narrow(table: pd.DataFrame, where: Where) -> pd.DataFrame:
    """Keep the rows whose labels are those in `where`."""
    for column, label in (where or {}).items():
        if column not in label_columns(table):
            raise KeyError(f"where= has the key {column!r}, but this result has {listing(label_columns(table))}.")
        table = table[rows_labelled(table[column], label, argument=f"where[{column!r}]")]
    return table


def label_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that tell comparisons apart."""
    return [name for name in LABELS if name in table.columns]


def comparisons(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Split a table into its comparisons, in their order."""
    return [rows for _, rows in table.groupby(label_columns(table), observed=True, sort=False)]


def one_comparison(table: pd.DataFrame, where: Where) -> pd.DataFrame:
    """Return the rows of the one comparison that `where` leaves."""
    table = narrow(table, where)
    if table.empty:
        raise ValueError("None of the tested genes is left in this object. Plot before dropping them.")
    for column in label_columns(table):
        if len(labels := table[column].unique()) > 1:
            cure = f"group={labels[0]!r}" if column == "group" else f"where={{{column!r}: {labels[0]!r}}}"
            raise ValueError(f"This plot shows one comparison. Choose its {column} from {listing(labels)}, as {cure}.")
    return table


def describe(rows: pd.DataFrame, *, brief: bool = False) -> list[str]:
    """Return the phrases that name a comparison; if `brief`, "vs rest" goes without saying."""
    labels = rows.iloc[0]
    phrases = [labels["group"]]
    if labels["reference"] != "trend" and not (brief and labels["reference"] == "rest"):
        phrases.append(f"vs {labels['reference']}")
    if "within" in labels:
        phrases.append(f"in {labels['within']}")
    if "condition" in labels:
        phrases.append(f"({labels['condition']} − {labels['reference_condition']})")
    return phrases


def title(rows: pd.DataFrame) -> str:
    """Name a comparison, on several lines if it is long."""
    phrases = [plain(phrase) for phrase in describe(rows)]
    return (" " if sum(map(len, phrases)) < 40 else "\n").join(phrases)


def candidates(rows: pd.DataFrame, what: str = "gene") -> pd.DataFrame:
    """Return the rows that were tested and can be discoveries, of which there must be one."""
    if not (is_ok := rows["status"] == "ok").any():
        raise ValueError(f"No {what} was tested here; the column 'status' says {listing(rows['status'].unique())}.")
    return rows[is_ok]


def pick_genes(rows: pd.DataFrame, genes: Genes, n_genes: int, *, either_sign: bool = False) -> pd.DataFrame:
    """Return one comparison's rows for the named `genes`, or else for the `n_genes` with the highest z."""
    if genes is None:
        if n_genes < 1:
            raise ValueError(f"n_genes must be at least 1; got {n_genes}.")
        tested = candidates(rows)
        return tested.loc[(tested["z"].abs() if either_sign else tested["z"]).nlargest(n_genes).index]
    return rows.iloc[find_genes(rows["gene"], genes)]


def top_markers(rows: pd.DataFrame, n_genes: int, alpha: float = 0.05) -> pd.DataFrame:
    """Return one comparison's discoveries with the largest lower 95% bound of `log2fc`, filled up by highest z.

    In a strong domain z mostly measures how tidy a gene is, and would put weak markers ahead of the defining ones.
    """
    by_z = pick_genes(rows, None, n_genes)
    found = rows[(rows["pval_adj"] < alpha) & (rows["z"] > 0)]
    bound = found["log2fc"] - 1.96 * found["log2fc_se"]
    return rows.loc[bound.nlargest(n_genes).index.append(by_z.index).unique()[:n_genes]]


def find_genes(known: Any, genes: str | Sequence[str]) -> np.ndarray:
    """Return the positions of `genes` among the `known` ones."""
    names = list(dict.fromkeys([genes] if isinstance(genes, str) else genes))
    if not names:
        raise ValueError("genes= is empty. Name a gene, or leave it out.")
    positions = pd.Index(known).get_indexer_for(names)
    if len(positions) > len(names):
        raise ValueError("Gene names are repeated. Call adata.var_names_make_unique().")
    if (positions < 0).any():
        name = names[positions.argmin()]
        raise KeyError(f"The gene {name!r} is not in this result, or has been dropped since. {suggestion(name, known)}")
    return positions


def evidence(z: Any) -> np.ndarray:
    """Return −log10 of the p-value of `z`, which stays finite where the p-value underflows."""
    return -(log_ndtr(-np.abs(np.asarray(z))) + np.log(2)) / np.log(10)


def effect_label(rows: pd.DataFrame) -> str:
    """Name the axis of `log2fc`."""
    return "log₂ fold change" + " per unit" * (rows["reference"].iloc[0] == "trend")


def gene_title(row: Any) -> str:
    """Name a gene, with its adjusted p-value or the reason why it has none."""
    if row.status != "ok":
        return f"{plain(row.gene)}\n{row.status}"
    return f"{plain(row.gene)}\nadjusted p " + (f"= {row.pval_adj:.2g}" if row.pval_adj > 1e-300 else "< 1e-300")
