"""What variode says of a result: verdicts, summaries, explanations, methods paragraphs and power."""

import inspect
import tomllib
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import variode as vd
from variode._kinds import Kind
from variode._power import detectable_effect, margin_of_error
from variode._report.explanation import _REASONS
from variode._results.verdicts import Verdict
from variode._status import Status

SECTIONS = {"library_key": "sample"}
CALLS = {
    "rest": (Kind.REST, {"groupby": "domain"}),
    "pair": (Kind.PAIR, {"groupby": "domain", "reference": "D1"}),
    "patients": (Kind.REST, {"groupby": "domain", "replicate_key": "sample"}),
    "conditions": (Kind.PAIR, {"groupby": "condition", "within": "domain"}),
    "interaction": (Kind.REST, {"groupby": "domain", "condition_key": "condition"}),
    "contrast": (Kind.CONTRAST, {"groupby": "condition", "design": "~ condition", "contrast": "condition"}),
    "joint": (Kind.JOINT, {"groupby": "domain", "joint": True}),
    "scores": (Kind.REST, {"groupby": "domain", "values": "shares"}),
    "types": (Kind.REST, {"groupby": "domain", "proportions": "shares", "groups": "D1"}),
    "lmm": (Kind.REST, {"groupby": "domain", "method": "lmm", "corr_method": "bonferroni"}),
    "trend": (Kind.TREND, {"along": "distance"}),
    "curve": (Kind.CURVE, {"along": "distance", "shape": "smooth"}),
}


@pytest.fixture(scope="module")
def study():
    adata = vd.datasets.study(120, 30, n_patients=2, n_domains=3, n_trend_genes=1)
    shares = np.random.default_rng(0).dirichlet([1, 1], adata.n_obs)
    adata.obsm["shares"] = pd.DataFrame(shares, adata.obs_names, ["a", "b"])
    for key, (_, options) in CALLS.items():
        tool = vd.tl.spatial_trend if "along" in options else vd.tl.spatial_de
        tool(adata, key_added=key, **options, **SECTIONS)
    return adata


@pytest.fixture(scope="module")
def tissue():
    adata = vd.datasets.tissue(600, 80, n_domains=3, field_strength=0.6)
    vd.tl.spatial_de(adata, "domain")
    return adata


@pytest.mark.parametrize("key", CALLS)
def test_every_kind_of_test_is_put_in_words(study, key):
    table, kind = vd.get.spatial_de_df(study, key=key), CALLS[key][0]
    assert set(study.uns[key]["runs"]["test"]) == set(table["test"]) == {kind}
    assert (table["reference"] == "").all() == (kind not in (Kind.REST, Kind.PAIR))
    assert (table["verdict"].str.startswith("significant") == (table["pval_adj"] < 0.05)).all()
    texts = [vd.get.summary(study, key=key), vd.get.methods_text(study, key=key)]
    for row in table.drop_duplicates("verdict").itertuples():
        texts.append(vd.get.explain(study, row.gene, key=key))
        assert row.verdict in texts[-1]
    assert not [text for text in texts if {"nan", "None", "inf"} & set(text.replace(".", " ").split())]
    assert ("Smyth" in texts[1]) == ("observations are the 4 replicates" in texts[0]) == table["n_replicates"].any()
    assert ("Ospina" in texts[1]) == ("Bonferroni" in texts[1]) == ("Hochberg" not in texts[1]) == (key == "lmm")


def test_every_verdict_and_status_has_its_reason():
    discoveries = {Verdict.RAISED, Verdict.LOWERED, Verdict.DIFFERS}
    assert {*Verdict, *Status} - set(_REASONS) == {*discoveries, Verdict.FEW_COUNTS, Status.OK}


