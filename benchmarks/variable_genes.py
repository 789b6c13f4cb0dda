"""Spatially variable genes beside squidpy's Moran's I: error rates and power on real sections, and time.

Usage: variable_genes.py [FILE.h5ad[:SAMPLE] ...]. Without files, it measures the times.
"""

import sys
from functools import partial

import anndata as ad
import numpy as np
import scanpy as sc
import scipy.sparse as sp
import squidpy as sq

import variode as vd
from _common import best_seconds, load, print_table

N_DRAWS = 6
FAINT_COUNTS = 150


def ours(adata):
    table = vd.tl.spatially_variable_genes(adata, copy=True, show_progress_bar=False)
    return table.set_index("gene").pval[adata.var_names].to_numpy()


def log_normalised(adata):
    scaled = sp.csr_matrix(adata.X.multiply(1e4 / adata.obs["total_counts"].to_numpy()[:, None]), dtype=np.float32)
    return ad.AnnData(scaled.log1p(), obsm={"spatial": adata.obsm["spatial"]})


def moran_of_logged(logged):
    sq.gr.spatial_neighbors_knn(logged, n_neighs=6)
    return sq.gr.spatial_autocorr(logged, copy=True).pval_norm[logged.var_names].to_numpy()


def with_counts(adata, counts, xy):
    totals = np.maximum(adata.obs[["total_counts"]], counts.sum(axis=1).reshape(-1, 1))
    return ad.AnnData(sp.csr_matrix(counts), obs=totals, obsm={"spatial": xy})


def accuracy(names):
    for name in names:
        adata, rng = load(name), np.random.default_rng(0)
        enough = np.flatnonzero(np.ravel(adata.X.sum(axis=0)) >= 200)
        counts = sp.csr_array(adata.X[:, np.sort(rng.permutation(enough)[:500])]).toarray().astype(np.int64)
        xy, depth, totals = adata.obsm["spatial"], adata.obs["total_counts"].to_numpy(float), counts.sum(axis=0)
        means = np.outer(depth, totals / depth.sum())
        faint = rng.binomial(counts, FAINT_COUNTS / totals)
        draws = {
            "shuffled": [with_counts(adata, counts, rng.permutation(xy)) for _ in range(N_DRAWS)],
            "depth": [with_counts(adata, rng.poisson(rng.gamma(5, means / 5)), xy) for _ in range(N_DRAWS)],
            "faint": [with_counts(adata, faint, xy)],
            "faint, shuffled": [with_counts(adata, faint, rng.permutation(xy)) for _ in range(N_DRAWS)],
        }
        for method, test in {"variode": ours, "Moran's I": lambda own: moran_of_logged(log_normalised(own))}.items():
            pvals = {kind: np.concatenate([test(own) for own in drawn]) for kind, drawn in draws.items()}
            rates = {kind: f"{(own < 0.05).mean():.1%}, {(own < 0.001).mean():.2%}" for kind, own in pvals.items()}
            threshold = np.nanquantile(pvals["faint, shuffled"], 0.01)
            yield {
                "Section": name.rpartition("/")[2],
                "Test": method,
                "Positions shuffled": rates["shuffled"],
                "Depth alone": rates["depth"],
                "Faint patterns found": f"{(pvals['faint'] < threshold).mean():.0%}",
            }


def times():
    for n_cells, n_genes in ((4600, 20_000), (1_000_000, 300)):
        adata = vd.datasets.tissue(n_cells, n_genes)
        adata.obs["total_counts"] = np.ravel(adata.X.sum(axis=1)).clip(1)
        calls = {
            "spatially_variable_genes": partial(ours, adata),
            "spatial_de": partial(vd.tl.spatial_de, adata, "domain", copy=True, show_progress_bar=False),
            "Moran's I, with its graph": partial(moran_of_logged, log_normalised(adata)),
        }
        yield {"Size": f"{n_cells:,} × {n_genes:,}"} | {name: f"{best_seconds(c):.2f} s" for name, c in calls.items()}


if __name__ == "__main__":
    sc.settings.verbosity = 0
    if sys.argv[1:]:
        print_table("Null p < 0.05 and p < 0.001; power where 1% of shuffled genes pass", accuracy(sys.argv[1:]))
    else:
        print_table("Warm time", times())
