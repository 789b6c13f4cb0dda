"""Labels that were clustered from the tested counts: how they are recognised, found again and tested."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import variode as vd
from variode._analysis import clusters
from variode._clusters.components import find_components
from variode._clusters.folds import deal, shuffled
from variode._clusters.relabel import Relabeller, fill_places, fit_discriminants
from variode._input.columns.labels import read_labels
from variode._input.recognition.clusterings import find_clustering

pytestmark = pytest.mark.filterwarnings("ignore:Some clusters are hardly found")


def run(adata, groupby="kmeans", **options):
    table = vd.tl.spatial_de(adata, groupby, copy=True, **options)
    labels = [name for name in ("within", "group", "reference") if name in table]
    return table.astype(dict.fromkeys(labels, str)).set_index(["gene", *labels]).sort_index()


def cells(fold, n_cells=600, n_genes=200, n_clusters=3, seed=0):
    """Cells of three scattered types, clustered by k-means. Gene i is raised `fold` times in type i % 10, if any."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=n_cells)
    means = rng.lognormal(0, 0.3, (n_cells, 1)) * np.where(np.arange(n_genes) % 10 == kind[:, None], fold, 1)
    counts = rng.poisson(rng.gamma(2, means))
    logged = np.log1p(counts / counts.mean(axis=1, keepdims=True))
    found = KMeans(n_clusters, n_init=3, random_state=0).fit_predict(PCA(5, random_state=0).fit_transform(logged))
    obs = pd.DataFrame({"kmeans": found.astype(str), "kind": kind.astype(str), "patient": np.arange(n_cells) % 4})
    adata = ad.AnnData(sp.csr_matrix(counts), obs=obs.rename(index=str), obsm={"spatial": rng.random((n_cells, 2))})
    adata.var_names = "g" + adata.var_names
    return adata


@pytest.fixture(scope="module")
def typed():
    return cells(2.2)


def source(obs, key, uns=None):
    adata = ad.AnnData(obs=pd.DataFrame(obs).rename(index=str), uns=uns)
    return find_clustering(adata, key, read_labels(adata, key, argument="groupby").codes)


CLUSTER = np.arange(3000) % 6
NOISE = np.random.default_rng(0).integers(2, size=3000)


