"""The default depth follows the genes that do not change."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import variode as vd
from variode._input.counts.unchanged_genes import find_peak

N_CELLS = 900
XY = np.column_stack(np.divmod(np.arange(N_CELLS), 30)).astype(float)
INSIDE = XY[:, 0] < 9


def section(folds, seed=0):
    """Counts at known exposures, given each gene's fold change in each cell."""
    rng = np.random.default_rng(seed)
    exposure, levels = rng.lognormal(0, 0.3, N_CELLS), rng.lognormal(0, 0.7, folds.shape[1])
    adata = ad.AnnData(sp.csr_array(rng.poisson(exposure[:, None] * levels * folds)), obsm={"spatial": XY})
    adata.obs["exposure"], adata.obs["domain"] = exposure, np.where(INSIDE, "in", "out")
    return adata


def raised(where, share, fold, n_genes=300):
    return np.where(np.arange(n_genes) < share * n_genes, fold ** np.asarray(where, float)[:, None], 1.0)


def depth_of(adata, tool=vd.tl.spatial_de, key="domain", **options):
    tool(adata, key, key_added="test", mask_var=np.arange(adata.n_vars) < 2, **options)
    return np.ravel(adata.obsm["test_depth"])


def bias(adata, depth, first=INSIDE, second=~INSIDE):
    """The log fold change that this depth gives a gene that does not change."""
    exposure = adata.obs["exposure"].to_numpy()
    return np.log(exposure[first].sum() / depth[first].sum() * depth[second].sum() / exposure[second].sum())


def test_peak_is_found_beside_a_smaller_one():
    rng = np.random.default_rng(0)
    noise = rng.uniform(0.001, 0.02, (1, 3000))
    values = rng.normal(np.where(np.arange(3000) < 900, 0.7, -0.3), np.sqrt(0.1**2 + noise))
    mode, spread = find_peak(values, noise)
    np.testing.assert_allclose([mode.item(), spread.item()], [-0.3, 0.1], atol=0.015)


@pytest.mark.parametrize(("share", "fold"), [(0.01, 50), (0.2, 3), (0.25, 2), (0.25, 0.2)])
def test_changed_genes_do_not_move_the_others(share, fold):
    adata = section(raised(INSIDE, share, fold))
    total, depth = adata.X.sum(axis=1), depth_of(adata)
    assert abs(bias(adata, total)) > 0.15
    assert abs(bias(adata, depth)) < 0.02
    assert depth.sum() == pytest.approx(total.sum(), rel=1e-5)
    assert adata.uns["test"]["params"]["steady_depth"]


def test_a_gradual_change_leaves_no_step_at_the_border():
    adata = section(raised(1 - XY[:, 0] / 29, 0.2, 6))
    assert abs(bias(adata, depth_of(adata), XY[:, 0] == 8, XY[:, 0] == 9)) < 0.05


def test_along_a_trend():
    adata = section(raised(XY[:, 0] / 29, 0.2, 5))
    adata.obs["x"] = XY[:, 0]
    assert abs(bias(adata, depth_of(adata, vd.tl.spatial_trend, "x"))) < 0.03


def test_between_conditions():
    mouse = XY[:, 0] // 3
    adata = section(raised(INSIDE, 0.2, 3) * np.random.default_rng(1).lognormal(0, 0.15, (10, 300))[mouse.astype(int)])
    adata.obs["mouse"] = mouse
    assert abs(bias(adata, depth_of(adata, library_key="mouse"))) < 0.04


def test_each_stratum_has_its_own_steady_genes():
    kind = np.arange(N_CELLS) % 3
    adata = section(np.choose(kind[:, None], [np.roll(raised(INSIDE, 0.2, 4), 100 * k, axis=1) for k in range(3)]))
    adata.obs["kind"] = kind
    depth = depth_of(adata, within="kind")
    assert max(abs(bias(adata, depth, INSIDE & (kind == k), ~INSIDE & (kind == k))) for k in range(3)) < 0.04


def test_sections_that_differ_are_not_taken_for_changes():
    right = XY[:, 1] >= np.where(INSIDE, 5, 25)
    adata = section(raised(INSIDE, 0.2, 3) * np.random.default_rng(1).lognormal(0, 0.8, 300) ** right[:, None])
    adata.obs["sample"] = right
    depth = depth_of(adata, library_key="sample")
    assert max(abs(bias(adata, depth, INSIDE & side, ~INSIDE & side)) for side in (right, ~right)) < 0.06


@pytest.mark.parametrize("n_types", [2, 5])
def test_a_panel_of_markers_keeps_the_total(n_types):
    types = np.arange(N_CELLS) % n_types
    adata = section(np.where(types[:, None] == np.arange(60) % n_types, 4, 1))
    adata.obs["type"] = types
    ratios = pd.Series(depth_of(adata, key="type") / adata.X.sum(axis=1)).groupby(types).mean()
    np.testing.assert_allclose(ratios, 1, atol=0.1)


@pytest.mark.parametrize("case", ["nothing changes", "library_size", "few of the genes", "lmm"])
def test_the_total_is_kept(case):
    adata = section(raised(INSIDE, 0.2, 1 if case == "nothing changes" else 3))
    adata.obs["total_counts"] = adata.X.sum(axis=1) * (5 if case == "few of the genes" else 1)
    options = {"library_size": {"library_size": "total_counts"}, "lmm": {"method": "lmm"}}.get(case, {})
    np.testing.assert_array_equal(depth_of(adata, **options), adata.obs["total_counts"])


def test_order_and_unlabelled_cells_change_nothing():
    adata, rng = section(raised(INSIDE, 0.2, 3, n_genes=2200) / 5), np.random.default_rng(0)
    adata.obs.loc[adata.obs_names[::7], "domain"] = None
    cells = rng.permutation(np.flatnonzero(adata.obs["domain"].notna()))
    shuffled = adata[cells][:, rng.permutation(adata.n_vars)].copy()
    np.testing.assert_allclose(depth_of(shuffled), depth_of(adata)[cells], rtol=1e-5)


def test_a_cell_with_only_changed_genes_keeps_some_depth():
    adata = section(raised(INSIDE, 0.01, 50))
    adata.X = adata.X.toarray()
    adata.X[0, 3:] = 0
    assert depth_of(adata).min() > 1
