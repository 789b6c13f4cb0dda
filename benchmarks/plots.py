"""Time every function of `vd.get` and `vd.pl`, on simulated tissue. A plot's time includes rendering it as a PNG.

Usage: python benchmarks/plots.py [--save FOLDER]
"""

import argparse
import io
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import variode as vd

QUIET = {"show_progress_bar": False}
SIZES = {
    "2,000 cells, 200 genes, 5 groups": {"n_cells": 2000, "n_genes": 200},
    "2,000 cells, 20,000 genes, 30 groups": {"n_cells": 2000, "n_genes": 20_000, "n_domains": 30, "mean_count": 0.3},
    "1,000,000 cells, 100 genes, 30 groups": {
        "n_cells": 1_000_000,
        "n_genes": 100,
        "n_domains": 30,
        "n_markers": 30,
        "mean_count": 0.2,
        "layout": "cells",
    },
}
ARGUMENTS = {"volcano": ["D1"], "markers": ["D1"], "gsea": ["D1"], "forest": ["D1"]}
KEYS = {"forest": "pooled", "section_effects_df": "pooled", "trend_curves_df": "smooth"}


def analysed(settings):
    adata = vd.datasets.tissue(**settings, n_trend_genes=4)
    adata.obs["half"] = np.arange(adata.n_obs) % 2  # two interleaved sections, so that both have every domain
    vd.tl.spatial_de(adata, "domain", **QUIET)
    vd.tl.spatial_de(adata, "domain", groups="D1", library_key="half", key_added="pooled", **QUIET)
    vd.tl.spatial_trend(adata, "distance", **QUIET)
    vd.tl.spatial_trend(adata, "distance", shape="smooth", key_added="smooth", **QUIET)
    vd.tl.gsea(adata, vd.datasets.gene_sets(adata), groups="D1", nonspatial=True, **QUIET)
    vd.tl.null_check(adata, n_draws=1, **QUIET)
    vd.tl.variogram(adata, adata.var_names[:6], **QUIET)
    vd.tl.zero_inflation_test(adata, "domain", **QUIET)
    return adata


def seconds(adata, module, name, folder):
    options = {"key": KEYS[name]} if name in KEYS else {}
    start = time.perf_counter()
    if module is vd.get:
        getattr(module, name)(adata, **options)
    else:
        arguments = (ARGUMENTS | {"count_fit": [adata.var_names[0]]}).get(name, [])
        figure = np.ravel(getattr(module, name)(adata, *arguments, show=False, **options))[0].figure
        figure.savefig(io.BytesIO() if folder is None else folder / f"{adata.n_obs}-{adata.n_vars}-{name}.png")
        plt.close(figure)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, help="an existing folder in which to keep the pictures")
    folder = parser.parse_args().save
    plt.switch_backend("agg")
    functions = {
        f"{prefix}.{name}": (module, name)
        for prefix, module in (("get", vd.get), ("pl", vd.pl))
        for name in module.__all__
    }
    times = {label: [] for label in functions}
    for number, settings in enumerate(SIZES.values()):
        adata = analysed(settings)
        for label, (module, name) in functions.items():
            if number == 0:
                seconds(adata, module, name, None)  # imports and fonts
            times[label].append(f"{seconds(adata, module, name, folder):.2f}")
    print("| Seconds | " + " | ".join(SIZES) + " |\n|---|" + "---:|" * len(SIZES))
    for label, row in times.items():
        print(f"| `{label}` | " + " | ".join(row) + " |")


if __name__ == "__main__":
    main()
