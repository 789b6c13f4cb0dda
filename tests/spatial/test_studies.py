"""Sections, replicates, conditions, covariates, strata, spillover and trends."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import false_discovery_control

import variode as vd

PATIENTS = {"library_key": "sample", "replicate_key": "patient"}


def run(adata, groupby="domain", **options):
    return vd.tl.spatial_de(adata, groupby, copy=True, **options)


def roles(adata, table):
    return adata.var.loc[table["gene"], "role"].to_numpy()


def thinned(adata, keep):
    adata = adata.copy()
    adata.X = sp.csr_matrix(np.random.default_rng(0).binomial(adata.X.toarray().astype(int), keep))
    return adata


@pytest.mark.parametrize("method", ["rate", "lmm"])
def test_a_section_effect_cannot_pose_as_a_marker(method):
    adata = vd.datasets.study(300, 200, n_patients=2, n_markers=0, patient_sd=1.0, domain_effect_sd=0)
    first = adata.obs["sample"] == adata.obs["sample"].iloc[0]
    adata.obs["zone"] = np.where(np.where(first, adata.obs["domain"] != "D1", adata.obs["domain"] == "D1"), "a", "b")
    table = run(adata, "zone", groups=["a"], library_key="sample", method=method)
    assert (table["pval"] < 0.05).mean() < 0.1
    assert table["log2fc"].abs().median() < 0.15
    assert set(table["design"]) == {"sections"}


def test_section_effects_are_those_of_each_section_alone():
    adata = vd.datasets.study(200, 20, n_patients=2)
    names = adata.obs["sample"].unique()
    adata = adata[~((adata.obs["sample"] == names[0]) & (adata.obs["domain"] == "D1"))].copy()
    vd.tl.spatial_de(adata, "domain", library_key="sample")
    effects = vd.get.section_effects_df(adata, "D1")
    assert set(effects["section"]) == set(names[1:])
    alone = run(adata[adata.obs["sample"] == names[1]], groups=["D1"]).set_index("gene")
    own = effects[effects["section"] == names[1]].set_index("gene")
    columns = ["log2fc", "log2fc_se", "z", "pval"]
    np.testing.assert_allclose(own[columns], alone.loc[own.index, columns], atol=1e-3)

    vd.tl.spatial_de(adata, "domain", mask_obs=adata.obs["sample"] == names[1])
    with pytest.raises(KeyError, match="no effects per section"):
        vd.get.section_effects_df(adata)


@pytest.mark.parametrize("n_patients", [3, 5])
def test_domain_effects_that_vary_between_patients_are_not_markers(n_patients):
    adata = vd.datasets.study(200, 600, n_patients=n_patients, conditions=["one"], n_markers=0, domain_effect_sd=0.4)
    table = run(adata, **PATIENTS)
    assert 0.03 <= (table["pval"] < 0.05).mean() <= 0.065
    assert (run(adata, library_key="sample")["pval"] < 0.05).mean() > 0.15
    assert table.loc[0, ["design", "n_replicates"]].tolist() == ["replicates", n_patients]


@pytest.mark.parametrize("method", ["rate", "lmm"])
@pytest.mark.parametrize("paired", [False, True])
def test_conditions_are_calibrated_and_found_with_three_a_side(paired, method):
    adata = vd.datasets.study(100, 2500, paired=paired, n_sections=2, n_markers=0, n_domains=2)
    table = run(adata, "condition", groups=["disease"], method=method, **PATIENTS)
    role = roles(adata, table)
    assert 0.03 <= (table["pval"][role == "none"] < 0.05).mean() <= 0.065
    assert (table["pval_nonspatial"][role == "none"] < 0.05).mean() > 0.1
    assert (table["pval_adj"][role == "condition"] < 0.05).mean() > 0.75
    error = table["log2fc"] - adata.var.loc[table["gene"], "condition_log2fc"].to_numpy()
    assert error[role == "condition"].abs().median() < 0.25
    assert table.loc[0, ["design", "n_replicates"]].tolist() == (["paired", 3] if paired else ["unpaired", 6])


def test_patients_that_all_lack_a_rare_gene_in_a_tiny_domain_prove_nothing():
    adata = vd.datasets.study(400, 800, n_patients=4, conditions=["one"], n_markers=0, n_domains=40, mean_count=0.02)
    table = run(adata, groups=["D1", "D9"], **PATIENTS)
    assert (table["pval"] < 0.05).mean() < 0.05
    assert not (table["pval_adj"] < 0.05).any()


def test_a_pooled_effect_lies_within_what_the_patients_show():
    adata = vd.datasets.study(400, 600, n_patients=4, conditions=["one"], n_domains=40, mean_count=0.05)
    vd.tl.spatial_de(adata, "domain", groups=["D1", "D9"], **PATIENTS)
    pooled = vd.get.spatial_de_df(adata).set_index(["group", "gene"])["log2fc"].dropna()
    shown = vd.get.section_effects_df(adata).groupby(["group", "gene"], observed=True)["log2fc"]
    assert len(pooled) > 500
    assert pooled.between(shown.min()[pooled.index] - 1e-4, shown.max()[pooled.index] + 1e-4).all()


def test_a_stray_count_in_two_cases_against_many_controls_is_no_discovery():
    adata = vd.datasets.study(10, 2000, n_patients=30, n_markers=0, n_condition_genes=0, n_domains=2, mean_count=0.01)
    adata.obs["arm"] = adata.obs["patient"].cat.codes < 2
    table = run(adata, "arm", groups=[True], library_size="total_counts", **PATIENTS)
    assert table["log2fc"].abs().max() < 6
    assert (table["pval"] < 0.001).mean() < 0.002


def test_shallow_samples_are_not_a_condition():
    adata = vd.datasets.study(100, 2000, n_patients=10, n_markers=0, n_condition_genes=0, mean_count=0.05)
    keep = np.where(adata.obs["condition"] == "disease", 0.2, 1.0)
    adata = thinned(adata, keep[:, None])
    adata.obs["total_counts"] *= keep
    table = run(adata, "condition", groups=["disease"], library_size="total_counts", **PATIENTS)
    assert (table["pval"] < 0.05).mean() < 0.07
    assert abs(table["z"].mean()) < 0.15


def test_incomplete_pairs_use_every_patient():
    adata = vd.datasets.study(50, 1500, n_patients=8, paired=True, n_markers=0, n_domains=2)
    patient, is_case = adata.obs["patient"].cat.codes, adata.obs["condition"] == "disease"
    table = run(adata, "condition", groups=["disease"], mask_obs=(patient < 4) | (is_case == (patient < 6)), **PATIENTS)
    assert table.loc[0, ["design", "n_replicates"]].tolist() == ["partly paired", 8]
    assert 0.025 <= (table["pval"][roles(adata, table) == "none"] < 0.05).mean() <= 0.065


def test_slides_that_hold_several_patients_get_their_own_baseline():
    adata = vd.datasets.study(50, 400, n_patients=4, n_markers=0, n_domains=2, n_condition_genes=0)
    patient = adata.obs["patient"].cat.codes.to_numpy()
    adata.obs["slide"] = np.isin(patient, [0, 1, 2, 4])
    adata = thinned(adata, np.where(adata.obs[["slide"]], 0.3, 1.0))
    table = run(adata, "condition", groups=["disease"], library_key="slide", replicate_key="patient")
    assert table.loc[0, "n_replicates"] == 8
    assert abs(table["log2fc"].median()) < 0.1


def test_too_few_replicates_is_an_error():
    adata = vd.datasets.study(50, 10, n_patients=1, n_sections=3)
    with pytest.raises(ValueError, match="Too few replicates: 1 against 1"):
        run(adata, "condition", **PATIENTS)
    assert set(run(adata, "condition", library_key="sample", replicate_key="sample")["n_replicates"]) == {6}
    with pytest.raises(ValueError, match="Too few replicates"):
        run(adata, mask_obs=adata.obs["condition"] == "control", **PATIENTS)


def test_a_domain_effect_that_differs_between_conditions():
    adata = vd.datasets.study(200, 300, n_patients=4, n_interaction_genes=20)
    table = run(adata, groups=["D1"], condition_key="condition", **PATIENTS)
    role = roles(adata, table)
    assert (table["pval_adj"][role == "interaction"] < 0.05).mean() > 0.8
    assert table["log2fc"][role == "interaction"].median() == pytest.approx(1.5, abs=0.2)
    assert (table["pval"][role != "interaction"] < 0.05).mean() < 0.09
    flipped = run(adata, groups=["D1"], condition_key="condition", reference_condition="disease", **PATIENTS)
    np.testing.assert_allclose(flipped["z"], -table["z"][::-1], atol=1e-6)


@pytest.mark.parametrize("method", ["rate", "lmm"])
def test_a_covariate_explains_its_genes_and_spares_markers(method):
    adata = vd.datasets.tissue(1200, 300, n_markers=25, mean_count=4)
    is_deep = np.random.default_rng(1).random(adata.n_obs) < np.where(adata.obs["domain"] == "D1", 0.8, 0.2)
    adata.obs["kind"] = np.where(is_deep, "a", "b")
    follows = np.arange(adata.n_vars) >= 100
    adata = thinned(adata, np.where(~is_deep[:, None] & follows, 0.3, 1.0))
    plain, adjusted = (
        run(adata, groups=["D1"], method=method, covariates=keys).set_index("gene") for keys in ([], ["kind"])
    )
    assert (plain.loc[adata.var_names[follows], "pval"] < 0.05).mean() > 0.7
    assert (adjusted.loc[adata.var_names[follows], "pval"] < 0.05).mean() < 0.11
    assert abs(adjusted.loc[adata.var_names[follows], "log2fc"].median()) < 0.05
    assert (adjusted.loc[adata.var["marker_of"] == "D1", "pval_adj"] < 0.05).all()


def test_genes_of_one_cell_type_are_explained_by_it():
    adata = vd.datasets.tissue(2000, 300, n_markers=0)
    is_host = np.random.default_rng(1).random(adata.n_obs) < np.where(adata.obs["domain"] == "D1", 0.7, 0.1)
    adata.obsm["types"] = np.column_stack([is_host, ~is_host]).astype(float)
    table = run(thinned(adata, is_host[:, None] * 1.0), groups=["D1"], covariates=["types"])
    assert (table["pval"] < 0.05).mean() < 0.09


def test_a_sample_level_covariate_is_adjusted_for():
    adata = vd.datasets.study(50, 300, n_patients=6, n_markers=0, n_condition_genes=0, n_domains=2)
    adata.obs["age"] = np.array([1, 3, 2, 5, 4, 7, 4, 8, 6, 9, 7, 10])[adata.obs["patient"].cat.codes]
    adata = thinned(adata, 0.85 ** adata.obs[["age"]].to_numpy())
    plain, adjusted = (
        run(adata, "condition", groups=["disease"], covariates=keys, **PATIENTS) for keys in ([], ["age"])
    )
    assert plain["log2fc"].median() < -0.6
    assert abs(adjusted["log2fc"].median()) < 0.1


@pytest.mark.parametrize(("groupby", "options"), [("domain", {"library_key": "sample"}), ("condition", PATIENTS)])
def test_a_collinear_covariate_is_named(groupby, options):
    adata = vd.datasets.study(50, 10)
    adata.obs["noise"] = np.random.default_rng(0).random(adata.n_obs)
    adata.obs["twin"] = adata.obs[groupby].cat.codes * 3.0
    with pytest.raises(ValueError, match="'twin' is collinear"):
        run(adata, groupby, covariates=["noise", "twin"], **options)


def test_strata_are_tested_alone_and_corrected_together():
    adata = vd.datasets.tissue(1500, 60, layout="cells", n_cell_types=3, n_niche_genes=4)
    adata.obs["half"] = adata.obsm["spatial"][:, 0] % 2 < 1
    table = run(adata, groups=["D1"], within=["cell_type", "half"])
    assert table["within"].nunique() == 6
    alone = run(adata, groups=["D1"], mask_obs=(adata.obs["cell_type"] == "type2") & adata.obs["half"])
    np.testing.assert_allclose(table.query("within == 'type2 | True'")["z"], alone["z"], atol=1e-6)
    tested = table.dropna(subset="pval_adj")
    np.testing.assert_allclose(tested["pval_adj_all"], false_discovery_control(tested["pval"]))


@pytest.mark.parametrize("method", ["rate", "lmm"])
def test_trend_is_found_per_unit_of_the_predictor(method):
    adata = vd.datasets.tissue(1500, 500, n_markers=0, n_trend_genes=60, log2fc=1)
    table = vd.tl.spatial_trend(adata, "distance", method=method, copy=True).set_index("gene").loc[adata.var_names]
    follows = adata.var["role"] == "trend"
    assert table.loc[follows, "log2fc"].median() == pytest.approx(-2, abs=0.1)
    assert (table.loc[follows, "pval_adj"] < 0.05).mean() > 0.85
    assert (table.loc[~follows, "pval"] < 0.05).mean() < 0.08
    adata.obsm["design_matrix"] = pd.DataFrame({"far": 7 - 100 * adata.obs["distance"].astype(float)})
    rescaled = vd.tl.spatial_trend(adata, "far", method=method, copy=True).set_index("gene").loc[adata.var_names]
    np.testing.assert_allclose(rescaled["log2fc"] * -100, table["log2fc"], atol=0.02)
    np.testing.assert_allclose(rescaled["z"], -table["z"], atol=0.05)


def test_trend_takes_the_study_arguments():
    adata = vd.datasets.study(300, 100, n_patients=2, n_markers=0, n_trend_genes=10, n_condition_genes=0)
    adata.obs["noise"] = adata.obs["distance"] + np.random.default_rng(0).normal(0, 0.3, adata.n_obs)
    vd.tl.spatial_trend(adata, "distance", covariates=["noise"], **PATIENTS)
    table = vd.get.spatial_de_df(adata, key="spatial_trend")
    assert set(table["gene"].tail(10)) == set(adata.var_names[adata.var["role"] == "trend"])
    assert table["log2fc"].tail(10).median() == pytest.approx(-3, abs=0.25)


def test_trend_reads_squidpys_distances():
    sq = pytest.importorskip("squidpy", exc_type=ImportError)
    adata = vd.datasets.tissue(400, 10)
    sq.tl.var_by_distance(adata, groups="D1", cluster_key="domain")
    adata.obs["copied"] = adata.obsm["design_matrix"]["D1"]
    found, copied = (vd.tl.spatial_trend(adata, along, copy=True) for along in ("D1", "copied"))
    np.testing.assert_array_equal(found["z"], copied["z"])
    assert found["z"].notna().all()
