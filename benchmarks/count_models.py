"""Time `tl.zero_inflation_test` beside statsmodels' four count models, on simulated tissue.

Usage: python benchmarks/count_models.py [--quick]

A fit is all four models for one gene in one group or baseline. statsmodels is timed on a few genes of the whole
tissue, without any spatial test, and the speed-up compares the time per gene; groups have no such figure.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

import variode as vd
from _common import best_seconds, seconds

PEER_SECONDS = 2.0
PEER_MODELS = (sm.Poisson, sm.NegativeBinomialP, sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP)


def peer_seconds_per_gene(adata, covariates=(), library_key=None):
    design = np.ones((adata.n_obs, 1)) if library_key is None else pd.get_dummies(adata.obs[library_key], dtype=float)
    design = np.column_stack([design, *(adata.obsm[key][:, 1:] for key in covariates)])
    offset, times = np.log(adata.obs["total_counts"].to_numpy(float)), []

    def fit(y):
        for model in PEER_MODELS:
            model(y, design, offset=offset).fit(method="bfgs", maxiter=200, disp=0, skip_hessian=True)

    with warnings.catch_warnings(action="ignore"):
        for gene in np.random.default_rng(0).permutation(adata.n_vars):
            times.append(seconds(partial(fit, adata.X[:, [gene]].toarray().ravel())))
            if sum(times) > PEER_SECONDS:
                break
    return np.mean(times)


def cases(shrink):
    def tissue(n_cells, n_genes, **options):
        adata = vd.datasets.tissue(n_cells, n_genes // shrink, **options)
        adata.obsm["types"] = np.random.default_rng(0).dirichlet(np.ones(6), n_cells)
        return adata

    yield "Small panel", tissue(300, 250, mean_count=10), {}
    visium = tissue(4000, 10_000, mean_count=0.3, n_domains=7)
    yield "Visium", visium, {}
    yield "Visium, 7 domains and their baseline", visium, {"groupby": "domain"}
    visium.obs["cluster"], visium.obs["part"] = np.arange(4000) % 30, np.arange(4000) % 8
    yield "Visium, 30 groups and their baseline", visium, {"groupby": "cluster"}
    yield "Visium, 8 sections", visium, {"library_key": "part"}
    yield "Visium, 6 proportions", visium[:, : visium.n_vars // 5].copy(), {"covariates": ["types"]}
    yield "Deep regions (mean count 2,000)", tissue(230, 10_000, mean_count=2000), {}
    imaging = tissue(50_000 // shrink, 300, mean_count=0.1, layout="cells")
    yield "Imaging panel", imaging, {}
    yield "Imaging panel, 6 proportions", imaging, {"covariates": ["types"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use inputs a tenth of the size")
    test = partial(vd.tl.zero_inflation_test, library_size="total_counts", show_progress_bar=False)
    test(vd.datasets.tissue(200, 20))  # compiles, or loads the compiled code

    print("| Input | Cells | Genes | Seconds | µs per fit | statsmodels, s per gene | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, adata, options in cases(10 if parser.parse_args().quick else 1):
        took = best_seconds(partial(test, adata, **options))
        n_runs = len(vd.get.zero_inflation_summary(adata)) if "groupby" in options else 1
        per_fit, peer = took / (adata.n_vars * n_runs), " | "
        if "groupby" not in options:
            per_gene = peer_seconds_per_gene(adata, **options)
            peer = f"{per_gene:.3f} | {per_gene / per_fit:,.0f}"
        print(
            f"| {name} | {adata.n_obs:,} | {adata.n_vars:,} | {took:.2f} | {per_fit * 1e6:,.0f} | {peer} |", flush=True
        )


if __name__ == "__main__":
    main()
