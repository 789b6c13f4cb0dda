"""Values, their recovery from logarithms, and depth."""

import logging

import anndata as ad
import numpy as np
import pytest
import scanpy as sc

import variode as vd


def counts_of(expression):
    return expression.map_panels(lambda block, genes: block.toarray(), description="")


def log_normalised(adata, target_sum=None, base=None):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata, base=base)
    return adata


@pytest.fixture
def whole(adata):
    """A matrix that holds every count of its cells, and no record of their totals."""
    del adata.obs["total_counts"]
    return adata


def row_sums(adata):
    return adata.X.toarray().sum(axis=1)


@pytest.mark.parametrize(("target_sum", "base"), [(None, None), (1e4, None), (1e6, 2), (1, 10)])
def test_log_normalised_counts_are_recovered(whole, read, target_sum, base):
    expression = read(log_normalised(whole, target_sum, base))
    np.testing.assert_array_equal(counts_of(expression), whole.X.toarray())
    np.testing.assert_array_equal(expression.depth, row_sums(whole))
    assert expression.is_counts
    assert expression.whole_cell


def test_logged_without_normalising(whole, read):
    np.testing.assert_array_equal(counts_of(read(sc.pp.log1p(whole, copy=True))), whole.X.toarray())


@pytest.mark.parametrize("name", ["geomx_kidney_dkd", "seqfish_hippocampus_field43", "slideseqv2_hippocampus_crop"])
def test_recovery_of_real_counts(shared_data, read, name):
    adata = shared_data(name)
    np.testing.assert_array_equal(counts_of(read(log_normalised(adata, 1e4))), adata.X.toarray())


def test_counts_with_a_common_factor_need_the_totals(read):
    adata = vd.datasets.tissue(300, 60, mean_count=0.05, overdispersion=2)
    adata.obs["total_counts"] = row_sums(adata)
    adata = adata[adata.obs["total_counts"] > 0].copy()
    logged = log_normalised(adata)
    np.testing.assert_array_equal(counts_of(read(logged[:, :5])), adata.X[:, :5].toarray())
    del logged.obs["total_counts"]
    with pytest.raises(ValueError, match="with certainty"):
        read(logged)


@pytest.mark.parametrize("recorded", [True, False])
def test_genes_dropped_after_normalising_leave_the_whole_depth(whole, read, recorded):
    if recorded:
        whole.obs["total_counts"] = row_sums(whole)
    expression = read(log_normalised(whole)[:, :30])
    np.testing.assert_array_equal(counts_of(expression), whole.X[:, :30].toarray())
    np.testing.assert_array_equal(expression.depth, row_sums(whole))
    assert (expression.depth_source, expression.whole_cell) == (
        "obs['total_counts']" if recorded else "size factors",
        False,
    )


@pytest.mark.parametrize("normalise", [log_normalised, lambda adata: adata])
def test_variable_genes_kept_before_normalising(whole, read, normalise):
    flags = log_normalised(whole)
    sc.pp.highly_variable_genes(flags, n_top_genes=25, n_bins=3)
    whole.var = flags.var
    kept = normalise(whole[:, whole.var["highly_variable"]].copy())
    with pytest.raises(ValueError, match="library_size="):
        read(kept)
    kept.obs["total_counts"] = row_sums(whole)
    np.testing.assert_array_equal(read(kept).depth, row_sums(whole))


def test_a_panel_whose_genes_are_all_flagged_is_whole(whole, read):
    logged = log_normalised(whole)
    sc.pp.highly_variable_genes(logged, n_top_genes=2000, n_bins=3)
    assert logged.var["highly_variable"].all()
    assert read(logged).whole_cell


def test_depth_comes_before_mask_var_and_stale_totals_are_ignored(whole, read):
    whole.obs["total_counts"] = row_sums(whole) - (np.arange(300) == 4)
    expression = read(whole, mask_var=np.arange(60) % 7 == 0)
    np.testing.assert_array_equal(expression.depth, row_sums(whole))
    assert expression.depth_source == "row sums"
    assert expression.genes.tolist() == whole.var_names[::7].tolist()


def test_given_depth_is_used_as_it_is(adata, read, caplog):
    adata.obs["area"] = np.r_[0, np.nan, np.full(298, 0.01)]
    with caplog.at_level(logging.INFO, "variode"):
        expression = read(adata, library_size="area", mask_obs=np.arange(300) != 2)
    assert "2 cells are left out" in caplog.text
    assert np.flatnonzero(~expression.used).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(expression.gene_totals, adata.X[3:].toarray().sum(axis=0))
    np.testing.assert_array_equal(expression.depth, np.r_[0, 0, np.full(298, 0.01)])
    adata.obs["area"] = -1.0
    with pytest.raises(ValueError, match="library_size='area' is negative"):
        read(adata, library_size="area")


SPOILERS = {
    "negative": lambda x: x - x.mean(axis=0),
    "fractional": lambda x: x + np.random.default_rng(0).random(x.shape),
    "NaN": lambda x: np.where(x == 7, np.nan, x),
    "infinite": lambda x: np.where(x == 7, np.inf, x),
}


@pytest.mark.parametrize("kind", SPOILERS)
def test_errors_say_where_the_counts_are(adata, read, kind):
    spoilt = ad.AnnData(SPOILERS[kind](adata.X.toarray()), var=adata.var)
    with pytest.raises(ValueError, match=f"{kind}.*Put the raw counts in a layer"):
        read(spoilt)
    spoilt.raw = adata
    with pytest.raises(ValueError, match=r"adata.raw looks like counts"):
        read(spoilt)
    spoilt.layers["umi"] = adata.X
    with pytest.raises(ValueError, match="pass layer='umi'"):
        read(spoilt)
    assert read(spoilt, layer="umi").is_counts


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x / 2, lambda x: x + 1e-3, np.sqrt, lambda x: (x > 0) * 0.3],
    ids=["halved", "shifted", "roots", "detected"],
)
def test_other_values_are_never_rounded(adata, read, spoil):
    adata.X = spoil(adata.X.toarray())
    with pytest.raises(ValueError, match="layer="):
        read(adata)
    adata.X, adata.uns["log1p"] = np.minimum(adata.X, 15), {}
    expression = read(adata, need_counts=False)
    assert not expression.is_counts
    np.testing.assert_array_equal(counts_of(expression), adata.X)


def test_repeated_gene_names(adata, read):
    adata.var_names = ["twin", "twin", *adata.var_names[2:]]
    with pytest.raises(ValueError, match=r"'twin'.*var_names_make_unique"):
        read(adata)


def test_nothing_to_test(adata, read):
    with pytest.raises(ValueError, match="0 cells"):
        read(adata[:0])
    with pytest.raises(ValueError, match="No cell has any depth"):
        read(ad.AnnData(np.zeros((5, 5))))
    with pytest.raises(KeyError, match="layer='counts'"):
        read(adata, layer="counts")
