"""Time the spatial tests beside scanpy's Wilcoxon and GPBoost, on simulated tissue.

Usage: python benchmarks/spatial_speed.py [calls] [gpboost] [sections] [cells] [startup]   (Linux)

Calls are timed warm, as the best of three. Wilcoxon gets log-normalised values and every core, and normalising is not
counted.
"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import scanpy as sc

import variode as vd
from _common import best_seconds, print_table, seconds

QUIET = {"show_progress_bar": False}


def log_normalised(adata):
    logged = adata.copy()
    logged.X = logged.X.multiply(1e4 / adata.obs[["total_counts"]].to_numpy()).tocsr().astype(np.float32)
    sc.pp.log1p(logged)
    return logged


def wilcoxon_seconds(adata, groupby):
    logged, sc.settings.n_jobs = log_normalised(adata), os.cpu_count()
    with warnings.catch_warnings(action="ignore"):  # pandas objects to how scanpy stores many groups
        sc.tl.rank_genes_groups(logged[:, :20].copy(), groupby, method="wilcoxon")
        return best_seconds(lambda: sc.tl.rank_genes_groups(logged, groupby, method="wilcoxon"))


def warm_seconds(tool, adata, *arguments, **options):
    tool(adata[:, :20].copy(), *arguments, **options, **QUIET)
    return best_seconds(lambda: tool(adata, *arguments, **options, **QUIET))


def visium(n_genes=20_000):
    adata = vd.datasets.tissue(4500, n_genes, n_domains=7, domain_shape="layers", mean_count=0.3, n_cell_types=6)
    adata.obs["cluster"] = (np.random.default_rng(0).integers(30, size=adata.n_obs)).astype(str)
    adata.obsm["shares"] = np.random.default_rng(0).dirichlet(np.ones(6), adata.n_obs)
    return adata


def calls():
    def row(name, adata, groupby, *, peer=None, tool=vd.tl.spatial_de, **options):
        took = warm_seconds(tool, adata, groupby, **options)
        n_tests = adata.n_vars * len(adata.uns[tool.__name__]["runs"])
        figures = {"Seconds": f"{took:.2f}", "µs per test": f"{1e6 * took / n_tests:.0f}"}
        return {"Input": name} | figures | {"Over Wilcoxon": f"{took / peer:.2f}" if peer else ""}

    section = visium()
    peer = wilcoxon_seconds(section, "domain")
    yield row("4,500 spots × 20,000 genes, 7 layers", section, "domain", peer=peer)
    yield row('… `method="lmm"`', section, "domain", peer=peer, method="lmm")
    yield row("… log-normalised", log_normalised(section), "domain", peer=peer)
    for form, matrix in (("dense", section.X.toarray()), ("CSC", section.X.tocsc())):
        yield row(f"… {form}", ad.AnnData(matrix, obs=section.obs, obsm=section.obsm), "domain", peer=peer)
    yield row("… 30 scattered groups", section, "cluster", peer=wilcoxon_seconds(section, "cluster"))
    yield row("… `pairwise=True`", section, "domain", pairwise=True)
    yield row("… `within` 6 cell types", section, "domain", within="cell_type")
    yield row("… a categorical covariate", section, "domain", covariates="cell_type")
    yield row("… 6 proportions as covariates", section, "domain", covariates="shares")
    yield row("… `cell_type_key`", section, "domain", cell_type_key="cell_type")
    yield row("… `spatial_trend`", section, "distance", tool=vd.tl.spatial_trend)
    others = {
        "2,000 spots × 300 genes": vd.datasets.tissue(2000, 300),
        "60 deep regions × 18,000 genes": vd.datasets.tissue(60, 18_000, n_domains=2, mean_count=20),
        "50,000 cells × 500 genes": vd.datasets.tissue(50_000, 500, layout="cells", n_domains=10, mean_count=0.2),
    }
    for name, adata in others.items():
        peer = wilcoxon_seconds(adata, "domain")
        yield row(name, adata, "domain", peer=peer)
        yield row('… `method="lmm"`', adata, "domain", peer=peer, method="lmm")
    for tool in (vd.tl.null_check, vd.tl.variogram, vd.tl.split_counts):
        took = warm_seconds(tool, section)
        yield {
            "Input": f"`{tool.__name__}`, first input",
            "Seconds": f"{took:.2f}",
            "µs per test": "",
            "Over Wilcoxon": "",
        }


def gpboost():
    import gpboost

    section = visium()
    took = warm_seconds(vd.tl.spatial_de, section, "domain", method="lmm") / (7 * section.n_vars)
    genes = section.var_names[np.argsort(-section.var["rate"].to_numpy())[:500:100]]
    values, design = log_normalised(section)[:, genes].X.toarray(), np.ones((section.n_obs, 2))
    design[:, 1] = section.obs["domain"] == "D1"
    settings = {"gp_coords": section.obsm["spatial"] / 1000, "cov_function": "exponential", "gp_approx": "vecchia"}

    def fit(y):
        model = gpboost.GPModel(**settings)
        model.fit(y=y.astype(float), X=design)
        model.get_coef(std_err=True)

    peer = min(seconds(partial(fit, y)) for y in values.T)  # its optimiser takes far longer on some genes
    yield {
        "GPBoost, seconds for the quickest of five genes": f"{peer:.2f}",
        "lmm, µs per test": f"{1e6 * took:.0f}",
        "Ratio": f"{peer / took:,.0f}",
    }


def sections():
    for n_sections in (4, 40):
        adata = vd.datasets.study(2000, 1000, n_patients=n_sections // 2, mean_count=0.3)
        designs = {"Domains, pooled": ("domain", None), "Domains, across patients": ("domain", "patient")}
        designs["Conditions"] = ("condition", "patient")
        timed = partial(warm_seconds, vd.tl.spatial_de, adata, library_key="sample")
        times = {name: f"{timed(groupby, replicate_key=key):.2f}" for name, (groupby, key) in designs.items()}
        yield {"Sections": n_sections} | times


def gigabytes(entry):
    return int(re.findall(rf"{entry}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20


def cells():
    for n_cells in (10**4, 10**5, 10**6):
        adata = vd.datasets.tissue(n_cells, 500, layout="cells", n_domains=10, mean_count=0.1)
        adata.obs["type"] = np.random.default_rng(0).integers(30, size=n_cells)
        tools = {
            "`spatial_de`": partial(vd.tl.spatial_de, groupby="domain"),
            "… 30 scattered types": partial(vd.tl.spatial_de, groupby="type"),
            "… `lmm`": partial(vd.tl.spatial_de, groupby="domain", method="lmm"),
            "`spatial_trend`": partial(vd.tl.spatial_trend, along="distance"),
            "`zero_inflation_test`": vd.tl.zero_inflation_test,
        }
        row = {"Cells": f"{n_cells:,}"}
        for name, tool in tools.items():
            tool(adata[:2000].copy(), **QUIET)
            ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory, unseen
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before, took = gigabytes("VmRSS"), seconds(partial(tool, adata, **QUIET))
            row[name] = f"{took:.2f} s, {gigabytes('VmHWM') - before:.2f} GB"
        yield row | {"Wilcoxon": f"{wilcoxon_seconds(adata, 'domain'):.2f} s"}


STARTUP = """
import time, anndata
start = time.perf_counter()
import variode as vd
times = [time.perf_counter() - start]
adata = vd.datasets.tissue(1000, 100)
for _ in range(2):
    start = time.perf_counter()
    vd.tl.{tool}(adata, {arguments} show_progress_bar=False)
    times.append(time.perf_counter() - start)
print(*times)
"""


def startup():
    for tool, arguments in {"spatial_de": "'domain',", "zero_inflation_test": ""}.items():
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", STARTUP.format(tool=tool, arguments=arguments)]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            cold, later = (subprocess.check_output(command, env=environment).split() for _ in range(2))
        times = {
            "Import": later[0],
            "First call ever": cold[1],
            "First call of a later process": later[1],
            "Warm": later[2],
        }
        yield {"Call": f"`{tool}`"} | {name: f"{float(took):.3f}" for name, took in times.items()}


if __name__ == "__main__":
    for part in (calls, gpboost, sections, cells, startup):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(part.__name__, part())
