"""The default depth beside total counts and PyDESeq2's size factors, on real counts.

Usage: python benchmarks/depth.py [--thin FILE.h5ad ...] [--labels FILE.h5ad:COLUMN ...] [--library-key KEY]

With --thin, a quarter of the 4,000 best-counted genes lose two thirds of their counts in a random half of the cells, so
that every other gene is a known null. With --labels, the real labels' markers are counted.
"""

import argparse

import numpy as np
import scipy.sparse as sp
from pydeseq2.preprocessing import deseq2_norm

import variode as vd
from _common import load, print_table

DEPTHS = {"default": None, "total counts": "total", "PyDESeq2": "size_factor"}
N_DRAWS = 4


def tests(adata, groupby, depths, **options):
    adata.obs["total"] = np.ravel(adata.X.sum(axis=1))
    options |= {"library_key": args.library_key, "copy": True, "show_progress_bar": False}
    return {name: vd.tl.spatial_de(adata, groupby, library_size=DEPTHS[name], **options) for name in depths}


def thinned(path):
    source, rng = load(path), np.random.default_rng(0)
    del source.obs["total_counts"]
    counts = source.X.toarray()
    rank = np.argsort(np.argsort(-counts.sum(axis=0)))
    # The median of ratios needs genes with no zeros.
    depths = list(DEPTHS)[: 3 if (counts > 0).all(axis=0).sum() >= 100 else 2]
    figures = {name: [] for name in depths}
    for _ in range(N_DRAWS):
        adata, is_changed = source.copy(), (rank < 4000) & (rng.random(source.n_vars) < 0.25)
        adata.obs["kept"] = rng.random(adata.n_obs) < 0.5
        values = rng.binomial(counts, np.where(np.outer(~adata.obs["kept"], is_changed), 1 / 3, 1))
        adata.X = sp.csr_array(values)
        if "PyDESeq2" in depths:
            adata.obs["size_factor"] = deseq2_norm(values)[1]
        for name, table in tests(adata, "kept", depths, groups=[True], mask_var=rank < 2000).items():
            is_true, is_found = table["gene"].isin(adata.var_names[is_changed]), table["pval_adj"] < 0.05
            figures[name].append(
                [table["log2fc"][~is_true].mean(), (~is_true)[is_found].mean(), is_found[is_true].mean()]
            )
    for name, draws in figures.items():
        bias, false, found = np.mean(draws, axis=0)
        yield {
            "Depth": name,
            "Null log2fc": f"{bias:.3f}",
            "False discoveries": f"{false:.0%}",
            "Found": f"{found:.0%}",
        }


def markers(name):
    path, column = name.split(":")
    tables = tests(load(path), column, list(DEPTHS)[:2]).values()
    ours, total = (set(zip(t["group"], t["gene"], strict=True)) for t in map(raised, tables))
    return {"Labels": name.split("/")[-1], "By default": len(ours), "By total": len(total), "Both": len(ours & total)}


def raised(table):
    return table.query("pval_adj < 0.05 and log2fc > 1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--thin", nargs="*", default=[])
    parser.add_argument("--labels", nargs="*", default=[])
    parser.add_argument("--library-key")
    args = parser.parse_args()
    for path in args.thin:
        print_table(path, thinned(path))
    if args.labels:
        print_table("Twofold markers", map(markers, args.labels))
