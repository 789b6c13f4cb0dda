"""Power and interval coverage of `tl.spatial_de`.

Usage: python benchmarks/spatial_calibration.py [FILE.h5ad[:SAMPLE] ...]

With files: a domain is drawn blind on each real section, and a tenth of the genes are thinned to half outside it.
Without files: power and coverage on simulated tissue. error_rates.py measures the false markers.
"""

import sys
from pathlib import Path

import anndata as ad
import numpy as np
from scipy.spatial import KDTree

import variode as vd
from _common import load, print_table
from variode._diagnostics.blind import draw_domains

N_GENES = 1000
OPTIONS = {"library_size": "total_counts", "copy": True, "show_progress_bar": False}


def markers_found(adata, rng, *, blurred):
    xy, counts = adata.obsm["spatial"].astype(float), adata.X.toarray()
    regions = draw_domains(xy, "regions", rng)
    inside = regions == np.argsort(np.bincount(regions))[-3]  # the middle one in size
    level = inside[KDTree(xy).query(xy, max(len(xy) // 40, 2))[1]].mean(axis=1) if blurred else inside
    genes = rng.permutation(np.flatnonzero(counts.sum(axis=0) >= 200))[: max(adata.n_vars // 10, 1)]
    counts[:, genes] = rng.binomial(counts[:, genes], (0.5 + 0.5 * level)[:, None])
    spiked = ad.AnnData(counts, obs=adata.obs.assign(domain=inside), var=adata.var[[]], obsm={"spatial": xy})
    rows = vd.tl.spatial_de(spiked, "domain", groups=[True], **OPTIONS).set_index("gene").loc[adata.var_names[genes]]
    return ((rows["pval_adj"] < 0.05) & (rows["log2fc"] > 0)).mean()


def real_section(name):
    adata, rng = load(name), np.random.default_rng(0)
    detected = np.flatnonzero(np.asarray((adata.X > 0).sum(axis=0)).ravel() >= 10)
    adata = adata[:, np.sort(rng.permutation(detected)[:N_GENES])].copy()
    row = {"Section": Path(name).name.replace(".h5ad", "")}
    power = [np.mean([markers_found(adata, rng, blurred=blurred) for _ in range(12)]) for blurred in (False, True)]
    return row | {"Twofold markers found, sharp / blurred": f"{power[0]:.0%} / {power[1]:.0%}"}


def true_markers(**settings):
    adata = vd.datasets.tissue(n_genes=2000, n_markers=2000, **settings)
    table = vd.tl.spatial_de(adata, "domain", **OPTIONS).join(adata.var[["marker_of"]], on="gene")
    return table[table["marker_of"].astype(str) == table["group"].astype(str)]


def power_without_a_field():
    for log2fc in (0.2, 0.3, 0.5, 0.8):
        markers = true_markers(field_strength=0, log2fc=log2fc, mean_count=1)
        shares = {level: (markers[["pval", "pval_nonspatial"]] < level).mean() for level in (0.05, 0.001)}
        yield {"log2fc": log2fc} | {f"p < {level}": "{:.0%} ({:.0%})".format(*found) for level, found in shares.items()}


def coverage():
    cases = {
        "No field": {"field_strength": 0},
        "Weak field, sparse counts": {"field_strength": 0.2, "mean_count": 0.2},
        "Strong field": {"field_strength": 0.6},
        "Long ranges, layers": {"field_strength": 0.3, "field_range": (0.1, 0.3), "domain_shape": "layers"},
        "36 deep regions": {"n_cells": 36, "n_domains": 3, "mean_count": 100},
        "20,000 cells": {"n_cells": 20_000, "layout": "cells", "mean_count": 0.1},
    }
    for name, settings in cases.items():
        markers = true_markers(log2fc=1, **settings)
        yield {"Tissue": name, "Covered": f"{((markers['log2fc'] - 1).abs() < 1.96 * markers['log2fc_se']).mean():.1%}"}


if __name__ == "__main__":
    if sys.argv[1:]:
        print_table("Markers planted in real tissue", map(real_section, sys.argv[1:]))
    else:
        print_table("Markers found with no field (the non-spatial count test in brackets)", power_without_a_field())
        print_table("95% intervals of a twofold change", coverage())
