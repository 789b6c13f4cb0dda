import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import EllipseCollection
from matplotlib.contour import ContourSet
from scipy import stats

import variode as vd


def texts(items):
    return [item.get_text() for item in items]


def genes_of(axes):
    return [ax.get_title().split("\n")[0] for ax in axes]


def line(ax, label):
    return next(drawn for drawn in ax.lines if drawn.get_label() == label)


def test_volcano(adata):
    tests, ax = vd.get.spatial_de_df(adata, "D1"), vd.pl.volcano(adata, "D1", n_genes=4, show=False)
    up = tests.query("pval_adj < 0.05 and log2fc > 0")
    np.testing.assert_allclose(line(ax, "up").get_xydata(), np.c_[up["log2fc"], -np.log10(up["pval"])])
    assert sum(len(drawn.get_xdata()) for drawn in ax.lines) == adata.n_vars
    strongest = pd.concat([tests.nlargest(2, "z"), tests.nsmallest(2, "z")])
    assert {text.get_text(): text.xy[0] for text in ax.texts} == dict(strongest[["gene", "log2fc"]].to_numpy())


def test_a_volcano_without_discoveries_names_its_smallest_p_values(adata):
    named = texts(vd.pl.volcano(adata, "D1", n_genes=3, alpha=0, show=False).texts)
    assert set(named) == set(vd.get.spatial_de_df(adata, "D1").nsmallest(3, "pval")["gene"].str.replace("$", r"\$"))


def test_volcano_keeps_genes_whose_p_underflows(adata, stored):
    stored(adata, "z")[0, 0] = 100
    ax = vd.pl.volcano(adata, "D1", show=False)
    assert 2000 < line(ax, "up").get_ydata().max() < ax.get_ylim()[1] < 3000


def test_one_comparison_must_be_chosen(study):
    with pytest.raises(ValueError, match="group='D1'"):
        vd.pl.volcano(study)
    with pytest.raises(ValueError, match=r"where=\{'within': 'S1'\}"):
        vd.pl.volcano(study, "D1", key="by_section")
    with pytest.raises(KeyError, match="'stratum'"):
        vd.pl.volcano(study, "D1", where={"stratum": "S1"})
    ax = vd.pl.volcano(study, "D1", key="by_section", where={"within": "S2"}, show=False)
    assert ax.get_title() == "D1 vs rest, within S2"


def test_markers_paint_counts_and_outline_the_domain(adata):
    axes = vd.pl.markers(adata, "D1", n_genes=2, show=False)
    top = genes_of(axes[1:])
    assert adata.var.loc[top, "marker_of"].tolist() == ["D1", "D1"]
    discs = [drawn for drawn in axes[1].collections if isinstance(drawn, EllipseCollection)][-1]
    depth, xy = adata.obs["total_counts"].to_numpy(), adata.obsm["spatial"]
    rates = adata[:, top[0]].X.toarray().ravel() / depth * np.median(depth)
    np.testing.assert_allclose(discs.get_array()[np.lexsort(discs.get_offsets().T)], rates[np.lexsort(xy.T)])
    (outline,) = next(drawn for drawn in axes[1].collections if isinstance(drawn, ContourSet)).get_paths()
    assert (outline.contains_points(xy) == (adata.obs["domain"] == "D1")).mean() > 0.99
    assert axes[1].yaxis_inverted()


def test_many_cells_become_pixels():
    adata = vd.datasets.tissue(25_000, 16, layout="cells", n_domains=2, field_strength=0)
    vd.tl.spatial_de(adata, "domain")
    image = vd.pl.markers(adata, "D1", genes="gene01", show=False)[1].images[0]
    left, right, bottom, top = image.get_extent()
    values, (x, y) = image.get_array(), adata.obsm["spatial"].T
    under = values[tuple((np.c_[(y - top) / (bottom - top), (x - left) / (right - left)] * values.shape).astype(int).T)]
    inside = (adata.obs["domain"] == "D1").to_numpy()
    assert np.log2(under[inside].mean() / under[~inside].mean()) == pytest.approx(1.5, abs=0.15)


