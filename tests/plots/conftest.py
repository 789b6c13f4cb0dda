import matplotlib.pyplot as plt
import pytest

import variode as vd


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="package")
def analysed():
    """One section with every kind of result; one domain and one gene have names that look like markup."""
    adata = vd.datasets.tissue(600, 120, n_domains=3, n_trend_genes=2, n_dropout_genes=2)
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories({"D2": "_L2/3 $^$"})
    adata.var_names = adata.var_names.str.replace("gene002", "$a_$")
    adata.uns["domain_colors"] = ["#ff0000", "#00ff00", "#0000ff"]
    vd.tl.spatial_de(adata, "domain")
    vd.tl.spatial_trend(adata, "distance")
    vd.tl.gsea(adata, vd.datasets.gene_sets(adata, n_random=4, size=15), nonspatial=True)
    vd.tl.null_check(adata, n_draws=2)
    vd.tl.spatially_variable_genes(adata)
    vd.tl.variogram(adata, ["gene001", "$a_$"])
    vd.tl.zero_inflation_test(adata, "domain")
    return adata


@pytest.fixture
def adata(analysed):
    return analysed.copy()


@pytest.fixture(scope="package")
def study():
    adata = vd.datasets.study(150, 40, n_patients=2, n_domains=2, n_trend_genes=1)
    sections = {"library_key": "sample"}
    vd.tl.spatial_de(adata, "domain", replicate_key="patient", **sections)
    vd.tl.spatial_de(adata, "domain", within="sample", key_added="by_section", **sections)
    vd.tl.spatial_de(adata, "domain", condition_key="condition", key_added="interaction", **sections)
    vd.tl.spatial_trend(adata, "distance", condition_key="condition", **sections)
    vd.tl.zero_inflation_test(adata, "sample", **sections)
    return adata
