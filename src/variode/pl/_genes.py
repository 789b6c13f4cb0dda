"""The genes that a user names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from variode._arrays import Indices
from variode._wording import suggestion

#: One name, several, or several under each of some headings.
type Genes = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None


def headed(genes: Genes) -> list[tuple[str | None, list[str]]]:
    """Return the lists of distinct names with their headings; a plain list has none."""
    lists = genes.items() if isinstance(genes, Mapping) else [(None, () if genes is None else genes)]
    parts = [(key, list(dict.fromkeys([names] if isinstance(names, str) else names))) for key, names in lists]
    if not any(names for _, names in parts):
        raise ValueError("genes= is empty. Name a gene, or leave it out.")
    return [part for part in parts if part[1]]


def find_genes(known: Any, genes: Genes) -> Indices:
    """Return the positions of the distinct `genes` among the `known` ones."""
    names = list(dict.fromkeys(name for _, part in headed(genes) for name in part))
    positions = pd.Index(known).get_indexer_for(pd.Index(names))
    if len(positions) > len(names):
        raise ValueError("Gene names are repeated. Call adata.var_names_make_unique(), or leave out gene_symbols=.")
    if (positions < 0).any():
        name = names[positions.argmin()]
        raise KeyError(f"The gene {name!r} is not in this result, or has been dropped since. {suggestion(name, known)}")
    return np.asarray(positions, dtype=np.intp)
