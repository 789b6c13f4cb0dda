"""A spread of designs whose tables are pinned. Run this file to pin them anew, when a change of method is meant."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import variode as vd

PINNED = Path(__file__).with_name("tables.csv.gz")
SECTIONS = {"library_key": "sample"}
PATIENTS = SECTIONS | {"replicate_key": "patient"}
ONE = {"mask_obs": "first"}
DESIGNS = {
    "one section": ("domain", ONE),
    "reference": ("domain", ONE | {"reference": "D1", "covariance": "matern32"}),
    "pairwise": ("domain", ONE | {"pairwise": True}),
    "scattered": ("cell_type", ONE),
    "covariates": ("domain", ONE | {"covariates": ["cell_type", "distance"]}),
    "strata": ("domain", ONE | {"within": "cell_type", "cell_type_key": "cell_type", "groups": "D1"}),
    "sections": ("domain", SECTIONS),
    "replicates": ("domain", PATIENTS),
    "conditions": ("condition", PATIENTS | {"reference": "control", "covariates": "distance"}),
    "interaction": ("domain", PATIENTS | {"condition_key": "condition", "groups": "D1"}),
    "joint": ("domain", ONE | {"joint": True}),
    "design": ("condition", PATIENTS | {"design": "~ condition"}),
    "clustered": ("cell_type", ONE | {"clustered": True}),
    "values": ("domain", ONE | {"values": "scores"}),
    "proportions": ("domain", ONE | {"proportions": "shares", "groups": "D1"}),
    "curve": (None, ONE | {"shape": "smooth"}),
    "trend": (None, ONE),
    "adjusted trend": (None, PATIENTS | {"covariates": "cell_type"}),
}
WITH_LMM = ["one section", "reference", "scattered", "covariates", "sections", "replicates", "conditions", "trend"]
CASES = [(design, "rate") for design in DESIGNS] + [(design, "lmm") for design in WITH_LMM]


@cache
def study():
    """Sections with several cells in each tile, and with markers strong enough to move the default depth."""
    shape = {"n_patients": 2, "n_domains": 3, "n_cell_types": 2, "layout": "cells"}
    adata = vd.datasets.study(700, 40, n_markers=6, log2fc=3, n_trend_genes=1, mean_count=2, **shape)
    del adata.obs["total_counts"]
    logs = np.log1p(adata.X[:, :4].toarray())
    adata.obsm["scores"] = pd.DataFrame(logs - logs[:, ::-1] / 2, adata.obs_names, list("abcd"))
    adata.obsm["shares"] = pd.get_dummies(adata.obs["cell_type"]).rename(columns=str) * 0.8 + 0.1
    adata.obs["first"] = adata.obs["sample"] == adata.obs["sample"].iloc[0]
    return adata


def numbers(design, method):
    groupby, options = DESIGNS[design]
    options = options | {"method": method, "copy": True}
    if groupby is None:
        table = vd.tl.spatial_trend(study(), "distance", **options)
    else:
        table = vd.tl.spatial_de(study(), groupby, **options)
    table = table.drop(columns=table.filter(regex="^along_|^detectable_|_over_range$").columns)  # they follow the rest
    keys = list(table.columns.intersection(["group", "reference", "within", "cell_type", "gene"]))
    return table.sort_values(keys).select_dtypes(np.number).reset_index(drop=True)


if __name__ == "__main__":
    tables = pd.concat({case: numbers(*case) for case in CASES}, names=["case", "method", "row"])
    tables.to_csv(PINNED, float_format="%.7g", compression={"method": "gzip", "mtime": 0})