def test_markers_show_one_section(study):
    ax = vd.pl.markers(study, "D1", section="S3", show=False)[0]
    expected = study[study.obs["sample"] == "S3"].obsm["spatial"]
    np.testing.assert_array_equal(np.unique(ax.collections[1].get_offsets(), axis=0), np.unique(expected, axis=0))
    ax = vd.pl.markers(study, "D1", key="by_section", where={"within": "S2"}, show=False)[0]
    assert ax.get_title().endswith("\nS2")


def test_genes_and_domains_are_matched_by_name(adata):
    expected = vd.pl.markers(adata, "D3", genes="gene003", show=False)[1].collections[1].get_array()
    subset = adata[:, ["gene050", "gene003"]].copy()
    np.testing.assert_array_equal(vd.pl.markers(subset, "D3", show=False)[1].collections[1].get_array(), expected)
    with pytest.raises(KeyError, match=r"'gene001'.*dropped"):
        vd.pl.markers(subset, "D3", genes="gene001")
    del subset.obs["total_counts"]
    np.testing.assert_array_equal(vd.pl.markers(subset, "D3", show=False)[1].collections[1].get_array(), expected)
    del subset.obsm["spatial_de_depth"]
    with pytest.raises(ValueError, match="Depth was the sum over 120 genes"):
        vd.pl.markers(subset, "D3")

    dropped = adata[adata.obs["domain"] != "D1"].copy()
    assert vd.pl.markers(dropped, "D3", show=False)[0].get_legend().legend_handles[1].get_color() == "#0000ff"
    assert vd.pl.volcano(dropped, "D1", show=False).get_title() == "D1 vs rest"
    with pytest.raises(ValueError, match="dropped or renamed"):
        vd.pl.markers(dropped, "D1")


def test_dotplot(adata):
    ax, tests = vd.pl.dotplot(adata, ["D1", "D3"], n_genes=2, show=False), vd.get.spatial_de_df(adata, ["D1", "D3"])
    genes, groups, dots = texts(ax.get_xticklabels()), texts(ax.get_yticklabels()), ax.collections[0]
    assert adata.var.loc[genes, "marker_of"].tolist() == ["D1", "D1", "D3", "D3"]
    drawn = tests.set_index(["gene", "group"]).loc[[(genes[x], groups[y]) for x, y in dots.get_offsets().astype(int)]]
    assert len(drawn) == 8
    np.testing.assert_allclose(dots.get_array(), drawn["log2fc"])
    assert np.ptp(dots.get_sizes() / drawn["pct_group"]) < 1e-9
    np.testing.assert_array_equal(dots.get_edgecolors()[:, 0] < 0.5, drawn["pval_adj"] < 0.05)


def test_forest(study):
    (ax,) = vd.pl.forest(study, "D1", genes="gene01", show=False)
    effects = vd.get.section_effects_df(study, "D1").query("gene == 'gene01'")
    pooled = vd.get.spatial_de_df(study, "D1").set_index("gene").loc["gene01"]
    assert texts(ax.get_yticklabels()) == ["S1 (P1)", "S2 (P2)", "S3 (P3)", "S4 (P4)", "pooled"]
    sections, _, together = ax.collections
    for drawn, law in ((sections, stats.norm()), (together, stats.t(pooled["dof"]))):
        rows = effects if drawn is sections else pooled
        lower = np.array(drawn.get_segments())[:, 0, 0]
        np.testing.assert_allclose(lower, rows["log2fc"] + law.ppf(0.025) * rows["log2fc_se"])


def test_forest_of_conditions(study, adata):
    (ax,) = vd.pl.forest(study, "D1", n_genes=1, key="interaction", show=False)
    assert texts(ax.get_yticklabels())[-1] == "disease − control"
    assert len(np.unique(ax.collections[1].get_facecolors(), axis=0)) == 2
    with pytest.raises(KeyError, match="library_key"):
        vd.pl.forest(adata, "D1")


