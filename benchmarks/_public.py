"""The public data sets, their blind domains, and the tests that are compared on them.

Every test returns one row for each group and gene, with `group`, `gene`, `log2fc`, `pval` and `pval_adj`.
"""

import argparse
import logging
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc

import variode as vd
from variode._diagnostics.blind import N_DOMAINS, draw_domains

FDR = 0.05


def parser(description):
    """Return a parser with the options that the benchmarks on public data share, and silence the tools."""
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--h5ad", type=Path, metavar="FOLDER", help="saved data sets, such as liver.h5ad, to use")
    options.add_argument("--genes", type=int, help="use only so many genes, for a trial")
    options.add_argument("--seed", type=int, default=0)
    return options


def data_set(name, folder):
    """Load a data set of `vd.datasets`, or its saved copy if the folder has one."""
    if folder and (folder / f"{name}.h5ad").exists():
        return ad.read_h5ad(folder / f"{name}.h5ad")
    return getattr(vd.datasets, name)()


def totals(adata, axis):
    return np.asarray(adata.X.sum(axis=axis)).ravel()


def some_genes(adata, n_genes, rng):
    """Return the genes that have a count, or a sample of them, in the cells that have a count."""
    adata = adata[:, np.sort(rng.permutation(np.flatnonzero(totals(adata, 0)))[:n_genes])]
    return adata[totals(adata, 1) > 0].copy()


def blind_domains(adata, shape, rng):
    """Cut each section into domains by position alone. Return the labels, and those to test."""
    codes = np.empty(adata.n_obs, dtype=int)
    samples = adata.obs["sample"].to_numpy() if "sample" in adata.obs else np.zeros(adata.n_obs)
    for sample in pd.unique(samples):
        codes[samples == sample] = draw_domains(adata.obsm["spatial"][samples == sample].astype(float), shape, rng)
    n_domains = N_DOMAINS - 1 if shape == "islands" else N_DOMAINS  # the last label is what lies between the islands
    is_testable = np.bincount(codes, minlength=N_DOMAINS)[:n_domains] > 1
    return pd.Categorical(codes.astype(str)), [str(code) for code in np.flatnonzero(is_testable)]


def log_normalised(adata):
    logged = ad.AnnData(adata.X.astype(np.float32), obs=adata.obs, var=adata.var[[]])
    sc.pp.normalize_total(logged, target_sum=1e4)
    sc.pp.log1p(logged)
    return logged


def variode(adata, groupby, groups, **options):
    return vd.tl.spatial_de(adata, groupby, groups=groups, copy=True, show_progress_bar=False, **options)


def wilcoxon(logged, groupby, groups):
    """Run scanpy's Wilcoxon test with its default settings, on all spots pooled."""
    sc.tl.rank_genes_groups(logged, groupby, groups=groups, method="wilcoxon")
    table = pd.concat(sc.get.rank_genes_groups_df(logged, group).assign(group=group) for group in groups)
    return table.rename(columns={"names": "gene", "logfoldchanges": "log2fc", "pvals": "pval", "pvals_adj": "pval_adj"})


def pydeseq2(adata, groupby, groups, replicate_key, n_cpus=None):
    """Sum each replicate's counts inside and outside each group, and test the sums with PyDESeq2.

    If replicates lie on both sides, only those are used, and they are a term of the design.
    """
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    adata, tables = adata[adata.obs[groupby].notna()], []
    for group in groups:
        side = np.where(adata.obs[groupby] == group, "inside", "outside")
        spots = pd.DataFrame({"replicate": adata.obs[replicate_key].astype(str), "side": side}).astype("category")
        sums = sc.get.aggregate(ad.AnnData(adata.X, obs=spots, var=adata.var[[]]), ["replicate", "side"], "sum")
        is_paired = sums.obs["replicate"].duplicated(keep=False)
        sums = sums[is_paired] if is_paired.any() else sums
        counts = sums.to_df("sum").astype(int)
        fitted = DeseqDataSet(
            counts=counts.loc[:, counts.sum() >= 10],  # the usual filter
            metadata=sums.obs.astype(str),
            design="~ replicate + side" if is_paired.any() else "~ side",
            n_cpus=n_cpus,
            quiet=True,
        )
        fitted.deseq2()
        tested = DeseqStats(fitted, contrast=["side", "inside", "outside"], n_cpus=n_cpus, quiet=True)
        tested.summary()
        tables.append(tested.results_df.reset_index(names="gene").assign(group=group))
    return pd.concat(tables).rename(columns={"log2FoldChange": "log2fc", "pvalue": "pval", "padj": "pval_adj"})


def null_rates(table):
    """Return a row for each tested group: its shares of small p-values, and its number of discoveries."""
    tested = table.dropna(subset="pval")
    flags = {"p < 0.05": tested["pval"] < 0.05, "p < 0.001": tested["pval"] < 0.001}
    by_group = pd.DataFrame(flags | {"discoveries": tested["pval_adj"] < FDR}).groupby(tested["group"].to_numpy())
    return by_group.agg({"p < 0.05": "mean", "p < 0.001": "mean", "discoveries": "sum"})
