import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import variode as vd
from variode._results.result import build_result
from variode._results.store import check_writable, read_result, write_result

GENES = np.array([1, 2, 5])
CONTENT = {
    "columns": {"z": np.array([[1, 2], [np.nan, np.nan], [5, 6]]), "status": np.array([[0, 0], [1, -1], [0, 0]])},
    "categories": {"status": ("ok", "no counts")},
    "runs": pd.DataFrame({"group": ["L2/3", "01 épithélium"], "within": [None, "a"], "n_cells": [3, 4]}),
    "params": {"covariates": (), "groups": ("L2/3",), "layer": None, "pairwise": np.True_, "design": {"df": 4.0}},
    "extra": {"note": "text"},
}


@pytest.fixture
def adata():
    adata = vd.datasets.tissue(20, 8)
    write_result(adata, "result", build_result(adata.var_names[GENES], **CONTENT), kind="spatial_de", gene_index=GENES)
    return adata


def reloaded(adata, form, folder):
    if form == "h5ad":
        adata.write_h5ad(folder / "saved.h5ad")
        return ad.read_h5ad(folder / "saved.h5ad")
    adata.write_zarr(folder / "saved.zarr")
    if form == "lazy":
        pytest.importorskip("xarray")
    return (ad.experimental.read_lazy if form == "lazy" else ad.read_zarr)(folder / "saved.zarr")


def test_table(adata):
    result = read_result(adata, "result", kind="spatial_de")
    table = result.table()
    assert table.columns.tolist() == ["gene", "group", "within", "n_cells", "z", "status"]
    assert table["gene"].tolist() == ["gene2", "gene3", "gene6"] * 2
    assert table["group"].tolist() == ["L2/3"] * 3 + ["01 épithélium"] * 3
    assert table["status"].cat.codes.tolist() == [0, 1, 0, 0, -1, 0]
    np.testing.assert_array_equal(
        result.table(np.argsort(-result.columns["z"], axis=0))["z"], [5, 1, np.nan, 6, 2, np.nan]
    )


@pytest.mark.parametrize("form", ["h5ad", "zarr", "lazy"])
def test_saved_result_equals_the_fresh_one(adata, form, tmp_path):
    fresh = build_result(adata.var_names[GENES], **CONTENT)
    stored = read_result(reloaded(adata, form, tmp_path), "result", kind="spatial_de")
    pd.testing.assert_frame_equal(stored.table(), fresh.table())
    assert (stored.params, stored.extra, stored.categories) == (fresh.params, fresh.extra, fresh.categories)
    assert stored.params["pairwise"] is True


def test_result_follows_a_gene_subset(adata):
    result = read_result(adata[:, [5, 0, 1]], "result", kind="spatial_de")
    assert result.genes.tolist() == ["gene6", "gene2"]
    np.testing.assert_array_equal(result.columns["z"], [[5, 6], [1, 2]])


def test_writing_to_a_view_leaves_the_parent(adata):
    view = adata[:10]
    with pytest.warns(ad.ImplicitModificationWarning):
        write_result(view, "other", build_result(view.var_names[GENES], **CONTENT), kind="spatial_de", gene_index=GENES)
    assert "other" in view.uns
    assert "other" not in {*adata.uns, *adata.varm}
    assert "other_labels" not in adata.obsm


def test_reading_errors(adata):
    with pytest.raises(KeyError, match=r"key='reslut'.*'result'"):
        read_result(adata, "reslut", kind="spatial_de")
    with pytest.raises(ValueError, match="holds a spatial_de result"):
        read_result(adata, "result", kind="zero_inflation")
    del adata.varm["result"]
    with pytest.raises(KeyError, match="Run the test again"):
        read_result(adata, "result", kind="spatial_de")
    adata.uns["result"]["format_version"] = 4
    with pytest.raises(ValueError, match="newer variode"):
        read_result(adata, "result", kind="spatial_de")


def test_unwritable_keys(adata, tmp_path):
    adata.uns["pca"], adata.varm["PCs"] = {"variance": 1}, np.ones((8, 2))
    check_writable(adata, "result")
    for key in ("pca", "PCs", "L2/3", "a b", "", "..", None):
        with pytest.raises(ValueError, match="key_added"):
            check_writable(adata, key)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    with pytest.raises(ValueError, match="copy=True"):
        check_writable(ad.read_h5ad(tmp_path / "saved.h5ad", backed="r")[:5], "result")


def test_effects_per_section_have_a_limit():
    cells = np.arange(8000)
    obs = pd.DataFrame({"domain": cells % 200, "section": cells // 200}, index=cells.astype(str))
    counts = sp.csr_array((np.ones(8000), (cells, cells)), shape=(8000, 20_000))
    adata = ad.AnnData(counts, obs=obs, obsm={"spatial": np.random.default_rng(0).random((8000, 2))})
    with pytest.raises(ValueError, match="160,000,000 effects per section"):
        vd.tl.spatial_de(adata, "domain", library_key="section")
