"""Gene sets that are enriched at either end of a spatial test's ranking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._analysis.gsea_correlation import measure_correlation
from variode._arrays import Floats
from variode._enrichment.correlation import Correlation, inflated_test
from variode._enrichment.ranking import Preranked, prerank, untie
from variode._input.gene_sets import GeneSets, GeneSetSource, match_gene_sets, read_gene_sets
from variode._input.table import Data, open_table
from variode._normal import two_sided
from variode._parallel import Workers
from variode._results import gsea as results
from variode._results.adjust import adjust_pvalues
from variode._results.result import Result
from variode._results.selection import select
from variode._results.spatial_de import KIND, LABELS
from variode._results.store import check_writable, read_depth, read_result
from variode._status import Status
from variode._wording import listing

_RANKINGS = {"spatial": "z", "nonspatial": "z_nonspatial"}


def gsea(
    adata: Data,
    gene_sets: GeneSetSource,
    *,
    key: str = "spatial_de",
    groups: str | int | Sequence[str | int] | None = None,
    rank_by: Literal["z", "pval_adj"] = "z",
    nonspatial: bool = False,
    allow_correlation: bool = True,
    gene_symbols: str | None = None,
    ignore_case: bool = False,
    organism: str = "human",
    min_size: int = 15,
    max_size: int = 500,
    n_permutations: int = 1000,
    rng: int | np.random.Generator | None = 0,
    table_key: str | None = None,
    key_added: str = "gsea",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Find the gene sets that are up or down in each comparison of a spatial test.

    The genes whose `status` is `"ok"` are ranked, and gseapy scores each set on that ranking. Its p-value takes genes
    as independent, and in tissue they are not, so `pval` comes from a test that allows for their correlation.

    Parameters
    ----------
    adata
        An AnnData, or a SpatialData with `table_key`, that holds a spatial test.
    gene_sets
        The path of a GMT file; a dict of lists of genes; a long table with the columns `source` and `target`, as
        decoupler gives it; or the name of an Enrichr library, which is downloaded.
    key
        The `key_added` of :func:`variode.tl.spatial_de` or :func:`variode.tl.spatial_trend`.
    groups
        The groups whose comparisons to analyse; by default all.
    rank_by
        `"z"`, or `"pval_adj"` for −log10 of the adjusted p-value with the sign of `z`.
    nonspatial
        Also analyse the ranking of the non-spatial test.
    allow_correlation
        Measure the correlation of each set's genes, in one more pass over the counts. With `False`, `pval` is
        gseapy's, which calls sets in most domains that were drawn blind.
    gene_symbols
        The column of `var` with the names that the sets use; by default `var_names`.
    ignore_case
        Let `Actb` match `ACTB`.
    organism
        Whose Enrichr libraries to ask for.
    min_size, max_size
        Sets with fewer or more ranked genes keep their rows, untested.
    n_permutations
        Random sets behind the normalised score.
    rng
        A seed or a generator.
    table_key
        The table of a SpatialData.
    key_added
        Where to store the result.
    copy
        Return the table of :func:`variode.get.gsea_df` and write nothing.
    n_jobs
        Number of threads; by default every core. Results do not depend on it.
    show_progress_bar
        Whether long work shows a progress bar.

    Returns
    -------
    With `copy=True`, the table. Otherwise `None`, having written:

    `uns[key_added]`
        `tables`, `params` and `format_version`. Read it with :func:`variode.get.gsea_df`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 400)
    >>> vd.tl.spatial_de(adata, "domain")
    >>> vd.tl.gsea(adata, vd.datasets.gene_sets(adata))
    >>> vd.get.gsea_df(adata, "D1").loc[0, "term"]
    'D1 programme'
    """
    table, workers = open_table(adata, table_key), Workers(n_jobs, show_progress_bar)
    _check_settings(rank_by, min_size, max_size, n_permutations)
    tests = select(read_result(table, key, kind=KIND), groups, argument="groups")
    if not copy:
        check_writable(table, key_added)
        if key_added == key:
            raise ValueError(f"key_added={key_added!r} would replace the test that is ranked. Choose another.")
    if allow_correlation:
        read_depth(table, key, whole=True)
    listed = read_gene_sets(gene_sets, organism=organism)
    sets = match_gene_sets(listed, table, tests.genes, gene_symbols=gene_symbols, ignore_case=ignore_case)
    rankings = [
        _Ranking.of(tests, run, name, rank_by)
        for run in range(len(tests.runs))
        for name in list(_RANKINGS)[: 1 + bool(nonspatial)]
    ]
    statuses = [ranking.statuses(sets, min_size, max_size) for ranking in rankings]
    _check_testable(np.array(statuses), sets, rank_by, min_size, max_size)
    correlations = _correlations(adata, table, tests, sets, workers) if allow_correlation else None

    seed = int(np.random.default_rng(rng).integers(2**31))
    score = partial(prerank, n_permutations=n_permutations, seed=seed, n_threads=workers.n_threads)
    parts = []
    with workers.progress(len(rankings), "Scoring gene sets") as bar:
        for ranking, status in zip(rankings, statuses, strict=True):
            correlation = None if correlations is None else correlations.get(ranking.labels.get("within"))
            parts.append(ranking.table(sets, status, score, correlation))
            bar.update()
    found = results.tidy(pd.concat(parts))
    if copy:
        return found
    params = {"key": key, "rank_by": rank_by, "nonspatial": nonspatial, "allow_correlation": allow_correlation}
    params |= {"gene_symbols": gene_symbols, "ignore_case": ignore_case, "min_size": min_size, "max_size": max_size}
    results.write_gsea(table, key_added, found, params | {"n_permutations": n_permutations, "seed": seed}, tests.params)
    return None


