"""Time the spatial tests beside the Wilcoxon tests of illico and scanpy, and beside GPBoost, on simulated tissue.

Usage: python benchmarks/spatial_speed.py [peers] [calls] [lmm] [gpboost] [cells] [startup]   (Linux)

Calls are timed warm, as the best of three. The peers get log-normalised values and every core, and normalising is not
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
import pandas as pd
import scanpy as sc
import scipy.sparse as sp

import variode as vd
from _common import best_seconds, print_table, seconds

QUIET = {"show_progress_bar": False}
PATIENTS = {"library_key": "sample", "replicate_key": "patient"}


def log_normalised(adata):
    logged = ad.AnnData(adata.X.astype(np.float32), obs=adata.obs, var=adata.var, obsm=dict(adata.obsm))
    logged.X.data *= np.repeat(1e4 / adata.obs["total_counts"].to_numpy(np.float32).clip(1), np.diff(adata.X.indptr))
    return sc.pp.log1p(logged, copy=True)


def illico_seconds(adata, groupby):
    from illico import asymptotic_wilcoxon
    from loguru import logger

    logger.disable("illico")
    logged, options = log_normalised(adata), {"is_log1p": True, "group_keys": groupby, "n_threads": os.cpu_count()}
    asymptotic_wilcoxon(logged[:, :300].copy(), **options)
    return best_seconds(lambda: asymptotic_wilcoxon(logged, **options))


def wilcoxon_seconds(adata, groupby):
    logged, sc.settings.n_jobs = log_normalised(adata), os.cpu_count()
    with warnings.catch_warnings(action="ignore"):  # pandas objects to how scanpy stores many groups
        sc.tl.rank_genes_groups(logged[:, :20].copy(), groupby, method="wilcoxon")
        return best_seconds(lambda: sc.tl.rank_genes_groups(logged, groupby, method="wilcoxon"))


def warm_seconds(tool, adata, *arguments, **options):
    tool(adata[:, :20].copy(), *arguments, **options, **QUIET)
    return best_seconds(lambda: tool(adata, *arguments, **options, **QUIET))


def gigabytes(entry):
    return int(re.findall(rf"{entry}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20


def extra_gigabytes(call):
    """Peak memory of one call, above what the process held before."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory, unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = gigabytes("VmRSS")
    call()
    return gigabytes("VmHWM") - before


def whole(adata):
    """Make the matrix the whole cell, as in a real file, so that the default depth has all its work to do."""
    adata.obs["total_counts"] = np.asarray(adata.X.sum(axis=1)).ravel()
    return adata


def visium():
    adata = vd.datasets.tissue(4500, 20_000, n_domains=7, domain_shape="layers", mean_count=0.3, n_cell_types=6)
    rng, xy = np.random.default_rng(0), adata.obsm["spatial"]
    nearest = np.linalg.norm(xy[:, None] - rng.permutation(xy)[:30], axis=2).argmin(axis=1)
    adata.obs["patch"] = pd.Categorical(nearest.astype(str))
    adata.obs["batch"] = pd.Categorical(rng.integers(200, size=adata.n_obs))
    adata.obsm["shares"] = rng.dirichlet(np.ones(6), adata.n_obs)
    adata.obsm["scores"] = rng.normal(size=(adata.n_obs, 500))
    return whole(adata)


