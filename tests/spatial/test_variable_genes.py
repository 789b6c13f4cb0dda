"""Spatially variable genes: the numerics against a dense reference, and the tool on simulated and real tissue."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats
from scipy.spatial.distance import cdist

import variode as vd
from reference import variable_genes as reference
from variode._analysis import variable_genes
from variode._input.counts.expression import Expression
from variode._spatial.combine.pvalues import in_most
from variode._spatial.sample import Hypothesis, Sample
from variode._spatial.variable import modes
from variode._spatial.variable.residuals import POWERS
from variode._spatial.variable.scan import SampleScan
from variode._spatial.variable.score import score_cumulants

NUMBERS = ["spatial_share", "length_scale", "pval"]


def run(adata, **options):
    return vd.tl.spatially_variable_genes(adata, copy=True, **options).set_index("gene").sort_index(kind="stable")


def section(fold, n_genes=200, n_cells=400, seed=0):
    """Overdispersed counts whose depth rises sixfold from left to right, times ``fold(xy, rng)``."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 100, (n_cells, 2))
    depth = np.exp(1.8 * xy[:, 0] / 100 + rng.normal(0, 0.3, n_cells))
    means = np.outer(depth, np.geomspace(0.05, 10, n_genes)) * rng.gamma(3, 1 / 3, (n_cells, n_genes)) * fold(xy, rng)
    obs = pd.DataFrame({"total_counts": 1e5 * depth, "side": np.where(xy[:, 1] < 25, "low", "high")})
    return ad.AnnData(sp.csr_matrix(rng.poisson(means)), obs=obs.rename(index=str), obsm={"spatial": xy})


def flat(xy, rng):
    return 1


def field(reach, n_genes=200):
    def fold(xy, rng):
        return np.exp(0.7 * np.linalg.cholesky(np.exp(-cdist(xy, xy) / reach)) @ rng.normal(size=(len(xy), n_genes)))

    return fold


def scan_of(adata, covariates, *, is_counts=True):
    n, no_comparison = adata.n_obs, Hypothesis.of_groups(np.zeros((0, 1), dtype=bool))
    arrays = adata.obsm["spatial"], adata.obs["total_counts"].to_numpy(), covariates
    sample = Sample(np.arange(n), *arrays, np.zeros(n, dtype=np.intp), np.zeros((n, 0)), no_comparison)
    return SampleScan(sample, is_counts=is_counts)


def cumulants_of(scan, values):
    residuals = scan.residuals(sp.csr_array(values, dtype=np.float64))
    return residuals, score_cumulants(scan.modes, residuals, np.square(scan.modes.vectors.T @ residuals.sums), 1.0)


@pytest.mark.parametrize(("n_covariates", "is_counts"), [(0, True), (2, True), (2, False)])
def test_statistic_and_moments_match_sums_over_all_pairs(monkeypatch, n_covariates, is_counts):
    monkeypatch.setattr(modes, "_N_TILES", 40)
    adata = section(field(20, 4), n_genes=4, n_cells=150)[:, 1:]
    covariates, values = np.random.default_rng(1).normal(size=(150, n_covariates)), adata.X.toarray()
    scan = scan_of(adata, covariates, is_counts=is_counts)
    found, (statistic, *_) = cumulants_of(scan, values if is_counts else values - 3)
    tile, kernels = scan.modes.tile, reference.cell_kernels(scan.modes)
    for gene, own in enumerate(values.T):
        if is_counts:
            left = reference.residuals(own, adata.obs["total_counts"].to_numpy(), covariates, tile)
        else:
            design = np.column_stack([np.ones(150), covariates])
            left = own - design @ np.linalg.lstsq(design, own)[0]
            left /= np.linalg.norm(left) * np.sqrt(np.bincount(tile))[tile]
        tolerance = 0.02 if n_covariates and is_counts else 1e-9  # the slopes have a weak prior
        np.testing.assert_allclose(statistic[:, gene], kernels @ left @ left, rtol=tolerance)
        np.testing.assert_allclose(found.powers[:, gene], [(left**power).sum() for power in POWERS], rtol=tolerance)