@dataclass(frozen=True)
class _Ranking:
    """The candidate genes of one comparison, as positions among those tested, in the order of falling `scores`."""

    labels: dict[str, str]
    genes: np.ndarray
    scores: Floats
    z: Floats
    varies: bool

    @classmethod
    def of(cls, tests: Result, run: int, name: str, rank_by: str) -> "_Ranking":
        labels = {label: tests.runs.at[run, label] for label in LABELS if label in tests.runs} | {"ranking": name}
        z = tests.columns[_RANKINGS[name]][:, run]
        is_ok = tests.columns["status"][:, run] == tests.categories["status"].index(Status.OK)
        genes = np.flatnonzero(is_ok & np.isfinite(z))
        scores = z = z[genes]
        if rank_by == "pval_adj":
            adjusted = adjust_pvalues(two_sided(z), tests.params["corr_method"])
            scores = -np.sign(z) * np.log10(np.maximum(adjusted, np.finfo(float).tiny))
        if len(genes) < 2 or np.ptp(scores) == 0:
            return cls(labels, genes, scores, z, varies=False)
        order, scores = untie(scores, z, np.asarray(tests.genes[genes], dtype=object))
        return cls(labels, genes[order], scores, z[order], varies=True)

    def statuses(self, sets: GeneSets, min_size: int, max_size: int) -> np.ndarray:
        sizes = sets.members[:, self.genes].sum(axis=1)
        reasons = [np.full(len(sizes), not self.varies), sizes < min_size, sizes > min(max_size, len(self.genes) - 1)]
        return np.select(reasons, [results.NO_RANKING, results.FEW_GENES, results.MANY_GENES], results.OK)

    def table(
        self, sets: GeneSets, status: np.ndarray, score: Callable[..., Preranked], correlation: Correlation | None
    ) -> pd.DataFrame:
        members, is_ok = sets.members[:, self.genes], status == results.OK
        described = {"term": sets.names, "n_genes": sets.sizes, "n_measured": np.diff(members.indptr), "status": status}
        if not is_ok.any():
            return results.ranking_table(self.labels, described, {})
        found, symbols = score(self.scores, members[is_ok]), sets.symbols[self.genes]
        tested = {"es": found.es, "nes": found.nes, "pval": found.pval, "pval_independent": found.pval}
        if correlation is not None:
            correlation = correlation._replace(mean=correlation.mean[is_ok])
            tested |= inflated_test(self.z, members[is_ok], correlation, np.sign(found.es))
        edges = [";".join(symbols[edge]) for edge in found.leading_edge]
        return results.ranking_table(self.labels, described, tested | {"leading_edge": edges})


def _check_settings(rank_by: str, min_size: int, max_size: int, n_permutations: int) -> None:
    if rank_by not in ("z", "pval_adj"):
        raise ValueError(f"rank_by={rank_by!r} must be 'z' or 'pval_adj'.")
    if not 1 <= min_size <= max_size:
        raise ValueError(f"min_size={min_size} must be at least 1, and at most max_size={max_size}.")
    if not isinstance(n_permutations, int | np.integer) or not 100 <= n_permutations <= 10**6:
        raise ValueError(f"n_permutations must be an integer from 100 to a million; got {n_permutations!r}.")


def _check_testable(statuses: np.ndarray, sets: GeneSets, rank_by: str, min_size: int, max_size: int) -> None:
    if (statuses == results.NO_RANKING).all():
        cure = "Pass rank_by='z'." if rank_by == "pval_adj" else "See the test's column 'status'."
        raise ValueError(f"The ranking by {rank_by} is constant or empty in every comparison. {cure}")
    if not (statuses == results.OK).any():
        sizes = np.diff(sets.members.indptr)
        raise ValueError(
            f"No set has from min_size={min_size} to max_size={max_size} ranked genes, short of all of them; the sets "
            f"have {sizes.min()} to {sizes.max()}. Change those limits if the names agree. {sets.overlap}"
        )


def _correlations(
    data: Any, adata: AnnData, tests: Result, sets: GeneSets, workers: Workers
) -> dict[str | None, Correlation]:
    try:
        correlations = measure_correlation(data, adata, tests, sets.members, workers)
    except (KeyError, ValueError) as error:
        error.add_note("The correlation is measured in the cells that were tested. Restore them, or test again.")
        raise
    tested = tests.runs[tests.runs["design"] != "untested"]
    if gone := [name for name in dict.fromkeys(tested.get("within", ())) if name not in correlations]:
        raise ValueError(f"The strata {listing(gone)} are no longer in obs. Run the spatial test again.")
    return correlations