def test_conditions_have_a_point_for_each_patient(study):
    study = study.copy()
    vd.tl.spatial_de(study, "condition", library_key="sample", replicate_key="patient")
    (ax,) = vd.pl.forest(study, n_genes=1, show=False)
    assert texts(ax.get_xticklabels()) == ["control", "disease"]
    cells = study.obs.assign(
        count=study[:, genes_of([ax])].X.toarray()[:, 0], depth=study.obsm["spatial_de_depth"][:, 0]
    )
    sums = cells.groupby(["condition", "patient"], observed=True)[["count", "depth"]].sum()
    expected = np.log2(sums["count"] / sums["depth"] * sums["depth"].sum() / sums["count"].sum())
    x, y = np.array(sorted(ax.collections[0].get_offsets().tolist())).T
    assert x.round().tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(y, expected, atol=0.05)
    assert not ax.lines
    assert texts(vd.pl.forest(study, "control", n_genes=1, show=False)[0].get_xticklabels()) == ["disease", "control"]

    study.obs["patient"] = study.obs["patient"].map({"P1": "A", "P2": "B", "P3": "A", "P4": "B"})
    vd.tl.spatial_de(study, "condition", library_key="sample", replicate_key="patient")
    pairs = vd.pl.forest(study, n_genes=1, show=False)[0].lines
    assert [pair.get_xdata().round().tolist() for pair in pairs] == [[0, 1], [0, 1]]


def test_a_dose_in_a_formula():
    study = vd.datasets.study(60, 30, n_patients=5, n_domains=2)
    study.obs["dose"] = 1.5 * study.obs["sample"].cat.codes
    vd.tl.spatial_de(study, "dose", design="~ dose", library_key="sample")
    (ax,) = vd.pl.forest(study, n_genes=1, show=False)
    assert (ax.get_xlabel(), sorted(ax.collections[0].get_offsets()[:, 0])) == ("dose", list(1.5 * np.arange(10)))
    titles = [ax.get_title() for ax in vd.pl.markers(study, n_genes=1, show=False)]
    assert (len(titles), titles[0], titles[-1]) == (8, "S1 (0)", "S10 (13.5)")


def test_cell_types_in_mixed_spots(adata):
    shares = np.random.default_rng(0).dirichlet([1, 1], adata.n_obs)
    adata.obsm["types"] = pd.DataFrame(shares, adata.obs_names, ["T", "B"])
    vd.tl.spatial_de(adata, "domain", groups="D1", proportions="types")
    assert vd.pl.volcano(adata, where={"cell_type": "B"}, show=False).get_title() == "D1 vs rest, within B"
    ax = vd.pl.dotplot(adata, genes="gene001", show=False)
    assert texts(ax.get_yticklabels()) == ["D1, within T", "D1, within B"]
    rows = vd.get.spatial_de_df(adata).query("gene == 'gene001'").dropna(subset="log2fc")
    assert np.ptp(ax.collections[0].get_sizes() / rows["type_share"]) < 1e-9
    assert len(vd.pl.explain(adata, "gene001", where={"cell_type": "B"}, show=False)) == 1
    with pytest.raises(ValueError, match="whole spots"):
        vd.pl.markers(adata, where={"cell_type": "B"})


def test_trend(adata, study):
    axes = vd.pl.trend(adata, n_genes=2, n_bins=10, show=False)
    assert adata.var.at[genes_of(axes)[0], "role"] == "trend"
    observed, fitted = (drawn.get_xydata() for drawn in axes[0].lines[:2])
    slope = vd.get.spatial_de_df(adata, key="spatial_trend").set_index("gene").at[genes_of(axes)[0], "log2fc"]
    assert len(observed) == 10
    assert np.polyfit(fitted[:, 0], np.log2(fitted[:, 1]), 1)[0] == pytest.approx(slope, rel=0.02)
    np.testing.assert_allclose(observed[:, 1], np.interp(observed[:, 0], *fitted.T), atol=0.3)
    assert texts(vd.pl.trend(study, show=False)[-1].get_legend().get_texts()) == ["control", "disease"]