@pytest.mark.parametrize("n_tiles", [50, 512])
def test_null_cumulants_match_permutations_for_rare_and_common_genes(monkeypatch, n_tiles):
    monkeypatch.setattr(modes, "_N_TILES", n_tiles)
    rng, adata = np.random.default_rng(0), section(flat, n_genes=2, n_cells=200)
    adata.obs["total_counts"] = 1.0
    values = rng.negative_binomial(1, [0.93, 0.2], (200, 2))
    scan = scan_of(adata, np.zeros((200, 0)))
    _, (_, variance, third, fourth) = cumulants_of(scan, values)
    for gene, own in enumerate(values.T):
        left = reference.residuals(own, np.ones(200), np.zeros((200, 0)), scan.modes.tile)
        drawn = reference.permuted_statistics(reference.cell_kernels(scan.modes), left, 20_000, rng)
        np.testing.assert_allclose(variance[:, gene], drawn.var(axis=1), rtol=0.1)
        np.testing.assert_allclose((third / variance**1.5)[:, gene], stats.skew(drawn, axis=1), rtol=0.2, atol=0.1)
        np.testing.assert_allclose((fourth / variance**2)[:, gene], stats.kurtosis(drawn, axis=1), rtol=0.5, atol=0.3)


def test_depth_alone_makes_no_gene_variable():
    pvals = run(section(flat, n_genes=3000)).pval
    assert 0.035 < (pvals < 0.05).mean() < 0.07
    assert (pvals < 0.001).mean() < 0.003


def test_a_marker_that_is_absent_elsewhere_has_no_pattern_beyond_its_domain():
    adata = section(lambda xy, rng: 5.0 * (xy[:, 1:] < 25), n_genes=2000)
    assert run(adata, library_size="total_counts").variable.mean() > 0.95
    for options in ({"covariates": "side"}, {"within": "side"}):
        pvals = run(adata, library_size="total_counts", **options).pval.dropna()
        assert len(pvals) == 2000
        assert 0.02 < (pvals < 0.05).mean() < 0.07
        assert (pvals < 0.001).mean() < 0.004


def test_a_few_abundant_genes_do_not_lend_their_pattern_to_the_rest():
    adata = section(lambda xy, rng: np.where((xy[:, 1:] < 25) & (np.arange(400) > 396), 60, 1), n_genes=400)
    del adata.obs["total_counts"]
    variable = run(adata).variable
    assert variable[["397", "398", "399"]].all()
    assert variable.sum() <= 6


def test_signed_values_are_tested_whatever_their_offset():
    adata, rng = section(flat, 3), np.random.default_rng(0)
    scores = pd.DataFrame(rng.standard_t(5, (400, 500)), index=adata.obs_names).add_prefix("set ")
    scores["set 0"] += np.sin(adata.obsm["spatial"][:, 0] / 10)
    adata.obsm["scores"], adata.obsm["shifted"] = scores.assign(constant=-2.5), scores * 1e-3 - 100
    vd.tl.spatially_variable_genes(adata, values="scores")
    table = vd.get.spatially_variable_genes_df(adata).set_index("gene")
    assert list(table.index[table.variable]) == ["set 0"]
    assert table.status["constant"] == "no variation"
    assert 0.02 < (table.pval < 0.05).mean() < 0.08
    shifted = run(adata, values="shifted")
    np.testing.assert_allclose(shifted[NUMBERS], table.loc[shifted.index, NUMBERS], rtol=1e-5)
    assert adata.var.empty


def test_share_and_length_follow_the_field():
    short, long, none = (run(section(fold, n_cells=800)).query("mean > 3") for fold in (field(4), field(20), flat))
    assert min(short.variable.mean(), long.variable.mean()) > 0.95
    assert 2 < short.length_scale.median() < 8
    assert 10 < long.length_scale.median() < 40
    assert none.spatial_share.max() < 0.1 < long.spatial_share.median()


def test_one_answer_for_any_order_unit_mask_and_container(tmp_path):
    adata = section(field(10, 30), n_genes=30, n_cells=700)
    expected, rng = run(adata, covariates="side")[NUMBERS], np.random.default_rng(0)
    moved = adata[rng.permutation(700), rng.permutation(30)].copy()
    moved.obsm["spatial"] = moved.obsm["spatial"] * 1000 - 5
    found = run(moved, covariates="side", n_jobs=1)[NUMBERS]
    np.testing.assert_allclose(found / [1, 1000, 1], expected, rtol=1e-5)
    masked = run(adata, covariates="side", mask_var=np.arange(30) > 20)[NUMBERS]
    np.testing.assert_allclose(masked, expected.loc[masked.index], rtol=1e-7)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    lazy = adata.copy()
    lazy.X = da.from_array(adata.X.toarray(), chunks=(200, 11))
    for other in (lazy, ad.read_h5ad(tmp_path / "saved.h5ad", backed="r")):
        np.testing.assert_allclose(run(other, covariates="side")[NUMBERS], expected, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"within": "side", "mask_var": np.arange(30) % 3 > 0}])