def test_the_call_shows_the_summary_that_is_stored(tissue, capsys, monkeypatch, tmp_path):
    adata = tissue.copy()
    adata.obs.loc[adata.obs_names[:7], "domain"] = np.nan
    monkeypatch.setattr(vd.settings, "verbose", True)
    vd.tl.spatial_de(adata, "domain")
    shown = capsys.readouterr()
    adata.write_h5ad(tmp_path / "saved.h5ad")
    summary = vd.get.summary(ad.read_h5ad(tmp_path / "saved.h5ad"))
    assert (shown.out, shown.err) == ("", f"{summary}\n")
    assert repr(summary) == summary
    assert "- 7 cells" in summary
    found = vd.get.spatial_de_df(adata, "D1", pval_cutoff=0.05)
    (line,) = [line for line in summary.splitlines() if line.startswith("  D1")]
    assert line.split()[-3:-1] == [str((found["z"] > 0).sum()), str((found["z"] < 0).sum())]
    vd.settings.verbose = False
    vd.tl.spatial_de(adata, "domain")
    assert capsys.readouterr() == ("", "")
    with pytest.raises(AttributeError):
        vd.settings.verbosity = 0


def test_the_other_tools_keep_their_notes_and_have_words(tissue):
    adata = tissue.copy()
    vd.tl.gsea(adata, {"first": adata.var_names[:30]}, n_permutations=100)
    vd.tl.spatially_variable_genes(adata)
    vd.tl.zero_inflation_test(adata, "domain", mask_var=np.arange(80) < 5)
    vd.tl.null_check(adata, n_draws=1)
    vd.tl.variogram(adata, "gene01")
    vd.tl.split_counts(adata)
    keys = ["gsea", "spatially_variable", "zero_inflation", "null_check", "variogram", "split_counts"]
    for key in keys:
        assert all(note in vd.get.summary(adata, key=key) for note in adata.uns[key]["notes"])
        assert f"variode {vd.__version__} (Python" in vd.get.methods_text(adata, key=key)
        assert f"[{key}]\n{vd.get.summary(adata, key=key)}" in vd.get.summary(adata)
    assert adata.uns["variogram"]["notes"]
    with pytest.raises(KeyError, match=r"key='nope'.*'gsea'"):
        vd.get.summary(adata, key="nope")


def test_the_recorded_version_is_the_release():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["version"] == vd.__version__


def test_verdicts_follow_the_numbers(tissue):
    table = vd.get.spatial_de_df(tissue)
    drifting = table[table["verdict"].str.endswith("within its drift")]
    assert len(drifting) > 10
    assert ((drifting["pval"] >= 0.05) & (drifting["pval_nonspatial"] < 0.01)).all()
    assert (drifting["verdict"].str.startswith("higher") == (drifting["log2fc"] > 0)).all()
    flat = table[table["verdict"] == Verdict.NO_SIGN]
    assert ((flat["pval"] >= 0.05) & (flat["pval_nonspatial"] >= 0.01)).all()
    assert (flat["log2fc"].abs() + 1.96 * flat["log2fc_se"]).max() <= 1
    lowered = vd.get.spatial_de_df(tissue, direction="down").merge(table, on=["gene", "group"])
    assert (lowered["verdict_x"] == lowered["verdict_y"]).all()


def test_a_verdict_is_mirrored_with_its_comparison(study):
    forward, back = (vd.get.spatial_de_df(study, group, key="pair").set_index(["gene"]) for group in ("D2", "D1"))
    raised = forward.index[forward["verdict"] == Verdict.RAISED]
    assert set(back[back["reference"] == "D2"].loc[raised, "verdict"]) == {Verdict.LOWERED}
    assert "lower in D1 than in D2" in vd.get.explain(study, raised[0], "D1", key="pair")


def test_promising_genes_follow_the_discoveries(tissue):
    for _, rows in vd.get.spatial_de_df(tissue).query("status == 'ok'").groupby("group", observed=True):
        tier = np.where(rows["z"] > 0, 2 - (rows["pval"] < 0.05) - (rows["pval_adj"] < 0.05), 2)
        measure = np.where(tier < 2, rows["z_nonspatial"], rows["z"])
        np.testing.assert_array_equal(np.lexsort((-measure, tier)), np.arange(len(rows)))


