"""Awkward labels and genes, through the public test."""

import logging
import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import variode as vd


def scores(adata, key="domain", **options):
    table = vd.tl.spatial_de(adata, key, copy=True, **options)
    return table.set_index([table["group"].astype(str), "gene"])["z"].sort_index()


def test_a_number_and_its_text_are_one_reference(adata):
    adata.obs["number"] = adata.obs["domain"].cat.codes
    adata.obs["text"] = adata.obs["number"].astype(str)
    pd.testing.assert_series_equal(scores(adata, "number", reference="1"), scores(adata, "text", reference=1))
    with pytest.raises(ValueError, match="'0', '1', '2'"):
        scores(adata, "number", reference=7)


def test_cells_without_a_label_take_no_part(adata, caplog):
    known = np.arange(adata.n_obs) % 10 > 0
    adata.obs["domain"] = adata.obs["domain"].where(known)
    with caplog.at_level(logging.INFO, "variode"):
        pd.testing.assert_series_equal(scores(adata), scores(adata[known].copy()), atol=1e-4)
    assert "30 cells are left out" in caplog.text


def test_a_domain_of_one_cell_and_an_unused_category(adata):
    adata.obs["domain"] = adata.obs["domain"].cat.add_categories(["speck", "unused"])
    adata.obs.loc[adata.obs_names[0], "domain"] = "speck"
    with pytest.warns(UserWarning, match="speck") as caught:
        tested = scores(adata).notna().groupby("group").all()
    assert len(caught) == 1
    assert tested.to_dict() == {"D1": True, "D2": True, "D3": True, "speck": False}
    adata.obs["domain"] = adata.obs["domain"] == "speck"
    with pytest.raises(ValueError, match="Too few cells"):
        scores(adata)


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_labels_survive_saving(adata, tmp_path, kind):
    names = ["L2/3", "01 stroma", "épithélium"]
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(names)
    vd.tl.spatial_de(adata, "domain")
    getattr(adata, f"write_{kind}")(path := tmp_path / f"saved.{kind}")
    assert vd.get.spatial_de_df(getattr(ad, f"read_{kind}")(path))["group"].unique().tolist() == names


def test_the_rest_includes_groups_that_were_not_asked_for(adata):
    pd.testing.assert_series_equal(scores(adata, groups=["D1", "D2"]), scores(adata).drop("D3"), atol=1e-4)


def test_genes_that_are_empty_or_absent_from_a_domain(adata):
    adata.X = adata.X.toarray()
    adata.X[:, :2], adata.X[5, 1] = 0, 1
    adata.X[:, 2] = np.random.default_rng(0).poisson(5, adata.n_obs) * (adata.obs["domain"] != "D1")
    table = vd.tl.spatial_de(adata, "domain", groups="D1", copy=True).set_index("gene").loc[adata.var_names]
    empty, single, absent = (table.iloc[gene] for gene in range(3))
    assert np.isnan(empty["pval_adj"])
    assert empty["status"] != "ok"
    assert single["status"] != "ok" or single["pval"] > 0.01
    assert -15 < absent["log2fc"] < -5
    assert absent["pval_adj"] < 0.05
    without = vd.tl.spatial_de(adata[:, 1:], "domain", groups="D1", copy=True).set_index("gene")
    np.testing.assert_allclose(table.loc[without.index, "pval_adj"], without["pval_adj"], rtol=1e-2)
    fits = vd.tl.zero_inflation_test(adata, copy=True).set_index("gene").loc[adata.var_names]
    assert (fits["status"] == "ok").tolist() == [False] + [True] * (adata.n_vars - 1)


def test_a_cell_with_depth_but_no_counts_here_stays(adata):
    adata.X = adata.X.toarray()
    adata.X[:2], adata.obs["total_counts"] = 0, np.r_[0, adata.obs["total_counts"].iloc[1:]]
    vd.tl.spatial_de(adata, "domain")
    assert np.flatnonzero(adata.obsm["spatial_de_depth"] == 0).tolist() == [0]


def test_a_script_needs_no_main_guard(adata, tmp_path):
    script = tmp_path / "script.py"
    call = "vd.tl.spatial_de(vd.datasets.tissue(300, 60, n_domains=3), 'domain', n_jobs=2, copy=True)"
    script.write_text(f"import variode as vd\nprint({call}['z'].abs().sum())")
    printed = subprocess.run([sys.executable, script], capture_output=True, check=True, timeout=300).stdout
    assert float(printed) == pytest.approx(scores(adata).abs().sum(), rel=1e-4)