def test_large_samples_are_streamed_to_the_same_answer(monkeypatch, options):
    monkeypatch.setattr(modes, "_N_TILES", 16)
    adata = section(field(10, 30), n_genes=30, n_cells=700)
    lazy = adata.copy()
    lazy.X = da.from_array(adata.X.toarray(), chunks=(200, 11))
    with monkeypatch.context() as patch:
        patch.delattr(Expression, "map_panels")
        streamed = [run(own, **options)[NUMBERS] for own in (adata, lazy)]
    monkeypatch.setattr(variable_genes, "_MOST_STREAMED", 0)
    np.testing.assert_allclose(streamed, [run(adata, **options)[NUMBERS]] * 2, rtol=1e-7)


def test_sections_pool_and_one_replicate_cannot_speak_for_the_rest():
    parts = [section(fold, 100, 200, seed) for seed, fold in enumerate([field(15, 100), flat, flat])]
    study = ad.concat(parts, label="patient", index_unique="-")
    assert run(study, library_key="patient").query("mean > 1").variable.mean() > 0.75
    assert run(study, replicate_key="patient").variable.sum() <= 1
    study = ad.concat([parts[0], parts[1], section(field(15, 100), 100, 200, 3)], label="patient", index_unique="-")
    assert run(study, replicate_key="patient").query("mean > 1").variable.mean() > 0.75
    with pytest.raises(ValueError, match="leaves one replicate"):
        run(study[:200].copy(), replicate_key="patient")


def test_partial_conjunction_is_fishers_rule_on_the_weaker_half():
    pvals = np.array([[1e-9], [0.2], [0.01], [np.nan], [1e-4]])
    assert in_most(pvals)[0] == pytest.approx(stats.combine_pvalues([0.01, 0.2, 1]).pvalue)


def test_flags_and_table_are_stored_and_follow_a_subset(tmp_path):
    adata = section(field(15, 20), n_genes=20)
    adata.X = sp.csr_matrix(adata.X.multiply(np.arange(20) != 3))
    adata.obs["kind"] = np.where(np.arange(400) < 4, "rare", adata.obs["side"])
    with pytest.warns(UserWarning, match="rare: too few cells"):
        vd.tl.spatially_variable_genes(adata, within="kind", n_top_genes=3, mask_var=np.arange(20) < 18)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    table = vd.get.spatially_variable_genes_df(ad.read_h5ad(tmp_path / "saved.h5ad"))
    assert table.groupby("within").variable.sum().to_dict() == {"high": 3, "low": 3, "rare": 0}
    assert set(adata.var_names[adata.var["spatially_variable"]]) == set(table.gene[table.variable])
    assert table.query("within == 'high'").spatial_share.head(3).is_monotonic_decreasing
    assert set(table.query("gene == '3'").status) == {"no counts", "too few cells"}
    assert len(vd.get.spatially_variable_genes_df(adata[:, 10:])) == 3 * 8
    with pytest.raises(ValueError, match="Pass within="):
        vd.pl.spatially_variable_genes(adata, show=False)
    ax = vd.pl.spatially_variable_genes(adata, "low", show=False)
    assert {text.get_text() for text in ax.texts} == set(table.query("within == 'low' and variable").gene)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 5}, "between 0 and 1"),
        ({"n_top_genes": 0}, "positive integer"),
        ({"mask_obs": np.arange(50) < 5}, "Too few cells"),
        ({"key_added": "symbol"}, "other than flags"),
    ],
)
def test_bad_arguments_change_nothing(options, message):
    adata = section(flat, 5, 50)
    adata.var["symbol"] = "a"
    with pytest.raises(ValueError, match=message):
        vd.tl.spatially_variable_genes(adata, **options)
    assert (list(adata.uns), list(adata.var)) == ([], ["symbol"])


def test_myelin_genes_lead_in_the_cortex(shared_data):
    adata = shared_data("visium_dlpfc_151510_500genes")
    assert {"MBP", "PLP1", "GFAP"} <= set(vd.tl.spatially_variable_genes(adata, copy=True).gene[:5])
