"""False markers of Leiden clusters in pure noise, with and without count splitting.

Usage: python benchmarks/count_splitting.py [--draws N]
"""

import argparse
import logging
import warnings

import pandas as pd
import scanpy as sc
from anndata import AnnData

import variode as vd

NOISE = {"Poisson": 0.0, "NB, overdispersion 0.5": 0.5}
PROCEDURES = {"same counts": None, "binomial split": {"overdispersion": 0}, "default split": {}}


def leiden(counts) -> pd.Categorical:
    cells = AnnData(counts.astype("float32"))
    sc.pp.normalize_total(cells)
    sc.pp.log1p(cells)
    sc.pp.pca(cells, n_comps=15)
    sc.pp.neighbors(cells, transformer="sklearn")
    sc.tl.leiden(cells, flavor="igraph", n_iterations=2)
    return cells.obs["leiden"].array


def cluster_and_test(adata: AnnData, split: dict | None, seed: int) -> pd.DataFrame:
    train, test = (adata, adata) if split is None else vd.tl.split_counts(adata, rng=seed, copy=True, **split)
    test.obs["cluster"] = leiden(train.X)
    return vd.tl.spatial_de(test, "cluster", copy=True, show_progress_bar=False).assign(draw=seed)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--draws", type=int, default=10)
    draws = range(parser.parse_args().draws)
    logging.getLogger("variode").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", UserWarning)
    print("| Noise | Procedure | p < 0.05 | p < 0.001 | Markers per cluster at 5% FDR | Clusters with any |")
    print("|---|---|---|---|---|---|")
    for noise, overdispersion in NOISE.items():
        options = {"n_markers": 0, "field_strength": 0, "overdispersion": overdispersion}
        sections = [vd.datasets.tissue(1500, 300, rng=seed, **options) for seed in draws]
        for procedure, split in PROCEDURES.items():
            table = pd.concat(cluster_and_test(sections[seed], split, seed) for seed in draws)
            markers = (table["pval_adj"] < 0.05).groupby([table["draw"], table["group"]], observed=True).sum()
            print(
                f"| {noise} | {procedure} | {(table['pval'] < 0.05).mean():.1%} | {(table['pval'] < 0.001).mean():.2%} "
                f"| {markers.mean():.2f} | {(markers > 0).mean():.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
