"""What users do to an object after a test, and what becomes of the result."""

import itertools
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import variode as vd
from variode._results.store import read_depth, read_params, read_result, write_result

PARTS = [("spatial_de", "spatial_de"), ("spatial_de_sections", "section_effects")]
SWAP = {"D1": "D3", "D2": "L2/3", "D3": "D1"}


@pytest.fixture(scope="module")
def tested():
    adata = vd.datasets.tissue(400, 60, n_domains=3)
    vd.tl.spatial_de(adata, "domain")
    vd.tl.spatial_de(adata, "domain", groups=["D1"], reference="D3", key_added="pair")
    vd.tl.zero_inflation_test(adata, "domain", mask_var=np.arange(60) < 5)
    vd.tl.gsea(adata, sets_of(adata), allow_correlation=False)
    return adata


@pytest.fixture
def adata(tested):
    return tested.copy()


def sets_of(adata):
    return {"first": adata.var_names[:20], "last": adata.var_names[-20:]}


def as_text(table, names):
    labels = table.columns.intersection(["group", "reference", "within", "section"])
    return table.assign(**{name: table[name].astype(str).replace(names) for name in labels})


@pytest.mark.parametrize(
    ("getter", "key"),
    [
        ("spatial_de_df", "spatial_de"),
        ("spatial_de_df", "pair"),
        ("zero_inflation_df", "zero_inflation"),
        ("gsea_df", "gsea"),
    ],
)
def test_tables_follow_swapped_names(adata, getter, key):
    before = getattr(vd.get, getter)(adata, key=key)
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(SWAP)
    pd.testing.assert_frame_equal(as_text(getattr(vd.get, getter)(adata, key=key), {}), as_text(before, SWAP))


def test_settings_and_enrichment_follow_rename_categories(adata):
    before = vd.tl.gsea(adata, sets_of(adata), groups="D1", copy=True)
    adata.rename_categories("domain", list(SWAP.values()))
    assert read_params(adata, "pair")["reference"] == "D1"
    after = vd.tl.gsea(adata, sets_of(adata), groups="D3", copy=True)
    np.testing.assert_allclose(after["pval"], before["pval"])


def test_reordered_categories_are_no_renaming(adata):
    before = vd.get.spatial_de_df(adata)
    adata.obs["domain"] = adata.obs["domain"].cat.reorder_categories(["D3", "D1", "D2"])
    pd.testing.assert_frame_equal(vd.get.spatial_de_df(adata), before)


def test_strata_and_sections_follow_their_columns():
    study = vd.datasets.study(60, 6, n_patients=2, n_domains=2)
    study.obs["half"] = pd.Categorical(np.resize(["a", "b"], study.n_obs))
    sections = {"library_key": "sample", "replicate_key": "sample"}
    vd.tl.spatial_de(study, "domain", within="half", **sections)
    vd.tl.spatial_de(study, "domain", within=["half", "condition"], key_added="joined", **sections)
    before, names = vd.get.section_effects_df(study), {"a": "b", "b": "a", "S1": "S2", "S2": "S1"}
    for column in ("half", "sample"):
        study.obs[column] = study.obs[column].cat.rename_categories(names)
    after = vd.get.section_effects_df(study)
    pd.testing.assert_frame_equal(
        as_text(after, {}).drop(columns="replicate"), as_text(before, names).drop(columns="replicate")
    )
    with pytest.raises(ValueError, match="test again"):
        vd.get.spatial_de_df(study, key="joined")


def test_a_formula_asks_for_a_new_test_after_a_renaming():
    study = vd.datasets.study(30, 6, n_patients=4, n_domains=2)
    study.obs["sex"] = pd.Categorical(study.obs["sample"].cat.codes % 2).rename_categories(["f", "m"])
    vd.tl.spatial_de(study, "condition", design="~ condition + sex", library_key="sample")
    study.rename_categories("sex", ["m", "f"])
    with pytest.raises(ValueError, match="test again"):
        vd.get.section_effects_df(study)


def test_subsets_keep_their_table_but_enrichment_needs_every_cell(adata):
    before = vd.get.spatial_de_df(adata)
    for rows in (adata.obs["domain"] != "D2", np.arange(400)[::-3], []):
        pd.testing.assert_frame_equal(vd.get.spatial_de_df(adata[rows]), before)
    with pytest.raises(ValueError, match="test again"):
        vd.tl.gsea(adata[::2].copy(), sets_of(adata))


def test_a_name_that_a_dropped_domain_had_is_not_shared(adata):
    adata = adata[adata.obs["domain"] != "D3"].copy()
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories({"D1": "D3"})
    with pytest.raises(ValueError, match="test again"):
        vd.get.spatial_de_df(adata)


