from dataclasses import replace

import anndata as ad
import gseapy
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import variode as vd
from variode._diagnostics.blind import SHAPES, draw_domains
from variode._enrichment.correlation import _remove_factors, set_correlation
from variode._enrichment.ranking import _typical_score, untie
from variode._results.store import read_result, write_result


@pytest.fixture(scope="module")
def tested():
    adata = vd.datasets.tissue(600, 240, n_domains=3)
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories({"D2": "L2/3"})
    vd.tl.spatial_de(adata, "domain")
    return adata


@pytest.fixture
def adata(tested):
    return tested.copy()


@pytest.fixture(scope="module")
def sets(tested):
    return vd.datasets.gene_sets(tested, n_random=5)


def test_true_sets_lead_under_both_rankings(adata, sets):
    table = vd.tl.gsea(adata, sets, nonspatial=True, copy=True)
    assert "gsea" not in adata.uns
    top = table.groupby(["group", "ranking"], observed=True).head(1)
    assert top["term"].tolist() == [f"D{i} programme" for i in (1, 1, 2, 2, 3, 3)]
    assert top["ranking"].tolist() == ["spatial", "nonspatial"] * 3
    assert (top["pval_adj"] < 0.05).all()
    assert (top["nes"] > 0).all()
    assert set(top["leading_edge"].iloc[0].split(";")) >= set(adata.var_names[adata.var["marker_of"] == "D1"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning:gseapy")
@pytest.mark.parametrize("rank_by", ["z", "pval_adj"])
def test_scores_are_gseapys(adata, sets, rank_by):
    tests = vd.get.spatial_de_df(adata, "D1").set_index("gene").sort_values("z", ascending=False)
    scores = tests["z"] if rank_by == "z" else -np.sign(tests["z"]) * np.log10(tests["pval_adj"])
    theirs = gseapy.prerank(scores, sets, ascending=None, permutation_num=10).res2d.set_index("Term")["ES"]
    ours = vd.tl.gsea(adata, sets, groups="D1", rank_by=rank_by, allow_correlation=False, copy=True).set_index("term")
    np.testing.assert_allclose(ours["es"], theirs[ours.index].astype(float), atol=1e-5)
    np.testing.assert_array_equal(ours["pval"], ours["pval_independent"])


def test_order_of_genes_cells_and_sets_and_threads_do_not_matter(adata, sets, stored):
    stored(adata, "z")[:] = stored(adata, "z").round()  # nearly all tied
    rng = np.random.default_rng(0)
    shuffled = adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()
    backwards = {name: genes[::-1] for name, genes in reversed(sets.items())}
    expected = vd.tl.gsea(adata, sets, n_jobs=1, copy=True)
    pd.testing.assert_frame_equal(vd.tl.gsea(shuffled, backwards, n_jobs=2, copy=True), expected)
    assert not vd.tl.gsea(adata, sets, rng=1, copy=True)["nes"].equals(expected["nes"])


def test_ties_do_not_keep_gene_families_together():
    names = np.array([f"{family}{number}" for family in ("COL", "RPL") for number in range(200)], dtype=object)
    order, scores = untie(np.ones(400), np.ones(400), names)
    assert (np.diff(scores) < 0).all()
    assert 80 < (order[:200] < 200).sum() < 120


def test_untested_sets_and_genes_have_reasons(adata, sets, stored):
    status = stored(adata, "status")
    status[:3, 0] = list(adata.uns["spatial_de"]["categories"]["status"]).index("explained by neighbours")
    stored(adata, "z")[:, 2] = 1.0
    more = {"small": ["gene001", "gene100", "absent"], "everything": list(adata.var_names)}
    table = vd.tl.gsea(adata, sets | more, copy=True).set_index(["group", "term"]).sort_index()
    assert table.loc[("D1", "small"), ["n_genes", "n_measured", "status"]].tolist() == [3, 1, "too few genes"]
    assert table.loc[("D1", "everything"), ["n_measured", "status"]].tolist() == [237, "too many genes"]
    assert set(table.loc["D3", "status"]) == {"no ranking"}
    assert table["pval_adj"].notna().equals(table["status"] == "ok")


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_a_constant_ranking_is_an_error(adata, sets, stored, level, rounding):
    stored(adata, "z")[:] = level + np.linspace(0, rounding, adata.n_vars)[:, None]
    with pytest.raises(ValueError, match="constant"):
        vd.tl.gsea(adata, sets)


def test_a_shared_symbol_counts_once(adata, sets):
    symbols = pd.Series(adata.var_names, index=adata.var_names)
    twins = symbols.index[-30:]
    adata.var["symbol"] = symbols.mask(symbols.index.isin(twins), "twin")
    sets = {"twins": ["twin", *adata.var_names[:20]]}
    table = vd.tl.gsea(adata, sets, gene_symbols="symbol", allow_correlation=False, copy=True)
    assert (table["n_measured"] == 21).all()
    tests = vd.get.spatial_de_df(adata).query("gene in @twins")
    best = (tests["pct_group"] + tests["pct_reference"]).groupby(tests["gene"]).sum().idxmax()
    without = adata[:, ~adata.var_names.isin(twins.drop(best))]
    expected = vd.tl.gsea(without, sets, gene_symbols="symbol", allow_correlation=False, copy=True)
    pd.testing.assert_frame_equal(table, expected)


def test_mouse_libraries_match_mouse_symbols(adata, sets, monkeypatch):
    capitals = {name: [gene.upper() for gene in genes] for name, genes in sets.items()}
    monkeypatch.setattr(gseapy, "get_library", lambda *_, **__: capitals)
    options = {"groups": "D1", "allow_correlation": False, "copy": True}
    table = vd.tl.gsea(adata, "KEGG_2019_Mouse", organism="mouse", **options)
    pd.testing.assert_frame_equal(table, vd.tl.gsea(adata, sets, **options))
    for source, organism in (("KEGG_2021_Human", "human"), (capitals, "mouse")):
        with pytest.raises(ValueError, match="ignore_case=True"):
            vd.tl.gsea(adata, source, organism=organism, **options)


def test_the_correlation_uses_the_depth_of_the_test(adata, sets):
    expected = vd.tl.gsea(adata, sets, groups="D1", copy=True)
    adata.obs["total_counts"] = adata.obs["total_counts"] * np.exp(
        adata.obsm["spatial"][:, 0] / np.ptp(adata.obsm["spatial"])
    )
    pd.testing.assert_frame_equal(vd.tl.gsea(adata, sets, groups="D1", copy=True), expected)


@pytest.mark.parametrize(("of_genes", "dropped", "reason"), [(False, "", "not genes"), (True, "z", "direction")])
def test_results_that_cannot_be_ranked(adata, sets, of_genes, dropped, reason):
    tests = read_result(adata, "spatial_de", kind="spatial_de")
    columns = {name: values for name, values in tests.columns.items() if name != dropped}
    write_result(adata, "other", replace(tests, columns=columns, of_genes=of_genes), kind="spatial_de")
    with pytest.raises(ValueError, match=reason):
        vd.tl.gsea(adata, sets, key="other")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank_by": "log2fc"}, "rank_by"),
        ({"min_size": 0}, "min_size"),
        ({"min_size": 100}, "No set has"),
        ({"n_permutations": 0}, "n_permutations"),
        ({"groups": "D9"}, "'D1'"),
        ({"key": "other"}, "spatial_de"),
        ({"key_added": "spatial_de"}, "replace"),
        ({"gene_symbols": "symbol"}, "gene_symbols"),
    ],
)
def test_bad_arguments_leave_the_object_alone(adata, sets, options, message):
    with pytest.raises((ValueError, KeyError), match=message):
        vd.tl.gsea(adata, sets, **options)
    assert list(adata.uns) == ["spatial_de"]


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_results_survive_saving(adata, sets, tmp_path, suffix):
    sets = sets | {"tiny/é, set": ["gene001"]}
    expected = vd.tl.gsea(adata, sets, copy=True)
    vd.tl.gsea(adata, sets)
    getattr(adata, f"write_{suffix}")(tmp_path / f"saved.{suffix}")
    loaded = getattr(ad, f"read_{suffix}")(tmp_path / f"saved.{suffix}")
    pd.testing.assert_frame_equal(vd.get.gsea_df(loaded), expected)
    pd.testing.assert_frame_equal(vd.tl.gsea(loaded, sets, copy=True), expected)
    assert set(vd.get.gsea_df(loaded, "L2/3")["group"]) == {"L2/3"}
    assert (loaded.uns["gsea"]["kind"], loaded.uns["gsea"]["format_version"]) == ("gsea", 3)


