"""Gene sets that match a simulation."""

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._input.table import in_memory
from variode.datasets._settings import Seed


def gene_sets(adata: AnnData, *, n_random: int = 20, size: int = 20, rng: Seed = 0) -> dict[str, list[str]]:
    """Return gene sets for simulated data: one for each true programme, and random ones.

    Parameters
    ----------
    adata
        From :func:`tissue` or :func:`study`.
    n_random
        Number of random sets, named `random 1` and so on.
    size
        Size of the random sets. Smaller programmes are filled up to it with genes that have no effect, as real sets
        hold genes that do not respond.
    rng
        A seed or a generator.

    Returns
    -------
    Gene names by set: `D1 programme` for the markers of `D1` and so on and, where the data has such genes,
    `type1 identity`, `near vessels`, `niche response`, `condition up` and `condition down`.
    """
    var: pd.DataFrame = in_memory(adata.var)
    if not {"role", "marker_of"} <= set(var.columns):
        raise ValueError("gene_sets needs the truth in var that vd.datasets.tissue and vd.datasets.study record.")
    programmes = {"near vessels": var["role"] == "trend", "niche response": var["role"] == "niche"}
    for column, noun in {"marker_of": "programme", "cell_type_marker_of": "identity"}.items():
        if column in var:
            programmes |= {f"{label} {noun}": var[column] == label for label in var[column].dropna().unique()}
    if "condition_log2fc" in var:
        programmes |= {"condition up": var["condition_log2fc"] > 0, "condition down": var["condition_log2fc"] < 0}
    generator = np.random.default_rng(rng)

    def sample(genes: list[str], count: int) -> list[str]:
        return [str(gene) for gene in generator.permutation(genes)[: max(count, 0)]]

    null_genes = var.index[var["role"] == "none"].tolist()
    members = {name: var.index[mask].tolist() for name, mask in programmes.items() if mask.any()}
    sets = {name: sorted(genes + sample(null_genes, size - len(genes))) for name, genes in members.items()}
    return sets | {f"random {i + 1}": sorted(sample(var.index.tolist(), size)) for i in range(n_random)}
