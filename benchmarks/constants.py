"""How far the default test's error rate and power move when each of its constants is halved or doubled.

Usage: python benchmarks/constants.py [NAME ...]

Every variant sees the same blind domains, and the same twofold markers planted in them, in one section of each of four
public data sets.
"""

from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd

import _public as public
import variode as vd
from _common import print_table
from variode._diagnostics.blind import SHAPES
from variode._spatial.field import constants

DATA_SETS = ("her2", "liver", "melanoma", "tnbc")
N_GENES, N_DRAWS = 1500, 8
#: These act only on trends, scores, several sections or very large ones, which this benchmark does not test.
NOT_EXERCISED = {
    "SMOOTH_PREDICTOR",
    "PREDICTOR_STEP",
    "TYPICAL_SIGNED_FIELD",
    "MOST_SHARED",
    "MOST_MARKERS",
    "MOST_BINS",
    "GENES_PER_BIN",
    "FINEST_AT_BORDERS",
    "MOST_TILES",
}


def draws(options):
    """Yield sections with blind domains, and which genes were halved outside the first domain, if any."""
    rng = np.random.default_rng(options.seed)
    for name in DATA_SETS:
        adata = public.data_set(name, options.h5ad)
        if "sample" in adata.obs:
            adata = adata[adata.obs["sample"] == adata.obs["sample"].iloc[-1]]
        depth = public.totals(adata, 1)
        genes = rng.permutation(np.flatnonzero(public.totals(adata, 0) >= 50))[: options.genes or N_GENES]
        counts = adata.X[:, genes].toarray().astype(int)
        for shape in SHAPES * (N_DRAWS // len(SHAPES)):
            labels, groups = public.blind_domains(adata, shape, rng)
            parts = {"obs": {"blind": labels, "depth": depth}, "obsm": {"spatial": adata.obsm["spatial"]}}
            yield ad.AnnData(counts, **parts), groups, None
            if shape == "regions":
                group = labels.value_counts().sort_values().index[-3]
                is_marker = (counts.sum(axis=0) >= 200) & (rng.random(len(genes)) < 0.3)
                thinned = rng.binomial(counts, np.where(np.outer(labels != group, is_marker), 0.5, 1))
                yield ad.AnnData(thinned, **parts), [group], is_marker


def measure(sections):
    nulls, found = [], []
    for adata, groups, is_marker in sections:
        table = public.variode(adata, "blind", groups, library_size="depth")
        if is_marker is None:
            nulls.append(public.null_rates(table))
        else:
            found.append((table.set_index("gene").loc[adata.var_names[is_marker], "pval_adj"] < 0.05).mean())
    nulls = pd.concat(nulls)
    return f"{nulls['p < 0.001'].mean():.2%}", f"{(nulls['discoveries'] > 0).mean():.1%}", f"{np.mean(found):.0%}"


def rows(names, sections):
    columns = ("Null p < 0.001", "Blind domains with a marker", "Twofold markers found")
    yield {"Constant": "As released", "Value": ""} | dict(zip(columns, measure(sections), strict=True))
    for name in names:
        value, results = getattr(constants, name), []
        for changed in (value / 2, value * 2):
            with patch.object(constants, name, type(value)(changed)):
                results.append(measure(sections))
        pairs = (" / ".join(pair) for pair in zip(*results, strict=True))
        yield {"Constant": f"`{name}`", "Value": value} | dict(zip(columns, pairs, strict=True))


def main():
    parser = public.parser(__doc__)
    parser.add_argument("names", nargs="*")
    options, vd.settings.verbose = parser.parse_args(), False
    numbers = [name for name, value in vars(constants).items() if name.isupper() and np.isscalar(value)]
    names = options.names or [name for name in numbers if name not in NOT_EXERCISED]
    print_table("Each constant halved / doubled", rows(names, list(draws(options))))


if __name__ == "__main__":
    main()
