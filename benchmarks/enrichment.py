"""Error rates, power and overhead of `tl.gsea`.

Usage: python benchmarks/enrichment.py [--draws N] [--seed N] [--blind H5AD GMT]... [--labelled H5AD COLUMN GMT]...

Without paths it uses simulated tissue only. `--blind` draws domains blind on a real section and counts the sets that
are called there; write `FILE.h5ad:NAME` for the section NAME of obs["sample"]. `--labelled` runs the sets on real
labels, pooling the sections of obs["sample"] if there is one, and times the call beside gseapy's own part of it.
"""

import argparse
import time
from pathlib import Path
from unittest import mock

import gseapy
import numpy as np
import pandas as pd

import variode as vd
from _common import load, print_table
from variode._diagnostics.blind import N_DOMAINS, SHAPES, draw_domains

QUIET = {"show_progress_bar": False}
TESTS = {"default": "", "gseapy alone": "_independent"}


def blind_tests(adata, gene_sets, n_draws, rng):
    """Return the tested sets of blind domains, numbered by `draw` and `group`."""
    found = []
    for draw in range(n_draws):
        shape = SHAPES[draw % len(SHAPES)]
        labels = draw_domains(np.asarray(adata.obsm["spatial"], dtype=float), shape, rng)
        adata.obs["blind"] = pd.Categorical(labels)
        groups = np.unique(labels[labels < N_DOMAINS - (shape == "islands")])
        vd.tl.spatial_de(adata, "blind", groups=groups, **QUIET)
        found.append(vd.tl.gsea(adata, gene_sets, n_permutations=200, copy=True, **QUIET).assign(draw=draw))
    return pd.concat(found).query("status == 'ok'")


def error_rates(name, tests):
    row = {"Section": name, "Domains": tests.groupby(["draw", "group"], observed=True).ngroups}
    for test, suffix in TESTS.items():
        called = tests.groupby(["draw", "group"], observed=True)[f"pval_adj{suffix}"].min() < 0.05
        row[f"{test}: p < 0.05"] = f"{(tests[f'pval{suffix}'] < 0.05).mean():.1%}"
        row[f"{test}: domains with a set"] = f"{called.mean():.0%}"
    return row


def power(log2fc, n_repeats, seed):
    """Each domain's set has 10 markers and 10 bystanders, among 1,000 genes and 25 sets."""
    found = []
    for repeat in range(n_repeats):
        adata = vd.datasets.tissue(1500, 1000, n_markers=50, log2fc=log2fc, rng=seed + repeat)
        vd.tl.spatial_de(adata, "domain", **QUIET)
        found.append(vd.tl.gsea(adata, vd.datasets.gene_sets(adata), copy=True, **QUIET))
    tests = pd.concat(found)
    true = tests[tests["term"] == tests["group"].astype(str) + " programme"]
    shares = {test: f"{(true[f'pval_adj{suffix}'] < 0.05).mean():.0%}" for test, suffix in TESTS.items()}
    return {"Markers' log2 fold change": log2fc, "True sets": len(true)} | shares


def timed_run(name, adata, column, gene_sets):
    """Return the top sets, and the time of the call with the parts spent in gseapy and on the correlation."""
    vd.tl.spatial_de(adata, column, library_key="sample" if "sample" in adata.obs else None, **QUIET)
    spent = dict.fromkeys(("all", "gseapy", "correlation"), 0.0)

    def timing(part, function):
        def timed(*arguments, **options):
            start = time.perf_counter()
            result = function(*arguments, **options)
            spent[part] += time.perf_counter() - start
            return result

        return timed

    gsea, module = vd.tl.gsea, vd.tl._gsea
    with (
        mock.patch.object(gseapy, "prerank", timing("gseapy", gseapy.prerank)),
        mock.patch.object(module, "measure_correlation", timing("correlation", module.measure_correlation)),
    ):
        tests = timing("all", gsea)(adata, gene_sets, copy=True, **QUIET)
    added = spent["all"] - spent["gseapy"] - spent["correlation"]
    times = {"Data": name, "Genes": f"{adata.n_vars:,}", "Rankings": tests["group"].nunique()}
    times |= {"gseapy (s)": f"{spent['gseapy']:.2f}", "Preranked part adds": f"{added / spent['gseapy']:.1%}"}
    tops = [
        {"Data": name, "Group": group}
        | {f"Sets called, {test}": (rows[f"pval_adj{suffix}"] < 0.05).sum() for test, suffix in TESTS.items()}
        | {"Top set that is up": f"{top.term} (adjusted p {top.pval_adj:.2g})"}
        for group, rows in tests.groupby("group", observed=True)
        for top in rows[rows["nes"] > 0].head(1).itertuples()
    ]
    return tops, times | {"Correlation (s)": f"{spent['correlation']:.2f}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--blind", nargs=2, action="append", default=[], metavar=("H5AD", "GMT"))
    parser.add_argument("--labelled", nargs=3, action="append", default=[], metavar=("H5AD", "COLUMN", "GMT"))
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)

    if blind := {Path(name).name: blind_tests(load(name), gmt, arguments.draws, rng) for name, gmt in arguments.blind}:
        everything = pd.concat(tests.assign(draw=name + tests["draw"].astype(str)) for name, tests in blind.items())
        rows = [error_rates(name, tests) for name, tests in (blind | {"all": everything}).items()]
        print_table("Sets called in blind domains, at 5% FDR", rows)
    runs = [timed_run(Path(path).stem, load(path), column, gmt) for path, column, gmt in arguments.labelled]
    if runs:
        print_table("Real labels", [top for tops, _ in runs for top in tops])
    elif not blind:
        rows = [power(log2fc, arguments.draws, arguments.seed) for log2fc in (0.15, 0.25, 0.5, 1.0)]
        print_table("True sets found at 5% FDR, in simulated tissue", rows)
        adata = vd.datasets.tissue(1000, 15_000, n_markers=250, log2fc=0.5, mean_count=0.5)
        runs = [timed_run("simulated", adata, "domain", vd.datasets.gene_sets(adata, n_random=45, size=150))]
    if runs:
        print_table("Time", [times for _, times in runs])


if __name__ == "__main__":
    main()
