"""Time and peak memory on a matrix that stays on disk, and the gain from a second worker process (Linux).

Usage: python benchmarks/out_of_core.py [memory] [workers] [--gigabytes 8] [--folder DIR]

The file is one simulated patch of tissue laid side by side many times; it is deleted at the end. Workers' times are
the best of two.
"""

import argparse
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import h5py
import numpy as np
import pandas as pd

import variode as vd
from _common import best_seconds, seconds

PATCH_CELLS, GENES = 10_000, 5000
TESTS = {
    "spatial_de": partial(vd.tl.spatial_de, groupby="domain"),
    "spatial_trend": partial(vd.tl.spatial_trend, along="distance"),
    "zero_inflation_test": vd.tl.zero_inflation_test,
}


def write_atlas(path: Path, patch: ad.AnnData, gigabytes: float) -> str:
    """Write at least this many gigabytes of sparse matrix, and describe the file."""
    copies = int(np.ceil(gigabytes * 1e9 / (patch.X.data.nbytes + patch.X.indices.nbytes)))
    corners = np.column_stack(np.divmod(np.arange(copies), np.ceil(np.sqrt(copies)))) * patch.obsm["spatial"].max()
    obs = pd.concat([patch.obs] * copies, ignore_index=True).rename(index=str)
    spatial = np.concatenate([patch.obsm["spatial"] + corner for corner in corners])
    ad.AnnData(obs=obs, var=patch.var, obsm={"spatial": spatial}).write_h5ad(path)
    with h5py.File(path, "a") as file:
        ad.io.write_elem(file, "X", patch.X, dataset_kwargs={"indptr_dtype": np.int64})
        for _ in range(copies - 1):
            ad.io.sparse_dataset(file["X"]).append(patch.X)
    return f"{len(obs):,} cells x {patch.n_vars:,} genes, {path.stat().st_size / 1e9:.1f} GB"


def opened(test: str, path: Path) -> partial:
    """Return the test's call on the file, which is opened beforehand."""
    return partial(TESTS[test], ad.read_h5ad(path, backed="r"), show_progress_bar=False)


def seconds_and_peak(test: str, path: Path) -> tuple[float, float]:
    """Run in a new process, whose peak then covers the interpreter, the annotations and the test."""
    took = seconds(opened(test, path))
    return took, int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def report_memory(path: Path) -> None:
    print("| Test | Seconds | Peak memory of the process, GB |\n|---|---|---|")
    for test in TESTS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            took, peak = process.submit(seconds_and_peak, test, path).result()
        print(f"| `{test}` | {took:.1f} | {peak:.2f} |", flush=True)


def report_workers(path: Path, warm_up: Path) -> None:
    from distributed import Client

    took = {}
    for n_workers in (1, 2):
        with Client(n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
            for test in TESTS:
                opened(test, warm_up)()
                took[test, n_workers] = best_seconds(opened(test, path), repeats=2)
    print("| Test | One worker, s | Two workers, s | Gain |\n|---|---|---|---|")
    for test in TESTS:
        print(f"| `{test}` | {took[test, 1]:.1f} | {took[test, 2]:.1f} | {took[test, 1] / took[test, 2]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["memory", "workers"])
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--folder", help="where to write the file; by default the temporary folder")
    args = parser.parse_args()
    patch = vd.datasets.tissue(PATCH_CELLS, GENES, layout="cells", n_domains=10, mean_count=0.25, n_trend_genes=50)
    with TemporaryDirectory(dir=args.folder) as folder:
        atlas, small = Path(folder, "atlas.h5ad"), Path(folder, "small.h5ad")
        write_atlas(small, patch[:, ::3].copy(), gigabytes=0.1)
        for test in TESTS:  # compiles the kernels
            opened(test, small)()
        print(f"Backed h5ad: {write_atlas(atlas, patch, args.gigabytes)}\n")
        if "memory" in args.parts:
            report_memory(atlas)
        if "workers" in args.parts:
            print("\nSingle-threaded worker processes\n")
            report_workers(atlas, small)


if __name__ == "__main__":
    main()