def slide(n_cells, n_genes, *, mean_count, layout="cells", empty=0.0):
    """Lay 25 copies of one section side by side, since drawing every count of a slide would take many minutes."""
    piece = vd.datasets.tissue(n_cells // 25, n_genes, layout=layout, n_domains=10, mean_count=mean_count)
    xy, is_filled = piece.obsm["spatial"], np.random.default_rng(0).random(piece.n_obs) >= empty
    counts = sp.diags(is_filled.astype(np.float32)) @ piece.X
    adata = ad.AnnData(sp.vstack([counts.sorted_indices()] * 25, format="csr"))
    adata.obs["domain"] = pd.Categorical(np.tile(piece.obs["domain"], 25))
    adata.obsm["spatial"] = np.vstack([xy + 1.01 * np.ptp(xy, axis=0) * divmod(copy, 5) for copy in range(25)])
    return whole(adata)


def peers():
    shapes = {
        "Visium: 4,500 spots × 20,000 genes, 7 layers": (visium, "domain", {}),
        "… the same as clusters": (visium, "domain", {"clustered": True}),
        "… 30 groups": (visium, "patch", {}),
        "Small panel: 8,000 cells × 300 genes, 8 groups": (
            lambda: whole(vd.datasets.tissue(8000, 300, layout="cells", n_domains=8, mean_count=0.4)),
            "domain",
            {},
        ),
        "8 patients × 400 spots × 18,000 genes, 5 regions": (
            lambda: whole(vd.datasets.study(400, 18_000, n_patients=4, mean_count=0.15)),
            "domain",
            PATIENTS,
        ),
        "500,000 cells × 300 genes, 10 groups": (partial(slide, 500_000, 300, mean_count=0.4), "domain", {}),
        "Xenium 5K: 500,000 cells × 5,000 genes": (partial(slide, 500_000, 5000, mean_count=0.05), "domain", {}),
        "Visium HD: 600,000 bins × 18,000 genes, a quarter empty": (
            partial(slide, 600_000, 18_000, mean_count=0.012, layout="spots", empty=0.25),
            "domain",
            {},
        ),
    }
    for name, (build, groupby, options) in shapes.items():
        adata = build()
        took, peer = warm_seconds(vd.tl.spatial_de, adata, groupby, **options), illico_seconds(adata, groupby)
        memory = extra_gigabytes(partial(vd.tl.spatial_de, adata, groupby, **options, **QUIET))
        is_small = adata.n_obs * adata.n_vars < 2e8  # scanpy takes many minutes on the others
        yield {
            "Input": name,
            "variode": f"{took:.2f}",
            "illico": f"{peer:.2f}",
            "scanpy": f"{wilcoxon_seconds(adata, groupby):.2f}" if is_small else "",
            "Over illico": f"{took / peer:.2f}",
            "GB above the input": f"{memory:.2f}",
        }


def calls():
    def row(call, make):
        return {"Call": call} | {name: f"{best_seconds(make(adata)):.2f}" for name, adata in sections.items()}

    large = visium()
    sections = {"4,500 × 20,000": large, "1,000 × 300": whole(large[:1000, :300].copy())}
    sections["1,000 × 300"].obs["batch"] = sections["1,000 × 300"].obs["batch"].cat.codes.mod(20).astype("category")
    de, trend = partial(vd.tl.spatial_de, groupby="domain"), partial(vd.tl.spatial_trend, along="distance")
    tools = {
        "`spatial_de`": de,
        '… `method="lmm"`': partial(de, method="lmm"),
        "… `pairwise=True`": partial(de, pairwise=True),
        "… `joint=True`": partial(de, joint=True),
        "… `clustered=True`": partial(de, clustered=True),
        "… `within` 6 cell types, with the screen": partial(de, within="cell_type"),
        "… a covariate of 6 levels": partial(de, covariates="cell_type"),
        "… a covariate of 200 levels (20 in the small input)": partial(de, covariates="batch"),
        "… 6 shares as covariates": partial(de, covariates="shares"),
        "… `proportions=` of 6 types, one group": partial(de, proportions="shares", groups="D1"),
        "… `values=` of 500 scores": partial(de, values="scores"),
        "`spatial_trend`": trend,
        '… `shape="smooth"`': partial(trend, shape="smooth"),
        "… a table of 6 shares": partial(trend, along="shares"),
        "`spatially_variable_genes`": vd.tl.spatially_variable_genes,
        "`null_check`": vd.tl.null_check,
        "`variogram`": vd.tl.variogram,
        "`split_counts`": vd.tl.split_counts,
    }
    for name, tool in tools.items():
        tool(sections["1,000 × 300"], **QUIET)
        yield row(name, lambda adata, tool=tool: partial(tool, adata, **QUIET))
    forms = {
        "log-normalised": log_normalised,
        "dense": lambda adata: ad.AnnData(adata.X.toarray(), obs=adata.obs, obsm=dict(adata.obsm)),
        "CSC": lambda adata: ad.AnnData(adata.X.tocsc(), obs=adata.obs, obsm=dict(adata.obsm)),
    }
    for name, form in forms.items():
        yield row(f"`spatial_de`, {name} input", lambda adata, form=form: partial(de, form(adata), **QUIET))


def lmm():
    section = visium()
    took, peer = warm_seconds(vd.tl.spatial_de, section, "domain", method="lmm"), wilcoxon_seconds(section, "domain")
    yield {"lmm": f"{took:.2f}", "scanpy": f"{peer:.2f}", "Over scanpy": f"{took / peer:.2f}"}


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


def cells():
    for n_cells in (10**5, 10**6):
        adata = vd.datasets.tissue(n_cells, 500, layout="cells", n_domains=10, mean_count=0.1)
        adata.obs["type"] = np.random.default_rng(0).integers(30, size=n_cells)
        tools = {
            "`spatial_de`": partial(vd.tl.spatial_de, groupby="domain"),
            "… 30 scattered types": partial(vd.tl.spatial_de, groupby="type"),
            "… `clustered=True`": partial(vd.tl.spatial_de, groupby="domain", clustered=True),
            "… `lmm`": partial(vd.tl.spatial_de, groupby="domain", method="lmm"),
            "`spatial_trend`": partial(vd.tl.spatial_trend, along="distance"),
            "`spatially_variable_genes`": vd.tl.spatially_variable_genes,
            "`zero_inflation_test`": vd.tl.zero_inflation_test,
        }
        row = {"Cells": f"{n_cells:,}"}
        for name, tool in tools.items():
            tool(adata[:2000].copy(), **QUIET)
            call = partial(tool, adata, **QUIET)
            row[name] = f"{seconds(call):.2f} s, {extra_gigabytes(call):.2f} GB"
        yield row | {"illico": f"{illico_seconds(adata, 'domain'):.2f} s"}


STARTUP = """
import sys, time, anndata
adata = anndata.read_h5ad(sys.argv[1])
start = time.perf_counter()
import variode as vd
times = [time.perf_counter() - start]
for _ in range(2):
    start = time.perf_counter()
    vd.tl.{tool}(adata, {arguments} show_progress_bar=False)
    times.append(time.perf_counter() - start)
print(*times)
"""


def startup():
    for tool, arguments in {"spatial_de": "'domain',", "zero_inflation_test": ""}.items():
        with tempfile.TemporaryDirectory() as cache:
            # From a file, since simulating would import some of what the call needs.
            whole(vd.datasets.tissue(1000, 1000)).write_h5ad(path := Path(cache, "section.h5ad"))
            command = [sys.executable, "-c", STARTUP.format(tool=tool, arguments=arguments), path]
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
    for part in (peers, calls, lmm, gpboost, cells, startup):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(part.__name__, part())
