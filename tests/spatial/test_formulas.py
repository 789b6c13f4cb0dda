"""Formulas over sample-level columns, their contrasts, and joint tests across replicates."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.formula.api as smf
from scipy import stats

import variode as vd

MICE = {"library_key": "sample", "replicate_key": "mouse", "library_size": "depth"}
CROSSED = "~ genotype * treatment"


def simulate(samples, n_genes=40, effects=0.0, mouse_sd=0.0, mean=1e6, seed=0):
    """Two cells for each row of `samples`. `effects` are natural logarithms, (samples, genes)."""
    rng, samples = np.random.default_rng(seed), samples.reset_index(drop=True)
    mice = samples["mouse"].factorize()[0]
    logs = rng.normal(0, 0.2, (len(samples), n_genes)) + rng.normal(0, mouse_sd, (mice.max() + 1, n_genes))[mice]
    counts = rng.poisson(mean * np.exp(logs + effects).repeat(2, axis=0))
    obs = samples.assign(sample=samples.index, depth=1e3 * mean).loc[samples.index.repeat(2)]
    return ad.AnnData(sp.csr_matrix(counts), obs=obs.reset_index(drop=True).rename(index=str))


def crossed(n=3, repeated=False, **levels):
    """Every combination `n` times; if `repeated`, one mouse gives all levels of the last column."""
    levels = levels or {"genotype": ["WT", "KO"], "treatment": ["vehicle", "drug"]}
    table = pd.MultiIndex.from_product([range(n), *levels.values()], names=["copy", *levels]).to_frame(index=False)
    for name, values in levels.items():
        table[name] = pd.Categorical(table[name], values) if isinstance(values[0], str) else table[name]
    return table.assign(mouse=table.index // (len(values) if repeated else 1))


def run(adata, groupby="treatment", design=CROSSED, **options):
    table = vd.tl.spatial_de(adata, groupby, design=design, copy=True, **MICE | options)
    return table.set_index("gene").loc[adata.var_names if "mask_var" not in options else slice(None)]


def sample_logs(adata, gene=0):
    return adata.obs[::2].assign(y=np.log2(adata.X[:, gene].toarray().reshape(-1, 2).sum(axis=1)))


@pytest.mark.parametrize(
    ("groupby", "design", "contrast", "weights"),
    [
        ("treatment", CROSSED, None, [0, 0, 1, 0]),
        ("treatment", CROSSED, ["treatment", "vehicle", "drug"], [0, 0, -1, 0]),
        ("treatment", CROSSED, "treatment : genotype", [0, 0, 0, 1]),
        ("treatment", CROSSED, {"treatment": ("drug", "vehicle"), "genotype": "KO"}, [0, 0, 1, 1]),
        ("treatment", CROSSED, {"treatment": ("drug", "vehicle"), "genotype": ("WT", "KO")}, [0, 0, 0, -1]),
        ("treatment", CROSSED, np.array([0, 0, 1, 0.5]), [0, 0, 1, 0.5]),
        ("treatment", CROSSED, pd.Series({"genotype[T.KO]": 2}), [0, 2, 0, 0]),
        ("treatment", "~ 0 + treatment + genotype", None, [-1, 1, 0]),
        ("treatment", "~ treatment + np.log(dose)", ["treatment", "drug", "vehicle"], [0, 1, 0]),
        ("dose", "~ genotype + dose", None, [0, 0, 1]),
        ("dose", "~ genotype * dose", {"dose": (3, 1), "genotype": "KO"}, [0, 0, 2, 2]),
    ],
)
def test_one_deep_gene_is_least_squares_on_its_log_counts(groupby, design, contrast, weights):
    samples = crossed(4).iloc[1:]
    adata = simulate(samples.assign(dose=np.random.default_rng(1).uniform(1, 5, len(samples))), n_genes=1)
    found = run(adata, groupby, design, contrast=contrast).iloc[0]
    peer = smf.ols("y" + design, sample_logs(adata)).fit().t_test(weights)
    assert [found["log2fc"], found["log2fc_se"]] == pytest.approx([peer.effect[0], peer.sd.item()], rel=1e-3, abs=1e-4)


def test_a_time_course_in_each_mouse_is_a_t_test_of_the_mices_slopes():
    adata = simulate(crossed(4, repeated=True, genotype=["WT", "KO"], day=[0, 1, 3, 7]), n_genes=1, mouse_sd=1)
    by_mouse = sample_logs(adata).groupby("mouse")
    slopes, means = by_mouse.apply(lambda own: np.polyfit(own["day"], own["y"], 1)[0]), by_mouse["y"].mean()
    rises = by_mouse["y"].nth(2).to_numpy() - by_mouse["y"].nth(0).to_numpy()
    cases = [
        ("day", "~ genotype + day", None, stats.ttest_1samp(slopes, 0)),
        ("day", "~ C(mouse) + day", None, stats.ttest_1samp(slopes, 0)),
        ("day", "~ genotype * day", "genotype:day", stats.ttest_ind(slopes[1::2], slopes[::2])),
        ("genotype", "~ genotype * C(day)", "genotype[T.KO]:C(day)[T.3]", stats.ttest_ind(rises[1::2], rises[::2])),
        ("genotype", "~ genotype + day", None, stats.ttest_ind(means[1::2], means[::2])),
    ]
    for groupby, design, contrast, peer in cases:
        found = run(adata, groupby, design, contrast=contrast).iloc[0]
        assert [found["pval"], found["dof"], found["n_replicates"]] == pytest.approx(
            [peer.pvalue, peer.df, 8], rel=2e-3
        )


@pytest.mark.parametrize("paired", [False, True])
def test_one_factor_is_the_test_without_a_formula(paired):
    adata = simulate(crossed(4, repeated=paired, treatment=["vehicle", "drug"]), n_genes=200, mean=20)
    columns = ["log2fc", "log2fc_se", "z", "dof", "n_replicates", "pct_group", "n_reference"]
    np.testing.assert_allclose(run(adata, design="~ treatment")[columns], run(adata, design=None)[columns], atol=1e-6)


@pytest.mark.parametrize("design", [None, "~ treatment"])
@pytest.mark.parametrize("repeated", [False, True])
def test_a_joint_test_of_one_gene_is_an_analysis_of_variance(repeated, design):
    adata = simulate(crossed(4, repeated=repeated, treatment=["a", "b", "c", "d"]), n_genes=1, mouse_sd=0.3)
    null = "y ~ C(mouse)" if repeated else "y ~ 1"
    full, reduced = (smf.ols(formula, sample_logs(adata)).fit() for formula in (null + " + treatment", null))
    found = run(adata, design=design, joint=True).iloc[0]
    assert [found["pval"], found["dof"]] == pytest.approx([full.compare_f_test(reduced)[1], full.df_resid], rel=2e-3)


@pytest.mark.parametrize(
    ("groupby", "design"), [("day", "~ genotype + bs(day, df=3)"), ("genotype", "~ genotype * C(day)")]
)
def test_joint_tests_of_repeated_measures_are_calibrated_and_find_a_peak(groupby, design):
    samples = crossed(4, repeated=True, genotype=["WT", "KO"], day=[0, 1, 2, 3, 4]).drop([3, 11])
    peak = samples["day"].isin([1, 2]) & ((samples["genotype"] == "KO") | (groupby == "day"))
    adata = simulate(samples, 2000, np.outer(peak, np.arange(2000) < 100), mouse_sd=0.4, mean=30)
    table = run(adata, groupby, design, joint=True)
    assert 0.03 < (table["pval"][100:] < 0.05).mean() < 0.07
    assert (table["pval_adj"][:100] < 0.05).mean() > 0.9


def test_a_joint_test_allows_for_one_condition_that_varies_more():
    samples = crossed(4, treatment=["a", "b", "c", "d"])
    extra = np.random.default_rng(3).normal(0, 0.6, (16, 4000)) * (samples[["treatment"]] == "a").to_numpy()
    table = run(simulate(samples, 4000, extra, mean=500), design=None, joint=True)
    assert 0.03 < (table["pval"] < 0.05).mean() < 0.07
    assert (table["pval"] < 0.001).mean() < 0.003


def test_a_joint_test_of_a_domain_by_condition_interaction():
    adata = vd.datasets.study(150, 500, n_patients=4, n_domains=4, n_interaction_genes=20, domain_effect_sd=0.2)
    options = {"condition_key": "condition", "library_key": "sample", "replicate_key": "patient"}
    table = vd.tl.spatial_de(adata, "domain", joint=True, copy=True, **options).set_index("gene").loc[adata.var_names]
    is_true = adata.var["role"] == "interaction"
    assert 0.02 < (table["pval"][~is_true] < 0.05).mean() < 0.08
    assert (table["pval_adj"][is_true] < 0.05).mean() > 0.8
    assert table["strongest"][is_true].mode()[0].startswith("D1")


def test_labels_and_names_stay_text(tmp_path):
    adata = simulate(crossed())
    plain = run(adata, contrast="genotype:treatment")
    odd = {"WT": "a + b:c", "KO": "`1/0`{x}[T.y]"}
    adata.obs["my (geno)type ~"] = adata.obs["genotype"].cat.rename_categories(odd)
    adata.obs["class"] = adata.obs["treatment"] == "drug"
    contrast = {"my (geno)type ~": (odd["KO"], odd["WT"]), "class": (True, False)}
    vd.tl.spatial_de(adata, "class", design="~ `my (geno)type ~` * class", contrast=contrast, **MICE)
    adata.write_h5ad(tmp_path / "study.h5ad")
    table = vd.get.spatial_de_df(ad.read_h5ad(tmp_path / "study.h5ad")).set_index("gene").loc[adata.var_names]
    np.testing.assert_allclose(table["z"], plain["z"], atol=1e-5)
    assert odd["KO"] in table["group"].iloc[0]


def test_each_stratum_is_tested_alone_and_one_that_lacks_a_condition_says_so():
    adata = simulate(crossed())
    lacking = (adata.obs["genotype"] == "KO") & (adata.obs["treatment"] == "drug")
    adata.obs["zone"] = np.where(lacking | (np.arange(adata.n_obs) % 2 == 0), "whole", "part")
    with pytest.warns(UserWarning, match="Not tested"):
        table = run(adata, contrast="genotype:treatment", within="zone")
    alone = run(adata, contrast="genotype:treatment", mask_obs=adata.obs["zone"] == "whole")
    np.testing.assert_allclose(table.query("within == 'whole'")["z"], alone["z"])
    assert set(table.query("within == 'part'")["status"]) == {"collinear covariate"}
    assert run(adata, within="zone")["pval"].notna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": None, "contrast": "dose"}, "needs design="),
        ({"design": "~ treatment + (1 | mouse)"}, "replicate_key="),
        ({"design": "y ~ treatment"}, "right-hand side"),
        ({"design": "~ genotype"}, "must be a column of design="),
        ({"design": "~ treatment + cell"}, "varies inside"),
        ({"design": "~ treatment + np.log(copy)"}, "not finite"),
        ({"design": "~ treatment + C(mouse)"}, "cannot tell the contrast"),
        ({"contrast": [1, 0, 0, 0]}, "is a difference"),
        ({"contrast": [0, 1]}, "4 columns"),
        ({"contrast": "dose"}, "neither a term"),
        ({"contrast": ["treatment", "drug", "placebo"]}, "not among the labels"),
        ({"contrast": {"treatment": "drug"}}, "tested, reference"),
        ({"contrast": "genotype", "groups": ["drug"]}, "leave out groups="),
        (
            {
                "design": "~ genotype + treatment",
                "contrast": {"treatment": ("drug", "vehicle"), "genotype": ("KO", "WT")},
            },
            "always 0",
        ),
        ({"groupby": "copy", "design": "~ poly(copy, degree=2)"}, "no one slope"),
        ({"mask_obs": np.arange(24) < 8}, "Too few replicates"),
    ],
)
def test_bad_designs_are_refused_with_the_cure(options, message):
    adata = simulate(crossed(), n_genes=5)
    adata.obs["cell"] = np.arange(adata.n_obs) % 2
    with pytest.raises(ValueError, match=message):
        run(adata, **options)


def test_each_replicates_rate_is_kept_and_follows_renamed_labels():
    adata = simulate(crossed(), n_genes=3)
    vd.tl.spatial_de(adata, "treatment", **MICE)
    adata.obs["treatment"] = adata.obs["treatment"].cat.rename_categories({"drug": "dosed"})
    levels = vd.get.section_effects_df(adata).query("gene == '0'").astype({"replicate": int}).sort_values("replicate")
    logs = sample_logs(adata)
    np.testing.assert_allclose(levels["log2_rate"], logs["y"] - np.log2(np.mean(2 ** logs["y"])), atol=1e-5)
    np.testing.assert_allclose(levels["log2_rate_se"], 2 ** (-logs["y"] / 2) / np.log(2), rtol=1e-4)
    assert list(levels["level"]) == list(logs["treatment"])


def test_thousands_of_patients_with_a_factor_of_hundreds_of_levels():
    samples = crossed(1200, treatment=["vehicle", "drug"])
    batch = np.random.default_rng(2).integers(150, size=len(samples)) + 30 * (samples["treatment"] == "drug")
    adata = simulate(samples.assign(batch=batch.astype(str)), 30, batch.to_numpy()[:, None] / 100, mean=50)
    formula = run(adata, design="~ batch + treatment")
    assert formula["log2fc"].abs().max() < 0.06
    assert set(formula["n_replicates"]) == {2400}
    np.testing.assert_allclose(run(adata, design=None, covariates=["batch"])["z"], formula["z"], atol=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_an_interaction_agrees_with_pydeseq2_on_summed_counts():
    from pydeseq2 import dds, ds

    samples = crossed(4)
    both = (samples["genotype"] == "KO") & (samples["treatment"] == "drug")
    adata = simulate(samples, 60, np.outer(both, np.resize([1, -1, 0, 0, 0, 0], 60)), mean=np.float64(200))
    summed = pd.DataFrame(adata.X.toarray().reshape(-1, 2, 60).sum(axis=1))
    fitted = dds.DeseqDataSet(counts=summed, metadata=samples, design=CROSSED, quiet=True, n_cpus=1)
    fitted.deseq2()
    contrast = fitted.cond(genotype="KO", treatment="drug") - fitted.cond(genotype="KO", treatment="vehicle")
    peer = ds.DeseqStats(fitted, contrast=contrast.to_numpy(), quiet=True, n_cpus=1)
    peer.summary()
    adata.obs["depth"] *= fitted.obs["size_factors"].to_numpy().repeat(2)
    found = run(adata, contrast=contrast)
    np.testing.assert_allclose(found["log2fc"], peer.results_df["log2FoldChange"], atol=0.15)
    assert np.corrcoef(found["z"], peer.results_df["stat"])[0, 1] > 0.97


def effect_of(adata, groupby, design, **options):
    return run(adata, groupby, design, **options)["log2fc"].to_numpy()


@pytest.fixture
def lines():
    """Sixteen mice. The drug doubles every gene in line 1 and quadruples it in line 2."""
    samples = crossed(4, line=[1, 2], treatment=["vehicle", "drug"]).astype({"line": "category"})
    effects = np.log(2) * samples["line"].astype(int) * (samples["treatment"] == "drug")
    return simulate(samples.assign(age=np.random.default_rng(0).uniform(40, 80, 16)), 3, effects.to_numpy()[:, None])


@pytest.mark.parametrize("name", ["mouse.line", "X.1", "line..new.", ".line"])
def test_column_names_as_r_writes_them(lines, name):
    expected = effect_of(lines, "treatment", "~ line * treatment + np.log(age)")
    lines.obs = lines.obs.rename(columns={"line": name, "age": "age.years", "treatment": "orig.ident"})
    for term in (name, f"`{name}`", f"C({name})"):
        found = effect_of(lines, "orig.ident", f"~ {term} * orig.ident + np.log(age.years)")
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("term", ["line", "C(line, contr.treatment(base='__a'))"])
def test_levels_that_begin_with_underscores(lines, term):
    expected = effect_of(lines, "treatment", "~ line * treatment")
    lines.obs["line"] = lines.obs["line"].cat.rename_categories(["__a", "__b"])
    lines.obs["treatment"] = lines.obs["treatment"].cat.rename_categories(["vehicle", "__drug"])
    for contrast in (None, "treatment[T.__drug]", ["treatment", "__drug", "vehicle"]):
        np.testing.assert_allclose(effect_of(lines, "treatment", f"~ {term} * treatment", contrast=contrast), expected)


@pytest.mark.parametrize("names", [[1, 2], ["1", "2"], [1.0, 2.0]])
def test_the_formula_chooses_the_reference_among_numbered_levels(lines, names):
    at = {n: {"treatment": ("drug", "vehicle"), "line": n} for n in (1, 2)}
    expected = {n: effect_of(lines, "treatment", "~ line * treatment", contrast=at[n]) for n in (1, 2)}
    lines.obs["line"] = lines.obs["line"].cat.rename_categories(names)
    references = {
        "C(line, contr.treatment(base=2))": 2,
        "C(line, contr.treatment(base='2'))": 2,
        "C(line, levels=[2, 1])": 2,
        "C(line, contr.SAS)": 2,
        "I(line == 2)": 1,
        "I(line != 2)": 2,
    }
    for term, reference in references.items():
        found = effect_of(lines, "treatment", f"~ {term} * treatment")
        np.testing.assert_allclose(found, expected[reference], err_msg=term)


@pytest.mark.parametrize(("term", "message"), [("I(line == 3)", "same for all"), ("C(line, levels=[1])", "categories")])
def test_a_mistyped_level_is_refused(lines, term, message):
    with pytest.raises(ValueError, match=message):
        run(lines, design=f"~ {term} + treatment")


@pytest.mark.parametrize(("coding", "base"), [("contr.treatment(base='b')", "b"), ("contr.SAS", "c")])
@pytest.mark.parametrize("levels", ["bc", "abc"])
def test_a_base_stated_for_the_tested_column_is_its_reference(coding, base, levels):
    table = run(simulate(crossed(arm=list(levels)), 2), "arm", f"~ C(arm, {coding})")
    assert set(table["reference"]) == {base}
    assert set(table["group"]) == set(levels) - {base}


def test_weights_from_pydeseq2_with_a_boolean_column(lines):
    from formulaic_contrasts import FormulaicContrasts

    lines.obs["flag"] = lines.obs["line"] == 2
    cond = FormulaicContrasts(lines.obs, "~ flag * treatment").cond
    weights = cond(flag=True, treatment="drug") - cond(flag=True, treatment="vehicle")
    found, expected = (
        effect_of(lines, "treatment", "~ flag * treatment", contrast=contrast)
        for contrast in (weights, {"treatment": ("drug", "vehicle"), "flag": True})
    )
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("term", ["age", "np.log(age)", "bs(age, df=3)", "center(age)"])
def test_a_number_that_interacts_is_held_at_its_mean(lines, term, caplog):
    design, mean = f"~ treatment * {term}", lines.obs["age"].mean()
    with caplog.at_level("INFO", "variode"):
        found = effect_of(lines, "treatment", design)
    assert f"at the mean, {mean:.4g}, of obs['age']" in caplog.text
    at_mean = {"treatment": ("drug", "vehicle"), "age": mean}
    np.testing.assert_allclose(found, effect_of(lines, "treatment", design, contrast=at_mean))


def test_a_slope_is_taken_at_the_mean_age_but_at_a_dose_of_zero(lines):
    lines.obs["dose"] = 2.0 * (lines.obs["treatment"] == "drug")
    plain = effect_of(lines, "treatment", "~ treatment * age")
    np.testing.assert_allclose(effect_of(lines, "dose", "~ dose * age"), plain / 2)
    np.testing.assert_allclose(
        effect_of(lines, "line", "~ line * dose"), effect_of(lines, "line", "~ line * treatment")
    )
