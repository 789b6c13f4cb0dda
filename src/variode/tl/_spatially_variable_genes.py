"""Genes with a pattern in space, without any labels."""

from collections.abc import Sequence
from numbers import Integral

import pandas as pd
from numpy.typing import ArrayLike

from variode._adjust import check_correction
from variode._analysis.variable_genes import find_variable_genes
from variode._design.plan import check_size
from variode._docs import with_shared_parameters
from variode._input.recognition.study import with_sections
from variode._input.request import Request, read_inputs
from variode._input.table import Data, open_table
from variode._notes import taking_notes
from variode._parallel import Workers
from variode._report.summary import announce
from variode._results.store import check_writable
from variode._results.variable_genes import KIND, tidy, with_flags, write_variable_genes


@with_shared_parameters
def spatially_variable_genes(
    adata: Data,
    *,
    covariates: str | Sequence[str] = (),
    within: str | Sequence[str] | None = None,
    proportions: str | None = None,
    library_key: str | None = None,
    replicate_key: str | None = None,
    alpha: float = 0.05,
    n_top_genes: int | None = None,
    values: str | Sequence[str] | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    background: bool | str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    corr_method: str = "benjamini-hochberg",
    key_added: str = "spatially_variable",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Test every gene for a pattern in space that depth does not explain, and measure its strength and its scale.

    Parameters
    ----------
    covariates
        Obs columns and obsm tables, such as domains or cell-type proportions. Only variation beyond them counts.
    proportions
        For spots that mix cells: the `obsm` table of each cell type's share or abundance. The test is then of a pattern
        in each type's own rate; see :doc:`/mixed-spots`.
    library_key
        The obs column of sections. Each has its own coordinates, level and pattern; the evidence is pooled over them.
    replicate_key
        The obs column of animals or patients. The claim is then that more than half of them have a pattern.
    alpha
        The adjusted p-value below which a gene is flagged as variable.
    n_top_genes
        Flag at most so many of those, with the largest `spatial_share`; with `within`, so many in each stratum.
    values
        An obsm table or obs columns of signed numbers, such as pathway scores, to test in place of the counts. They are
        no genes, so nothing is written to `var` or `varm`.
    library_size
        The obs column of depth, or of any other exposure. By default, each cell's total over all genes; where varying
        genes would shift the others, it follows the genes that do not vary instead.
    copy
        Return the table of :func:`variode.get.spatially_variable_genes_df` and write nothing.

    Returns
    -------
    With `copy=True`, the table. Otherwise `None`, having written:

    `var[key_added]`
        Whether the gene is flagged, in any stratum. Pass its name as `mask_var=` to scanpy or to variode.
    `varm[key_added]`, `uns[key_added]`
        The numbers and the settings. Read them with :func:`variode.get.spatially_variable_genes_df`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.tl.spatially_variable_genes(adata, n_top_genes=5)
    >>> int(adata.var["spatially_variable"].sum())
    5
    """
    check_correction(corr_method)
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
    if n_top_genes is not None and (not isinstance(n_top_genes, Integral) or n_top_genes < 1):
        raise ValueError(f"n_top_genes must be a positive integer, or None for every discovery; got {n_top_genes!r}.")
    table = open_table(adata, table_key)
    if not copy:
        check_writable(table, key_added)
        if key_added in table.var.columns and not pd.api.types.is_bool_dtype(table.var[key_added].dtype):
            raise ValueError(f"var[{key_added!r}] holds something other than flags. Choose another key_added=.")
    request = Request.from_params(locals())
    with taking_notes():
        request = with_sections(adata, table, request)
        study = request.read_study(table)
        check_size(1, study, table.n_vars)
        inputs = read_inputs(adata, table, request, Workers(n_jobs, show_progress_bar), study=study)
        result = with_flags(find_variable_genes(inputs, corr_method), alpha, n_top_genes)
        if not copy:
            write_variable_genes(table, key_added, result, inputs.expression.gene_index, mask_obs)
        announce(KIND, result.params, result)
        return tidy(result) if copy else None
