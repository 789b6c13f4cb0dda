"""A signed ranking without ties, and gseapy's running-sum scores on it."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices

_NUDGE = 1e-9  # of the largest score, spread over the whole ranking
_ROUNDING = 1e-6  # scores that differ by less are equal, as in float32
# Random sets at each level of gseapy's search for a small p-value; the time is proportional to it. The first is its
# default. The second serves where that p-value is only shown for comparison, and has 1.8 times the error in its log.
_SAMPLE_SIZE, _ROUGH_SAMPLE_SIZE = 101, 31
_RANDOM_SETS = 200  # give a mean score to about 2%


class Preranked(NamedTuple):
    """gseapy's answer for each set. `leading_edge` holds positions in the ranking."""

    es: Floats
    nes: Floats
    pval: Floats
    leading_edge: list[Indices]


def is_constant(scores: Floats) -> bool:
    """Whether the scores, which are of the order of 1 or more, give no order beyond rounding."""
    return len(scores) < 2 or bool(np.ptp(scores) <= _ROUNDING * max(np.abs(scores).max(), 1))


def untie(scores: Floats, z: Floats, names: NDArray[np.object_]) -> tuple[Indices, Floats]:
    """Return the order of falling `scores`, and those scores made strictly falling.

    Ties go by `z` and then by a hash of the name. The alphabet would keep gene families together, and so enrich them.
    """
    order = np.lexsort((pd.util.hash_array(names, categorize=False), -z, -scores))
    return order, scores[order] + np.linspace(1, -1, len(order)) * _NUDGE * np.abs(scores).max()


def prerank(
    scores: Floats, members: sp.csr_array, *, n_permutations: int, is_main_test: bool, seed: int, n_threads: int
) -> Preranked:
    """Score sets (rows of `members`) on a strictly falling ranking (its columns)."""
    import gseapy

    # Made-up names keep gseapy from changing their case, and from splitting them at commas or semicolons. Digits
    # also pass its checks of the case quickest.
    genes = np.array([str(position) for position in range(len(scores))], dtype=object)
    rows = np.split(members.indices, members.indptr[1:-1])
    sets = {f"S{number}": genes[row].tolist() for number, row in enumerate(rows)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="gseapy")
        found = gseapy.prerank(
            pd.Series(scores, index=pd.Index(genes, dtype=object), name="score"),
            sets,
            method="multilevel",
            min_size=1,
            max_size=len(scores),
            permutation_num=n_permutations,
            sample_size=_SAMPLE_SIZE if is_main_test else _ROUGH_SAMPLE_SIZE,
            ascending=None,
            seed=seed,
            threads=n_threads,
        )
    table = found.res2d.set_index("Term").loc[list(sets)]
    edges = [np.array([int(gene) for gene in edge.split(";") if gene], np.intp) for edge in table["Lead_genes"]]
    es, nes, pval = (table[name].to_numpy(np.float64) for name in ("ES", "NES", "NOM p-val"))
    # gseapy divides by the mean score of random sets of the same sign. A one-sided ranking may give none.
    nes = nes.copy()
    for row in np.flatnonzero(np.isnan(nes)):
        nes[row] = es[row] / _typical_score(scores, len(rows[row]), seed)
    return Preranked(es, nes, pval, edges)


def _typical_score(scores: Floats, size: int, seed: int) -> float:
    """Return the mean size of a random set's enrichment score, whatever its sign."""
    rng = np.random.default_rng(seed)
    hits = np.sort([rng.choice(len(scores), size, replace=False) for _ in range(_RANDOM_SETS)])
    steps = np.abs(scores[hits]) / np.abs(scores[hits]).sum(axis=1, keepdims=True)
    after_hits = steps.cumsum(axis=1) - (hits - np.arange(size)) / (len(scores) - size)
    return float(np.maximum(after_hits, steps - after_hits).max(axis=1).mean())