def test_a_smooth_trend_has_its_curve_and_band(adata):
    vd.tl.spatial_trend(adata, "distance", shape="smooth")
    (ax,) = vd.pl.trend(adata, n_genes=1, n_bins=8, show=False)
    curve = vd.get.trend_curves_df(adata, genes_of([ax])[0])
    (x, fitted), observed = ax.lines[1].get_data(), ax.lines[0].get_xydata()
    assert np.ptp(np.log2(fitted) - np.interp(x, curve["along"], curve["log2fc"])) < 0.05
    np.testing.assert_allclose(observed[:, 1], np.interp(observed[:, 0], x, fitted), atol=0.3)
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(max(fitted * 2 ** (1.96 * np.interp(x, curve["along"], curve["log2fc_se"]))))


@pytest.mark.parametrize("values", [None, "score"])
def test_a_step_shows_no_fall_when_sections_reach_unequally_far(values):
    study = vd.datasets.study(300, 30, n_patients=2, n_domains=2)
    rng, section = np.random.default_rng(0), study.obs["sample"].cat.codes.to_numpy(int)
    x = study.obs["x"] = rng.uniform(np.array([-8, -8, -8, -1])[section], np.array([2, 2, 2, 20])[section])
    study.obs["depth"], study.obs["score"] = 1.0, section + 2.0 * (x > 0) + rng.normal(0, 0.01, len(x))
    study.X = study.X.toarray()
    study.X[:, 0] = rng.poisson(200 * (1 + section) * np.where(x > 0, 3, 1))
    options = {"values": values} if values else {"library_size": "depth"}
    vd.tl.spatial_trend(study, "x", library_key="sample", **options)
    (ax,) = vd.pl.trend(study, values or "gene01", show=False)
    points, in_one_section, fitted = (drawn.get_xydata() for drawn in ax.lines[:3])
    inside, outside = points[points[:, 0] < -1, 1], points[points[:, 0] > 1, 1]
    if values:
        np.testing.assert_allclose(outside - inside.mean(), 2, atol=0.3)
    else:
        np.testing.assert_allclose(outside / inside.mean(), 3, rtol=0.1)
    assert in_one_section[:, 0].min() > 2
    assert np.ptp(np.diff(fitted[:, 1] if values else np.log(fitted[:, 1]))) < 1e-9


def test_trends_and_variable_genes_have_maps(adata):
    axes = vd.pl.markers(adata, key="spatial_trend", n_genes=1, show=False)
    assert axes[0].get_title() == "trend along distance"
    np.testing.assert_allclose(axes[0].collections[-1].get_array(), np.sort(adata.obs["distance"]))
    assert adata.var.at[genes_of(axes)[1], "role"] == "trend"
    first = vd.get.spatially_variable_genes_df(adata)["gene"].head(2).str.replace("$", r"\$")
    assert genes_of(vd.pl.markers(adata, key="spatially_variable", n_genes=2, show=False)) == list(first)
    with pytest.raises(ValueError, match="no group or direction"):
        vd.pl.markers(adata, "D1", key="spatially_variable")


def test_a_forest_says_why_a_row_is_blank(study):
    study = study.copy()
    study.X = study.X.multiply(~np.outer(study.obs["sample"] == "S2", study.var_names == "gene01")).tocsr()
    vd.tl.spatial_de(study, "domain", library_key="sample")
    (ax,) = vd.pl.forest(study, "D1", genes="gene01", show=False)
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [("no counts", 1)]


