"""Choosing rows of the table, and the same choices in the plots."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import variode as vd

table = vd.get.spatial_de_df


def names(items):
    return [item.get_text() for item in items]


@pytest.mark.parametrize(
    "limits", [{"pval_cutoff": 0.01}, {"log2fc_min": 0.2}, {"log2fc_max": -0.1, "pval_cutoff": 0.5}], ids=str
)
def test_limits_and_symbols_do_what_scanpys_do(adata, limits):
    adata.var["symbol"] = adata.var_names.str.upper()
    ours = table(adata, "D1", gene_symbols="symbol", **limits)
    theirs = sc.get.rank_genes_groups_df(adata, "D1", key="spatial_de", gene_symbols="symbol", **limits)
    assert 0 < len(ours) < adata.n_vars
    assert ours[["gene", "symbol"]].to_numpy().tolist() == theirs[["names", "symbol"]].to_numpy().tolist()
    assert list(ours.index) == list(range(len(ours)))


def test_where_takes_one_label_or_several(study):
    whole = table(study, key="by_section")
    chosen = table(study, key="by_section", where={"within": ["S1", "S3"], "group": "D2"})
    expected = whole.query("within in ['S1', 'S3'] and group == 'D2'")
    np.testing.assert_array_equal(chosen[["gene", "z"]], expected[["gene", "z"]])
    with pytest.raises(ValueError, match="'S9'"):
        table(study, key="by_section", where={"within": "S9"})


def test_lowered_genes_are_the_markers_of_the_other_side(adata):
    other_way = vd.tl.spatial_de(adata, "domain", groups="D3", reference="D1", copy=True)
    vd.tl.spatial_de(adata, "domain", groups="D1", reference="D3")
    lowered = table(adata, direction="down", pval_cutoff=0.05)
    assert list(lowered["gene"]) == list(other_way["gene"][: len(lowered)])
    assert adata.var.at[lowered.at[0, "gene"], "marker_of"] == "D3"
    same_rows = table(adata).set_index("gene").loc[lowered["gene"]].reset_index()
    pd.testing.assert_frame_equal(lowered, same_rows)

    columns = other_way.select_dtypes("number").columns
    mirrored = table(adata, "D3").set_index("gene").loc[other_way["gene"]]
    assert mirrored[["group", "reference"]].iloc[0].tolist() == ["D3", "D1"]
    np.testing.assert_allclose(mirrored[columns], other_way[columns], rtol=1e-3, atol=1e-3)


def test_two_conditions_are_compared_once(study):
    study = study.copy()
    vd.tl.spatial_de(study, "condition", library_key="sample")
    assert table(study)[["group", "reference"]].drop_duplicates().to_numpy().tolist() == [["disease", "control"]]
    assert vd.pl.volcano(study, show=False).get_title() == "disease vs control"
    assert vd.pl.volcano(study, "control", show=False).get_title() == "control vs disease"
    asked = vd.tl.spatial_de(study, "condition", groups="control", library_key="sample", copy=True)
    assert set(asked["reference"]) == {"disease"}
    np.testing.assert_allclose(*(rows.sort_values("gene")["z"] for rows in (asked, table(study, "control"))), atol=1e-6)


@pytest.mark.parametrize("direction", ["up", "down"])
def test_plots_follow_the_tables_order(adata, direction):
    expected, options = list(table(adata, "D1", direction=direction)["gene"][:3]), {"direction": direction}
    options |= {"n_genes": 3, "show": False}
    expected = [gene.replace("$", r"\$") for gene in expected]
    assert [ax.get_title().split()[0] for ax in vd.pl.markers(adata, "D1", **options)[1:]] == expected
    most_significant = table(adata, "D1", direction=direction).nsmallest(3, "pval")["gene"].str.replace("$", r"\$")
    assert set(names(vd.pl.volcano(adata, "D1", **options).texts)) == set(most_significant)
    for plot in (vd.pl.dotplot, vd.pl.heatmap):
        assert names(plot(adata, "D1", **options).get_xticklabels()) == expected


def test_without_discoveries_both_directions_follow_the_evidence(adata, stored):
    stored(adata, "pval_adj")[:] = 1
    tests = table(adata, "D1").query("status == 'ok'")
    axes = vd.pl.markers(adata, "D1", n_genes=3, direction="both", show=False)[1:]
    assert [ax.get_title().split()[0] for ax in axes] == list(tests.loc[tests["z"].abs().nlargest(3).index, "gene"])


@pytest.mark.parametrize("plot", [vd.pl.dotplot, vd.pl.heatmap])
def test_only_discoveries_are_chosen(adata, plot):
    found = table(adata, "D3", direction="up", pval_cutoff=0.05)
    assert names(plot(adata, "D3", n_genes=50, show=False).get_xticklabels()) == list(found["gene"])
    assert "No gene" in plot(adata, alpha=0, show=False).texts[0].get_text()


@pytest.mark.parametrize("plot", [vd.pl.dotplot, vd.pl.heatmap])
def test_genes_under_headings_and_by_symbol(adata, plot):
    adata.var["symbol"] = pd.Categorical([None, *adata.var_names[1:].str.upper()])
    genes = {"first": ["GENE003", "gene001"], "none": [], "$second": "GENE003"}
    ax = plot(adata, genes=genes, gene_symbols="symbol", show=False)
    assert names(ax.get_xticklabels()) == ["GENE003", "gene001", "GENE003"]
    assert {text.get_text(): text.xy[0] for text in ax.texts} == {"first": 0.5, r"\$second": 2}
    assert len(vd.pl.markers(adata, "D1", genes=genes, gene_symbols="symbol", show=False)) == 3
