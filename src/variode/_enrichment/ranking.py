"""A signed ranking without ties, and gseapy's running-sum scores on it."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from variode._arrays import Floats, Indices

_NUDGE = 1e-9  # of the largest score, spread over the whole ranking


class Preranked(NamedTuple):
    """gseapy's answer for each set. `leading_edge` holds positions in the ranking."""

    es: Floats
    nes: Floats
    pval: Floats
    leading_edge: list[Indices]


def untie(scores: Floats, z: Floats, names: np.ndarray) -> tuple[Indices, Floats]:
    """Return the order of falling `scores`, and those scores made strictly falling.

    Ties go by `z` and then by a hash of the name. The alphabet would keep gene families together, and so enrich them.
    """
    order = np.lexsort((pd.util.hash_array(names, categorize=False), -z, -scores))
    return order, scores[order] + np.linspace(1, -1, len(order)) * _NUDGE * np.abs(scores).max()


def prerank(scores: Floats, members: sp.csr_array, *, n_permutations: int, seed: int, n_threads: int) -> Preranked:
    """Score sets (rows of `members`) on a strictly falling ranking (its columns)."""
    import gseapy

    # Made-up names keep gseapy from changing their case, and from splitting them at commas or semicolons.
    genes = np.array([f"G{position}" for position in range(len(scores))], dtype=object)
    rows = np.split(members.indices, members.indptr[1:-1])
    sets = {f"S{number}": genes[row].tolist() for number, row in enumerate(rows)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="gseapy")
        found = gseapy.prerank(
            pd.Series(scores, index=genes, name="score"),
            sets,
            method="multilevel",
            min_size=1,
            max_size=len(scores),
            permutation_num=n_permutations,
            ascending=None,
            seed=seed,
            threads=n_threads,
        )
    table = found.res2d.set_index("Term").loc[list(sets)]
    edges = [np.array([int(gene[1:]) for gene in edge.split(";") if gene], np.intp) for edge in table["Lead_genes"]]
    es, nes, pval = (table[name].to_numpy(np.float64) for name in ("ES", "NES", "NOM p-val"))
    return Preranked(es, nes, pval, edges)
