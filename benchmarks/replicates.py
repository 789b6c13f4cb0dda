"""Error rates across replicates, and power and time for conditions beside pseudobulk PyDESeq2, on simulated studies.

Usage: python benchmarks/replicates.py [rates] [pydeseq2]

Power is compared at an equal true error rate: each method's threshold is the 5% quantile of its null genes' p-values.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
import scanpy as sc

import variode as vd
from _common import print_table

OPTIONS = {"library_key": "sample", "replicate_key": "patient", "copy": True, "show_progress_bar": False}
SIZES, SEEDS = (3, 5, 10), range(3)


def false_positives(groupby, n_patients, **settings):
    groups = ["disease"] if groupby == "condition" else None
    settings |= {"n_patients": n_patients, "n_markers": 0, "n_condition_genes": 0}
    studies = (vd.datasets.study(200, 1500, rng=seed, **settings) for seed in SEEDS)
    p = pd.concat(vd.tl.spatial_de(adata, groupby, groups=groups, **OPTIONS)["pval"] for adata in studies)
    return f"{(p < 0.05).mean():.1%}"


def rates():
    for n in SIZES:
        yield {
            "Replicates a side": n,
            "Domains": false_positives("domain", n, conditions=["one"], domain_effect_sd=0.4),
            "Conditions": false_positives("condition", n),
            "Paired conditions": false_positives("condition", n, paired=True),
        }


def with_variode(adata):
    return vd.tl.spatial_de(adata, "condition", groups=["disease"], **OPTIONS).set_index("gene")["pval"]


def with_pydeseq2(adata):
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    bulk = sc.get.aggregate(adata, ["patient", "condition"], "sum")
    counts = pd.DataFrame(bulk.layers["sum"].astype(int), index=bulk.obs_names, columns=bulk.var_names)
    with warnings.catch_warnings(action="ignore"):
        fitted = DeseqDataSet(counts=counts, metadata=bulk.obs[["condition"]], design="~condition", quiet=True)
        fitted.deseq2()
        tested = DeseqStats(fitted, contrast=["condition", "disease", "control"], quiet=True)
        tested.summary()
    return tested.results_df["pvalue"]


def pydeseq2():
    methods = {"variode": with_variode, "PyDESeq2": with_pydeseq2}
    for method in methods.values():
        method(vd.datasets.study(50, 100))
    for n in SIZES:
        figures = {name: [] for name in methods}
        for seed in SEEDS:
            adata = vd.datasets.study(
                500, 3000, n_patients=n, mean_count=0.3, log2fc=0.5, n_condition_genes=600, rng=seed
            )
            is_true = (adata.var["role"] == "condition").to_numpy()
            for name, method in methods.items():
                start = time.perf_counter()
                p = method(adata).reindex(adata.var_names).fillna(1).to_numpy()
                took, null = time.perf_counter() - start, p[~is_true]
                figures[name].append([np.mean(null < 0.05), np.mean(p[is_true] < np.quantile(null, 0.05)), took])
        for name, found in figures.items():
            error, power, took = np.mean(found, axis=0)
            row = {"Replicates a side": n, "Method": name, "Null p < 0.05": f"{error:.1%}"}
            yield row | {"Power at 5% true errors": f"{power:.1%}", "Seconds": f"{took:.2f}"}


if __name__ == "__main__":
    for part in (rates, pydeseq2):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(part.__name__, part())