def test_gene_sets_by_group(adata):
    ax, table = (
        vd.pl.gsea(adata, ["D1", "D3"], n_sets=4, show=False),
        vd.get.gsea_df(adata).query("ranking == 'spatial'"),
    )
    terms, groups = texts(ax.get_yticklabels()), texts(ax.get_xticklabels())
    assert (len(terms), terms[0], groups) == (4, "D1 programme", ["D1", "D3"])
    scores, pvals = (
        table.pivot(index="term", columns="group", values=name).loc[terms, groups] for name in ("nes", "pval_adj")
    )
    np.testing.assert_allclose(ax.images[0].get_array(), scores)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), np.argwhere(pvals.T < 0.05))


def test_a_table_of_predictors(adata):
    adata.obsm["near"] = pd.DataFrame({"vessel": adata.obs["distance"], "edge": adata.obsm["spatial"][:, 0]})
    vd.tl.spatial_trend(adata, "near")
    (ax,) = vd.pl.trend(adata, group="vessel", n_genes=1, show=False)
    assert (ax.get_xlabel(), adata.var.at[genes_of([ax])[0], "role"]) == ("vessel", "trend")
    with pytest.raises(ValueError, match="group='vessel'"):
        vd.pl.trend(adata)
    vd.tl.spatial_trend(adata, "near", joint=True)
    assert len(vd.pl.markers(adata, key="spatial_trend", n_genes=2, show=False)) == 2
    with pytest.raises(ValueError, match="no one predictor"):
        vd.pl.trend(adata)


def test_a_joint_test_has_maps_but_no_effects(adata):
    vd.tl.spatial_de(adata, "domain", joint=True)
    first = vd.get.spatial_de_df(adata).at[0, "gene"]
    assert genes_of(vd.pl.markers(adata, n_genes=1, show=False)[1:]) == [first]
    assert vd.pl.heatmap(adata, n_genes=4, show=False).images[0].get_array().shape == (3, 4)
    assert len(vd.pl.explain(adata, first, show=False)) == 2
    for plot in (vd.pl.volcano, vd.pl.dotplot, vd.pl.forest):
        with pytest.raises(ValueError, match="no effect with a sign"):
            plot(adata)
    with pytest.raises(ValueError, match="no sign"):
        vd.pl.heatmap(adata, direction="down")


def test_explain_has_the_rates_and_the_estimates(adata):
    row = vd.get.spatial_de_df(adata, "D1").set_index("gene").loc["gene001"]
    tissue, rates, estimates = vd.pl.explain(adata, "gene001", "D1", show=False)
    assert tissue.get_title() == "D1 vs rest"
    cells = adata.obs.assign(count=adata[:, "gene001"].X.toarray()[:, 0], depth=adata.obsm["spatial_de_depth"][:, 0])
    sums = cells.groupby("domain")[["count", "depth"]].sum()
    expected = sums["count"] / sums["depth"] * cells["depth"].median()
    np.testing.assert_allclose([bar.get_width() for bar in rates.patches], expected, rtol=0.02)
    np.testing.assert_allclose(estimates.lines[1].get_xdata(), row[["log2fc", "border_log2fc"]].to_numpy(float))
    margins = stats.t(row["dof"]).ppf(0.975) * row[["log2fc_se", "border_log2fc_se"]].to_numpy(float)
    np.testing.assert_allclose([-bar.get_x() for bar in estimates.patches], margins, rtol=1e-3)
    assert estimates.get_title().endswith(row["verdict"])


def test_explain_in_other_designs(study):
    estimates = vd.pl.explain(study, "gene01", "D1", show=False)[-1]
    effects = vd.get.section_effects_df(study, "D1", genes="gene01")
    np.testing.assert_allclose(estimates.lines[-1].get_xdata(), effects["log2fc"])
    assert "between replicates" in estimates.get_legend().get_texts()[1].get_text()
    axes = vd.pl.explain(study, "gene01", "D1", key="interaction", show=False)
    assert [ax.get_title().split()[-1] for ax in axes[:2]] == ["(control)", "(disease)"]
    assert len(axes[2].patches) == 4
    study = study.copy()
    del study.obsm["spatial"]
    vd.tl.spatial_de(study, "condition", library_key="sample")
    rates, _ = vd.pl.explain(study, "gene01", show=False)
    assert len(rates.patches) == 4


