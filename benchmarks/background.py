"""What unspecific counts do to the test in single cells, where variode does not allow for them.

Usage: background.py FILE.h5ad PROBES N_PROBES LABELS, where obs[PROBES] has each cell's counts in all N_PROBES negative
probes. Those counts are dealt out to the probes at random, and tested as genes.
"""

import sys

import anndata as ad
import numpy as np
import scipy.sparse as sp

import variode as vd
from _common import load, print_table


def probes_as_genes(path, column, n_probes, labels):
    cells, n_probes = load(path), int(n_probes)
    probes = np.random.default_rng(0).multinomial(cells.obs[column].astype(int), np.full(n_probes, 1 / n_probes))
    adata = ad.AnnData(sp.hstack([cells.X, sp.csr_matrix(probes)], format="csr"), obs=cells.obs, obsm=dict(cells.obsm))
    adata.var_names = [*cells.var_names, *(f"NegPrb{probe}" for probe in range(n_probes))]
    adata.obs["log_depth"] = np.log1p(np.ravel(cells.X.sum(axis=1)))
    group = adata.obs[labels].value_counts().index[0]
    for covariates in ((), "log_depth"):
        table = vd.tl.spatial_de(adata, labels, groups=[group], covariates=covariates, copy=True)
        is_probe, is_found = table["gene"].astype(str).str.startswith("NegPrb"), table["pval_adj"] < 0.05
        yield {
            "Covariates": covariates or "none",
            "Probes' mean log2fc": f"{table['log2fc'][is_probe].mean():.2f}",
            "Probes found": is_found[is_probe].sum(),
            "Genes found": is_found[~is_probe].sum(),
        }


if __name__ == "__main__":
    print_table("Negative probes as genes", probes_as_genes(*sys.argv[1:]))
