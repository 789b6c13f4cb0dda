"""Markers of Leiden clusters with and without count splitting: false ones in pure noise, true ones in tissue.

Usage: python benchmarks/count_splitting.py [--draws N]
"""

import argparse

import pandas as pd
import scanpy as sc
from anndata import AnnData

import variode as vd

PROCEDURES = {
    "same counts": None,
    "`overdispersion=0`": {"overdispersion": 0},
    "default": {},
    '`groupby="first"`': {"groupby": "first"},
}
DATA = {
    "Poisson noise": {"n_markers": 0, "overdispersion": 0},
    "NB noise": {"n_markers": 0, "overdispersion": 0.5},
    "NB, five domains": {"n_markers": 75, "overdispersion": 0.5},
}


def leiden(counts) -> pd.Categorical:
    cells = AnnData(counts.astype("float32"))
    sc.pp.normalize_total(cells)
    sc.pp.log1p(cells)
    sc.pp.pca(cells, n_comps=15)
    sc.pp.neighbors(cells, transformer="sklearn")
    sc.tl.leiden(cells, flavor="igraph", n_iterations=2)
    return cells.obs["leiden"].array


def cluster_and_test(adata: AnnData, split: dict | None, seed: int) -> pd.DataFrame:
    test, clusters = adata, adata.obs["first"].array
    if split is not None:
        train, test = vd.tl.split_counts(adata, rng=seed, copy=True, **split)
        clusters = leiden(train.X)
    test.obs["cluster"] = clusters
    table = vd.tl.spatial_de(test, "cluster", copy=True, show_progress_bar=False)
    return table.assign(draw=seed, is_marker=table["gene"].map(adata.var["role"]) == "marker")


def describe(table: pd.DataFrame) -> list[str]:
    table = table.assign(called=table["pval_adj"] < 0.05)
    null, markers = table[~table["is_marker"]], table[table["is_marker"]]
    false_markers = null.groupby(["draw", "group"], observed=True)["called"].sum()
    found = (markers["called"] & (markers["log2fc"] > 0)).groupby([markers["draw"], markers["gene"]]).any()
    rates = [f"{(null['pval'] < 0.05).mean():.1%}", f"{(null['pval'] < 0.001).mean():.2%}"]
    return [*rates, f"{false_markers.mean():.2f}", f"{found.mean():.0%}" if len(found) else ""]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--draws", type=int, default=8)
    draws = range(parser.parse_args().draws)
    print("| Data | Split | Null p < 0.05 | Null p < 0.001 | False markers per cluster | True markers found |")
    print("|---|---|---|---|---|---|")
    for name, options in DATA.items():
        sections = [vd.datasets.tissue(1500, 300, field_strength=0, rng=seed, **options) for seed in draws]
        for section in sections:
            section.obs["first"] = leiden(section.X)
        for procedure, split in PROCEDURES.items():
            table = pd.concat(cluster_and_test(sections[seed], split, seed) for seed in draws)
            print("| " + " | ".join([name, procedure, *describe(table)]) + " |", flush=True)


if __name__ == "__main__":
    main()
