"""Every model reaches its maximum, and the tests between them hold their error rates."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import variode as vd
from reference import count_models as reference
from reference.count_models import MODELS
from variode._counts import models

N = 300
NESTED = [("poisson", "nb"), ("poisson", "zip"), ("nb", "zinb"), ("zip", "zinb")]
REAL_SECTIONS = {
    "cosmx_lung5_13k": ("region", None),
    "cosmx_nsclc_ospina": ("cell_type", "sample"),
    "geomx_kidney_dkd": ("region", "slide"),
    "osmfish_cortex": ("region", None),
    "seqfish_hippocampus_field43": (None, None),
    "slideseqv2_hippocampus_crop": (None, None),
    "st_her2_8patients": ("pathology", "sample"),
    "st_mob_rep11": ("layer", None),
    "starmap_mpfc_3mice": ("domain", "sample"),
    "visium_dlpfc_151510_500genes": ("layer", None),
    "visium_dlpfc_151673_580genes": ("layer", None),
    "visium_dlpfc_4sections_100genes": ("layer", "sample"),
    "visium_hcc1": ("tissue", None),
    "visium_tnbc_396A_allgenes": (None, None),
    "xenium_breast_crop": ("cell_type", None),
}


def as_adata(counts, depth, xy=None):
    obs = pd.DataFrame({"depth": depth}).rename(index=str)
    return ad.AnnData(counts, obs=obs, obsm={} if xy is None else {"spatial": xy})


def fit(adata, *groupby, **options):
    return vd.tl.zero_inflation_test(adata, *groupby, library_size="depth", copy=True, **options).set_index("gene")


def assert_nested(table):
    for small, large in NESTED:
        assert not (table[f"loglik_{small}"] > table[f"loglik_{large}"]).any()


@pytest.fixture(scope="module")
def awkward():
    rng = np.random.default_rng(0)
    depth, noise, kept = rng.lognormal(0, 0.6, N), rng.gamma(2, 0.5, N), rng.random(N) > 0.5
    genes = {
        "poisson": rng.poisson(2 * depth),
        "nb": rng.poisson(2 * depth * noise),
        "half zeroed": rng.poisson(8 * depth * noise) * kept,
        "zip": rng.poisson(3 * depth) * kept,
        "underdispersed": np.rint(3 * depth),
        "no zeros": 1 + rng.poisson(30 * depth * noise),
        "deep": rng.poisson(300_000 * depth * noise),
        "deep and tight": rng.poisson(200_000 * depth * rng.gamma(1e4, 1e-4, N)),
        "deep with one zero": rng.poisson(5000 * depth) * (np.arange(N) > 0),
        "one count": np.arange(N) == 7,
        "one burst": 500 * (np.arange(N) == 7),
        "rare": rng.poisson(0.04 * depth * noise),
    }
    adata = as_adata(np.column_stack(list(genes.values())), depth)
    adata.var_names = list(genes)
    adata.obs["section"], adata.obs["size"] = rng.integers(3, size=N), rng.normal(size=N) + np.log(noise)
    return adata


def test_maxima_match_a_general_optimiser(awkward):
    table, depth = fit(awkward), awkward.obs["depth"].to_numpy()
    assert (table["status"] == "ok").all()
    assert_nested(table)
    for y, (gene, row) in zip(awkward.X.T, table.iterrows(), strict=True):
        for model, best in reference.maxima(y, depth, np.ones((N, 1))).items():
            real = reference.loglik(y, row[f"rate_{model}"] * depth, *reference.reported(row, model))
            assert row[f"loglik_{model}"] == pytest.approx(real, abs=1e-3, rel=1e-9), (gene, model)
            assert real > best - 1e-3 - 1e-9 * abs(best), (gene, model)


@pytest.mark.parametrize("covariates", [[], ["size"]])
def test_maxima_with_sections_and_covariates(awkward, covariates):
    adata = awkward[:, ["nb", "half zeroed", "zip"]]
    table = fit(adata, library_key="section", covariates=covariates)
    design = np.column_stack([pd.get_dummies(adata.obs["section"]), adata.obs[covariates]]).astype(float)
    for y, (gene, row) in zip(np.asarray(adata.X).T, table.iterrows(), strict=True):
        for model, best in reference.maxima(y, adata.obs["depth"].to_numpy(), design).items():
            n_parameters = design.shape[1] + {"poisson": 0, "zinb": 2}.get(model, 1)
            assert row[f"loglik_{model}"] == pytest.approx(best, abs=1e-3), (gene, model)
            assert row[f"aic_{model}"] == pytest.approx(2 * n_parameters - 2 * best, abs=2e-3)


@pytest.mark.parametrize(
    ("covariates", "library_key"),
    [(["batch"], None), (["batch"], "section"), (["field"], "section"), (["size", "section", "batch"], None)],
)
def test_maxima_with_categorical_covariates(awkward, covariates, library_key):
    adata, rng = awkward[:, ["half zeroed"]].copy(), np.random.default_rng(0)
    fields = 2 * adata.obs["section"] + rng.integers(2, size=N)
    adata.obs = adata.obs.assign(batch=rng.integers(5, size=N), field=fields)
    adata.obs = adata.obs.astype(dict.fromkeys(["batch", "field", "section"], "category"))
    row = fit(adata, covariates=covariates, library_key=library_key).iloc[0]
    design = pd.get_dummies(adata.obs[[*covariates, *filter(None, [library_key])]]).to_numpy(float)
    basis = np.linalg.svd(design, full_matrices=False)[0][:, : np.linalg.matrix_rank(design)] * np.sqrt(N)
    best = reference.maxima(np.asarray(adata.X).ravel(), adata.obs["depth"].to_numpy(), basis)
    assert [row[f"loglik_{model}"] for model in best] == pytest.approx(list(best.values()), abs=1e-3)
    assert row["aic_poisson"] == pytest.approx(2 * basis.shape[1] - 2 * best["poisson"], abs=2e-3)


def test_boundaries_and_verdicts(awkward):
    table = fit(awkward)
    row = table.loc["underdispersed"]
    assert (row["theta_nb"], row["pi_zip"], row["best_model"], row["pval_poisson_nb"]) == (np.inf, 0, "poisson", 1)
    assert table.loc["no zeros", ["pi_zip", "pi_zinb", "best_model"]].tolist() == [0, 0, "nb"]
    assert table.loc["half zeroed", "best_model"] == "zinb"
    assert table.loc["half zeroed", "pi_zinb"] == pytest.approx(0.5, abs=0.08)
    assert set(table.index[table["zero_inflated"]]) - {"one burst"} == {"half zeroed", "zip", "deep with one zero"}


def test_moments(awkward):
    table, depth = fit(awkward), awkward.obs["depth"].to_numpy()
    np.testing.assert_allclose(table["mean"], awkward.X.mean(axis=0))
    np.testing.assert_allclose(table["variance"], awkward.X.var(axis=0, ddof=1))
    np.testing.assert_allclose(table["zero_fraction"], (awkward.X == 0).mean(axis=0))
    row, y = table.loc["half zeroed"], np.arange(3000)
    for model in MODELS:
        (theta, pi), mean = reference.reported(row, model), row[f"rate_{model}"] * depth[:, None]
        law = stats.poisson(mean) if np.isinf(theta) else stats.nbinom(theta, theta / (theta + mean))
        pmf = (1 - pi) * law.pmf(y).mean(axis=0) + pi * (y == 0)
        implied = [row[f"{name}_{model}"] for name in ("mean", "variance", "zero_fraction")]
        assert implied == pytest.approx([pmf @ y, pmf @ y**2 - (pmf @ y) ** 2, pmf[0]], rel=1e-6)


def test_no_offset_is_equal_depth(awkward):
    level = awkward.copy()
    level.obs["depth"] = 1.0
    pd.testing.assert_frame_equal(fit(awkward, offset=False), fit(level))


def test_a_few_improbable_zeros_are_found_among_many_cells():
    """Most zeros lie in shallow cells, so the first step overshoots to pi = 0, where the slope is astronomical."""
    rng = np.random.default_rng(0)
    depth = rng.lognormal(0, 1.2, 20_000)
    counts = rng.poisson(8 * depth[:, None] * rng.gamma(2, 0.5, (20_000, 20))) * (rng.random((20_000, 20)) > 0.002)
    table = fit(as_adata(counts, depth))
    for y, (_, row) in zip(counts.T, table.iterrows(), strict=True):
        scan = [reference.loglik(y, row["rate_zip"] * depth, pi=pi) for pi in (row["pi_zip"], 1e-3, 1e-2, 3e-2)]
        assert row["loglik_zip"] == pytest.approx(max(scan), abs=0.01)


def test_genes_absent_from_a_section_or_a_level(awkward):
    adata = awkward[:, ["nb", "half zeroed"]].copy()
    absent = (adata.obs["section"] == 0).to_numpy()
    adata.X[absent] = 0
    adata.obs["section"] = adata.obs["section"].astype("category")
    columns = [f"loglik_{model}" for model in MODELS]
    expected = fit(adata, library_key="section", mask_obs=~absent)[columns]
    np.testing.assert_allclose(fit(adata, library_key="section")[columns], expected, atol=1e-6)
    np.testing.assert_allclose(fit(adata, covariates="section")[columns], expected, atol=1e-3)


def test_rare_genes_with_many_covariates_all_fit():
    rng = np.random.default_rng(0)
    adata = as_adata(rng.poisson(0.015, (200, 600)), rng.lognormal(0, 0.5, 200))
    adata.obsm["types"] = rng.dirichlet(np.ones(6), 200)
    table = fit(adata, covariates=["types"])
    assert ((table["status"] == "ok") == (table["mean"] > 0)).all()
    assert_nested(table)


def test_a_failed_fit_spares_the_other_genes(awkward, monkeypatch):
    maximise = models.maximise

    def failing(*arguments, **options):
        parameters, loglik, converged = maximise(*arguments, **options)
        converged[1] = False
        return parameters, loglik, converged

    expected = fit(awkward)
    monkeypatch.setattr(models, "maximise", failing)
    with pytest.warns(UserWarning, match="1 fits did not converge"):
        table = fit(awkward)
    assert table.loc["nb", "status"] == "did not converge"
    assert table.loc["nb", ["loglik_nb", "pval_nb_zinb", "best_model"]].isna().all()
    pd.testing.assert_series_equal(table["loglik_zinb"].drop("nb"), expected["loglik_zinb"].drop("nb"))


@pytest.mark.parametrize(
    ("theta", "pi", "tests"), [(1e9, 0, ["poisson_nb", "poisson_zip"]), (2, 0, ["nb_zinb"]), (1e9, 0.2, ["zip_zinb"])]
)
def test_likelihood_ratio_tests_are_calibrated(theta, pi, tests):
    rng = np.random.default_rng(1)
    depth, shape = rng.lognormal(0, 0.5, 800), (800, 3000)
    mean = depth[:, None] * np.geomspace(0.5, 3, 3000) * rng.gamma(theta, 1 / theta, shape)
    adata = as_adata(rng.poisson(mean) * (rng.random(shape) >= pi), depth)
    table, published = fit(adata), fit(adata, null="chi2")
    for test in tests:
        small, large = test.split("_")
        statistic = 2 * (table[f"loglik_{large}"] - table[f"loglik_{small}"])
        assert 0.03 < (table[f"pval_{test}"] < 0.05).mean() < 0.065
        np.testing.assert_allclose(published[f"pval_{test}"], stats.chi2.sf(statistic, 1))
        np.testing.assert_allclose(table[f"pval_adj_{test}"], np.minimum(3000 * table[f"pval_{test}"], 1))


def uneven_section(n_cells, *, dropout, field, n_genes=3000):
    """Depth varies smoothly by a factor of ten or more; `field` is the strength of a pattern in expression."""
    rng = np.random.default_rng(2)
    xy, shape = rng.random((n_cells, 2)), (n_cells, n_genes)
    depth = np.exp(1.2 * np.sin(5 * xy[:, 0]) * np.cos(3 * xy[:, 1]) + rng.normal(0, 0.3, n_cells))
    pattern = np.exp(field * np.sin(9 * xy @ [0.6, 0.8]))
    mean = (depth * pattern)[:, None] * np.geomspace(0.05, 5, n_genes) * rng.gamma(2, 0.5, shape)
    adata = as_adata(rng.poisson(mean) * (rng.random(shape) >= dropout), depth, xy)
    adata.obs["pattern"] = np.log(pattern)
    return adata


@pytest.mark.parametrize("n_cells", [200, 1500])
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_spatial_test_is_calibrated_under_smooth_depth(n_cells, dropout):
    p = fit(uneven_section(n_cells, dropout=dropout, field=0))["pval_spatial"]
    assert p.notna().mean() > 0.95
    assert 0.03 < (p < 0.05).mean() < 0.065
    assert (p < 0.001).mean() < 0.003


def test_spatial_test_finds_structure_until_a_covariate_explains_it():
    adata = uneven_section(1500, dropout=0, field=0.8, n_genes=600)
    assert (fit(adata)["pval_adj_spatial"] < 0.05).mean() > 0.7
    assert 0.02 < (fit(adata, covariates="pattern")["pval_spatial"] < 0.05).mean() < 0.08


@pytest.mark.parametrize("are_stripes", [False, True])
def test_spatial_test_is_calibrated_given_many_levels(are_stripes):
    rng = np.random.default_rng(4)
    xy = rng.random((1500, 2))
    level = (xy[:, 0] * 30).astype(int) if are_stripes else rng.integers(30, size=1500)
    adata = as_adata(rng.poisson(rng.lognormal(-0.5, 0.7, (30, 1500))[level]), np.ones(1500), xy)
    adata.obs["level"] = pd.Categorical(level)
    p = fit(adata, covariates="level")["pval_spatial"]
    assert p.notna().all()
    assert 0.025 < (p < 0.05).mean() < 0.07


def test_spatial_test_keeps_sections_apart():
    """Two sections side by side, with different rates: one tissue has a pattern, two sections have none."""
    rng = np.random.default_rng(3)
    xy = rng.random((600, 2))
    right = xy[:, 0] > 0.5
    adata = as_adata(rng.poisson(np.where(right, 1.5, 0.3)[:, None], (600, 1000)), np.ones(600), xy)
    adata.obs["half"] = right
    apart = fit(adata, library_key="half")
    assert (fit(adata)["pval_adj_spatial"] < 0.05).all()
    assert 0.025 < (apart["pval_spatial"] < 0.05).mean() < 0.075
    adata.obsm["spatial"][right, 0] -= 0.5
    np.testing.assert_allclose(fit(adata, library_key="half")["pval_spatial"], apart["pval_spatial"], rtol=1e-6)


@pytest.mark.parametrize("name", REAL_SECTIONS)
def test_real_sections(shared_data, name):
    adata, (groupby, library_key) = shared_data(name), REAL_SECTIONS[name]
    if "total_counts" not in adata.obs:
        adata.obs["total_counts"] = np.asarray(adata.X.sum(axis=1)).ravel()
    adata.obs["depth"] = adata.obs["total_counts"]
    adata = adata[(adata.obs["depth"] > 0).to_numpy(), np.arange(0, adata.n_vars, 1 + adata.n_vars // 1000)].copy()
    table = fit(adata, groupby, library_key=library_key)
    assert ((table["status"] == "ok") == (table["mean"] > 0)).all()
    assert_nested(table)

    pooled, depth = fit(adata, spatial_key=None), adata.obs["depth"].to_numpy(float)
    for gene, row in pooled.nlargest(8, "mean").iterrows():
        y = adata[:, gene].X.toarray().ravel()
        for model in MODELS:
            real = reference.loglik(y, row[f"rate_{model}"] * depth, *reference.reported(row, model))
            assert row[f"loglik_{model}"] == pytest.approx(real, abs=2e-3)
