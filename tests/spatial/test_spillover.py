"""The screen for neighbours' transcripts."""

import anndata as ad
import numpy as np
import pytest
from scipy.spatial import KDTree

import variode as vd
from variode._input.recognition.cell_types import are_interleaved

EXPLAINED = "explained by neighbours"


def run(adata, groupby="domain", **options):
    return vd.tl.spatial_de(adata, groupby, copy=True, **options)


def test_leaked_transcripts_leave_the_discoveries_and_niche_genes_stay():
    adata = vd.datasets.tissue(6000, 120, layout="cells", n_cell_types=3, n_markers=0, n_niche_genes=8, leakage=0.25)
    options = {"groups": ["D1"], "mask_obs": adata.obs["cell_type"] == "type2"}
    plain, screened = (run(adata, cell_type_key=key, **options).set_index("gene") for key in (False, None))
    leaked, niche = adata.var["cell_type_marker_of"] == "type1", adata.var["role"] == "niche"
    assert (plain.loc[leaked, "pval_adj"] < 0.05).mean() > 0.7
    assert not (screened.loc[leaked, "pval_adj"] < 0.05).any()
    assert (screened.loc[leaked, "status"] == "explained by neighbours").mean() > 0.7
    assert (screened.loc[niche, "pval_adj"] < 0.05).all()
    assert set(screened.index[:8]) == set(adata.var_names[niche])


def test_the_screen_spares_markers_of_the_cell_types_themselves():
    adata = vd.datasets.tissue(2000, 60, layout="cells", n_cell_types=3, n_markers=0, leakage=0.2)
    table = run(adata, "cell_type", cell_type_key="cell_type")
    is_marker = adata.var.loc[table["gene"], "cell_type_marker_of"].astype(str).to_numpy() == table["group"]
    assert (table.loc[is_marker, "pval_adj"] < 0.05).all()


def test_the_screen_runs_by_itself_inside_cell_types_and_can_be_turned_off():
    adata = vd.datasets.tissue(2500, 60, layout="cells", n_cell_types=3, n_markers=0, leakage=0.25)
    default, asked, off = (
        run(adata, groups=["D1"], within="cell_type", cell_type_key=key) for key in (None, "cell_type", False)
    )
    assert default.equals(asked)
    assert (default["status"] == EXPLAINED).sum() > 5
    assert "spillover" not in off
    assert "spillover" not in run(adata, "cell_type", groups=["type1"], within="domain")


def test_conditions_are_screened_if_they_have_coordinates_and_tested_if_not():
    adata = vd.datasets.study(200, 20, layout="cells", n_cell_types=3)
    options = {"groups": ["disease"], "within": "cell_type", "library_key": "sample", "replicate_key": "patient"}
    screened = run(adata, "condition", **options)
    assert "spillover" in screened
    adata.obsm["spatial"][0] = np.nan
    assert "spillover" not in run(adata, "condition", **options)
    del adata.obsm["spatial"]
    np.testing.assert_allclose(np.sort(run(adata, "condition", **options)["z"]), np.sort(screened["z"]))
    with pytest.raises(KeyError, match="spatial"):
        run(adata, "condition", cell_type_key="cell_type", **options)


def test_only_a_mask_of_cell_types_turns_the_screen_on():
    adata = vd.datasets.study(300, 20, n_patients=1, layout="cells", n_cell_types=3)
    adata.obs["kind"], adata.obs["keep"] = adata.obs.pop("cell_type"), np.arange(adata.n_obs) % 3 == 0
    first, of_kind = adata.obs["sample"] == "S1", adata.obs["kind"] != "type1"
    assert "spillover" not in run(adata, mask_obs=first)
    assert "spillover" not in run(adata, mask_obs="keep")
    assert "spillover" not in run(adata, "kind", mask_obs=of_kind)
    masked, alone = run(adata, mask_obs=first & of_kind), run(adata[first].copy(), mask_obs=of_kind[first])
    np.testing.assert_allclose(masked["spillover"], alone["spillover"], atol=1e-6)


def test_a_subset_of_one_type_is_told_that_it_cannot_be_screened(caplog):
    adata = vd.datasets.tissue(600, 20, layout="cells", n_cell_types=3)
    adata = adata[adata.obs["cell_type"] == "type1"].copy()
    with caplog.at_level("INFO", "variode"):
        run(adata)
    assert "choose these with mask_obs=" in caplog.text


def test_thin_layers_of_spots_are_not_cell_types():
    rng, grid = np.random.default_rng(0), np.indices((30, 30)).reshape(2, -1).T * 1.0
    rings, one_section = np.linalg.norm(grid - 14.5, axis=1).astype(np.intp) % 4, np.zeros(900, dtype=np.intp)
    assert not are_interleaved(grid + rng.normal(0, 0.03, grid.shape), rings, one_section)
    assert are_interleaved(grid, rng.integers(6, size=900), one_section)


@pytest.mark.parametrize(
    ("name", "key", "expected"),
    [
        ("xenium_breast_crop", "cell_type", True),
        ("cosmx_nsclc_ospina", "cell_type", True),
        ("starmap_mpfc_3mice", "cell_type", True),
        ("starmap_mpfc_3mice", "domain", False),
        ("osmfish_cortex", "region", False),
        ("st_mob_rep11", "layer", False),
        ("visium_hcc1", "named_cluster", False),
    ],
)
def test_real_labels_are_told_apart(shared_data, name, key, expected):
    adata = shared_data(name)
    sections = adata.obs["sample"].factorize()[0] if "sample" in adata.obs else np.zeros(adata.n_obs, dtype=np.intp)
    assert are_interleaved(adata.obsm["spatial"] * 1.0, adata.obs[key].factorize()[0], sections) == expected


def test_tumour_genes_along_a_gradient_of_tumour_share(shared_data):
    adata = shared_data("xenium_breast_crop")
    near = KDTree(adata.obsm["spatial"]).query(adata.obsm["spatial"], 16)[1][:, 1:]
    adata.obs["share"] = (adata.obs["cell_type"] == "Tumour").to_numpy()[near].mean(axis=1)
    vessels = adata.obs["cell_type"] == "Endothelial"
    table = vd.tl.spatial_trend(adata, "share", within="cell_type", mask_obs=vessels, copy=True).set_index("gene")
    assert table.loc["ERBB2", "status"] == EXPLAINED
    assert table.loc["KDR", "pval_adj"] < 0.05


def test_a_screened_formula_gives_the_same_answer_from_disk(tmp_path):
    adata = vd.datasets.study(100, 20, layout="cells", n_cell_types=3)
    adata.write_h5ad(tmp_path / "study.h5ad")
    options = {"design": "~ condition", "within": "cell_type", "library_key": "sample", "replicate_key": "patient"}
    held, stored = (run(data, "condition", **options) for data in (adata, ad.read_h5ad(tmp_path / "study.h5ad", "r")))
    np.testing.assert_allclose(stored[["z", "spillover"]], held[["z", "spillover"]], atol=1e-6)
