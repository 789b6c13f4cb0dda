"""Effects inside cell types: what must be found, and what must not."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import variode as vd
from reference.mixed_spots import Tissue, normalised

OPTIONS = {"proportions": "types", "library_size": "total_counts", "copy": True, "show_progress_bar": False}
CHANGED = np.arange(0, 75, 5)  # genes that every type expresses


@pytest.fixture
def tissue():
    return Tissue()


def compare(adata, groupby="region", groups="in", **options):
    return vd.tl.spatial_de(adata, groupby, groups=groups, **OPTIONS | options)


def wide(table, column):
    """Return a column as types by genes."""
    table = table.astype({"cell_type": str, "gene": int})
    return table.pivot(index="cell_type", columns="gene", values=column).to_numpy()


def assert_null(pvals, most=0.09):
    pvals = pvals[np.isfinite(pvals)]
    assert len(pvals) >= 30
    assert (pvals < 0.05).mean() <= most
    assert pvals.min() > 0.01 / len(pvals)


def study(factors, *, n_patients=6, proportions=Tissue.noisy, spread=0.1):
    """Patients with the same genes, each with a composition and gene levels of their own."""
    sections = {}
    for patient in range(n_patients):
        own = Tissue(patient + 1, side=14)
        own.rates = Tissue(side=2).rates * own.rng.lognormal(0, spread, own.rates.shape)
        sections[f"P{patient}"] = own.draw(factors(own, patient), field=0.15, proportions=proportions(own))
    adata = ad.concat(sections, label="section", index_unique="-")
    adata.obs["disease"] = np.where(adata.obs["section"].cat.codes % 2, "ill", "well")
    return adata


def test_a_change_is_found_in_its_own_type_with_its_size(tissue):
    table = compare(tissue.draw({1: tissue.raised(CHANGED, 4)}, field=0.1))
    pvals, unchanged = wide(table, "pval"), np.delete(np.arange(75), CHANGED)
    assert (pvals[1, CHANGED] < 0.001).mean() >= 0.8
    assert np.median(wide(table, "log2fc")[1, CHANGED]) == pytest.approx(2, abs=0.25)
    assert_null(pvals[[0, 2]][:, CHANGED], most=0.15)
    assert_null(pvals[:, unchanged])
    for column, fold in (("rate_group", 4), ("rate_reference", 1)):
        assert np.median(wide(table, column)[1, CHANGED] / tissue.rates[1, CHANGED]) == pytest.approx(fold, rel=0.15)
    covered = np.abs(wide(table, "log2fc")[:, unchanged]) < 2 * wide(table, "log2fc_se")[:, unchanged]
    assert 0.9 <= covered.mean() < 1


@pytest.mark.parametrize("errors", [Tissue.noisy, Tissue.flattened])
def test_composition_alone_is_no_discovery(tissue, errors):
    adata = tissue.draw(proportions=errors(tissue))
    assert (compare(adata, proportions=None)["pval_adj"] < 0.05).sum() > 30
    assert_null(wide(compare(adata), "pval"))


def test_each_types_field_is_allowed_for(tissue):
    table = compare(tissue.draw(field=0.5))
    assert_null(wide(table, "pval"))
    assert (table["pval"].dropna() < 0.05).mean() > 0.015
    assert (table["pval_nonspatial"].dropna() < 0.05).mean() > 0.25


def test_flat_proportions_do_not_leak_a_large_change(tissue):
    table = compare(tissue.draw({0: tissue.raised(CHANGED, 10)}, proportions=tissue.flattened()))
    assert (wide(table, "pval")[0, CHANGED] < 0.001).all()
    assert np.nanmin(wide(table, "pval")[1:, CHANGED]) > 0.01
    assert np.nanmedian(wide(table, "leak")[1:, CHANGED]) > 0.5


def test_a_step_that_runs_with_the_composition_inside_one_side_stays_in_its_type(tissue):
    adata = tissue.draw({1: tissue.raised(CHANGED, 4)}, field=0.1)
    adata.obs["third"] = (adata.obs["x"] // 9).astype(int).astype(str)
    table = compare(adata, "third", None, pairwise=True)
    assert set(table.loc[table["pval_adj"] < 0.05, "cell_type"]) == {"type1"}


def test_statuses_say_why_a_type_has_no_test(tissue):
    adata = tissue.draw()
    table = adata.obsm["types"]
    absent = 0.3 * tissue.rng.random(adata.n_obs) * ~tissue.is_inside
    adata.obsm["types"] = table.assign(type2=table["type2"] / 2, twin=table["type2"] / 2, absent=absent)
    with pytest.warns(UserWarning, match="twin: collinear cell types.*absent: too few cells"):
        result = compare(adata)
    status = result.set_index(["cell_type", "gene"])["status"].sort_index()
    assert set(status["type2"]) == set(status["twin"]) == {"collinear cell types"}
    assert set(status["absent"]) == {"too few cells"}
    markers = np.arange(75, 150, 3).astype(str)
    assert (status["type0"][markers] == "ok").all()
    assert (status["type1"][markers] == "not expressed by the type").mean() > 0.9
    assert result["pval_adj"].notna().equals(result["status"] == "ok")


@pytest.mark.parametrize("as_shares", [False, True])
def test_numbers_and_shares_of_cells_become_shares_of_molecules(tissue, as_shares):
    sizes = np.array([3.0, 1.0, 0.5])
    cells = tissue.shares / sizes
    tissue.depth = 3000 * normalised(cells) @ sizes * tissue.rng.lognormal(0, 0.2, len(cells))
    cells *= tissue.depth[:, None] / 500
    adata = tissue.draw(proportions=normalised(cells) if as_shares else cells)
    adata.obsm["types"].columns = "q05cell_abundance_w_sf_" + adata.obsm["types"].columns
    compare(adata, copy=False)
    found, table = np.array(adata.uns["spatial_de"]["params"]["molecules_per_cell"]), vd.get.spatial_de_df(adata)
    np.testing.assert_allclose(found / found[1], sizes, rtol=0.2)
    assert list(table["cell_type"].unique()) == tissue.names
    np.testing.assert_allclose(np.median(wide(table, "rate_group")[:, :75] / tissue.rates[:, :75], axis=1), 1, rtol=0.1)


def test_shares_of_molecules_stay_as_they_are_though_depth_follows_them(tissue):
    tissue.depth *= 1 + 3 * tissue.shares[:, 0]
    adata = tissue.draw()
    compare(adata, copy=False)
    assert list(adata.uns["spatial_de"]["params"]["molecules_per_cell"]) == [1, 1, 1]


def test_a_trend_has_its_slope_per_unit(tissue):
    along = tissue.xy[:, [0]] - tissue.xy[:, 0].mean()
    adata = tissue.draw({2: np.where(np.isin(np.arange(150), CHANGED), 2 ** (0.1 * along), 1)}, field=0.1)
    table = vd.tl.spatial_trend(adata, "x", **OPTIONS)
    assert np.median(wide(table, "log2fc")[2, CHANGED]) == pytest.approx(0.1, rel=0.2)
    assert (wide(table, "pval")[2, CHANGED] < 0.01).mean() >= 0.7
    assert_null(wide(table, "pval")[:2])
    curves = vd.tl.spatial_trend(adata, "x", shape="smooth", **OPTIONS)
    assert np.median(wide(curves, "net_change")[2, CHANGED]) > 1
    assert_null(wide(curves, "pval")[:2])


def test_a_covariate_takes_its_own_effect(tissue):
    is_stressed = tissue.rng.random(len(tissue.xy)) < np.where(tissue.is_inside, 0.8, 0.2)
    adata = tissue.draw({0: tissue.raised(CHANGED, 4, is_stressed)})
    adata.obs["stressed"] = is_stressed
    assert (wide(compare(adata), "pval")[0, CHANGED] < 0.01).mean() > 0.8
    assert_null(wide(compare(adata, covariates="stressed"), "pval")[:, CHANGED], most=0.15)


@pytest.mark.parametrize("key", ["library_key", "replicate_key"])
def test_sections_and_replicates_are_pooled(key):
    adata = study(lambda own, _: {1: own.raised(CHANGED, 3)})
    compare(adata, copy=False, **{key: "section"})
    table, by_section = vd.get.spatial_de_df(adata), vd.get.section_effects_df(adata)
    assert (wide(table, "pval")[1, CHANGED] < 0.001).mean() >= 0.8
    assert np.median(wide(table, "log2fc")[1, CHANGED]) == pytest.approx(np.log2(3), rel=0.25)
    assert_null(np.delete(wide(table, "pval"), CHANGED, axis=1))
    assert_null(wide(table, "pval")[[0, 2]][:, CHANGED], most=0.15)
    changed = by_section[by_section["gene"].isin(CHANGED.astype(str)) & (by_section["cell_type"] == "type1")]
    assert (changed.groupby("section")["log2fc"].median() > 0.8).sum() == 6


def test_conditions_differ_inside_a_type_and_not_by_composition():
    def factors(own, patient):
        own.shares = normalised(own.shares * [1 + 3 * (patient % 2), 1, 1])
        return {1: own.raised(CHANGED, 1 + 3 * (patient % 2), np.ones(len(own.xy), dtype=bool))}

    table = compare(study(factors, n_patients=8), "disease", "ill", replicate_key="section")
    assert (wide(table, "pval")[1, CHANGED] < 0.001).mean() >= 0.8
    assert np.median(wide(table, "log2fc")[1, CHANGED]) == pytest.approx(2, rel=0.25)
    assert_null(np.delete(wide(table, "pval"), CHANGED, axis=1))
    assert_null(wide(table, "pval")[[0, 2]][:, CHANGED], most=0.15)


def test_a_regions_effect_differs_between_conditions():
    adata = study(lambda own, patient: {0: own.raised(CHANGED, 1 + 4 * (patient % 2))}, n_patients=8)
    table = compare(adata, replicate_key="section", condition_key="disease", reference_condition="well")
    assert (wide(table, "pval")[0, CHANGED] < 0.01).mean() >= 0.8
    assert_null(wide(table, "pval")[1:])


def test_patterns_are_found_in_their_own_type():
    tissue = Tissue(side=30)
    factors = np.where(np.isin(np.arange(150), CHANGED), np.exp(tissue.fields(150)), 1)
    table = vd.tl.spatially_variable_genes(tissue.draw({0: factors}, proportions=tissue.noisy()), **OPTIONS)
    pvals = wide(table, "pval")
    assert (pvals[0, CHANGED] < 0.01).mean() >= 0.7
    assert_null(pvals[1:, CHANGED], most=0.15)
    assert_null(np.delete(pvals, CHANGED, axis=1))
    assert "not expressed by the type" in set(table["status"])
    with pytest.raises(ValueError, match="Too few spots"):
        vd.tl.spatially_variable_genes(Tissue(side=8).draw(), **OPTIONS)


def test_one_answer_whatever_the_order_the_units_the_genes_and_the_container(tissue, tmp_path):
    adata = tissue.draw({1: tissue.raised(CHANGED, 3)}, field=0.2, proportions=tissue.noisy())
    expected = wide(compare(adata, n_jobs=1), "z")
    moved = adata[tissue.rng.permutation(adata.n_obs)].copy()[:, ::-1].copy()
    moved.obsm["spatial"] = 50 * moved.obsm["spatial"] + 7
    moved.obsm["types"] = 100 * moved.obsm["types"].iloc[:, ::-1]
    np.testing.assert_allclose(wide(compare(moved), "z"), expected, atol=1e-6)
    np.testing.assert_allclose(wide(compare(adata, groups="out"), "z"), -expected, atol=1e-6)
    np.testing.assert_allclose(wide(compare(adata, mask_var=np.arange(150) < 7), "z"), expected[:, :7], atol=1e-6)
    adata.write_h5ad(tmp_path / "spots.h5ad")
    backed = ad.read_h5ad(tmp_path / "spots.h5ad", backed="r")
    np.testing.assert_allclose(wide(compare(backed, n_jobs=2), "z"), expected, atol=1e-6)
    backed.file.close()


def test_spots_without_proportions_take_no_part(tissue):
    adata = tissue.draw()
    adata.obsm["types"].iloc[:20], adata.obsm["types"].iloc[20:30] = np.nan, 0
    pd.testing.assert_frame_equal(compare(adata), compare(adata[30:].copy()))


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda table: table - 0.2, {}, ValueError, "is negative in"),
        (lambda table: table[["type0"]], {}, ValueError, "has only one"),
        (lambda table: table * 0, {}, ValueError, "0 or missing in every spot"),
        (lambda table: table * 0 + 1, {}, ValueError, "No cell type can be tested.*follow those of other types"),
        (lambda table: table, {"proportions": "region"}, KeyError, "use within="),
        (lambda table: table, {"proportions": np.ones((3, 3))}, TypeError, "takes a key of obsm"),
        (lambda table: table, {"method": "lmm"}, ValueError, "Leave out method="),
    ],
)
def test_bad_proportions_are_refused_with_the_cure(change, options, error, message):
    adata = Tissue(side=10, n_genes=20).draw()
    adata.obsm["types"] = change(adata.obsm["types"])
    with pytest.raises(error, match=message):
        compare(adata, copy=False, **options)
    assert not adata.uns


def test_enrichment_allows_for_genes_that_move_together_inside_one_type():
    tissue = Tissue(n_types=4, n_genes=1200)
    programmes = np.ones((len(tissue.xy), 1200))
    programmes[:, :600] = np.exp(0.4 * np.repeat(tissue.fields(30), 20, axis=1))
    markers = np.arange(600, 680, 4)
    adata = tissue.draw({3: programmes, 0: tissue.raised(markers, 1.5)}, field=0.1, proportions=tissue.noisy())
    compare(adata, copy=False)
    sets = {f"programme {index}": list(genes.astype(str)) for index, genes in enumerate(np.arange(600).reshape(30, 20))}
    table = vd.tl.gsea(adata, sets | {"raised": list(markers.astype(str))}, min_size=5, n_permutations=100, copy=True)
    raised = table[table["term"] == "raised"].set_index("cell_type")["pval"]
    assert raised["type0"] < 0.001
    null = table[(table["term"] != "raised") & (table["cell_type"] == "type3")]
    assert (null["pval_independent"] < 0.05).mean() > 0.25
    assert_null(null["pval"].to_numpy(), most=0.14)


def test_a_type_that_the_table_lacks_is_not_credited_to_the_one_that_took_its_share(tissue):
    odds = tissue.rng.gamma(0.5, np.where(tissue.is_inside, 1, 0.2))
    hidden, markers = (odds / (1 + odds))[:, None], np.arange(76, 94, 3)
    # The hidden type has six of the second type's markers in place of the others.
    is_own = np.isin(np.arange(150), markers)
    adata = tissue.draw({1: np.where(is_own, 3 * hidden, np.where(np.arange(150) < 75, 1, 1 - hidden))})
    found, plain = (compare(adata, unlisted_types=choice) for choice in (True, False))
    assert set(found["cell_type"]) == set(tissue.names)
    assert (wide(plain, "pval_adj")[1, markers] < 0.05).all()
    assert_null(found["pval"].to_numpy())


def test_a_programme_that_a_region_switches_on_is_not_taken_for_a_missing_type(tissue):
    genes = list(range(76, 106, 3))
    table = compare(tissue.draw({1: tissue.raised(genes, 30)}, proportions=tissue.noisy()))
    assert (wide(table, "pval_adj")[1, genes] < 0.05).all()


def test_genes_that_follow_the_size_of_cells_have_no_pattern(tissue):
    log_size = 0.3 * tissue.fields(1) + tissue.rng.normal(0, 0.3, (len(tissue.xy), 1))
    tissue.depth = tissue.depth * np.exp(log_size[:, 0])
    factors = np.exp(log_size * tissue.rng.normal(0, 0.3, 150))
    table = vd.tl.spatially_variable_genes(tissue.draw(dict.fromkeys(range(3), factors)), **OPTIONS)
    assert_null(table["pval"].to_numpy())