def test_relabelled_cells(adata):
    before, labels = vd.get.spatial_de_df(adata), adata.obs["domain"].astype(str)
    a_few_moved = labels.mask(np.arange(400) % 40 == 0, "D1")
    for harmless in (a_few_moved, labels.replace({"D1": "both", "D2": "both"})):
        adata.obs["domain"] = harmless
        pd.testing.assert_frame_equal(vd.get.spatial_de_df(adata), before)
        with pytest.raises(ValueError, match="test again"):
            vd.tl.gsea(adata, sets_of(adata))
    adata.obs["domain"] = a_few_moved.replace(SWAP)
    with pytest.raises(ValueError, match="test again"):
        vd.get.spatial_de_df(adata)


def test_raw_from_between_two_runs(adata):
    adata.raw = adata
    pd.testing.assert_frame_equal(vd.get.spatial_de_df(adata.raw.to_adata()), vd.get.spatial_de_df(adata))
    adata.obs["domain"] = adata.obs["domain"].array[::-1]
    vd.tl.spatial_de(adata, "domain")
    with pytest.raises(ValueError, match="test again"):
        vd.get.spatial_de_df(adata.raw.to_adata())


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_exports_and_merges(adata, tmp_path):
    adata.write_csvs(tmp_path)
    assert len(adata.varm.to_df()) == adata.n_vars
    other = vd.datasets.tissue(400, 10, n_domains=3)
    other.var_names = "other_" + other.var_names
    options = {"axis": 1, "join": "outer", "merge": "first"}
    merged = ad.concat([adata, other], uns_merge="first", **options)
    pd.testing.assert_frame_equal(vd.get.spatial_de_df(merged), vd.get.spatial_de_df(adata))
    vd.tl.spatial_de(other, "domain")
    with pytest.raises(ValueError, match="test again"):
        vd.get.spatial_de_df(ad.concat([adata, other], uns_merge="first", **options))
    without_uns = ad.concat([adata, other], **options)
    vd.tl.spatial_de(without_uns, "domain")
    assert len(vd.get.spatial_de_df(without_uns)) == 3 * 70


def test_depth_follows_the_cells_and_goes_with_its_result(adata):
    result, depth, columns = read_result(adata, "spatial_de", kind="spatial_de"), np.arange(400.0), list(adata.obs)
    write_result(adata, "spatial_de", result, kind="spatial_de", gene_index=np.arange(60), depth=depth)
    np.testing.assert_array_equal(read_depth(adata[::-2], "spatial_de"), depth[::-2])
    np.testing.assert_array_equal(read_depth(adata[1:], "spatial_de", whole=True), depth[1:])  # cell 0 took no part
    with pytest.raises(ValueError, match="test again"):
        read_depth(adata[2:], "spatial_de", whole=True)
    vd.tl.variogram(adata, "gene01", key_added="spatial_de")
    assert not {"spatial_de_depth", "spatial_de_labels"} & set(adata.obsm)
    assert list(adata.obs) == columns
    adata.obsm["mine_depth"] = np.ones((400, 1))
    with pytest.raises(ValueError, match=r"obsm\['mine_depth'\]"):
        vd.tl.spatial_de(adata, "domain", key_added="mine")


@pytest.mark.parametrize("form", ["h5ad", "zarr", "spatialdata"])
def test_round_trips_of_genes_and_other_features(adata, form, tmp_path):
    of_genes = read_result(adata, "spatial_de", kind="spatial_de")
    scores = replace(
        of_genes, genes=pd.Index(["TNF/NFkB", "p53"]), columns={"pval": np.eye(2, 3)}, extra={}, of_genes=False
    )
    write_result(adata, "scores", scores, kind="spatial_de", depth=np.ones(400))
    assert "scores" not in adata.varm
    if form == "spatialdata":
        spatialdata = pytest.importorskip("spatialdata")
        spatialdata.SpatialData(tables={"table": spatialdata.models.TableModel.parse(adata)}).write(tmp_path / "saved")
        loaded = spatialdata.read_zarr(tmp_path / "saved").tables["table"]
    else:
        getattr(adata, f"write_{form}")(tmp_path / f"saved.{form}")
        loaded = getattr(ad, f"read_{form}")(tmp_path / f"saved.{form}")
    pd.testing.assert_frame_equal(read_result(loaded[:, :3], "scores", kind="spatial_de").table(), scores.table())
    np.testing.assert_array_equal(read_depth(loaded, "scores", whole=True), 1)
    loaded.rename_categories("domain", list(SWAP.values()))
    expected = as_text(of_genes.table(), SWAP)
    pd.testing.assert_frame_equal(as_text(read_result(loaded, "spatial_de", kind="spatial_de").table(), {}), expected)


@pytest.mark.parametrize("options", [{}, {"pairwise": True}])
def test_the_strongest_comparison_follows_a_renaming(adata, options):
    adata.rename_categories("domain", ["joint", "domain", "a vs b"])
    vd.tl.spatial_de(adata, "domain", joint=True, **options)
    adata.rename_categories("domain", ["domain", "a vs b", "trend"])
    followed, fresh = vd.get.spatial_de_df(adata), vd.tl.spatial_de(adata, "domain", joint=True, copy=True, **options)
    pd.testing.assert_frame_equal(followed, fresh)
    assert set(followed["group"]) == {"domain"}


