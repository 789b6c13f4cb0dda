"""What is recognised in an object besides its replicates, and what must not be."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import variode as vd
from variode._input.columns.labels import read_labels
from variode._input.columns.proportions import read_proportions
from variode._input.recognition.clusterings import find_clustering

pytestmark = pytest.mark.filterwarnings("ignore:Not tested", "ignore:Some clusters")

CLUSTER = np.arange(600) % 6
REGION = np.array(["tumour", "stroma", "immune"])[np.maximum(CLUSTER - 3, 0)]


def run(adata, groupby="domain", **options):
    return vd.tl.spatial_de(adata, groupby, copy=True, **options)


def source(key, **columns):
    adata = ad.AnnData(obs=pd.DataFrame(columns).rename(index=str))
    return find_clustering(adata, key, read_labels(adata, key, argument="groupby").codes)


@pytest.mark.parametrize(
    "name",
    [
        *("seurat_cluster.projected", "cluster_full", "harmony_clusters", "sub.cluster", "wsnn_res.0.8", "res.0.6"),
        *("SCT_snn_res.1", "leiden_clus", "Graph-based", "spatial.cluster", "RNA_nbclust_1_clusters", "hdbscan"),
    ],
)
def test_clusters_under_other_tools_names(name):
    assert source(name, **{name: CLUSTER}) == name
    assert source("type", type=CLUSTER // 2, **{name: CLUSTER}) == name


@pytest.mark.parametrize(
    "column",
    [
        {"kmeans_dist": np.linspace(0, 1, 600)},
        {"leiden_margin": np.arange(600) // 6 * 6 / 600 + CLUSTER / 1000},
        {"leiden_rank": np.arange(600)},
        {"leiden_confidence": CLUSTER},
        {"cluster_size": 100 + CLUSTER},
        {"inclusion": CLUSTER},
    ],
    ids=lambda column: next(iter(column)),
)
def test_measurements_under_a_tools_name_are_no_clusters(column):
    assert source("region", region=REGION, **column) is None


@pytest.mark.parametrize(
    ("inside", "outside"),
    [("{}", None), ("{}", "other"), ("{}", "-1"), ("{}", REGION), ("tumour,{}", REGION), ("tumour_{}", REGION)],
    ids=["missing", "one word", "-1", "the regions", "scanpy", "Seurat"],
)
def test_clusters_made_inside_a_drawn_region(inside, outside):
    clusters = np.where(REGION == "tumour", [inside.format(number) for number in CLUSTER], outside)
    assert source("region", region=REGION, leiden=clusters) is None
    assert source("leiden", region=REGION, leiden=clusters) == "leiden"


def test_an_annotation_that_merges_some_clusters_still_follows_them():
    assert source("type", type=REGION, leiden=CLUSTER) == "leiden"
    assert source("type", type=np.minimum(CLUSTER, 4), leiden=CLUSTER) == "leiden"


@pytest.mark.parametrize("name", ["field", "kmeans_dist", "batch"])
def test_an_unrelated_column_changes_nothing(name):
    adata = vd.datasets.tissue(500, 20, layout="cells", n_cell_types=3)
    expected = run(adata, "cell_type")
    adata.obs[name] = np.linspace(0, 1, 500) if name == "kmeans_dist" else adata.obs["cell_type"]
    pd.testing.assert_frame_equal(run(adata, "cell_type"), expected)


def test_a_slide_with_an_entry_for_each_field_of_view_is_one_section():
    adata = vd.datasets.tissue(800, 20, layout="cells")
    expected, slide = run(adata), adata.obsm["spatial"] - adata.obsm["spatial"].min(axis=0)
    place, local = np.divmod(slide, slide.max() / 2.999)
    adata.obs["fov"] = pd.Categorical((place @ [1, 3] + 1).astype(int).astype(str))
    adata.obs["niche"] = pd.Categorical((np.arange(800) % 3 + 1).astype(str))
    adata.uns["spatial"] = {fov: {"images": {}} for fov in adata.obs["fov"].cat.categories}
    adata.obsm["spatial"], adata.obsm["spatial_fov"] = local, adata.obsm["spatial"]
    pd.testing.assert_frame_equal(run(adata), expected)


@pytest.mark.parametrize("options", [{"replicate_key": "patient"}, {}], ids=["replicates", "sections"])
def test_clusters_of_one_patient_are_diagnosed(options, caplog):
    adata = vd.datasets.study(120, 20, n_patients=2)
    patient, cell = np.divmod(np.arange(480), 120)
    labels = np.where(cell % 2, "shared", "common").astype(object)
    labels[patient == 0], labels[(patient == 1) & (cell < 80)] = "fills", "mostly"
    labels[(patient > 1) & (cell < 3)] = "mostly"
    adata.obs["leiden"] = labels
    with caplog.at_level("INFO", "variode"):
        table = run(adata, "leiden", library_key="sample", **options).set_index("group")
    assert set(table.loc["fills", "status"]) == {"too few replicates"}
    assert table.loc["mostly", "pval"].isna().all() == bool(options)
    assert table.loc["shared", "pval"].notna().all()
    assert f"'fills' in '{'P1' if options else 'S1'}'" in caplog.text
    assert set(table.loc["fills", "n_group"]) == {120}
    assert "integrate the samples" in caplog.text


def test_a_type_that_a_spot_lacks_may_be_missing(adata):
    shares = pd.DataFrame(np.eye(3)[np.arange(300) % 3] / 2, adata.obs_names, list("abc")).assign(a=0.5, never=0.0)
    shares.iloc[0] = 0
    adata.obsm["pivoted"] = shares.where(shares > 0)
    proportions = read_proportions(adata, "pivoted")
    np.testing.assert_array_equal(proportions.table, shares)
    assert proportions.known.sum() == 299


def test_proportions_that_match_no_spot(adata):
    shares = pd.DataFrame(0.5, adata.obs_names, ["a", "b"])
    adata.obsm["other"] = shares.rename(index="{}-1".format).reindex(adata.obs_names)
    adata.obsm["turned"] = shares.T.reindex(adata.obs_names)
    with pytest.raises(ValueError, match="barcodes match no row"):
        run(adata, proportions="other")
    with pytest.raises(ValueError, match="Transpose"):
        run(adata, proportions="turned")
    with pytest.raises(TypeError, match="a row for each spot"):
        run(adata, proportions=shares.T)


def test_a_stratum_whose_predictor_is_constant_has_no_variation(adata):
    adata.obs["along"] = adata.obsm["spatial"][:, 0] * (adata.obs["domain"] != "D1")
    table = vd.tl.spatial_trend(adata, "along", within="domain", copy=True)
    assert set(table.query("within == 'D1'")["status"]) == {"no variation"}


@pytest.mark.parametrize("level", [0, 2.5])
@pytest.mark.parametrize(
    ("groupby", "options"),
    [("domain", {}), ("domain", {"replicate_key": "patient"}), ("condition", {"replicate_key": "patient"})],
    ids=["sections", "replicates", "conditions"],
)
def test_a_score_that_is_constant_in_a_stratum_has_no_variation(groupby, options, level):
    adata = vd.datasets.study(100, 5, n_patients=2)
    adata.obs["half"] = np.where(np.arange(400) % 2, "flat", "varied")
    adata.obs["score"] = np.where(adata.obs["half"] == "flat", level, np.random.default_rng(0).normal(size=400))
    table = run(adata, groupby, values="score", within="half", library_key="sample", **options)
    assert table.groupby("within", observed=True)["status"].agg(set).to_dict() == {
        "flat": {"no variation"},
        "varied": {"ok"},
    }


@pytest.mark.parametrize("options", [{}, {"design": "~ condition"}, {"library_size": "total_counts"}], ids=str)
def test_a_gene_that_one_conditions_panel_lacks_is_not_tested(options):
    adata = vd.datasets.study(100, 60)
    gene, is_case = adata.var_names[adata.X.sum(axis=0).argmax()], adata.obs["condition"] == "disease"
    adata = ad.concat([adata[is_case], adata[~is_case, adata.var_names != gene]], join="outer")
    table = run(adata, "condition", replicate_key="patient", **options).set_index("gene")
    assert table.index[table["status"] == "not measured on one side"].tolist() == [gene]
    assert table.loc[gene, ["pval", "log2fc"]].isna().all()
    alone = run(adata, "condition", replicate_key="patient", mask_var=adata.var_names == gene, **options)
    assert alone["pval"].notna().all()


def test_a_gene_that_is_switched_off_in_a_whole_transcriptome_is_tested():
    rng, patient = np.random.default_rng(0), np.arange(120) // 20
    counts = rng.poisson(np.geomspace(5, 0.01, 300), (120, 300))
    counts[patient < 3, 0] = 0
    adata = ad.AnnData(counts, obs=pd.DataFrame({"patient": patient, "male": patient >= 3}).rename(index=str))
    assert run(adata, "male").set_index("gene").loc["0", "pval_adj"] < 0.05


def test_an_error_comes_with_the_guesses_that_led_to_it():
    with pytest.raises(ValueError, match=r"(?s)Too few replicates.*taken from obs\['sample'\]"):
        run(vd.datasets.study(50, 10, n_patients=1), "sample")


@pytest.mark.parametrize("tool", [vd.tl.spatially_variable_genes, vd.tl.null_check])
def test_other_tools_find_the_sections_too(tool):
    adata = vd.datasets.study(100, 10, n_patients=1)
    tool(adata, key_added="result")
    assert adata.uns["result"]["params"]["library_key"] == "sample"
