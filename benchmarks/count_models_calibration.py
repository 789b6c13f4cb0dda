"""Error rates and power of the test for clustered zeros.

Usage: python benchmarks/count_models_calibration.py [SECTION.h5ad ...]

The first table is simulated. The second takes each real section as it is, and with its coordinates shuffled, which
keeps every misfit of the count model and leaves no spatial pattern.
"""

import argparse
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

import variode as vd

LEVELS = (0.05, 1e-3, 1e-4)
N_SHUFFLES = 10
SCENARIOS = {
    "NB": {},
    "NB, smooth depth": {"smooth": True},
    "30% dropout, smooth depth": {"smooth": True, "dropout": lambda depth: 0.3},
    "More dropout in shallow cells, smooth depth": {"smooth": True, "dropout": lambda depth: 1 / (1 + 3 * depth)},
    "Twofold stripes, smooth depth": {"smooth": True, "fold": 2},
    "Fourfold stripes, smooth depth": {"smooth": True, "fold": 4},
}


def simulate(n_cells, n_genes, rng, *, smooth=False, dropout=lambda depth: 0, fold=1):
    xy = rng.random((n_cells, 2))
    surface = 2 * np.sin(5 * xy[:, 0]) * np.cos(3 * xy[:, 1]) if smooth else rng.normal(size=n_cells)
    depth = np.exp(0.6 * surface + rng.normal(0, 0.3, n_cells))[:, None]
    pattern = np.where(np.sin(12 * xy @ [0.6, 0.8]) > 0, fold**0.5, fold**-0.5)[:, None]
    mean = depth * pattern * np.geomspace(0.05, 5, n_genes) * rng.gamma(2, 0.5, (n_cells, n_genes))
    counts = rng.poisson(mean) * (rng.random(mean.shape) >= dropout(depth))
    return ad.AnnData(counts, obs=pd.DataFrame(depth, columns=["total_counts"]).rename(index=str), obsm={"spatial": xy})


def spatial_test(adata):
    depth = "total_counts" if "total_counts" in adata.obs else None
    sections = next((key for key in ("sample", "slide") if key in adata.obs), None)
    return vd.tl.zero_inflation_test(
        adata, library_size=depth, library_key=sections, copy=True, show_progress_bar=False
    )


def rates(pvalues):
    return " | ".join(f"{(pvalues.dropna() < level).mean():.{digits}%}" for digits, level in enumerate(LEVELS, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", type=Path)
    paths, rng = parser.parse_args().sections, np.random.default_rng(0)
    levels = " | ".join(f"p < {level:g}" for level in LEVELS)

    print(f"| Zeros | Cells | Genes | {levels} |\n|---|--:|--:|--:|--:|--:|")
    for name, scenario in SCENARIOS.items():
        for n_cells in (250, 3000):
            p = pd.concat([spatial_test(simulate(n_cells, 5000, rng, **scenario))["pval_spatial"] for _ in range(4)])
            print(f"| {name} | {n_cells:,} | {p.count():,} | {rates(p)} |", flush=True)

    if paths:
        print(f"\n| Section | Genes tested | Significant | Shuffled: {levels} |\n|---|--:|--:|--:|--:|--:|")
    for path in paths:
        adata = ad.read_h5ad(path)
        real, shuffled = spatial_test(adata)["pval_adj_spatial"], []
        for _ in range(N_SHUFFLES):
            adata.obsm["spatial"] = rng.permutation(adata.obsm["spatial"])
            shuffled.append(spatial_test(adata)["pval_spatial"])
        print(
            f"| `{path.stem}` | {real.count():,} | {(real < 0.05).sum():,} | {rates(pd.concat(shuffled))} |", flush=True
        )


if __name__ == "__main__":
    main()
