"""Results in every released format open in every release. `frozen/make.py` wrote the files."""

import gzip
import io
import json
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import variode as vd
from variode._results.store import read_result

FORMAT_1 = Path(__file__).parent / "frozen" / "format1.h5ad"

OF_FORMAT_3 = {"summary", "explain", "methods_text", "power_df"}

# The getter, its arguments, the number of rows, and values of the first row.
TABLES = [
    (
        "spatial_de_df",
        {},
        24,
        {
            "gene": "gene01",
            "group": "D1",
            "reference": "rest",
            "log2fc": 1.37293,
            "z": 5.69761,
            "pval_adj": 1.458e-07,
            "status": "ok",
            "design": "sections",
        },
    ),
    (
        "spatial_de_df",
        {"group": "L2/3"},
        12,
        {"gene": "gene10", "group": "L2/3", "log2fc_se": 0.419844, "range": 156.466},
    ),
    (
        "spatial_de_df",
        {"key": "conditions"},
        48,
        {
            "gene": "gene01",
            "group": "control",
            "within": "D1",
            "log2fc": 0.908015,
            "z": 1.70573,
            "design": "unpaired",
            "n_replicates": 4,
        },
    ),
    (
        "spatial_de_df",
        {"key": "spatial_trend"},
        12,
        {"gene": "gene09", "group": "distance", "condition": "disease", "log2fc": 1.07309, "z": 0.917688},
    ),
    (
        "section_effects_df",
        {},
        96,
        {"gene": "gene01", "group": "D1", "section": "S1", "log2fc": 1.69269, "pval": 0.00637475},
    ),
    (
        "zero_inflation_df",
        {},
        36,
        {
            "gene": "gene01",
            "group": "all cells",
            "best_model": "nb",
            "loglik_nb": -374.626,
            "aic_zinb": 761.253,
            "rate_nb": 0.000980354,
            "status": "ok",
        },
    ),
    (
        "zero_inflation_summary",
        {},
        5,
        {"scope": "tissue", "n_cells": 160, "recommended_model": "nb", "zero_fraction": 0.257812},
    ),
    ("zero_inflation_ratios", {}, 36, {"scope": "group", "measure": "best_poisson", "before": 3, "after": 4}),
    (
        "gsea_df",
        {},
        4,
        {"group": "D1", "term": "first", "es": 0.720331, "pval": 0.0974315, "leading_edge": "gene01;gene03"},
    ),
    ("null_check_df", {}, 4, {"test": "spatial", "shape": "all", "n_tests": 60, "p_below_0.05": 0.0833333}),
    ("null_check_df", {"table": "quantiles"}, 118, {"test": "spatial", "expected": 0.0163934, "observed": 0.00314416}),
    ("variogram_df", {}, 3, {"gene": "gene01", "n_pairs": 336, "semivariance": 0.949881}),
    ("variogram_df", {"table": "fits"}, 3, {"covariance": "exponential", "nugget": 0.821328, "sill": 0.0}),
]


@pytest.mark.parametrize(("getter", "arguments", "n_rows", "first"), TABLES)
def test_format_1_is_read(getter, arguments, n_rows, first):
    table = getattr(vd.get, getter)(ad.read_h5ad(FORMAT_1), **arguments)
    assert len(table) == n_rows
    assert table.iloc[0][list(first)].to_dict() == {
        name: pytest.approx(value, rel=1e-5) if isinstance(value, float) else value for name, value in first.items()
    }


@pytest.mark.parametrize("key", ["spatial_de", "spatial_de_sections", "conditions", "spatial_trend", "zero_inflation"])
def test_every_number_of_format_1_keeps_its_place(key):
    adata = ad.read_h5ad(FORMAT_1)
    entry = adata.uns[key]
    result = read_result(adata[:, ::-1], key, kind=entry["kind"])
    assert [*result.columns, "requested"] == list(entry["columns"])
    np.testing.assert_array_equal(np.stack(list(result.columns.values()), axis=-1), adata.varm[key][::-1, :, :-1])
    assert result.runs[entry["runs"].columns].astype(str).to_dict("list") == entry["runs"].astype(str).to_dict("list")


def test_format_1_follows_swapped_names():
    adata = ad.read_h5ad(FORMAT_1)
    before = vd.get.spatial_de_df(adata, "D1")
    renamed = adata.copy()
    renamed.rename_categories("domain", ["L2/3", "D1"])
    np.testing.assert_array_equal(vd.get.spatial_de_df(renamed, "L2/3")["z"], before["z"])
    np.testing.assert_array_equal(vd.get.spatial_de_df(adata, "D1")["z"], before["z"])


def test_format_3_keeps_the_record_of_each_call():
    adata = ad.read_h5ad(FORMAT_1.with_name("format3.h5ad"))
    assert f"- {adata.uns['spatial_de']['notes'][0]}" in vd.get.summary(adata)
    assert f"NumPy {adata.uns['gsea']['versions']['NumPy']}" in vd.get.methods_text(adata)
    assert vd.get.power_df(adata, key="conditions")["power"].between(0, 1).all()


def test_every_getter_of_format_1_is_covered():
    later = {"trend_curves_df", "spatially_variable_genes_df", *OF_FORMAT_3}
    assert {getter for getter, *_ in TABLES} == set(vd.get.__all__) - later


@pytest.mark.parametrize("number", [2, 3])
def test_later_formats_are_read_whole(number):
    adata = ad.read_h5ad(FORMAT_1.with_name(f"format{number}.h5ad"))
    tables = json.loads(gzip.decompress(FORMAT_1.with_name(f"format{number}.json.gz").read_bytes()))
    assert {getter for getter, *_ in tables} == set(vd.get.__all__) - OF_FORMAT_3
    for getter, arguments, text in tables:
        then = pd.read_csv(io.StringIO(text))
        now = pd.read_csv(io.StringIO(getattr(vd.get, getter)(adata, **arguments).to_csv(index=False)))
        if getter == "spatial_de_df":  # the order of the genes is not stored, and changed in 0.3
            now, then = (table.sort_values("gene", kind="stable", ignore_index=True) for table in (now, then))
        pd.testing.assert_frame_equal(now[then.columns], then, obj=f"{getter}({arguments})")


@pytest.mark.parametrize("number", [1, 2])
def test_earlier_formats_are_put_in_words(number):
    adata = ad.read_h5ad(FORMAT_1.with_name(f"format{number}.h5ad"))
    kinds = {"spatial_de": "group vs rest", "conditions": "group vs reference", "spatial_trend": "linear trend"}
    if number == 1:
        kinds["conditions"] = "group vs rest"
    else:
        kinds |= {"spatial_trend": "smooth trend", "joint": "joint", "types": "group vs rest"}
    for key, kind in kinds.items():
        first = vd.get.spatial_de_df(adata, key=key).iloc[0]
        assert first["test"] == kind
        assert first["verdict"] in vd.get.explain(adata, first["gene"], key=key)
    assert "kept no notes" in vd.get.summary(adata)
    assert f"variode 0.{number} to" in vd.get.methods_text(adata)
    assert vd.get.power_df(adata, key="conditions")["power"].between(0, 1).all()
