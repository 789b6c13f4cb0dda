"""Joint tests, curves, tables of predictors and references of several labels."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import variode as vd
from variode._spatial.combine.curves import CurveGrid, fit_curve, peak_position
from variode._spatial.combine.pvalues import among_groups
from variode._spatial.scores import Estimate

PATIENTS = {"library_key": "sample", "replicate_key": "patient"}


def thinned(adata, keep):
    adata.X = np.random.default_rng(0).binomial(adata.X.toarray().astype(int), keep)
    return adata


def by_gene(table, adata):
    return table.set_index("gene").loc[adata.var_names]


def test_several_references_are_one_merged_label():
    adata = vd.datasets.tissue(400, 20)
    adata.obs["merged"] = adata.obs["domain"].astype(str).replace({"D2": "D2 + D3", "D3": "D2 + D3"})
    listed = vd.tl.spatial_de(adata, "domain", reference=["D2", "D3"], copy=True)
    pd.testing.assert_frame_equal(listed, vd.tl.spatial_de(adata, "merged", reference="D2 + D3", copy=True))
    with pytest.raises(ValueError, match="reference= is empty"):
        vd.tl.spatial_de(adata, "domain", reference=[])


def test_the_joint_p_value_of_pairs_is_simes_of_the_single_ones():
    adata = vd.datasets.tissue(500, 40)
    single = vd.tl.spatial_de(adata, "domain", reference="D1", copy=True).pivot(
        index="gene", columns="group", values="pval"
    )
    vd.tl.spatial_de(adata, "domain", reference="D1", joint=True)
    joint = vd.get.spatial_de_df(adata)
    assert joint.query("pval_adj < 0.05")["score_nonspatial"].is_monotonic_decreasing
    assert joint.query("pval_adj >= 0.05")["pval"].is_monotonic_increasing
    assert not {"z", "log2fc"} & set(joint.columns)
    joint = joint.set_index("gene").loc[single.index]
    np.testing.assert_allclose(joint["pval"], stats.false_discovery_control(single, axis=1).min(axis=1), rtol=1e-6)
    assert joint["strongest"].tolist() == [f"{group} vs D1" for group in single.idxmin(axis="columns")]


def test_the_joint_test_of_groups_follows_an_analysis_of_variance():
    rng, sizes = np.random.default_rng(0), np.array([10, 30, 60, 100])
    values, label = rng.normal(size=(200, 20_000)), np.repeat(np.arange(4), sizes)
    z = (
        np.array([(values[label == k].mean(axis=0) - values[label != k].mean(axis=0)) for k in range(4)])
        / np.sqrt(1 / sizes + 1 / (200 - sizes))[:, None]
    )
    between = sizes @ np.square([values[label == k].mean(axis=0) - values.mean(axis=0) for k in range(4)])
    joint = among_groups(z, sizes / 200)
    assert stats.spearmanr(joint, between).statistic > 0.999
    assert 0.03 < (joint > 1.96).mean() < 0.052


def test_the_joint_test_of_two_groups_is_their_comparison():
    adata = vd.datasets.tissue(300, 30, n_domains=2)
    joint, single = (
        by_gene(vd.tl.spatial_de(adata, "domain", copy=True, **o), adata) for o in ({"joint": True}, {"groups": "D1"})
    )
    np.testing.assert_allclose(joint["pval"], single["pval"], rtol=1e-3)


@pytest.mark.parametrize(
    ("groupby", "options", "role"),
    [("condition", {}, "condition"), ("domain", {"condition_key": "condition"}, "interaction")],
)
def test_joint_tests_across_patients(groupby, options, role):
    genes = {"n_markers": 0, "n_condition_genes": 0, f"n_{role}_genes": 15}
    adata = vd.datasets.study(120, 400, n_patients=4, n_domains=3, conditions=["a", "b", "c"], **genes)
    pval = by_gene(vd.tl.spatial_de(adata, groupby, joint=True, copy=True, **options, **PATIENTS), adata)["pval"]
    assert (pval[adata.var["role"] == role] < 0.01).mean() > 0.7
    assert (pval[adata.var["role"] == "none"] < 0.05).mean() < 0.09


RANK = (np.arange(32) + 0.5) / 32
COSINES = np.cos(np.pi * RANK[:, None] * np.arange(1, 5)) / 2**0.5


def regression(values, columns, is_log):
    if is_log:
        return sm.GLM(values, sm.add_constant(columns), family=sm.families.Poisson()).fit()
    return sm.OLS(values, sm.add_constant(columns)).fit()


@pytest.mark.parametrize("is_log", [True, False])
@pytest.mark.parametrize(
    ("truth", "tolerance", "peak"),
    [(1.0 * (RANK > 0.55), 0.4, np.nan), (RANK, 0.05, np.nan), (np.exp(-(((RANK - 0.4) / 0.2) ** 2)), 0.2, 0.4)],
    ids=["step", "ramp", "bump"],
)
def test_the_curve_from_single_slopes_of_samples_that_reach_unequally_far(truth, tolerance, peak, is_log):
    reach, baselines = np.array([RANK > 0, RANK < 0.7, RANK > 0.4]), [1, 5, 0.2]
    values = [level * np.exp(truth) if is_log else level + truth for level in baselines]
    slopes = [
        [regression(own[seen], column[seen], is_log).params[1] for column in COSINES.T]
        for own, seen in zip(values, reach, strict=True)
    ]
    slopes, shares = np.array(slopes)[:, :, None], reach / reach.sum()
    pooled = Estimate(slopes.mean(axis=0), np.full((4, 1), 0.02))
    curve = fit_curve(CurveGrid(COSINES, shares), pooled, slopes, np.array([1e4]) if is_log else None)
    height = curve.height[:, 0]
    np.testing.assert_allclose(height, truth - shares.sum(axis=0) @ truth, atol=tolerance)
    np.testing.assert_allclose(peak_position(RANK, curve), peak, atol=0.02)
    assert np.isnan(peak_position(RANK, curve._replace(height=-curve.height)))
    if np.isnan(peak):
        assert height.max() - height[-1] < 0.1


def test_the_band_is_that_of_the_joint_poisson_fit():
    counts = np.random.default_rng(0).poisson(300 * np.exp(COSINES @ [1.0, -0.5, 0.25, 0.0]))
    single, joint = [regression(counts, column, True) for column in COSINES.T], regression(counts, COSINES, True)
    slopes = Estimate(*np.array([[[fit.params[1]] for fit in single], [[fit.bse[1]] for fit in single]]))
    error = fit_curve(CurveGrid(COSINES, np.full((1, 32), 1 / 32)), slopes, None, counts.sum(keepdims=True)).error
    exact = np.sqrt(np.diag(COSINES @ joint.cov_params()[1:, 1:] @ COSINES.T))
    np.testing.assert_allclose(error[:, 0], exact, rtol=0.1)


@pytest.mark.parametrize("options", [{"library_key": "sample"}, PATIENTS, {"library_key": "sample", "method": "lmm"}])
def test_a_bump_is_found_and_placed(options, tmp_path):
    adata = vd.datasets.study(
        250, 150, n_patients=2, n_markers=0, n_condition_genes=0, mean_count=4, domain_effect_sd=0
    )
    distance, has_bump = adata.obs[["distance"]].to_numpy(), np.arange(adata.n_vars) < 15
    centre, spread = np.median(distance), distance.std()

    def bump(distance):
        return 0.3 + 0.7 * np.exp(-(((distance - centre) / (0.7 * spread)) ** 2))

    adata = thinned(adata, np.where(has_bump, bump(distance), 1))
    vd.tl.spatial_trend(adata, "distance", shape="smooth", **options)
    adata.write_h5ad(tmp_path / "curves.h5ad")
    adata = ad.read_h5ad(tmp_path / "curves.h5ad")
    table = by_gene(vd.get.spatial_de_df(adata, key="spatial_trend"), adata)
    assert (table["pval"][has_bump] < 0.01).mean() > 0.7
    assert (table["pval"][~has_bump] < 0.05).mean() < 0.11
    assert table["peak"][has_bump].median() == pytest.approx(centre, abs=0.2 * spread)
    typical = vd.get.trend_curves_df(adata, adata.var_names[has_bump]).groupby("along")["log2fc"].median()
    truth = np.log2(bump(typical.index.to_numpy()))
    np.testing.assert_allclose(typical, truth - truth.mean(), atol=0.35)
    curve = vd.get.trend_curves_df(adata, adata.var_names[0]).set_index("along")["log2fc"]
    assert np.ptp(curve) == table["amplitude"].iloc[0]
    assert table["trough"][has_bump].isna().all()
    assert table["peak"][~has_bump].notna().mean() < 0.05

    vd.tl.spatial_trend(adata, "distance", library_key="sample")
    assert "spatial_trend_curves" not in adata.uns


def test_a_curve_along_two_values_is_their_difference():
    adata = vd.datasets.tissue(400, 20, n_domains=2)
    adata.obs["is_first"] = (adata.obs["domain"] == "D1") * 1.0
    curved, straight = (
        by_gene(vd.tl.spatial_trend(adata, "is_first", shape=shape, copy=True), adata) for shape in ("smooth", "linear")
    )
    np.testing.assert_allclose(curved["amplitude"], straight["log2fc"].abs(), atol=0.02)
    np.testing.assert_allclose(curved["score"], straight["z"].abs(), atol=0.02)


@pytest.mark.parametrize("are_shares", [False, True])
def test_each_column_of_a_table_is_adjusted_for_the_others(are_shares):
    adata, rng = vd.datasets.tissue(1200, 200, n_markers=0, mean_count=5), np.random.default_rng(1)
    table = rng.gamma(2, size=(adata.n_obs, 5))
    table[:, 1] = 0.7 * table[:, 0] + 0.4 * table[:, 1]
    table = table / table.sum(axis=1, keepdims=True) if are_shares else table / table.max()
    adata.obsm["niche"] = pd.DataFrame(table, adata.obs_names, ["driver", "L2/3", "c", "d", "e"])
    follows = np.arange(adata.n_vars) < 60
    adata = thinned(adata, np.where(follows, 2.0 ** (-4 * table[:, :1]), 1))
    found = vd.tl.spatial_trend(adata, "niche", copy=True)
    driver, bystander = (by_gene(found[found["group"] == name], adata) for name in ("driver", "L2/3"))
    assert driver["log2fc"][follows].median() == pytest.approx(-4, abs=0.4)
    assert (driver["pval"][follows] < 0.01).mean() > 0.7
    assert (bystander["pval"] < 0.05).mean() < 0.1
    alone = by_gene(vd.tl.spatial_trend(adata, ("niche", "L2/3"), copy=True), adata)
    assert (alone["pval"][follows] < 0.05).mean() > 0.5
    joint = by_gene(vd.tl.spatial_trend(adata, "niche", joint=True, copy=True), adata)
    assert (joint["strongest"][follows] == "driver").mean() > 0.7
    assert (joint["pval"][~follows] < 0.05).mean() < 0.1


def test_each_section_has_its_own_slopes_of_a_table_of_shares():
    adata, rng = vd.datasets.study(200, 20, n_patients=2, conditions=["a"], mean_count=5), np.random.default_rng(3)
    first = (adata.obs["sample"] == adata.obs["sample"].iloc[0]).to_numpy()
    adata.obsm["niche"] = pd.DataFrame(rng.dirichlet([2] * 4, adata.n_obs), adata.obs_names, list("abcd"))
    adata = thinned(adata, np.where(first[:, None] & (np.arange(20) < 4), 2.0 ** (-4 * adata.obsm["niche"][["a"]]), 1))
    vd.tl.spatial_trend(adata, "niche", library_key="sample")
    effects = vd.get.section_effects_df(adata, genes=list(adata.var_names[:4]), key="spatial_trend")
    means = effects.groupby([effects["section"] == adata.obs["sample"].iloc[0], "group"], observed=True)[
        "log2fc"
    ].mean()
    np.testing.assert_allclose(means, [0, 0, 0, 0, -4, 0, 0, 0], atol=0.7)


@pytest.mark.parametrize(("along", "shape"), [("distance", "linear"), ("distance", "smooth"), ("table", "linear")])
def test_a_stratum_whose_predictor_is_constant_has_no_variation(along, shape):
    adata = vd.datasets.tissue(300, 5, n_domains=2, n_markers=0)
    adata.obs.loc[adata.obs["domain"] == "D1", "distance"] = 0.1
    adata.obsm["table"] = np.column_stack([adata.obs["distance"], adata.obs["distance"] ** 2])
    with pytest.warns(UserWarning, match="no variation"):
        table = vd.tl.spatial_trend(adata, along, shape=shape, within="domain", copy=True)
    assert set(table.query("within == 'D1'")["status"]) == {"no variation"}
    assert table.query("within == 'D2'")["pval"].notna().all()


def test_the_slope_of_a_column_matches_a_poisson_regression():
    adata, rng = vd.datasets.tissue(500, 4, n_markers=0, mean_count=20), np.random.default_rng(2)
    adata.obsm["table"] = table = rng.normal(size=(500, 3)) + rng.normal(size=(500, 1))
    found = vd.tl.spatial_trend(adata, "table", copy=True).pivot(index="gene", columns="group", values="log2fc")
    for gene, counts in zip(adata.var_names, adata.X.toarray().T, strict=True):
        fit = sm.GLM(counts, sm.add_constant(table), sm.families.Poisson(), exposure=adata.obs["total_counts"]).fit()
        np.testing.assert_allclose(found.loc[gene], fit.params[1:] / np.log(2), atol=0.015)


@pytest.mark.parametrize(
    ("along", "options", "message"),
    [
        ("distance", {"shape": "wavy"}, "'linear', 'smooth'"),
        ("distance", {"joint": True}, "is one number"),
        ("spatial", {"shape": "smooth"}, "is a table"),
        ("wide", {}, "may have 30"),
    ],
)
def test_combinations_without_a_meaning_are_refused(along, options, message):
    adata = vd.datasets.tissue(100, 5)
    adata.obsm["wide"] = np.ones((100, 51))
    with pytest.raises(ValueError, match=message):
        vd.tl.spatial_trend(adata, along, **options)
