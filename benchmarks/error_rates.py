"""False markers of domains drawn blind on the public data sets, with all genes, beside scanpy's Wilcoxon test.

Usage: python benchmarks/error_rates.py [FILE.h5ad[:SAMPLE] ...]

Each draw cuts one section into regions, patches, bands or islands by position alone, and tests each domain against the
rest of that section with default settings. Files replace the data sets of vd.datasets.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import _public as public
from _common import load, print_table
from variode._diagnostics.blind import SHAPES

DATA_SETS = ("her2", "liver", "melanoma", "osmfish", "tnbc")
N_DRAWS = 64
COLUMNS = {"p < 0.05": "{:.1%}", "p < 0.001": "{:.2%}", "Domains with a marker": "{:.0%}"}


class RankedSection:
    """A section whose genes are ranked once, which gives the p-values of scanpy's Wilcoxon test for any labels."""

    def __init__(self, adata):
        self.adata = adata
        self.ranks = stats.rankdata(public.log_normalised(adata).X.toarray(), axis=0)

    def wilcoxon(self, groupby, groups):
        inside = np.array([self.adata.obs[groupby] == group for group in groups], dtype=float)
        n, n_inside = self.adata.n_obs, inside.sum(axis=1, keepdims=True)
        z = (inside @ self.ranks - n_inside * (n + 1) / 2) / np.sqrt(n_inside * (n - n_inside) * (n + 1) / 12)
        p = 2 * stats.norm.sf(np.abs(z))
        adjusted = stats.false_discovery_control(p, axis=1)
        return pd.DataFrame({"group": np.repeat(groups, p.shape[1]), "pval": p.ravel(), "pval_adj": adjusted.ravel()})

    def check_against_scanpy(self, groupby, groups):
        theirs = public.wilcoxon(public.log_normalised(self.adata), groupby, groups)["pval_adj"]
        np.testing.assert_allclose(np.sort(self.wilcoxon(groupby, groups)["pval_adj"]), np.sort(theirs), atol=1e-4)


def blind_draws(adata, n_draws, n_genes, rng):
    """Return the rates of each method and domain. The draws are divided evenly among the sections and shapes."""
    samples = adata.obs["sample"] if "sample" in adata.obs else pd.Series("", adata.obs_names)
    rates = []
    for sample, draws in zip(samples.unique(), np.array_split(range(n_draws), samples.nunique()), strict=True):
        if not len(draws):
            break
        section = RankedSection(public.some_genes(adata[samples == sample], n_genes, rng))
        for draw in draws:
            section.adata.obs["blind"], groups = public.blind_domains(section.adata, SHAPES[draw % len(SHAPES)], rng)
            if draw == 0:
                section.check_against_scanpy("blind", groups)
            tables = {
                "variode": public.variode(section.adata, "blind", groups),
                "Wilcoxon": section.wilcoxon("blind", groups),
            }
            rates += [public.null_rates(table).assign(method=method) for method, table in tables.items()]
    return pd.concat(rates, ignore_index=True)


def shown(means):
    return {
        column: f"{form.format(means.loc['variode', column])} ({form.format(means.loc['Wilcoxon', column])})"
        for column, form in COLUMNS.items()
    }


def rows(data_sets, options):
    means = []
    for name, adata in data_sets:
        rates = blind_draws(adata, options.draws, options.genes, np.random.default_rng(options.seed))
        rates["Domains with a marker"] = rates["discoveries"] > 0
        means.append(rates.groupby("method").mean())
        sizes = {
            "Genes": f"{min(options.genes or np.inf, adata.n_vars):,}",
            "Domains": (rates["method"] == "variode").sum(),
        }
        yield {"Data set": f"`{name}`"} | sizes | shown(means[-1])
    yield {"Data set": "Mean", "Genes": "", "Domains": ""} | shown(sum(means) / len(means))


def main():
    parser = public.parser(__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--draws", type=int, default=N_DRAWS, help="draws for each data set")
    options = parser.parse_args()
    if options.files:
        data_sets = ((Path(name).name.replace(".h5ad", ""), load(name)) for name in options.files)
    else:
        data_sets = ((name, public.data_set(name, options.h5ad)) for name in DATA_SETS)
    print_table("Blind domains: variode, and Wilcoxon in brackets", rows(data_sets, options))


if __name__ == "__main__":
    main()
