"""Markers of domains, niches and conditions."""

from collections.abc import Mapping, Sequence
from typing import Literal

import pandas as pd
from numpy.typing import ArrayLike

from variode._analysis.spatial_test import SpatialSettings, run_test
from variode._design.groups import GroupsDiffer
from variode._design.joint import Joint
from variode._design.question import Question
from variode._docs import with_shared_parameters
from variode._input.question import read_groups
from variode._input.table import Data, open_table
from variode._notes import taking_notes


@with_shared_parameters
def spatial_de(
    adata: Data,
    groupby: str,
    *,
    groups: str | int | Sequence[str | int] | None = None,
    reference: str | int | Sequence[str | int] = "rest",
    pairwise: bool = False,
    joint: bool = False,
    design: str | None = None,
    contrast: str | Sequence[str | int | float] | Mapping[str, object] | ArrayLike | None = None,
    clustered: bool | None = None,
    within: str | Sequence[str] | None = None,
    values: str | Sequence[str] | None = None,
    proportions: str | None = None,
    unlisted_types: bool = True,
    method: Literal["rate", "lmm"] = "rate",
    covariance: Literal["exponential", "matern32", "gaussian"] = "exponential",
    covariates: str | Sequence[str] = (),
    library_key: str | None = None,
    replicate_key: str | Sequence[str] | Literal[False] | None = None,
    condition_key: str | None = None,
    reference_condition: str | int | None = None,
    cell_type_key: str | Literal[False] | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    background: bool | str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    corr_method: str = "benjamini-hochberg",
    key_added: str = "spatial_de",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Test every gene for a difference between groups of cells, allowing for the likeness of neighbours.

    Parameters
    ----------
    groupby
        The obs column of domains, niches, cell types or conditions. Cells with no label take no part. If it is constant
        within sections, it holds conditions, and replicates are compared rather than cells.
    groups
        The labels to test; by default all. The others still belong to the rest.
    reference
        `"rest"`, or the label or labels to compare each group with; several are taken together.
    pairwise
        Compare every pair of `groups`, each on its own cells.
    joint
        Make one test of each gene: does any of these comparisons show a difference? With `condition_key`, does any
        group's effect differ between any conditions? The table then has no sign, and names the `strongest` comparison.
    design
        For conditions, a formula over obs columns that describe whole samples, such as `"~ genotype * treatment"`.
        `groupby` is the column under test: its labels are compared, or its slope tested, with the other columns at
        their reference. With `joint=True`, all its terms are.
    contrast
        What to test in `design` instead: `["treatment", "drug", "vehicle"]`; a term, such as `"genotype:treatment"`, or
        a coefficient; a dict that gives some columns a (tested, reference) pair and holds others at one value; or
        weights on the design's columns.
    clustered
        Whether the labels were made from these counts. If so, each gene is tested on labels that are found again
        without it; see :doc:`/clusters`. By default they count as such if they are a clustering tool's column,
        or rename, merge or subdivide one.
    copy
        Return the table of :func:`variode.get.spatial_de_df` and write nothing.

    Returns
    -------
    With `copy=True`, the table. Otherwise `None`, having written:

    `varm[key_added]`
        The numbers, with a row for each gene. Read them with :func:`variode.get.spatial_de_df`. With `values`, they are
        in `uns[key_added]` instead.
    `uns[key_added]`
        `runs` (each comparison's labels and design), `params` and the rest of :doc:`/format`. Where each group has one
        comparison with a `log2fc`, also `names`, `scores`, `logfoldchanges`, `pvals` and `pvals_adj`, as scanpy's plots
        read them.
    `obsm[key_added + "_depth"]`, `obsm[key_added + "_labels"]`
        Each cell's depth and labels, as they were tested.
    `varm[key_added + "_sections"]`, `uns[key_added + "_sections"]`
        With several sections, the effect in each; for conditions, each replicate's level. See
        :func:`variode.get.section_effects_df`.
    `obs[key_added + "_mask_obs"]`
        `mask_obs`, if it was an array, so that enrichment and plots use the same cells.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.tl.spatial_de(adata, "domain")
    >>> vd.get.spatial_de_df(adata, "D1").loc[0, "gene"]
    'gene01'
    """
    settings = SpatialSettings.read(locals())
    table = open_table(adata, table_key)
    with taking_notes():
        question: Question
        if design is not None:
            from variode._design.formula import FormulaContrasts  # formulaic is slow to import

            question = FormulaContrasts.read(
                table, groupby, design, contrast, joint, groups=groups, reference=reference, pairwise=pairwise
            )
        elif contrast is not None:
            raise ValueError(
                "contrast= needs design=, the formula whose terms it weighs, such as '~ batch + treatment'."
            )
        else:
            question = GroupsDiffer(read_groups(table, groupby, groups=groups, reference=reference, pairwise=pairwise))
        question = Joint(question, groupby) if joint else question
        return run_test(adata, table, question, settings, None if copy else key_added)
