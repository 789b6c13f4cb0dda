"""The stored form of an enrichment analysis: one table in `uns`."""

from typing import Any

import numpy as np
import pandas as pd

KIND = "gsea"
OK, FEW_GENES, MANY_GENES = "ok", "too few genes", "too many genes"
NO_RANKING, FEW_REGIONS, ONE_SIDED = "no ranking", "too few regions", "one-sided ranking"
TABLE = "sets"
_NUMBERS = (
    "es",
    "nes",
    "t",
    "pval",
    "pval_adj",
    "pval_independent",
    "pval_adj_independent",
    "variance_inflation",
    "dof",
)


def ranking_table(labels: dict[str, str], sets: dict[str, Any], tested: dict[str, Any]) -> pd.DataFrame:
    """Return one ranking's rows, strongest first. `tested` has the columns of the `sets` whose status is ok."""
    table = pd.DataFrame(labels | sets)
    table = table.join(pd.DataFrame(tested, index=table.index[table["status"] == OK]))
    table = table.reindex(columns=[*labels, "term", *_NUMBERS, "n_genes", "n_measured", "leading_edge", "status"])
    table["status"] = table["status"].mask(
        (table["status"] == OK) & table["pval"].isna(), np.where(table["dof"] < 1, FEW_REGIONS, ONE_SIDED)
    )
    table["leading_edge"] = table["leading_edge"].astype(object).fillna("")
    return table.iloc[np.lexsort((-table["nes"].abs(), table["pval"]))]


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Give the table one form, whether just computed or read back: categorical labels, and plain text otherwise."""
    labels = [name for name in table.select_dtypes(exclude="number") if name not in ("term", "leading_edge")]
    table = table.astype(dict.fromkeys([*labels, "term", "leading_edge"], str)).reset_index(drop=True)
    return table.astype({name: pd.CategoricalDtype(table[name].unique()) for name in labels})
