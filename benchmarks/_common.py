"""What the benchmarks share."""

import time

import anndata as ad
import numpy as np


def seconds(call):
    """Wall time of one call."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_seconds(call, repeats=3):
    """Shortest wall time of a few calls, or of one that takes longer than 20 seconds."""
    first = seconds(call)
    return first if first > 20 else min(first, *(seconds(call) for _ in range(repeats - 1)))


def print_table(title, rows):
    """Print dicts with the same keys as a Markdown table, each row as soon as it is ready."""
    print(f"\n{title}\n")
    for index, row in enumerate(rows):
        if index == 0:
            print("| " + " | ".join(row) + " |\n|" + "---|" * len(row))
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)


def load(name):
    """Read `FILE.h5ad`, or one sample as `FILE.h5ad:SAMPLE`, with `total_counts` set and no empty cells."""
    path, _, sample = name.partition(":")
    adata = ad.read_h5ad(path)
    if "total_counts" not in adata.obs:
        adata.obs["total_counts"] = np.asarray(adata.X.sum(axis=1)).ravel()
    keep = (adata.obs["total_counts"] > 0) & (adata.obs["sample"] == sample if sample else True)
    return adata[keep].copy()
