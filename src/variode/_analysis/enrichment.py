"""The steps of an enrichment analysis: rank each comparison's genes, score the sets, and test them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from variode._adjust import adjust_pvalues
from variode._arrays import Floats, Indices
from variode._enrichment.correlation import Correlation, Correlations, inflated_test
from variode._enrichment.ranking import Preranked, is_constant, prerank, untie
from variode._input.gene_sets import GeneSets
from variode._normal import two_sided
from variode._notes import note
from variode._parallel import Workers
from variode._results import gsea as results
from variode._results.result import Result
from variode._results.spatial_de import LABELS
from variode._status import Status

_SCORES = {"spatial": "z", "nonspatial": "z_nonspatial"}
_GENOME_WIDE = 2000  # ranked genes; fewer are a targeted panel or a selection


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How sets are ranked and scored; see :func:`variode.tl.gsea`."""

    rank_by: str
    nonspatial: bool
    min_size: int
    max_size: int
    n_permutations: int
    seed: int

    def __post_init__(self) -> None:
        if self.rank_by not in ("z", "pval_adj"):
            raise ValueError(f"rank_by={self.rank_by!r} must be 'z' or 'pval_adj'.")
        if not 1 <= self.min_size <= self.max_size:
            raise ValueError(f"min_size={self.min_size} must be at least 1, and at most max_size={self.max_size}.")
        if not isinstance(self.n_permutations, int | np.integer) or not 100 <= self.n_permutations <= 10**6:
            raise ValueError(f"n_permutations must be an integer from 100 to a million; got {self.n_permutations!r}.")


def check_rankable(tests: Result, key: str, *, nonspatial: bool) -> None:
    """Refuse a result that has no genes, or no direction by which to order them."""
    if not tests.of_genes:
        raise ValueError(
            f"key={key!r} tested scores, not genes, so gene sets have no members in it. Test without values=."
        )
    if "z" not in tests.columns:
        raise ValueError(
            f"key={key!r} says whether genes differ but not in which direction, so it gives no ranking from up to "
            "down. Rank a comparison of groups, or a linear trend."
        )
    if nonspatial and "z_nonspatial" not in tests.columns:
        raise ValueError(f"key={key!r} has no non-spatial test to rank. Leave out nonspatial=True.")


def detection(tests: Result) -> Floats:
    """Return how well each gene was seen, by which to choose among genes that share a symbol."""
    shares = [tests.columns[name] for name in ("pct_group", "pct_reference") if name in tests.columns]
    return np.asarray(np.nansum([np.isfinite(tests.columns["z"]), *shares], axis=(0, 2)))


def enrich(
    tests: Result, sets: GeneSets, scoring: Scoring, measure: Callable[[], Correlations] | None, workers: Workers
) -> pd.DataFrame:
    """Return the table of :func:`variode.get.gsea_df`. `measure` gives the sets' correlation, if it is allowed for."""
    rankings = [
        _rank(tests, run, name, sets, scoring)
        for run in range(len(tests.runs))
        for name in list(_SCORES)[: 1 + bool(scoring.nonspatial)]
    ]
    _check_testable(np.array([ranking.status for ranking in rankings]), sets, scoring)
    if (n_ranked := max(len(ranking.genes) for ranking in rankings)) < _GENOME_WIDE:
        note(
            f"At most {n_ranked:,} genes were ranked. A set is significant if it differs from the others among these, "
            "which need not be a fair sample of the genome."
        )
    correlations = {} if measure is None else measure()
    score = partial(
        prerank,
        n_permutations=scoring.n_permutations,
        is_main_test=measure is None,
        seed=scoring.seed,
        n_threads=workers.n_threads,
    )
    parts = []
    with workers.progress(len(rankings), "Scoring gene sets") as bar:
        for ranking in rankings:
            correlation = correlations.get((ranking.labels.get("within"), ranking.labels.get("cell_type")))
            parts.append(_test_sets(ranking, sets, score, correlation))
            bar.update()
    return results.tidy(pd.concat(parts))


@dataclass(frozen=True)
class _Ranking:
    """One comparison's candidate `genes` in the order of falling `scores`, and each set's `status` on them."""

    labels: dict[str, str]
    genes: Indices
    scores: Floats
    z: Floats
    status: NDArray[np.str_]


def _rank(tests: Result, run: int, name: str, sets: GeneSets, scoring: Scoring) -> _Ranking:
    labels = {label: str(tests.runs.at[run, label]) for label in (*LABELS, "test") if label in tests.runs}
    labels["ranking"] = name
    z = tests.columns[_SCORES[name]][:, run]
    is_ok = tests.columns["status"][:, run] == tests.categories["status"].index(Status.OK)
    genes = np.flatnonzero(is_ok & np.isfinite(z) & sets.is_ranked)
    scores = z = z[genes]
    if scoring.rank_by == "pval_adj":
        adjusted = adjust_pvalues(two_sided(z), tests.params["corr_method"])
        scores = -np.sign(z) * np.log10(np.maximum(adjusted, np.finfo(float).tiny))
    if is_constant(scores):
        return _Ranking(labels, genes, scores, z, np.full(len(sets.names), results.NO_RANKING))
    order, scores = untie(scores, z, np.asarray(tests.genes[genes], dtype=object))
    sizes = sets.members[:, genes].sum(axis=1)
    too_few, too_many = sizes < scoring.min_size, sizes > min(scoring.max_size, len(genes) - 1)
    status = np.select([too_few, too_many], [results.FEW_GENES, results.MANY_GENES], results.OK)
    return _Ranking(labels, genes[order], scores, z[order], status)


def _test_sets(
    ranking: _Ranking, sets: GeneSets, score: Callable[..., Preranked], correlation: Correlation | None
) -> pd.DataFrame:
    members, is_ok = sets.members[:, ranking.genes], ranking.status == results.OK
    sizes = {"n_genes": sets.sizes, "n_measured": np.diff(members.indptr)}
    described = {"term": sets.names, **sizes, "status": ranking.status}
    if not is_ok.any():
        return results.ranking_table(ranking.labels, described, {})
    found, symbols = score(ranking.scores, members[is_ok]), sets.symbols[ranking.genes]
    tested = {"es": found.es, "nes": found.nes, "pval": found.pval, "pval_independent": found.pval}
    if correlation is not None:
        correlation = correlation._replace(mean=correlation.mean[is_ok])
        tested |= inflated_test(ranking.z, members[is_ok], correlation, np.sign(found.es))
    for suffix in ("", "_independent"):
        tested[f"pval_adj{suffix}"] = adjust_pvalues(tested[f"pval{suffix}"], "benjamini-hochberg")
    edges = [";".join(symbols[edge]) for edge in found.leading_edge]
    return results.ranking_table(ranking.labels, described, {**tested, "leading_edge": edges})


def _check_testable(statuses: NDArray[np.str_], sets: GeneSets, scoring: Scoring) -> None:
    if (statuses == results.NO_RANKING).all():
        cure = "Pass rank_by='z'." if scoring.rank_by == "pval_adj" else "See the test's column 'status'."
        raise ValueError(f"The ranking by {scoring.rank_by} is constant or empty in every comparison. {cure}")
    if not (statuses == results.OK).any():
        sizes = np.diff(sets.members.indptr)
        raise ValueError(
            f"No set has from min_size={scoring.min_size} to max_size={scoring.max_size} ranked genes, short of all of "
            f"them; the sets have {sizes.min()} to {sizes.max()}. Change those limits if the names agree. "
            + sets.overlap
        )