def test_correlation_recovers_a_known_value():
    rng = np.random.default_rng(0)
    counts = 100 + rng.normal(size=(2000, 400))
    counts[:20] += rng.normal(size=400)  # half of their variance
    counts[20:40, :200] += 50  # an effect of the label is no correlation
    members = sp.csr_array(np.arange(2000) // 20 == np.arange(2)[:, None], dtype=float)
    found = set_correlation(counts, np.ones(400), [np.arange(400) // 200], members)
    np.testing.assert_allclose(found.mean, [0.5, 0], atol=0.05)
    assert found.dof == 398


def test_crossed_factors_are_removed_as_by_least_squares():
    rng = np.random.default_rng(0)
    factors, weight = [rng.integers(3, size=40), np.arange(40) // 4], rng.lognormal(size=40)
    design = np.hstack([np.eye(levels.max() + 1)[levels] for levels in factors]) * weight[:, None]
    values = rng.normal(size=(5, 40))
    expected = values - values @ design @ np.linalg.pinv(design)
    assert _remove_factors(values, weight, factors) == np.linalg.matrix_rank(design)
    np.testing.assert_allclose(values, expected, atol=1e-10)


def test_sets_that_share_a_field_are_not_called_in_blind_domains():
    rng = np.random.default_rng(0)
    xy = rng.random((500, 2))
    fields = np.linalg.cholesky(np.exp(-np.linalg.norm(xy[:, None] - xy, axis=2) / 0.15)) @ rng.normal(size=(500, 10))
    adata = ad.AnnData(rng.poisson(np.exp(0.2 * fields).repeat(20, axis=1)), obsm={"spatial": xy})
    sets = {f"set {number}": adata.var_names[20 * number : 20 * number + 20] for number in range(10)}
    found = []
    for shape in SHAPES:
        adata.obs["blind"] = draw_domains(xy, shape, rng)
        vd.tl.spatial_de(adata, "blind")
        found.append(vd.tl.gsea(adata, sets, n_permutations=200, copy=True))
    table = pd.concat(found)
    assert (table["pval"] < 0.05).mean() < 0.1
    assert (table["pval_independent"] < 0.05).mean() > 0.3


@pytest.mark.parametrize(
    ("groupby", "options", "term", "dof"),
    [
        ("condition", {"groups": "disease"}, "condition up", 6),
        ("condition", {"groups": "disease", "within": "domain"}, "condition up", 6),
        ("domain", {"groups": "D1", "replicate_key": "patient"}, "D1 programme", 7),
    ],
)
def test_replicates_are_the_regions_of_a_study(groupby, options, term, dof):
    adata = vd.datasets.study(100, 300, n_patients=4, n_domains=2, n_markers=20)
    vd.tl.spatial_de(adata, groupby, library_key="sample", **options)
    table = vd.tl.gsea(adata, vd.datasets.gene_sets(adata, n_random=3, size=30), copy=True)
    true = table[table["term"] == term]
    assert len(true) == (2 if "within" in options else 1)
    assert (true["pval_adj"] < 0.05).all()
    assert (true["dof"] == dof).all()


def test_trend():
    adata = vd.datasets.tissue(600, 200, n_trend_genes=15, n_markers=0)
    vd.tl.spatial_trend(adata, "distance")
    top = vd.tl.gsea(adata, vd.datasets.gene_sets(adata, n_random=3), key="spatial_trend", copy=True).iloc[0]
    assert (top["term"], top["nes"] < 0, top["pval_adj"] < 0.05) == ("near vessels", True, True)


def test_trends_along_a_table():
    adata = vd.datasets.tissue(600, 200, n_trend_genes=15, n_markers=0)
    adata.obsm["table"] = adata.obs[["distance"]].assign(noise=np.random.default_rng(0).random(600))
    vd.tl.spatial_trend(adata, "table")
    top = vd.tl.gsea(adata, vd.datasets.gene_sets(adata, n_random=3), key="spatial_trend", copy=True).iloc[0]
    assert (top["group"], top["term"], top["pval_adj"] < 0.05) == ("distance", "near vessels", True)


def test_each_cell_type_of_mixed_spots_has_its_own_ranking():
    rng = np.random.default_rng(0)
    xy, shares = rng.random((800, 2)), rng.dirichlet([1, 1], 800)
    rates = np.ones((800, 2, 150))
    rates[xy[:, 0] > 0.5, 0, :20] = 3
    adata = ad.AnnData(rng.poisson(5 * np.einsum("ct,ctg->cg", shares, rates)), obsm={"spatial": xy})
    adata.obs["side"] = np.where(xy[:, 0] > 0.5, "right", "left")
    adata.obs["depth"] = 750.0
    adata.obsm["types"] = pd.DataFrame(shares, adata.obs_names, ["A", "B"])
    vd.tl.spatial_de(adata, "side", groups="right", proportions="types", library_size="depth")
    sets = {"raised": adata.var_names[:20], "other": adata.var_names[-20:]}
    called = vd.tl.gsea(adata, sets, copy=True).query("pval_adj < 0.01 and nes > 0")
    assert called[["cell_type", "term"]].to_numpy().tolist() == [["A", "raised"]]


def test_tests_without_a_direction_are_refused(adata, sets):
    vd.tl.spatial_de(adata, "domain", joint=True, key_added="joint")
    vd.tl.spatially_variable_genes(adata, key_added="variable")
    for key in ("joint", "variable"):
        with pytest.raises(ValueError, match="direction"):
            vd.tl.gsea(adata, sets, key=key)


def test_hallmarks_of_an_immune_infiltrate(shared_data):
    adata = shared_data("st_her2_8patients")
    vd.tl.spatial_de(adata, "pathology", groups="immune infiltrate", library_key="sample")
    table = vd.tl.gsea(adata, shared_data("h.all.v7.0.symbols.gmt"), copy=True)
    assert "HALLMARK_ALLOGRAFT_REJECTION" in table.query("pval_adj < 0.05 and nes > 0")["term"].tolist()


def test_a_set_against_a_one_sided_ranking(adata, stored):
    stored(adata, "z")[:] = np.geomspace(1e6, 1e-3, adata.n_vars)[:, None]
    sets = {"top": adata.var_names[:100], "bottom": adata.var_names[-100:]}
    table = vd.tl.gsea(adata, sets, groups="D1", n_permutations=100, allow_correlation=False, copy=True)
    assert table.set_index("term")["status"].to_dict() == {"top": "ok", "bottom": "one-sided ranking"}
    assert table.set_index("term").loc["bottom", "nes"] < -1


def test_the_typical_score_is_that_of_a_running_sum():
    rng = np.random.default_rng(1)
    scores, sizes = np.sort(rng.normal(1, 1, 300))[::-1], []
    for _ in range(1000):
        is_member = rng.permutation(300) < 20
        steps = np.where(is_member, np.abs(scores) / np.abs(scores[is_member]).sum(), -1 / 280)
        sizes.append(np.abs(steps.cumsum()).max())
    assert _typical_score(scores, 20, seed=0) == pytest.approx(np.mean(sizes), rel=0.06)
