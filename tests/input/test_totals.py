"""Totals that other tools recorded, features that are not genes, and normalisations that can be undone."""

import logging

import anndata as ad
import numpy as np
import pytest
import scanpy as sc

import variode as vd
from variode._input.columns.labels import read_labels

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.lognormal(0, 0.4, (300, 1)) * RNG.lognormal(0.5, 1, 60))
TOTALS = COUNTS.sum(axis=1)


def table(values=COUNTS, **obs):
    adata = ad.AnnData(np.array(values, dtype=np.float32))
    adata.obs = adata.obs.assign(**obs)
    return adata


def counts_of(expression):
    return expression.map_panels(lambda block, genes: block.toarray(), description="")


@pytest.mark.parametrize("name", ["total_counts", "nCount_Spatial", "transcript_counts", "n_counts"])
def test_a_total_over_more_genes_is_the_depth(read, name):
    np.testing.assert_array_equal(read(table(COUNTS[:, :20], **{name: TOTALS})).depth, TOTALS)


@pytest.mark.parametrize("logged", [False, True])
def test_totals_taken_after_normalising(read, logged, caplog):
    adata = table(COUNTS[:, :8] // 4 + 1 if logged else COUNTS)
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata, target_sum=1e12 if logged else 1e6)
    if logged:
        sc.pp.log1p(adata)
    sc.pp.calculate_qc_metrics(adata, percent_top=None, inplace=True)
    with caplog.at_level(logging.INFO, "variode"):
        np.testing.assert_array_equal(read(adata, layer="counts").depth, adata.layers["counts"].sum(axis=1))
    assert "after normalising" in caplog.text
    assert "library_size=" in caplog.text


@pytest.mark.parametrize("evidence", ["var", "var, fewer cells", "layer", "small loss"])
def test_totals_taken_before_correcting(read, evidence):
    adata = table(total_counts=TOTALS)
    if evidence.startswith("var"):
        sc.pp.calculate_qc_metrics(adata, percent_top=None, inplace=True)
    elif evidence == "layer":
        adata.layers["uncorrected"] = adata.X
    adata.X = np.random.default_rng(1).binomial(COUNTS, 0.95 if evidence == "small loss" else 0.4)
    adata = adata[:250] if "fewer" in evidence else adata
    np.testing.assert_array_equal(read(adata).depth, adata.X.sum(axis=1))


@pytest.mark.parametrize("n_cells", [300, 100])
def test_dropping_genes_and_cells_is_no_correction(read, n_cells):
    adata = table()
    sc.pp.calculate_qc_metrics(adata, percent_top=None, inplace=True)
    np.testing.assert_array_equal(read(adata[:n_cells, :30]).depth, TOTALS[:n_cells])


@pytest.mark.parametrize("total", [None, "with them", "without them"])
@pytest.mark.parametrize("known_by", ["type", "name"])
def test_other_features_stay_out_of_the_depth(read, total, known_by):
    adata = table(np.hstack([COUNTS, COUNTS[::-1, :2] * 50]))
    if known_by == "type":
        adata.var["feature_types"] = ["Gene Expression"] * 60 + ["Antibody Capture", "Negative Control Probe"]
    else:
        adata.var_names = [*adata.var_names[:60], "NegPrb3", "Blank-12"]
    if total:
        adata.obs["total_counts"] = adata.X.sum(axis=1) if total == "with them" else TOTALS
    expression = read(adata)
    np.testing.assert_array_equal(expression.depth, TOTALS)
    assert expression.depth_genes.tolist() == [True] * 60 + [False] * 2


def test_biotypes_and_a_panel_of_antibodies_are_ordinary(read):
    for types in (["protein_coding", "lncRNA"], ["Antibody Capture"] * 2):
        adata = table()
        adata.var["feature_types"] = types * 30
        np.testing.assert_array_equal(read(adata).depth, TOTALS)


