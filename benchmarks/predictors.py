"""Time of `vd.pp`'s predictors, on one section with a round region and ten cell types.

Usage: python benchmarks/predictors.py [N_CELLS ...]
"""

import sys
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd

import variode as vd
from _common import print_table, seconds


def timed_section(n_cells):
    rng = np.random.default_rng(0)
    xy = rng.random((n_cells, 2))
    obs = {
        "region": pd.Categorical(np.where(np.linalg.norm(xy - 0.5, axis=1) < 0.3, "tumour", "stroma")),
        "cell_type": pd.Categorical(rng.integers(10, size=n_cells)),
    }
    adata, row = ad.AnnData(obs=pd.DataFrame(obs).rename(index=str), obsm={"spatial": xy}), {"Cells": f"{n_cells:,}"}
    calls = {vd.pp.distance_to_border: ("region", "tumour"), vd.pp.neighbourhood_composition: ("cell_type",)}
    for function, arguments in calls.items():
        row[f"{function.__name__} (s)"] = f"{seconds(partial(function, adata, *arguments)):.2f}"
    return row


if __name__ == "__main__":
    print_table("Predictors", [timed_section(int(size)) for size in sys.argv[1:] or (5000, 1_000_000)])
