"""Tables of the spatial tests."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from variode._docs import with_shared_parameters
from variode._input.counts.values import check_gene_names
from variode._input.table import Data, open_table, var_column
from variode._normal import two_sided
from variode._results.selection import Where, lowered_first, of_genes, select
from variode._results.spatial_de import KIND, compact_table, tidy
from variode._results.store import SECTIONS_KIND, companion_key, holds, read_entry, read_result
from variode._results.verdicts import effect_column


@with_shared_parameters
def spatial_de_df(
    adata: Data,
    group: str | int | Sequence[str | int] | None = None,
    *,
    where: Where = None,
    direction: Literal["up", "down"] | None = None,
    pval_cutoff: float | None = None,
    log2fc_min: float | None = None,
    log2fc_max: float | None = None,
    gene_symbols: str | None = None,
    compact: bool = False,
    key: str = "spatial_de",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return a spatial test as one row per comparison and gene, each comparison's best markers first.

    :doc:`/markers` says which columns to read, and :doc:`/verdicts` gives the rules of the order and the statuses.

    Parameters
    ----------
    group
        The group or groups to return; by default all. If all were compared with one label, that label gives the same
        comparisons from its side.
    direction
        Keep only the raised genes (`"up"`) or only the lowered ones (`"down"`), the most telling first.
    pval_cutoff
        Keep the rows whose `pval_adj` is below this.
    log2fc_min, log2fc_max
        Keep the rows whose `log2fc` is above, or below, this.
    gene_symbols
        A column of `var` to add beside `gene`.
    compact
        Keep the columns that a paper's supplement needs: those up to `mean_expression`, with a 95% interval in
        `log2fc_low` and `log2fc_high` in place of the standard error.
    key
        The `key_added` of :func:`variode.tl.spatial_de` or :func:`variode.tl.spatial_trend`.

    Returns
    -------
    A table with those of these columns that the test has.

    `gene`, `group`, `reference`
        What was compared; also `within`, `condition` and `reference_condition` if they were used. `reference` is blank
        for trends, joint tests and contrasts.
    `verdict`
        What the row says, in a few words; see :doc:`/verdicts`. :func:`explain` gives the reasons for one gene.
    `log2fc`, `log2fc_se`
        Log2 ratio of counts per depth, and its standard error with the spatial correlation allowed for.
    `log2fc_over_range`, `along_low`, `along_high`
        A linear trend's change over the usual range of its predictor, and the ends of that range: the 5th and 95th
        percentiles. `log2fc` is per unit.
    `detectable_log2fc`
        The sharp rise, in the unit of `log2fc`, at which this gene would reach p < 0.001 about four times in five.
    `border_log2fc`, `border_log2fc_se`
        The step between neighbouring cells of the two sides. NaN with replicates; `method="lmm"` has none.
    `z`, `pval`, `pval_adj`
        The test. `z` stays finite and ordered where `pval` underflows. `pval_adj` is per comparison; with `within`,
        `pval_adj_all` is over all comparisons and strata.
    `pval_nonspatial`, `z_nonspatial`
        The same test if cells were independent.
    `pct_group`, `pct_reference`
        Share of cells with a count.
    `mean_expression`
        Mean count per cell, over both sides.
    `range`, `spatial_fraction`
        The field's typical range, in the unit of the coordinates, and its share of the variance.
    `aic_spatial`, `aic_nonspatial`
        AIC of the Gaussian model with and without the field.
    `status`
        `"ok"`, or why the gene is no candidate. With `"too few counts"` it keeps its `pval`.
    `coef`, `coef_se`
        With `method="lmm"`, the difference in mean log-normalised expression.
    `difference`, `difference_se`, `difference_over_range`, `detectable_difference`
        With `values`, the effect in their own unit, in place of `log2fc`.
    `score`, `score_nonspatial`
        In place of `z` and `z_nonspatial` for joint tests and smooth trends, which have no sign and no `log2fc`.
    `strongest`, `strongest_log2fc`
        With `joint=True`, the comparison with the smallest p-value, and its effect.
    `amplitude`, `net_change`, `peak`, `trough`
        With `shape="smooth"`, the curve's range and its last point less its first, in log2, and where it is highest
        and lowest. Those two are NaN unless the curve clearly turns there.
    `clustered`, `recovery`, `z_uncorrected`
        Whether the test allows for labels that were made from these counts. If so, how well the comparison's labels are
        found again without the gene, from 0 to 1, and the `z` of the labels as given. See :doc:`/clusters`.
    `cell_type`, `rate_group`, `rate_reference`, `type_share`, `leak`
        With `proportions`: the type, its counts per 10,000 of its own molecules on each side, its share of the gene's
        counts, and the share of the change that was put down to other types; see :doc:`/mixed-spots`.
    `spillover`
        With `cell_type_key`, the share of the effect that neighbours' transcripts explain.
    `test`
        The kind of test: `"group vs rest"`, `"group vs reference"`, `"contrast"`, `"linear trend"`, `"smooth trend"`
        or `"joint"`.
    `dof`, `design`, `n_replicates`, `n_group`, `n_reference`
        Degrees of freedom, what the observations were, and how many replicates and cells took part.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.tl.spatial_de(adata, "domain")
    >>> lowered = vd.get.spatial_de_df(adata, "D1", direction="down", pval_cutoff=0.05)
    >>> bool((lowered["log2fc"] < 0).all())
    True
    """
    if direction not in (None, "up", "down"):
        raise ValueError(f"direction={direction!r} must be 'up', 'down' or None.")
    source = open_table(adata, table_key)
    result = select(read_result(source, key, kind=KIND), group, where)
    effect = effect_column(result.columns)
    if direction is not None and effect is None:
        raise ValueError(f"The test under key={key!r} has no sign, so no gene is up or down. Leave out direction=.")
    if (log2fc_min, log2fc_max) != (None, None) and effect != "log2fc":
        raise ValueError(f"The test under key={key!r} has no fold change. Leave out log2fc_min= and log2fc_max=.")

    table = lowered_first(result) if direction == "down" else tidy(result)
    if direction is not None:
        table = table[table["z"] > 0 if direction == "up" else table["z"] < 0]
    if pval_cutoff is not None:
        table = table[table["pval_adj"] < pval_cutoff]
    if log2fc_min is not None:
        table = table[table["log2fc"] > log2fc_min]
    if log2fc_max is not None:
        table = table[table["log2fc"] < log2fc_max]
    if gene_symbols is not None:
        if gene_symbols in table.columns:
            raise ValueError(f"gene_symbols={gene_symbols!r} is also a column of the result. Rename it in var.")
        symbols = var_column(source, gene_symbols, argument="gene_symbols").to_numpy()
        check_gene_names(source)
        table.insert(1, gene_symbols, table["gene"].map(pd.Series(symbols, source.var_names)))
    return (compact_table(table) if compact else table).reset_index(drop=True)


