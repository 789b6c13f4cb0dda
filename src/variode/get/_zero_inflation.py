"""Stored count-model results as tables."""

from typing import Any

import pandas as pd

from variode._analysis.count_tables import gene_table, ratio_table, summary_table, with_verdicts
from variode._docs import with_shared_parameters
from variode._input.counts.values import check_gene_names
from variode._input.table import Data, open_table
from variode._results.store import read_result
from variode._results.zero_inflation import KIND


@with_shared_parameters
def zero_inflation_df(
    adata: Data,
    group: Any = None,
    *,
    key: str = "zero_inflation",
    alpha: float = 0.05,
    baseline: bool = False,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return the result of :func:`variode.tl.zero_inflation_test`, one row per gene and group.

    Parameters
    ----------
    group
        One label of `groupby`, or a list of them; the whole tissue is the group `"all cells"`. By default, all.
    alpha
        The adjusted p-value below which a gene is `zero_inflated`.
    baseline
        Return the fits that these are compared with: the tissue without covariates, and the shuffled groups.

    Returns
    -------
    A table in the order of `var`. M stands for `poisson`, `nb`, `zip` and `zinb`, and T for the tests `poisson_zip`,
    `poisson_nb`, `nb_zinb`, `zip_zinb` and `spatial`.

    `gene`, `group`
        `group` only if there was a `groupby`.
    `mean`, `variance`, `zero_fraction`
        Of the counts.
    `best_model`, `zero_inflated`, `status`
        The model with the lowest AIC; whether `pval_adj_nb_zinb` is below `alpha`; `"ok"` or why the row holds NaN.
    `loglik_M`, `aic_M`
        Of each fit.
    `rate_M`, `theta_nb`, `theta_zinb`, `pi_zip`, `pi_zinb`
        The count part has mean ``mu = rate * depth`` and variance ``mu + mu**2 / theta``; `pi` is the share of extra
        zeros. With covariates or sections, `rate` is the count part's fitted total over the total depth.
    `mean_M`, `variance_M`, `zero_fraction_M`
        What each fit implies, over all the cells.
    `zero_clustering`
        The spatial test's z score: how far the unexplained zeros of neighbouring cells go together. NaN without
        coordinates, or where a gene has too few zeros or too few counts.
    `pval_T`, `pval_adj_T`
        Adjusted within each group, over the genes that were tested there.
    """
    result = read_result(open_table(adata, table_key), key, kind=KIND)
    return gene_table(result.of_groups(group), alpha=alpha, baseline=baseline)


@with_shared_parameters
def zero_inflation_summary(
    adata: Data, *, key: str = "zero_inflation", alpha: float = 0.05, table_key: str | None = None
) -> pd.DataFrame:
    """Summarise a result of :func:`variode.tl.zero_inflation_test` across genes, and recommend a model.

    Parameters
    ----------
    alpha
        The adjusted p-value below which a test is significant.

    Returns
    -------
    One row per set of fits, the whole tissue first. Shares are of the fitted genes; M and T are the models and tests
    of :func:`zero_inflation_df`.

    `group`, `scope`
        `scope` is `"tissue"`, `"group"`, or one of their baselines: `"no covariates"` and `"shuffled"`.
    `n_cells`, `median_depth`, `n_genes`, `n_fitted`
        Genes with no counts are not fitted.
    `recommended_model`, `n_judged`
        The simplest model that at most 5% of genes reject, among those with enough counts to tell it from the larger
        ones; and how many genes could show overdispersion. Extra zeros that lie only between the groups do not count.
    `zero_inflation`
        `"none"`; `"explained by groups"`; `"partly explained by groups"` if some groups have their own;
        `"explained by covariates"`; `"clustered in space"` if most inflated genes' zeros are; or `"unexplained"`.
    `zero_fraction`
        The share of zeros in the matrix.
    `share_variance_above_mean`, `median_variance_to_mean`
        Of the counts, with no allowance for depth.
    `phi_zeros`, `mse_zeros_poisson`, `mse_zeros_nb`
        The curves ``exp(-mean)`` and ``(1 + mean / phi) ** -phi`` for the genes' zero shares, and their errors.
    `phi_variance`, `mse_variance_poisson`, `mse_variance_nb`
        The curves ``mean`` and ``mean + mean**2 / phi`` for their variances; fitted and judged on the log scale.
    `n_best_M`, `share_best_M`, `n_significant_T`, `share_significant_T`
        Genes that prefer each model, and that are significant in each test.
    `share_overdispersed_also_inflated`, `share_inflated_also_overdispersed`
        The overlap between the genes significant in `poisson_nb` and those significant in `poisson_zip`.
    """
    return summary_table(with_verdicts(read_result(open_table(adata, table_key), key, kind=KIND), alpha), alpha)


@with_shared_parameters
def zero_inflation_ratios(
    adata: Data,
    *,
    key: str = "zero_inflation",
    against: str | None = None,
    alpha: float = 0.05,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Count the genes that prefer each model or are significant in each test, after a change against before it.

    Parameters
    ----------
    key
        The `key_added` of a run of :func:`variode.tl.zero_inflation_test`: the "after".
    against
        The `key_added` of another run, as the "before": one with ``offset=False``, say. Each group is compared with
        the group of the same name there, or else with the whole tissue. By default `key` is compared with itself.
    alpha
        The adjusted p-value below which a test is significant.

    Returns
    -------
    One row per comparison, group and measure.

    `scope`, `group`
        The "after", as in :func:`zero_inflation_summary`. Without `against`, the `"tissue"` is compared with its fit
        without covariates, and each `"group"` and `"shuffled"` group with the tissue.
    `measure`
        `best_M` for each model and `significant_T` for each test.
    `before`, `after`, `ratio`
        Numbers of genes, among those fitted in both, and `after` over `before`; NaN if `before` is 0.
    `median_ratio`
        The median of `ratio` over the groups of that scope.
    """
    table = open_table(adata, table_key)
    check_gene_names(table)
    after = with_verdicts(read_result(table, key, kind=KIND), alpha)
    before = None if against is None else with_verdicts(read_result(table, against, kind=KIND), alpha)
    if before is None and len(after.runs) == 1:
        raise ValueError(
            f"The result {key!r} has no groups or covariates to compare. Run the test with groupby= or covariates=, "
            "or pass against= with the key of another run."
        )
    if (before or after).genes.intersection(after.genes).empty:
        raise ValueError(f"The results {key!r} and {against or key!r} share no genes. Run both on the same genes.")
    return ratio_table(after, before, alpha)
