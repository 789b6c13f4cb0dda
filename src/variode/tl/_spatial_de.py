"""Markers of domains, niches and conditions."""

from collections.abc import Mapping, Sequence
from typing import Literal

import pandas as pd
from numpy.typing import ArrayLike

from variode._analysis.spatial_test import Settings, run_test
from variode._design.groups import GroupsDiffer
from variode._design.joint import Joint
from variode._design.question import Question
from variode._input.question import read_groups
from variode._input.request import Request
from variode._input.table import Data, open_table
from variode._parallel import Workers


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
    adata
        An AnnData, or a SpatialData with `table_key`.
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
    within
        Obs columns; the test is repeated inside each combination of their labels.
    values
        Test these numbers in place of the genes: an obsm table or obs columns of pathway scores, module scores or
        protein intensities. The table then has a `difference` in their own unit, where genes have `log2fc`.
    proportions
        For spots that mix cells: the `obsm` table of each cell type's share or abundance, as RCTD, cell2location or
        Tangram estimate it. Each gene is then tested inside each type, named in the column `cell_type`, so that a
        change of composition alone is no discovery. See :doc:`/mixed-spots`.
    method
        `"rate"` compares counts per depth. `"lmm"` is the mixed model of Ospina et al. (2024) on log-normalised values.
    covariance
        How the field's correlation falls with distance; :func:`variode.tl.variogram` helps to choose.
    covariates
        Obs columns, numeric or categorical, and obsm tables to adjust for, whether per cell or per sample.
    library_key
        The obs column of sections. Each has its own coordinates, baseline and variance; effects are pooled over them.
        By default, a column with a name such as `sample` whose parts evidently are separate sections.
    replicate_key
        The obs column of animals or patients. They become the observations, so that the claim is about the population.
        For animals that are numbered anew in each arm, list both columns. Where whole samples are compared, they are
        recognised by default, as :doc:`/methods-input` describes; `False` says that there are none.
    condition_key
        An obs column of conditions. The test is then whether each group's effect differs between them, and `log2fc` is
        the effect in `condition` less that in `reference_condition`.
    reference_condition
        The condition that the others are set against; by default the first.
    cell_type_key
        The obs column of segmented cells' types. Adds `spillover`, the share of each effect that neighbours'
        transcripts explain, and takes the genes that they explain out of the discoveries. By default it is a column of
        `within` whose labels mingle as cell types do, if there is one; `False` turns the screen off.
    layer
        The layer with the counts; `X` by default. Log-normalised counts give the same answer.
    library_size
        The obs column of depth, or of any other exposure. By default, each cell's total over all genes; where changed
        genes would shift the others, `method="rate"` follows the genes that do not change instead.
    background
        Whether to subtract each segment's unspecific counts, as GeoMx needs, or the obs column with its mean count of a
        negative probe. By default this is done where negative probes or the weakest genes show such a background.
    spatial_key
        The obsm key of the coordinates, in two or three columns and any unit.
    table_key
        The table of a SpatialData.
    mask_obs, mask_var
        The cells and the genes to use, as a boolean array or the name of a boolean column.
    corr_method
        The correction behind `pval_adj`, made over the genes of each comparison.
    key_added
        Where to store the result.
    copy
        Return the table of :func:`variode.get.spatial_de_df` and write nothing.
    n_jobs
        Number of threads; by default every core. Results do not depend on it.
    show_progress_bar
        Whether long work shows a progress bar.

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
    request = Request(
        within=within,
        values=values,
        proportions=proportions,
        method=method,
        covariates=covariates,
        library_key=library_key,
        replicate_key=replicate_key,
        condition_key=condition_key,
        reference_condition=reference_condition,
        layer=layer,
        library_size=library_size,
        background=background,
        spatial_key=spatial_key,
        mask_obs=mask_obs,
        mask_var=mask_var,
    )
    settings = Settings(
        request=request,
        workers=Workers(n_jobs, show_progress_bar),
        covariance=covariance,
        corr_method=corr_method,
        cell_type_key=cell_type_key,
        clustered=clustered,
    )
    table = open_table(adata, table_key)
    question: Question
    if design is not None:
        from variode._design.formula import FormulaContrasts  # formulaic is slow to import

        question = FormulaContrasts.read(
            table, groupby, design, contrast, joint, groups=groups, reference=reference, pairwise=pairwise
        )
    elif contrast is not None:
        raise ValueError("contrast= needs design=, the formula whose terms it weighs, such as '~ batch + treatment'.")
    else:
        question = GroupsDiffer(read_groups(table, groupby, groups=groups, reference=reference, pairwise=pairwise))
    question = Joint(question, groupby) if joint else question
    return run_test(adata, table, question, settings, None if copy else key_added)
