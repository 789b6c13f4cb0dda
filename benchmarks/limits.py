"""Time a whole transcriptome at each documented limit, in a process of its own, and report its peak memory.

Usage: python benchmarks/limits.py [--genes N] [CASE ...]   (Linux)

The section has 4,500 spots. Each case should finish within two minutes and 4 GB.
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

import variode as vd
from _common import print_table, seconds
from variode._analysis import count_models, variogram
from variode._design import plan
from variode._input.columns import covariates, levels, numbers, proportions, trend_table

WHOLE = 20_000  # genes
MOST_COMPARISONS = plan.MAX_TESTS // WHOLE
DE, TREND, COUNTS = vd.tl.spatial_de, vd.tl.spatial_trend, vd.tl.zero_inflation_test
#: Columns are named by their kind and size, and are made on demand.
CASES = {
    "labels": (DE, {"groupby": f"patches {MOST_COMPARISONS}"}),
    "pairs": (DE, {"groupby": f"patches {int((2 * MOST_COMPARISONS) ** 0.5 + 0.5)}", "pairwise": True}),
    "shares": (DE, {"groupby": "domain", "covariates": ["shares 6"]}),
    "covariates": (DE, {"groupby": "domain", "covariates": [f"scores {covariates.MAX_COLUMNS}"]}),
    "factors": (
        DE,
        {"groupby": "domain", "covariates": [f"levels {covariates.MAX_LEVELS}", f"levels {covariates.MAX_COLUMNS}"]},
    ),
    "along": (TREND, {"along": f"scores {trend_table.MAX_COLUMNS}"}),
    "proportions": (DE, {"groupby": "patches 2", "proportions": f"shares {proportions.MAX_TYPES}"}),
    "values": (DE, {"groupby": "domain", "values": f"scores {numbers.MAX_VALUES}"}),
    "variogram": (vd.tl.variogram, {"genes": variogram.MAX_GENES}),
    "count_groups": (COUNTS, {"groupby": f"patches {(count_models.MAX_FITS // WHOLE - 1) // 2}"}),
    "count_levels": (COUNTS, {"covariates": [f"levels {levels.MAX_LEVELS}"]}),
    "count_covariates": (COUNTS, {"covariates": [f"scores {covariates.MAX_COLUMNS}"]}),
}


def add_column(adata, name, rng):
    kind, size = name.split()[0], int(name.split()[1])
    if kind == "patches":
        xy = adata.obsm["spatial"]
        adata.obs[name] = pd.Categorical(
            np.linalg.norm(xy[:, None] - rng.permutation(xy)[:size], axis=2).argmin(axis=1)
        )
    elif kind == "levels":
        adata.obs[name] = pd.Categorical(rng.permutation(adata.n_obs) % size)
    elif kind == "shares":
        adata.obsm[name] = rng.dirichlet(np.full(size, 0.3), adata.n_obs)
    else:
        adata.obsm[name] = rng.standard_normal((adata.n_obs, min(size, adata.n_vars)), dtype=np.float32)


def measure(case, n_genes):
    tool, options = CASES[case]
    adata = vd.datasets.tissue(4500, n_genes, n_domains=7, domain_shape="layers", mean_count=0.3)
    rng = np.random.default_rng(0)
    for value in options.values():
        for name in np.ravel(value).tolist():
            if " " in str(name):
                add_column(adata, name, rng)
    shown = ", ".join(f"{name}={value}" for name, value in options.items())
    if "genes" in options:
        options = {"genes": adata.var_names[: options["genes"]].tolist()}
    took = seconds(partial(tool, adata, **options, show_progress_bar=False))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"Tool": f"`{tool.__name__}`", "Arguments": shown, "Seconds": f"{took:.1f}", "Peak GB": f"{peak:.1f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--genes", type=int, default=WHOLE)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print_table("limits", pool.map(partial(measure, n_genes=arguments.genes), arguments.cases))
