import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import variode as vd


def painted(data, group="D1", **options):
    return np.sort(vd.pl.markers(data, group, genes="gene001", show=False, **options)[1].collections[1].get_array())


def test_log_normalised_values_show_the_counts(adata):
    expected = painted(adata)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    np.testing.assert_allclose(painted(adata), expected, rtol=1e-5)


def test_integer_labels_pairs_and_three_coordinates(adata):
    expected = painted(adata)
    adata.obs["number"] = adata.obs["domain"].cat.codes
    adata.obsm["spatial"] = pd.DataFrame(np.c_[adata.obsm["spatial"], np.zeros(adata.n_obs)], adata.obs_names)
    vd.tl.spatial_de(adata, "number", pairwise=True)
    np.testing.assert_allclose(painted(adata, 0, where={"reference": 2}), expected)
    labels = [label.get_text() for label in vd.pl.dotplot(adata, show=False).get_yticklabels()]
    assert labels == ["0 vs 1", "0 vs 2", "1 vs 2"]


def test_a_lazy_store(adata, tmp_path):
    pytest.importorskip("xarray")
    adata.write_zarr(tmp_path / "saved.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "saved.zarr")
    np.testing.assert_allclose(painted(lazy), painted(adata))
    assert vd.pl.markers(lazy, "D1", show=False)[0].get_legend().legend_handles[0].get_color() == "#ff0000"
    pd.testing.assert_frame_equal(vd.get.gsea_df(lazy), vd.get.gsea_df(adata))
    sets = vd.datasets.gene_sets(adata, n_random=2)
    pd.testing.assert_frame_equal(*(vd.tl.gsea(data, sets, groups="D1", copy=True) for data in (lazy, adata)))


def test_a_spatialdata(adata):
    spatialdata = pytest.importorskip("spatialdata")
    sdata = spatialdata.SpatialData(tables={"cells": spatialdata.models.TableModel.parse(adata.copy())})
    np.testing.assert_allclose(painted(sdata, table_key="cells"), painted(adata))
    vd.tl.gsea(sdata, vd.datasets.gene_sets(adata, n_random=2), groups="D1", table_key="cells")
    assert vd.pl.gsea(sdata, table_key="cells", show=False).get_yticklabels()[0].get_text() == "D1 programme"


def test_untested_genes_and_groups(adata):
    adata.X = adata.X.multiply(adata.var_names != "gene120").tocsr()
    adata.obs["domain"] = ["alone", *adata.obs["domain"].iloc[1:]]
    with pytest.warns(UserWarning, match="alone"):
        vd.tl.spatial_de(adata, "domain")
    assert vd.pl.markers(adata, "D1", genes="gene120", show=False)[1].get_title() == "gene120\nno counts"
    assert vd.pl.explain(adata, "gene120", "D1", show=False)[-1].get_title() == "gene120\nno counts"
    assert not vd.pl.volcano(adata, "D1", genes="gene120", show=False).texts
    assert "alone" in [label.get_text() for label in vd.pl.dotplot(adata, show=False).get_yticklabels()]
    with pytest.raises(ValueError, match="too few cells"):
        vd.pl.volcano(adata, "alone")
