"""Gene sets that are enriched at either end of a spatial test's ranking."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from variode._analysis.enrichment import Scoring, check_rankable, detection, enrich
from variode._analysis.gsea_correlation import measure_correlation
from variode._arguments import from_arguments
from variode._docs import with_shared_parameters
from variode._input.gene_sets import GeneSetSource, is_library, match_gene_sets, read_gene_sets
from variode._input.table import Data, open_table
from variode._notes import taking_notes
from variode._parallel import Workers
from variode._report.summary import announce
from variode._results.gsea import KIND as GSEA_KIND
from variode._results.gsea import TABLE
from variode._results.selection import select
from variode._results.spatial_de import KIND
from variode._results.store import check_writable, holds, read_depth, read_result, write_tables
from variode._results.variable_genes import KIND as VARIABLE_KIND

_MOUSE = ("mouse", "mm", "mus musculus", "m. musculus")  # gseapy's names for it


@with_shared_parameters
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
        The column of `var` with the names that the sets use; by default `var_names`. Of genes that share a name, the
        one detected in most cells is ranked.
    ignore_case
        Let `Actb` match `ACTB`.
    organism
        Which Enrichr site serves a named library: `"human"`, `"fly"`, `"yeast"`, `"worm"` or `"fish"`. `"mouse"` uses
        the human site, so the library's name must be a mouse one, such as `"KEGG_2019_Mouse"`; and since Enrichr writes
        symbols in capitals, it sets `ignore_case`. It has no effect on a file, a dict or a table.
    min_size, max_size
        Sets with fewer or more ranked genes keep their rows, untested.
    n_permutations
        Random sets behind the normalised score.
    copy
        Return the table of :func:`variode.get.gsea_df` and write nothing.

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
    scoring = from_arguments(Scoring, locals(), seed=int(np.random.default_rng(rng).integers(2**31)))
    # Variable genes are read too, so that the refusal can say why they cannot be ranked.
    tests = read_result(table, key, kind=VARIABLE_KIND if holds(table, key, VARIABLE_KIND) else KIND)
    check_rankable(tests, key, nonspatial=nonspatial)
    if not copy:
        check_writable(table, key_added)
        if key_added == key:
            raise ValueError(f"key_added={key_added!r} would replace the test that is ranked. Choose another.")
    with taking_notes():
        seen, tests = detection(tests), select(tests, groups, argument="groups")
        depth = read_depth(table, key, whole=True) if allow_correlation else None
        ignore_case = ignore_case or (is_library(gene_sets) and organism.lower() in _MOUSE)
        listed = read_gene_sets(gene_sets, organism=organism)
        sets = match_gene_sets(listed, table, tests.genes, seen, gene_symbols=gene_symbols, ignore_case=ignore_case)

        measure = partial(measure_correlation, adata, table, tests, depth, sets.members, workers)
        found = enrich(tests, sets, scoring, measure if allow_correlation else None, workers)
        params = {"key": key, "allow_correlation": allow_correlation, "gene_symbols": gene_symbols}
        params |= {"ignore_case": ignore_case} | asdict(scoring)
        if not copy:
            write_tables(table, key_added, GSEA_KIND, {TABLE: found}, params, labelled_by=tests.params)
        announce(GSEA_KIND, params, {TABLE: found})
        return found if copy else None