@pytest.mark.parametrize(
    "labels",
    [
        5 - CLUSTER,
        CLUSTER // 2,
        CLUSTER * 2 + NOISE,
        np.where(CLUSTER == 5, 10 + NOISE, CLUSTER // 2),
        np.where(CLUSTER < 3, CLUSTER, np.nan),
        np.where(np.arange(3000) == 7, 0, CLUSTER),
    ],
    ids=["renamed", "merged", "subdivided", "both", "some clusters", "one cell moved"],
)
def test_columns_made_from_a_clustering_are_recognised(labels):
    assert source({"leiden_0.5": CLUSTER, "type": labels}, "type") == "leiden_0.5"
    assert source({"mine": CLUSTER, "type": labels}, "type", {"mine": {"params": {"resolution": 1}}}) == "mine"
    assert source({"atlas_cluster": CLUSTER, "type": labels}, "type") is None


@pytest.mark.parametrize(
    ("clustering", "labels"),
    [
        (CLUSTER, NOISE),
        (CLUSTER, np.where(np.arange(3000) < 100, NOISE, CLUSTER // 3)),
        (CLUSTER, np.where((np.arange(3000) < 60) & (CLUSTER < 2), CLUSTER, 9)),
        (CLUSTER, np.where((np.arange(3000) < 300) & (CLUSTER < 2), CLUSTER, np.nan)),
        (CLUSTER * 0, NOISE),
    ],
    ids=["blind", "98% agreement", "islands", "small regions", "one cluster"],
)
def test_other_labels_beside_a_clustering_are_not(clustering, labels):
    assert source({"leiden": clustering, "region": labels}, "region") is None


def test_folds_are_even_and_follow_the_names():
    names = np.array([f"Rpl{number}" for number in range(1000)])
    folds = deal(shuffled(names))
    assert np.bincount(folds).tolist() == [200] * 5
    np.testing.assert_array_equal(deal(shuffled(names[::-1]))[::-1], folds)


def test_components_span_those_of_the_kept_genes_alone(typed):
    roots, is_kept = np.sqrt(typed.X.toarray()).astype(np.float32), np.arange(200) % 7 > 0
    _, found = find_components(roots, is_kept, 10)
    shares = roots[:, is_kept] / np.linalg.norm(roots[:, is_kept], axis=1, keepdims=True)
    exact = PCA(2, svd_solver="full").fit_transform(shares)
    assert np.linalg.lstsq(found, exact)[1].sum() < 0.01 * np.square(exact).sum()
    np.testing.assert_array_equal(find_components(np.where(is_kept, roots, 9), is_kept, 10)[1], found)


@pytest.mark.parametrize("n_labels", [2, 4])
def test_new_labels_are_the_classifiers_and_each_block_keeps_its_sizes(n_labels):
    rng = np.random.default_rng(0)
    labels, blocks = 2 * np.minimum(rng.integers(6, size=900), n_labels - 1), rng.integers(2, size=900)
    features = (rng.normal(size=(900, 4)) + 3 * np.eye(4)[labels // 2] + 5).astype(np.float32)
    found = Relabeller(labels, blocks, rng.integers(900, size=(900, 3)))(features)
    assert (found == LinearDiscriminantAnalysis().fit(features, labels).predict(features)).mean() > 0.98
    np.testing.assert_array_equal(np.bincount(found * 2 + blocks), np.bincount(labels * 2 + blocks))


def test_evidence_is_that_of_a_classifier_refitted_without_each_cell():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [8, 40, 72])
    features = (rng.normal(size=(120, 6)) + np.eye(6)[labels]).astype(np.float32)
    fit = fit_discriminants(features.astype(float), labels)
    found, expected = features @ fit.weights - fit.offsets - fit.self_influence, np.empty((120, 3))
    for cell in range(120):
        model = LinearDiscriminantAnalysis(solver="lsqr").fit(np.delete(features, cell, 0), np.delete(labels, cell))
        expected[cell] = (model.decision_function(features[[cell]]) - np.log(model.priors_)) * 120 / 119
    np.testing.assert_allclose(np.diff(found), np.diff(expected), atol=0.02)


def test_an_overfull_label_keeps_the_cells_that_prefer_it_most():
    evidence = np.array([[9, 8, 0], [3, 0, 0], [5, 4.5, 0], [2, 0, 0.5]], dtype=np.float32)
    assert fill_places(evidence, np.array([1, 2, 1])).tolist() == [1, 0, 1, 2]


def test_clusters_of_noise_lose_their_markers_but_not_their_p_values():
    noise = cells(1, n_genes=400, n_clusters=5)
    with pytest.warns(UserWarning, match="may be noise"):
        corrected = run(noise)
    given = run(noise, clustered=False)
    assert (given.pval_adj < 0.05).sum() > 20
    assert (corrected.pval_adj < 0.05).sum() <= 1
    assert corrected.pval.notna().all()
    assert 0.015 < (corrected.pval < 0.05).mean() < 0.065
    assert corrected.recovery.mean() < 0.5
    assert (corrected.z * corrected.log2fc >= 0).all()
    described = ["log2fc", "log2fc_se", "pct_group", "pct_reference", "n_group", "n_reference"]
    pd.testing.assert_frame_equal(corrected[described], given[described])
    np.testing.assert_array_equal(corrected.z_uncorrected, given.z)
    assert (corrected.z.abs() <= given.z.abs()).all()


def test_a_cluster_that_rests_on_one_gene_loses_it():
    adata = cells(1)
    adata.obs["gated"] = adata[:, "g0"].X.toarray().ravel() > 4
    assert run(adata, "gated").z["g0"].abs().min() > 8
    assert run(adata, "gated", clustered=True).z["g0"].abs().max() < 3.5


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reference": "0"},
        {"pairwise": True},
        {"within": "half"},
        {"library_key": "patient"},
        {"replicate_key": "patient"},
        {"joint": True},
    ],
    ids=str,
)
def test_real_clusters_keep_their_discoveries(typed, options):
    typed.obs["half"] = typed.obsm["spatial"][:, 0] > 0.5
    corrected, given = run(typed, **options), run(typed, clustered=False, **options)
    assert corrected.clustered.all()
    assert not given.clustered.any()
    assert corrected.pval.notna().all()
    is_found = given.pval_adj < 0.01
    assert is_found.sum() >= 40
    assert (corrected.pval_adj[is_found] < 0.05).mean() > 0.9
    assert not np.allclose(corrected.pval, given.pval)
    if "joint" not in options:
        assert corrected.recovery.between(0.8, 1).all()


def test_markers_that_depend_on_the_condition_survive_a_joint_test():
    adata = cells(2.5, n_cells=1200, n_genes=100)
    adata.obs["patient"] = np.arange(1200) % 8
    adata.obs["ill"] = adata.obs["patient"] < 4
    counts, changed = adata.X.toarray(), adata.var_names[5::10]
    for gene, kind in zip(range(5, 100, 10), "0120120120", strict=True):
        counts[adata.obs["ill"] & (adata.obs["kind"] == kind), gene] = 0
    adata.X = sp.csr_matrix(counts)
    table = run(adata, condition_key="ill", replicate_key="patient", joint=True)
    assert table.clustered.all()
    assert (table.pval_adj.loc[changed] < 0.05).all()


def test_one_answer_for_any_gene_order_mask_container_and_threads(typed, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "_FEATURE_GENES", 80)
    monkeypatch.setattr(clusters, "_COMPONENT_CELLS", 400)  # so that the other cells are projected
    numbers = ["z", "recovery"]
    expected = run(typed)[numbers]
    assert expected.recovery.between(0.7, 0.999).all()
    typed.write_h5ad(tmp_path / "saved.h5ad")
    lazy = typed.copy()
    lazy.X = da.from_array(typed.X.toarray(), chunks=(250, 70))
    reordered = typed[:, np.random.default_rng(0).permutation(200)].copy()
    for other in (lazy, reordered, ad.read_h5ad(tmp_path / "saved.h5ad", backed="r")):
        np.testing.assert_allclose(run(other, n_jobs=1)[numbers], expected, atol=1e-3)
    masked = run(typed, mask_var=np.arange(200) < 3)[numbers]
    np.testing.assert_allclose(masked, expected.loc[masked.index], atol=1e-3)


def test_the_choice_is_logged_and_stored_and_other_labels_are_left_alone(typed, caplog):
    adata = typed.copy()
    adata.obs["type"] = adata.obs["kmeans"].map({"0": "T", "1": "B", "2": "B"})
    adata.obs["region"] = adata.obsm["spatial"][:, 0] > 0.5
    before = adata.obs.copy()
    with caplog.at_level("INFO", "variode"):
        vd.tl.spatial_de(adata, "type", library_key="patient")
    assert "follows the clusters in obs['kmeans']" in caplog.text
    params = adata.uns["spatial_de"]["params"]
    assert (params["clustered"], params["clustering"], params["descriptive"]) == (True, "kmeans", False)
    pd.testing.assert_frame_equal(adata.obs, before)
    corrected = vd.get.section_effects_df(adata)
    vd.tl.spatial_de(adata, "type", library_key="patient", clustered=False)
    assert adata.uns["spatial_de"]["params"]["descriptive"]
    given = vd.get.section_effects_df(adata)
    assert corrected.log2fc.equals(given.log2fc)
    assert not corrected.z.equals(given.z)
    pd.testing.assert_frame_equal(run(adata, "region"), run(adata, "region", clustered=False))


def test_a_held_out_layer_is_trusted_only_on_the_users_word(typed):
    adata = typed.copy()
    vd.tl.split_counts(adata)
    assert run(adata, layer="test").clustered.all()
    assert not run(adata, layer="test", clustered=False).clustered.any()


def test_lone_cells_missing_labels_and_tiny_panels_are_handled(typed):
    adata = typed[:60, :3].copy()
    adata.obs["kmeans"] = ["lone", None, *adata.obs["kmeans"][2:]]
    with pytest.warns(UserWarning, match="Not tested"):
        table = run(adata)
    assert table.pval.notna().sum() == 3 * 3


def test_what_cannot_be_corrected_says_so(typed):
    adata = typed.copy()
    adata.obs["condition"] = adata.obs["patient"] < 2
    with pytest.raises(ValueError, match="compares whole samples"):
        run(adata, "condition", replicate_key="patient", clustered=True)
    with pytest.raises(TypeError, match="True, False or None"):
        run(adata, clustered="yes")
    adata.obs["depth"], adata.obs["score"] = 1.0, adata.obsm["spatial"][:, 0]
    with pytest.raises(ValueError, match="Pass clustered=False"):
        run(adata, values="score")
    assert not run(adata, values="score", clustered=False).clustered.any()
    with pytest.raises(ValueError, match="other genes than the one tested"):
        run(adata[:, :1].copy(), library_size="depth")
