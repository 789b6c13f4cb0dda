import anndata as ad
import numpy as np
import pytest

import variode as vd
from variode._input.counts.expression import read_expression
from variode._parallel import Workers


def noise(overdispersion, n_cells=2000):
    return vd.datasets.tissue(n_cells, 50, n_markers=0, field_strength=0, overdispersion=overdispersion, mean_count=5)


def mean_correlation(adata):
    """Between the two parts' residuals, gene by gene."""
    depth = adata.obs["total_counts"].to_numpy()[:, None]
    train, test = (adata.layers[part].toarray() / depth for part in ("train", "test"))
    return np.diag(np.corrcoef(train.T, test.T), adata.n_vars).mean()


@pytest.mark.parametrize("overdispersion", [0, 0.5])
@pytest.mark.parametrize("fraction", [0.5, 0.2])
def test_parts_add_up_and_are_uncorrelated(overdispersion, fraction):
    adata = noise(overdispersion)
    vd.tl.split_counts(adata, fraction=fraction)
    assert (adata.layers["train"] + adata.layers["test"] != adata.X).nnz == 0
    assert adata.layers["train"].sum() / adata.X.sum() == pytest.approx(fraction, abs=0.01)
    assert adata.var["split_overdispersion"].median() == pytest.approx(overdispersion, abs=0.03)
    assert abs(mean_correlation(adata)) < 0.015


def test_binomial_thinning_leaves_overdispersed_parts_correlated():
    adata = noise(0.5)
    vd.tl.split_counts(adata, overdispersion=0)
    assert mean_correlation(adata) > 0.3


def test_groups_keep_real_differences_out_of_the_overdispersion():
    adata = vd.datasets.tissue(2000, 40, n_markers=20, field_strength=0, overdispersion=0.2, mean_count=5)
    adata.obs["triples"] = adata.obs["domain"].astype(str) + (adata.obs.groupby("domain").cumcount() // 3).astype(str)
    found = {
        groupby: vd.tl.split_counts(adata, groupby, copy=True)[0].var["split_overdispersion"].iloc[:20].median()
        for groupby in (None, "domain", "triples")
    }
    assert found[None] > 0.4
    assert [found["domain"], found["triples"]] == pytest.approx([0.2, 0.2], abs=0.03)


@pytest.mark.parametrize("whole_matrix", [True, False])
def test_each_part_gets_its_own_depth(whole_matrix):
    adata = noise(0.1, 200)
    if whole_matrix:
        adata.obs["total_counts"] = adata.X.toarray().sum(axis=1)
    vd.tl.split_counts(adata)
    options = {"library_size": None, "mask_obs": None, "mask_var": None, "need_counts": True, "workers": Workers()}
    train, test = (read_expression(adata, layer=part, **options) for part in ("train", "test"))
    np.testing.assert_array_equal(train.depth + test.depth, adata.obs["total_counts"])
    assert test.whole_cell == whole_matrix


def test_copy_backed_and_rerun_agree(tmp_path):
    adata = noise(0.3, 200)
    train, test = vd.tl.split_counts(adata, copy=True)
    assert "train" not in adata.layers
    vd.tl.split_counts(adata, rng=1)
    assert (adata.layers["train"] != train.X).nnz > 0
    adata.write_h5ad(tmp_path / "split.h5ad")
    backed = ad.read_h5ad(tmp_path / "split.h5ad", backed="r")
    vd.tl.split_counts(backed, n_jobs=1)
    assert (backed.layers["test"] != test.X).nnz == 0
    np.testing.assert_array_equal(backed.obs["test_total_counts"], test.obs["total_counts"])


@pytest.mark.parametrize(
    "options",
    [{"fraction": 1}, {"overdispersion": -1}, {"overdispersion": [1, 2]}, {"groupby": "domain", "overdispersion": 1}]
    + [{"layers_added": names} for names in (("a", "a"), ("mine", "b"), ("a/b", "c"), "ab")],
)
def test_bad_arguments_change_nothing(options):
    adata = noise(0, 50)
    adata.layers["mine"] = adata.X
    with pytest.raises(ValueError, match=next(iter(options))):
        vd.tl.split_counts(adata, **options)
    assert set(adata.layers) - {None} == {"mine"}