def test_power_draws_the_table(study):
    options = {"n_replicates": [8, 3], "log2fc": [0.2, 0.4]}
    (ax,), table = vd.pl.power(study, "D1", show=False, **options), vd.get.power_df(study, "D1", **options)
    assert texts(ax.get_legend().get_texts()) == ["0.2", "0.4"]
    for drawn, (_, rows) in zip(ax.lines, table.groupby("log2fc"), strict=False):
        np.testing.assert_allclose(drawn.get_xydata(), rows[["n_replicates", "power"]][::-1])


def test_null_check(adata):
    ax, quantiles = vd.pl.null_check(adata, show=False), vd.get.null_check_df(adata, table="quantiles")
    for test, rows in quantiles.groupby("test"):
        np.testing.assert_allclose(10 ** -line(ax, test).get_xydata(), rows[["expected", "observed"]])


def test_variogram(adata):
    (ax,), curves = vd.pl.variogram(adata, "gene001", show=False), vd.get.variogram_df(adata).query("gene == 'gene001'")
    names = texts(ax.get_legend().get_texts())
    assert set(names) == {"observed", "exponential", "matern32", "gaussian"}
    for drawn, name in zip(ax.lines, ["semivariance", *names[1:]], strict=True):
        np.testing.assert_allclose(drawn.get_xydata(), curves[["distance", name]])


def test_model_preference(study):
    ax = vd.pl.model_preference(study, key="by_section", show=False)
    tests = vd.get.spatial_de_df(study, key="by_section").query("within == 'S1'")
    detected = dict(zip(study.var_names, study[study.obs["sample"] == "S1"].X.getnnz(axis=0), strict=True))
    is_high = tests["gene"].map(detected) > np.median(list(detected.values()))
    prefers = tests["aic_spatial"] < tests["aic_nonspatial"]
    assert texts(ax.get_yticklabels()) == ["S1", "S2", "S3", "S4"]
    assert [bars[0].get_width() for bars in ax.containers] == [prefers[is_high].mean(), prefers[~is_high].mean()]


def test_pvalue_comparison(study):
    ax, tests = (
        vd.pl.pvalue_comparison(study, key="by_section", show=False),
        vd.get.spatial_de_df(study, key="by_section").query("status == 'ok'"),
    )
    grew = tests["pval"] > tests["pval_nonspatial"]
    assert f"{grew.mean():.0%} of {len(tests)} tests" in ax.get_title()
    expected = [f"{name} ({share:.0%})" for name, share in grew.groupby(tests["within"]).mean().items()]
    assert texts(ax.get_legend().get_texts()) == expected
    np.testing.assert_allclose(ax.lines[0].get_xydata()[0], -np.log10(tests[["pval_nonspatial", "pval"]].iloc[0]))
    np.testing.assert_array_equal(*ax.lines[-1].get_data())
    with pytest.raises(ValueError, match="z_nonspatial"):
        vd.pl.pvalue_comparison(study, key="interaction")


def test_gsea(adata):
    ax, table = vd.pl.gsea(adata, "D1", n_sets=4, show=False), vd.get.gsea_df(adata, "D1")
    terms = texts(ax.get_yticklabels())
    assert (len(terms), terms[0]) == (4, "D1 programme")
    for dots, (_, rows) in zip(ax.collections, table.groupby("ranking"), strict=True):
        rows = rows.set_index("term").loc[terms]
        np.testing.assert_allclose(dots.get_offsets()[:, 0], rows["nes"])
        np.testing.assert_array_equal(dots.get_facecolors()[:, 3] > 0, rows["pval_adj"] < 0.05)