@pytest.mark.filterwarnings("ignore:.*has a label 'rest'")
@pytest.mark.parametrize("word", ["joint", "trend", "contrast", "rest"])
def test_a_label_never_stands_for_a_kind_of_test(adata, word):
    expected = vd.get.spatial_de_df(adata, "D3", key="pair")
    adata.rename_categories("domain", ["D1", "D2", word])
    vd.tl.spatial_de(adata, "domain", groups=["D1"], reference=[word])
    pd.testing.assert_frame_equal(as_text(vd.get.spatial_de_df(adata, word), {word: "D3"}), as_text(expected, {}))
    assert f"D1 vs {word}" in vd.get.summary(adata, key="spatial_de")
    adata.rename_categories("domain", ["D1", "D2", "D3"])
    assert set(vd.get.spatial_de_df(adata)["reference"]) == {"D3"}


def test_sections_and_curves_open_after_a_concatenation():
    study = vd.datasets.study(60, 6, n_patients=1, n_domains=2)
    vd.tl.spatial_de(study, "domain", library_key="sample")
    vd.tl.spatial_trend(study, "distance", shape="smooth", library_key="sample")
    merged = ad.concat([study[:50], study[50:]], merge="same", uns_merge="same")
    for getter in (vd.get.spatial_de_df, vd.get.section_effects_df, vd.get.trend_curves_df):
        pd.testing.assert_frame_equal(getter(merged), getter(study))
    assert vd.get.summary(merged) == vd.get.summary(study)


def test_ctrl_c_while_writing_leaves_one_whole_result():
    study = vd.datasets.study(40, 4, n_patients=1, n_domains=2)
    other, mask = study.copy(), np.arange(study.n_obs) % 7 > 0
    vd.tl.spatial_de(study, "domain", library_key="sample")
    vd.tl.spatial_de(other, "domain", groups="D1", library_key="sample", mask_obs=mask)
    new, sections = (read_result(other, key, kind=kind) for key, kind in PARTS)
    wholes, outcomes = [state(study), state(other)], []

    def interrupt(frame, event, _):
        nonlocal n_lines
        if Path(frame.f_code.co_filename).name != "store.py":
            return None
        n_lines -= event == "line"
        if n_lines < 0:
            raise KeyboardInterrupt
        return interrupt

    for stop in itertools.count(step=3):
        adata, n_lines, tracer = study.copy(), stop, sys.gettrace()
        written = {"depth": read_depth(other, "spatial_de"), "mask_obs": mask, "companions": {PARTS[1][1]: sections}}
        sys.settrace(interrupt)
        try:
            with suppress(KeyboardInterrupt):
                write_result(adata, "spatial_de", new, kind="spatial_de", **written)
        finally:
            sys.settrace(tracer)
        outcomes.append(wholes.index(state(adata)))
        if n_lines >= 0:
            break
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(0), outcomes.count(1)) > 3


def state(adata):
    numbers = [read_result(adata, key, kind=kind).columns["z"].tobytes() for key, kind in PARTS]
    return numbers, read_depth(adata, "spatial_de").tobytes(), list(adata.obs.columns)


def test_scanpy_finds_the_most_lowered_genes_last(adata):
    adata.X = adata.X.multiply(np.arange(60) != 30).tocsr()
    vd.tl.spatial_de(adata, "domain", mask_var=np.arange(60) < 50)
    table = vd.get.spatial_de_df(adata, "D1").query("status == 'ok'")
    names = sc.get.rank_genes_groups_df(adata, "D1", key="spatial_de")["names"].tolist()
    assert sorted(names) == sorted(adata.var_names)
    assert names[:3] + names[-2:] == [*table["gene"][:3], *table.nsmallest(2, "z")["gene"][::-1]]
    plot = sc.pl.rank_genes_groups_dotplot(
        adata, groups=["D1"], n_genes=-2, key="spatial_de", dendrogram=False, return_fig=True
    )
    assert list(plot.var_names) == names[-2:]


def test_a_contrast_has_no_layout_for_scanpy():
    study = vd.datasets.study(30, 6, n_patients=4, n_domains=2)
    study.obs["sex"] = pd.Categorical(study.obs["sample"].cat.codes % 2).rename_categories(["f", "m"])
    vd.tl.spatial_de(study, "condition", design="~ condition * sex", contrast="condition:sex", library_key="sample")
    assert "names" not in study.uns["spatial_de"]
    vd.tl.spatial_de(study, "condition", design="~ condition + sex", library_key="sample")
    assert len(sc.get.rank_genes_groups_df(study, None, key="spatial_de")) == 6