@with_shared_parameters
def section_effects_df(
    adata: Data,
    group: str | int | Sequence[str | int] | None = None,
    *,
    genes: str | Sequence[str] | None = None,
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return each section's own effect, for a test that pooled several, or each replicate's level in a condition.

    Parameters
    ----------
    genes
        The genes to return; by default all.

    Returns
    -------
    One row per comparison, section and gene: `gene`, the comparison's labels, `section`, `replicate`, `log2fc`,
    `log2fc_se`, `z` and `pval`. A gene with no counts in a section has NaN there.

    For a test of conditions, one row per comparison, replicate, condition and gene: `replicate`, `level` (its label in
    `groupby`; with a formula, `setting` has all its columns' values) and `log2_rate`, its rate over that of all the
    comparison's cells. `log2_rate_se` is counting noise alone.
    """
    table = open_table(adata, table_key)
    read_entry(table, key, kind=KIND)
    if not holds(table, sections_key := companion_key(key, SECTIONS_KIND), SECTIONS_KIND):
        raise KeyError(
            f"key={key!r} has no effects per section. They need library_key= or replicate_key=, and a test with a "
            "sign. A test of conditions lacks them if it was made by variode 0.1, or if they are very many: "
            "run it again, with fewer genes in mask_var= if need be."
        )
    effects = select(of_genes(read_result(table, sections_key, kind=SECTIONS_KIND), genes), group, where).table()
    return effects.assign(pval=two_sided(effects["z"].to_numpy())) if "z" in effects else effects
