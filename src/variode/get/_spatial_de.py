"""Tables of the spatial tests."""

from collections.abc import Sequence

import pandas as pd

from variode._input.table import Data, open_table
from variode._normal import two_sided
from variode._results.spatial_de import KIND, tidy
from variode._results.store import SECTIONS_KIND, read_entry, read_result, sections_key


def spatial_de_df(
    adata: Data,
    group: str | int | Sequence[str | int] | None = None,
    *,
    key: str = "spatial_de",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return a spatial test as one row per comparison and gene, each comparison's best markers (highest `z`) first.

    Parameters
    ----------
    adata
        An AnnData, or a SpatialData with `table_key`.
    group
        The group or groups to return; by default all.
    key
        The `key_added` of :func:`variode.tl.spatial_de` or :func:`variode.tl.spatial_trend`.
    table_key
        The table of a SpatialData.

    Returns
    -------
    A table with these columns.

    `gene`, `group`, `reference`
        What was compared; also `within`, `condition` and `reference_condition` if they were used.
    `log2fc`, `log2fc_se`
        Log2 ratio of counts per depth, and its standard error with the spatial correlation allowed for.
    `z`, `pval`, `pval_adj`
        The test. `z` stays finite and ordered where `pval` underflows. `pval_adj` is per comparison; with `within`,
        `pval_adj_all` is over all comparisons and strata.
    `pval_nonspatial`, `z_nonspatial`
        The same test if cells were independent.
    `pct_group`, `pct_reference`
        Share of cells with a count.
    `range`, `spatial_fraction`
        The field's range (its finer one, if it has two), in the unit of the coordinates, and its share of the variance.
    `aic_spatial`, `aic_nonspatial`
        AIC of the Gaussian model with and without the field.
    `status`
        `"ok"`, or why the gene is no candidate.
    `coef`, `coef_se`
        With `method="lmm"`, the difference in mean log-normalised expression.
    `spillover`
        With `cell_type_key`, the share of the effect that neighbours' transcripts explain.
    `dof`, `design`, `n_replicates`, `n_group`, `n_reference`
        Degrees of freedom, what the observations were, and how many replicates and cells took part.
    """
    return tidy(read_result(open_table(adata, table_key), key, kind=KIND).of_groups(group))


def section_effects_df(
    adata: Data,
    group: str | int | Sequence[str | int] | None = None,
    *,
    key: str = "spatial_de",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return each section's own effect, for a test that pooled several. Parameters are those of :func:`spatial_de_df`.

    Returns
    -------
    One row per comparison, section and gene: `gene`, the comparison's labels, `section`, `replicate`, `log2fc`,
    `log2fc_se`, `z` and `pval`. A gene with no counts in a section has NaN there.
    """
    table = open_table(adata, table_key)
    read_entry(table, key, kind=KIND)
    if table.uns.get(sections_key(key), {}).get("kind") != SECTIONS_KIND:
        raise KeyError(
            f"key={key!r} has no effects per section. They need library_key= and groups that share their sections."
        )
    effects = read_result(table, sections_key(key), kind=SECTIONS_KIND).of_groups(group).table()
    return effects.assign(pval=two_sided(effects["z"].to_numpy()))