def test_the_first_columns_and_the_compact_table(tissue, study):
    table, compact = (vd.get.spatial_de_df(tissue, compact=compact) for compact in (False, True))
    first = ["gene", "group", "reference", "verdict", "log2fc", "log2fc_se", "pval", "pval_adj", "detectable_log2fc"]
    assert list(table.columns[:9]) == first
    assert len(compact.columns) == 13
    margin = stats.t.ppf(0.975, table["dof"]) * table["log2fc_se"]
    np.testing.assert_allclose(compact["log2fc_high"] - compact["log2fc_low"], 2 * margin, rtol=1e-3)
    assert "reference" not in vd.get.spatial_de_df(study, key="joint", compact=True)


def test_a_trend_has_its_change_over_the_usual_range(study):
    table, usual = vd.get.spatial_de_df(study, key="trend"), study.obs["distance"].quantile([0.05, 0.95])
    np.testing.assert_allclose(table["log2fc_over_range"], table["log2fc"] * np.ptp(usual), rtol=1e-5)


@pytest.mark.parametrize("dof", [1.5, 3, 7.7, 25, 400])
def test_detectable_effects_agree_with_the_noncentral_t(dof):
    critical, one = stats.t.isf(0.0005, dof), np.ones(1)
    needed = optimize.brentq(lambda shift: stats.nct.sf(critical, dof, shift) - 0.8, critical / 2, critical * 2)
    assert detectable_effect(2 * one, dof * one) == pytest.approx(2 * needed, rel=2e-3)
    assert margin_of_error(one, dof * one) == pytest.approx(stats.t.isf(0.025, dof), rel=2e-3)


@pytest.mark.parametrize(("share", "total"), [(0.02, 600), (0.5, 100), (0.9, 400)])
def test_the_detectable_rise_is_found_about_four_times_in_five(share, total):
    rng, n_cells = np.random.default_rng(0), 900
    xy = rng.random((n_cells, 2))
    distance = np.hypot(*(xy - 0.3).T)
    inside = distance < np.quantile(distance, share)

    def tested(log2fc):
        rates = np.where(inside, 2**log2fc, 1)
        counts = rng.poisson(total * rates[:, None] / rates.sum(), (n_cells, 300))
        adata = ad.AnnData(counts, obs={"inside": inside, "depth": np.full(n_cells, 1e4)}, obsm={"spatial": xy})
        return vd.tl.spatial_de(adata, "inside", groups=[True], library_size="depth", copy=True)

    needed = tested(0.0)["detectable_log2fc"].median()
    power = (tested(needed)["pval"] < 0.001).mean()
    assert 0.6 < power < (0.9 if share > 0.05 else 0.99)  # the arcsine scale is cautious for a few expected counts


@pytest.mark.parametrize(("key", "n_pilot", "n_added"), [("patients", 4, 6), ("conditions", 2, 16)])
def test_power_is_that_of_a_t_test_with_more_replicates(study, key, n_pilot, n_added):
    where = {"within": "D1"} if key == "conditions" else {"group": "D1"}
    pilot = vd.get.spatial_de_df(study, where=where, key=key).query("status == 'ok'")
    dof, error = pilot["dof"] + n_added, pilot["log2fc_se"] * np.sqrt(n_pilot / 10)
    expected = stats.nct.sf(stats.t.isf(0.0005, dof), dof, 0.5 / error).mean()
    found = vd.get.power_df(study, n_replicates=10, log2fc=[0.5, -0.5], where=where, key=key)
    np.testing.assert_allclose(found["power"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "rest"}, "replicate_key="),
        ({"key": "joint"}, "no fold change"),
        ({"n_replicates": [1]}, "at least 2"),
        ({"log2fc": np.nan}, "finite"),
        ({"pval": 5}, "between 0 and 1"),
    ],
)
def test_power_refuses_what_it_cannot_tell(study, options, message):
    with pytest.raises(ValueError, match=message):
        vd.get.power_df(study, **{"key": "patients"} | options)


@pytest.mark.parametrize("module", [vd.tl, vd.get])
def test_every_parameter_is_described(module):
    for name in module.__all__:
        function = getattr(module, name)
        described = {word for line in function.__doc__.splitlines() for word in line.split(", ")}
        assert set(inspect.signature(function).parameters) <= described
