"""Time the table and the plots that grow with the data, in CPU seconds. A plot's time includes rendering it as a PNG.

Usage: python benchmarks/plots.py
"""

import io
import time
from functools import partial

import matplotlib.pyplot as plt
import numpy as np

import variode as vd

SIZES = {
    "1,000 spots, 20,000 genes, 30 groups": {"n_cells": 1000, "n_genes": 20_000, "n_domains": 30, "mean_count": 0.3},
    "1,000,000 cells, 40 genes, 10 groups": {
        "n_cells": 1_000_000,
        "n_genes": 40,
        "n_domains": 10,
        "n_markers": 20,
        "mean_count": 0.2,
        "layout": "cells",
    },
}
PLOTS = {"volcano": ["D1"], "markers": ["D1"], "dotplot": [], "heatmap": [], "trend": [], "pvalue_comparison": []}


def render(name, adata):
    figure = np.ravel(getattr(vd.pl, name)(adata, *PLOTS[name], show=False))[0].figure
    figure.savefig(io.BytesIO())
    plt.close(figure)


def main():
    plt.switch_backend("agg")
    calls = {"get.spatial_de_df": vd.get.spatial_de_df} | {f"pl.{name}": partial(render, name) for name in PLOTS}
    for size, settings in SIZES.items():
        adata = vd.datasets.tissue(**settings, n_trend_genes=4)
        vd.tl.spatial_de(adata, "domain", show_progress_bar=False)
        vd.tl.spatial_trend(adata, "distance", show_progress_bar=False)
        print(size)
        for name, call in calls.items():
            start = time.process_time()
            call(adata)
            print(f"  {name:<22}{time.process_time() - start:.2f}")


if __name__ == "__main__":
    main()