def test_genes_that_a_section_lacks_stay_out_of_the_depth(read):
    adata = table(sample=np.arange(300) % 3)
    adata.X[::3, 40:] = 0
    adata.obs["total_counts"] = adata.X.sum(axis=1)
    expression = read(adata, sections=read_labels(adata, "sample", argument="library_key"))
    np.testing.assert_array_equal(expression.depth, COUNTS[:, :40].sum(axis=1))


@pytest.mark.parametrize("transform", [np.log1p, lambda values: values], ids=["logged", "not logged"])
@pytest.mark.parametrize("divisor", ["total", "area", "whole area", "unrecorded"])
def test_any_divisor_gives_the_counts_and_their_depth(read, transform, divisor):
    area = np.random.default_rng(1).uniform(2000, 9000, 300)
    by = {"total": TOTALS, "whole area": area.round()}.get(divisor, area)
    expression = read(table(transform(COUNTS / by[:, None] * 100), **({} if divisor == "unrecorded" else {"Area": by})))
    np.testing.assert_array_equal(counts_of(expression), COUNTS)
    np.testing.assert_array_equal(expression.depth, TOTALS)


@pytest.mark.parametrize("record", ["another name", "controls listed", "controls unlisted"])
def test_sparse_counts_are_recovered_with_what_totals_there_are(read, record):
    counts = np.random.default_rng(1).binomial(COUNTS, 0.03)
    counts[:, 0] += 1
    counts[:5] = 2 * np.eye(60)[3]
    totals = counts.sum(axis=1)
    controls = (np.arange(300) % 9 == 8) & (totals > 1)
    obs = {
        "another name": {"molecules": totals},
        "controls listed": {"total_counts": totals + 3 * controls, "control_probe_counts": 3 * controls},
        "controls unlisted": {"total_counts": totals + controls},
    }
    expression = read(table(np.log1p(counts / totals[:, None] * 100), **obs[record]))
    np.testing.assert_array_equal(counts_of(expression), counts)
    np.testing.assert_array_equal(expression.depth, totals)


@pytest.mark.parametrize("record", [True, None, {}, {"base": None}, {"base": np.array([])}, {"base": np.array([2])}])
def test_odd_records_of_the_logarithm(read, record):
    adata = table(np.log1p(COUNTS / TOTALS[:, None] * 1e4))
    adata.uns["log1p"] = record
    np.testing.assert_array_equal(counts_of(read(adata)), COUNTS)


@pytest.mark.parametrize("digits", [2, 9])
def test_expected_counts_get_a_cure_that_works(adata, digits):
    adata.X = adata.X.astype(np.float64)
    adata.X.data = (adata.X.data * np.random.default_rng(0).uniform(0.5, 1, adata.X.nnz)).round(digits)
    with pytest.raises(ValueError, match=r"adata.layers\['rounded'\] = np.rint\(adata.X\)"):
        vd.tl.spatial_de(adata, "domain")
    adata.layers["rounded"] = np.rint(adata.X)
    assert vd.tl.spatial_de(adata, "domain", layer="rounded", copy=True)["pval"].notna().all()
    with pytest.raises(ValueError, match="pass layer='rounded'"):
        vd.tl.spatial_de(adata, "domain", method="lmm")


def test_lmm_normalises_expected_counts(adata):
    expected = vd.tl.spatial_de(adata, "domain", method="lmm", copy=True).set_index(["group", "gene"])["z"]
    adata.X = adata.X.multiply(np.random.default_rng(0).uniform(0.98, 1, adata.shape)).tocsr()
    found = vd.tl.spatial_de(adata, "domain", method="lmm", copy=True).set_index(["group", "gene"])["z"]
    assert (found - expected).abs().median() < 0.02


def test_logarithms_are_told_from_small_values_that_are_not(read):
    smoothed = COUNTS + np.random.default_rng(1).random(COUNTS.shape)
    assert not read(table(np.log1p(smoothed / TOTALS[:, None] * 1e4)), need_counts=False).is_counts
    with pytest.raises(ValueError, match="counts or their logarithms"):
        read(table(smoothed / smoothed.max() * 18), need_counts=False)
