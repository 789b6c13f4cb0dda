"""Markers of Leiden clusters, as given, corrected, and after count splitting: false ones in noise, true ones in tissue.

Usage: python benchmarks/count_splitting.py [--draws N] [--time FILE.h5ad]. The file's clusters are timed instead.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData

import variode as vd
from _common import best_seconds, load, print_table

NOISE = {"n_markers": 0, "field_strength": 0}
DATA = {
    "Noise": (1500, 300, NOISE),
    "Noise, 40 genes": (1500, 40, NOISE),
    "Noise, 300 spots": (300, 1000, NOISE),
    "A field in each gene": (1500, 300, {"n_markers": 0}),
    "Five domains": (1500, 300, {"n_markers": 75, "field_strength": 0}),
}
test = partial(vd.tl.spatial_de, groupby="leiden", copy=True, show_progress_bar=False)


def add_leiden(adata: AnnData, counts) -> AnnData:
    cells = AnnData(counts.astype("float32"))
    sc.pp.normalize_total(cells)
    sc.pp.log1p(cells)
    sc.pp.pca(cells, n_comps=15)
    sc.pp.neighbors(cells, transformer="sklearn")
    sc.tl.leiden(cells, flavor="igraph", n_iterations=2)
    adata.obs["leiden"] = cells.obs["leiden"].array
    return adata


def split_and_test(adata: AnnData) -> pd.DataFrame:
    train, held_out = vd.tl.split_counts(adata, "leiden", copy=True)
    return test(add_leiden(held_out, train.X), clustered=False)


PROCEDURES = {"`clustered=False`": partial(test, clustered=False), "default": test, "count splitting": split_and_test}


def describe(table: pd.DataFrame) -> dict[str, str]:
    table = table.assign(called=table["pval_adj"] < 0.05)
    null, markers = table[~table["is_marker"]], table[table["is_marker"]]
    false_markers = null.groupby(["draw", "group"], observed=True)["called"].sum()
    found = (markers["called"] & (markers["log2fc"] > 0)).groupby([markers["draw"], markers["gene"]]).any()
    return {
        "Null p < 0.05": f"{(null['pval'] < 0.05).mean():.1%}",
        "Null p < 0.001": f"{(null['pval'] < 0.001).mean():.2%}",
        "False markers per cluster": f"{false_markers.mean():.2f}",
        "True markers found": f"{found.mean():.0%}" if len(found) else "",
        "Recovery": f"{table['recovery'].mean():.2f}" if "recovery" in table else "",
    }


def errors_and_power(n_draws: int):
    for name, (n_cells, n_genes, options) in DATA.items():
        sections = [vd.datasets.tissue(n_cells, n_genes, rng=seed, **options) for seed in range(n_draws)]
        for section in sections:
            section.obs["total_counts"] = np.ravel(section.X.sum(axis=1))
            add_leiden(section, section.X)
        for procedure, call in PROCEDURES.items():
            tables = [
                call(section).join(section.var["role"].eq("marker").rename("is_marker"), on="gene").assign(draw=draw)
                for draw, section in enumerate(sections)
            ]
            yield {"Data": name, "Test": procedure} | describe(pd.concat(tables))


def times(name: str):
    adata = load(name)
    add_leiden(adata, adata.X)
    for procedure in list(PROCEDURES)[:2]:
        yield {"Test": procedure, "Seconds": f"{best_seconds(partial(PROCEDURES[procedure], adata)):.2f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--time")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Some clusters are hardly found")
    if arguments.time:
        print_table("Warm time", times(arguments.time))
    else:
        print_table("Leiden clusters, with markers called at 5% FDR", errors_and_power(arguments.draws))
