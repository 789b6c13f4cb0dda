"""Error rates and power across replicates, beside pseudobulk PyDESeq2, on simulated studies and real patients.

Usage: python benchmarks/replicates.py [rates] [variances] [pydeseq2] [formulas] [joint] [patients] [splits]
       [cohort] [columns] [FILE.h5ad]

`patients` and `splits` deal the eight patients of `vd.datasets.her2()`, or of the file, to conditions at random.
Power is compared at an equal true error rate: each method's threshold is the 5% quantile of its null genes' p-values.
"""

import sys
import time
import tracemalloc
import warnings
from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import scipy.sparse as sp

import variode as vd
from _common import best_seconds, load, print_table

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


def summed_study(samples, effect, n_genes=3000, spread=1.0, seed=0):
    """One row of counts for each sample. A tenth of the genes follow `effect`, in log2, up or down.

    Each gene has its own variance between samples, which `spread` multiplies for each sample.
    """
    rng, n = np.random.default_rng(seed), len(samples)
    signs = rng.choice([-1, 1], n_genes) * (np.arange(n_genes) < n_genes // 10)
    noise = rng.normal(size=(n, n_genes)) * 0.3 * np.sqrt(6 / rng.chisquare(6, n_genes)) * np.reshape(spread, (-1, 1))
    means = rng.lognormal(4, 1.5, n_genes) * rng.lognormal(0, 0.3, (n, 1)) * 2 ** (np.outer(effect, signs) + noise)
    obs = samples.assign(sample=range(n), patient=range(n)).rename(index=str)
    adata = ad.AnnData(sp.csr_matrix(rng.poisson(means).astype(np.float32)), obs=obs)
    adata.var["is_true"] = signs != 0
    return adata


def crossed(n, **levels):
    table = pd.MultiIndex.from_product([*levels.values(), range(n)], names=[*levels, "copy"]).to_frame(index=False)
    return table.drop(columns="copy")


def with_variode(adata, groupby, **options):
    return vd.tl.spatial_de(adata, groupby, **options, **OPTIONS).set_index("gene").loc[adata.var_names]


def with_pydeseq2(adata, design, contrast, columns):
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    bulk = sc.get.aggregate(adata, "patient", "sum")
    samples = adata.obs.groupby("patient", observed=True)[columns].first().rename(index=str).loc[bulk.obs_names]
    counts = pd.DataFrame(bulk.layers["sum"].astype(int), index=bulk.obs_names, columns=bulk.var_names)
    with warnings.catch_warnings(action="ignore"):
        fitted = DeseqDataSet(counts=counts, metadata=samples, design=design, quiet=True, n_cpus=1)
        fitted.deseq2()
        tested = DeseqStats(fitted, contrast=contrast, quiet=True, n_cpus=1)
        tested.summary()
    return tested.results_df.rename(columns={"pvalue": "pval", "padj": "pval_adj", "log2FoldChange": "log2fc"})


def error_and_power(table, is_true):
    p = table["pval"].fillna(1).to_numpy()
    return np.mean(p[~is_true] < 0.05), np.mean(p[is_true] < np.quantile(p[~is_true], 0.05))


def side_by_side(adata, is_true, groupby, design, contrast):
    """Return both methods' error rates and power, how their fold changes correlate, and their times."""
    start = time.perf_counter()
    ours = with_variode(adata, groupby, design=design, contrast=contrast)
    middle = time.perf_counter()
    peer = with_pydeseq2(adata, design, contrast, [name for name in adata.obs if name in design])
    times = middle - start, time.perf_counter() - middle
    (error, power), (peer_error, peer_power) = (error_and_power(table, is_true) for table in (ours, peer))
    return error, peer_error, power, peer_power, ours["log2fc"].corr(peer["log2fc"]), *times


def row(figures):
    *shares, correlation, took, peer_took = np.mean(figures, axis=0)
    names = ("Null p < 0.05", "PyDESeq2's nulls", "Power", "PyDESeq2's power")
    shown = {name: f"{share:.1%}" for name, share in zip(names, shares, strict=True)}
    return shown | {"r of log2fc": f"{correlation:.3f}", "Seconds": f"{took:.2f}", "PyDESeq2's": f"{peer_took:.2f}"}


def pydeseq2():
    test = "condition", "~ condition", ["condition", "disease", "control"]
    side_by_side(vd.datasets.study(50, 100), np.arange(100) < 10, *test)
    for n in SIZES:
        settings = {"n_patients": n, "mean_count": 0.3, "log2fc": 0.5, "n_condition_genes": 600}
        studies = (vd.datasets.study(500, 3000, rng=seed, **settings) for seed in SEEDS)
        figures = [side_by_side(adata, (adata.var["role"] == "condition").to_numpy(), *test) for adata in studies]
        yield {"Replicates a side": n} | row(figures)


def variances():
    samples = pd.DataFrame({"arm": np.repeat(["case", "control"], [3, 9])})
    for ratio in (0.5, 1, 2, 3):
        is_case = samples["arm"] == "case"
        adata = summed_study(samples, 1.0 * is_case, spread=np.where(is_case, ratio, 1))
        figures = side_by_side(adata, adata.var["is_true"].to_numpy(), "arm", "~ arm", ["arm", "case", "control"])
        yield {"Cases' SD over controls'": ratio} | row([figures])


def formulas():
    square, doses = crossed(4, genotype=["a", "b"], drug=["no", "yes"]), crossed(2, batch=["a", "b"], dose=[0, 1, 2, 4])
    is_treated, is_mutant = square["drug"] == "yes", square["genotype"] == "b"
    designs = {
        "Main effect, 2 × 2 × 4": (square, 0.6 * is_treated, "drug", "~ genotype + drug", ["drug", "yes", "no"]),
        "Effect in one genotype": (square, 0.8 * is_treated, "drug", "~ genotype * drug", ["drug", "yes", "no"]),
        "Interaction": (square, 1.0 * (is_treated & is_mutant), "drug", "~ genotype * drug", np.array([0, 0, 0, 1])),
        "Slope over 4 doses × 4": (doses, 0.2 * doses["dose"], "dose", "~ batch + dose", np.array([0, 0, 1])),
    }
    for name, (samples, effect, *test) in designs.items():
        adata = summed_study(samples, effect)
        yield {"Contrast": name} | row([side_by_side(adata, adata.var["is_true"].to_numpy(), *test)])


def joint():
    def beside_bonferroni(adata, is_true, groupby, **options):
        whole = with_variode(adata, groupby, joint=True, **options)
        each = vd.tl.spatial_de(adata, groupby, **options, **OPTIONS).groupby("gene", observed=True)["pval"]
        merged = (each.min() * each.size()).loc[adata.var_names]
        return {
            "Null p < 0.05": f"{(whole['pval'][~is_true] < 0.05).mean():.1%}",
            "Null p < 0.001": f"{(whole['pval'][~is_true] < 0.001).mean():.2%}",
            "Found at p < 0.001": f"{(whole['pval'][is_true] < 0.001).mean():.0%}",
            "By Bonferroni on the single tests": f"{(merged[is_true] < 0.001).mean():.0%}",
        }

    samples = crossed(3, stage=list("abcd"))
    adata = summed_study(samples, 1.0 * samples["stage"].isin(["c", "d"]), 10_000)
    yield {"Test": "Four conditions of 3"} | beside_bonferroni(adata, adata.var["is_true"], "stage")
    settings = {"n_domains": 4, "n_interaction_genes": 200, "domain_effect_sd": 0.3, "log2fc": 1}
    adata = vd.datasets.study(200, 3000, n_patients=4, rng=0, **settings)
    found = beside_bonferroni(adata, adata.var["role"] == "interaction", "domain", condition_key="condition")
    yield {"Test": "Four domains × two conditions of 4"} | found


@cache
def summed_patients(n_genes):
    """One row of counts for each patient, of a random choice among the genes with 200 counts or more."""
    files = [name for name in sys.argv if name.endswith(".h5ad")]
    summed = sc.get.aggregate(load(files[0]) if files else vd.datasets.her2(), "patient", "sum")
    counts = np.asarray(summed.layers["sum"]).astype(int)
    return np.random.default_rng(0).permutation(counts[:, counts.sum(axis=0) >= 200], axis=1)[:, :n_genes]


def dealt(counts, arms, rng, changed=0.0):
    """Give random patients the `arms`. A share of the genes is thinned fourfold, in the first arm or in the others."""
    counts, draw = rng.permutation(counts)[: len(arms)], rng.random(counts.shape[1])
    is_thinned = np.where((np.array(arms) == arms[0])[:, None], draw < changed / 2, draw > 1 - changed / 2)
    obs = pd.DataFrame({"arm": arms, "sample": range(len(arms)), "patient": range(len(arms))}).rename(index=str)
    adata = ad.AnnData(sp.csr_matrix(rng.binomial(counts, np.where(is_thinned, 0.25, 1))), obs=obs)
    adata.var["is_true"] = is_thinned.any(axis=0)
    return adata


def patients(n_splits=10):
    rng, test = np.random.default_rng(0), ("~ arm", ["arm", "a", "b"], ["arm"])
    for arms in ("aabb", "aaabbb", "aaabbbbb"):
        studies = [dealt(summed_patients(1000), list(arms), rng, changed=0.1) for _ in range(n_splits)]
        is_true = np.concatenate([adata.var["is_true"] for adata in studies])
        for method, tables in {
            "variode": [with_variode(adata, "arm", reference="b") for adata in studies],
            "PyDESeq2": [with_pydeseq2(adata, *test) for adata in studies],
        }.items():
            table = pd.concat(tables)
            (error, power), is_found = error_and_power(table, is_true), (table["pval_adj"] < 0.05).to_numpy()
            yield {
                "Patients": f"{arms.count('a')} against {arms.count('b')}",
                "Method": method,
                "Null p < 0.05": f"{error:.1%}",
                "Null p < 0.001": f"{(table['pval'][~is_true] < 0.001).mean():.2%}",
                "Power at an equal error rate": f"{power:.0%}",
                "Found at 5% FDR": f"{is_found[is_true].mean():.0%}",
                "False among those found": f"{is_found[~is_true].sum()} of {is_found.sum()}",
            }


def splits(n_splits=100):
    rng = np.random.default_rng(0)
    for arms in ("aabb", "aaabbb", "aabbbbbb", "aaabbbbb", "aabbccdd"):
        options = {"joint": True} if "c" in arms else {"reference": "b"}
        studies = (dealt(summed_patients(3000), list(arms), rng) for _ in range(n_splits))
        tables = [with_variode(adata, "arm", **options) for adata in studies]
        pvals = pd.concat(tables)["pval"]
        yield {
            "Patients": " against ".join(str(arms.count(arm)) for arm in dict.fromkeys(arms)),
            "p < 0.05": f"{(pvals < 0.05).mean():.1%}",
            "p < 0.001": f"{(pvals < 0.001).mean():.2%}",
            "Splits with a discovery": f"{np.mean([(table['pval_adj'] < 0.05).any() for table in tables]):.0%}",
        }


def columns():
    for n_genes, n_columns in ((300, 10), (300, 30), (18_000, 10), (18_000, 30)):
        adata = vd.datasets.tissue(5000, n_genes)
        adata.obsm["shares"] = np.random.default_rng(0).dirichlet([0.5] * n_columns, adata.n_obs)
        took = best_seconds(lambda: vd.tl.spatial_trend(adata, "shares", show_progress_bar=False), 2)  # noqa: B023
        yield {"Genes": n_genes, "Columns in along=": n_columns, "Seconds": f"{took:.1f}"}


def cohort():
    for n, n_genes in ((600, 20_000), (5000, 20_000)):
        adata = summed_study(crossed(n // 2, arm=["a", "b"]), np.zeros(n), n_genes)
        tracemalloc.start()
        start = time.process_time()
        vd.tl.spatial_de(adata, "arm", n_jobs=1, **OPTIONS)
        took, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {"Patients": n, "Genes": n_genes, "CPU seconds": f"{took:.1f}", "Added memory, GB": f"{peak / 1e9:.1f}"}


if __name__ == "__main__":
    for part in (rates, variances, pydeseq2, formulas, joint, patients, splits, cohort, columns):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(part.__name__, part())
