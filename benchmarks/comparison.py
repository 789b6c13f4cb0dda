"""False discoveries, known markers found and time, beside scanpy's Wilcoxon test and pseudobulk PyDESeq2.

Usage: python benchmarks/comparison.py

Prints two tables and draws the figure of docs/benchmarks.md. PyDESeq2 needs replicates, so it has no result for one
section. It is also slow, so all methods get 300 genes in the comparisons of patients without a true difference, and
5,000 with the known markers. `--genes 20000` gives them all genes.
"""

import time
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

import _public as public
import error_rates
from _common import print_table
from variode._diagnostics.blind import SHAPES

FIGURE = Path(__file__).parents[1] / "docs" / "_static" / "comparison.png"
COLOURS = {"variode": "#0072b2", "Wilcoxon": "#d55e00", "PyDESeq2": "#6e6e6e"}
N_NULL_GENES, LEAST_NULL_COUNTS, N_MARKER_GENES = 300, 100, 5000
# Model-labelled: textbook markers, chosen from general knowledge before any test was run.
HER2_MARKERS = {
    "invasive cancer": ["ERBB2", "GRB7", "MIEN1", "STARD3", "EPCAM", "KRT7", "KRT8", "KRT18", "KRT19", "CDH1"],
    "immune infiltrate": ["PTPRC", "CD2", "CD3D", "CD3E", "TRAC", "CD52", "CD74", "CD79A", "MS4A1", "CCL19"],
}


def methods(adata, groupby, groups, replicate_key=None, n_cpus=None):
    """Return a call for each method that can answer the question. Normalising is not part of Wilcoxon's call."""
    logged = public.log_normalised(adata)
    study = {"library_key": "sample", "replicate_key": replicate_key} if replicate_key else {}
    calls = {
        "variode": lambda: public.variode(adata, groupby, groups, **study),
        "Wilcoxon": lambda: public.wilcoxon(logged, groupby, groups),
    }
    if replicate_key:
        calls["PyDESeq2"] = lambda: public.pydeseq2(adata, groupby, groups, replicate_key, n_cpus)
    return calls


def null_questions(her2, n_draws, rng):
    """Label the spots in obs["null"] so that nothing differs, and yield the comparison's name and its group."""
    patients = list(her2.obs["patient"].unique())
    splits = [(patients[0], *others) for others in combinations(patients[1:], len(patients) // 2 - 1)]
    for draw, split in enumerate(rng.permutation(splits)[:n_draws]):
        her2.obs["null"], groups = public.blind_domains(her2, SHAPES[draw % len(SHAPES)], rng)
        yield "A blind domain in\neach of 8 patients", groups[0]
        her2.obs["null"] = pd.Categorical(np.where(her2.obs["patient"].isin(split), "first", "second"))
        yield "4 patients against\n4 others", "first"


def false_discoveries(her2, options):
    rng = np.random.default_rng(options.seed)
    rates = [
        error_rates.blind_draws(her2, options.draws, options.genes, rng).assign(question="Blind domains,\none section")
    ]
    panel = public.some_genes(her2[:, public.totals(her2, 0) >= LEAST_NULL_COUNTS], options.genes or N_NULL_GENES, rng)
    for question, group in null_questions(panel, options.draws, rng):
        for method, call in methods(panel, "null", [group], "patient", n_cpus=1).items():
            rates.append(public.null_rates(call()).assign(question=question, method=method))
    rates = pd.concat(rates)
    by_method = rates.assign(share=rates["discoveries"] > 0).groupby(["question", "method"], sort=False)
    return by_method.mean().assign(comparisons=by_method.size())


def marker_questions(her2, liver):
    """Yield a name, the data, the labels' column, the known markers by label, and the replicates."""
    published = {zone: list(genes.index) for zone, genes in liver.var.groupby("marker_of", observed=True)}
    largest = liver.obs["sample"].value_counts().idxmax()
    yield "Liver zones,\none section", liver[liver.obs["sample"] == largest], "zone", published, None
    yield "Liver zones,\n3 mice", liver, "zone", published, "liver"
    yield "Breast cancer,\none section", her2[her2.obs["sample"] == "G2"], "pathology", HER2_MARKERS, None
    yield "Breast cancer,\n8 patients", her2, "pathology", HER2_MARKERS, "patient"


def known_markers(her2, liver, options):
    rows = {}
    for question, adata, groupby, markers, replicate_key in marker_questions(her2, liver):
        known = [(group, gene) for group, genes in markers.items() for gene in genes if gene in adata.var_names]
        best_counted = adata.var_names[np.argsort(-public.totals(adata, 0))[: options.genes or N_MARKER_GENES]]
        genes = best_counted.union([gene for _, gene in known])
        adata = adata[adata.obs[groupby].notna(), genes].copy()
        for method, call in methods(adata, groupby, list(markers), replicate_key).items():
            if method != "PyDESeq2":  # the first call may compile
                call()
            start = time.perf_counter()
            table = call()
            seconds = time.perf_counter() - start
            raised = table[(table["pval_adj"] < public.FDR) & (table["log2fc"] > 0)]
            found = len(set(zip(raised["group"], raised["gene"], strict=True)).intersection(known))
            figures = {"known": len(known), "share": found / len(known), "raised": len(raised), "seconds": seconds}
            rows[question, method] = figures
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows))


def draw_bars(ax, values, label, title, xlabel):
    """Draw a bar for each question and method, with its value at its end."""
    questions = values.index.unique(0)
    for (question, method), value in values.items():
        shown = values[question].index
        y = questions.get_loc(question) + 0.26 * (shown.get_loc(method) - (len(shown) - 1) / 2)
        bar = ax.barh(y, value, 0.24, color=COLOURS[method], label=method)
        ax.bar_label(bar, [label(value)], padding=3, color=COLOURS[method], bbox={"color": "white", "pad": 0})
    ax.set_yticks(range(len(questions)), questions)
    ax.set(xlabel=xlabel, ylim=(len(questions) - 0.5, -0.5))
    ax.set_title(title, loc="left", fontweight="bold")
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right"]].set_visible(False)


def draw(nulls, markers, path):
    figure, (false, found, took) = plt.subplots(1, 3, figsize=(12, 4.2), layout="constrained")
    percent, seconds = "{:.0%}".format, "{:.2f}".format
    draw_bars(false, nulls["share"], percent, "False discoveries", "Comparisons with any, at 5% FDR (dashed)")
    draw_bars(found, markers["share"], percent, "Known markers found", "Share found, at 5% FDR")
    draw_bars(took, markers["seconds"], seconds, "Time", "Seconds")
    false.axvline(public.FDR, color="black", linestyle="--", linewidth=0.8, zorder=0)
    for ax in (false, found):
        ax.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 5))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    took.margins(x=0.18)
    handles, names = found.get_legend_handles_labels()
    legend = dict(zip(names, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.savefig(path, dpi=110)


def rows_of(table, columns):
    for (question, method), row in table.iterrows():
        yield {"Comparison": question.replace("\n", " "), "Method": method} | {
            heading: form.format(row[column]) for heading, (column, form) in columns.items()
        }


def main():
    parser = public.parser(__doc__)
    parser.add_argument(
        "--draws", type=int, default=error_rates.N_DRAWS, help="across patients, at most their 35 splits"
    )
    parser.add_argument("--figure", type=Path, default=FIGURE)
    options = parser.parse_args()
    her2, liver = (public.data_set(name, options.h5ad) for name in ("her2", "liver"))

    nulls = false_discoveries(her2, options)
    columns = {
        "Comparisons": ("comparisons", "{:.0f}"),
        "p < 0.05": ("p < 0.05", "{:.1%}"),
        "With a discovery": ("share", "{:.0%}"),
        "Mean discoveries": ("discoveries", "{:.1f}"),
    }
    print_table("Comparisons without a true difference", rows_of(nulls, columns))

    markers = known_markers(her2, liver, options)
    columns = {
        "Known markers": ("known", "{:.0f}"),
        "Found": ("share", "{:.0%}"),
        "All raised discoveries": ("raised", "{:,.0f}"),
        "Seconds": ("seconds", "{:.2f}"),
    }
    print_table("Known markers", rows_of(markers, columns))
    draw(nulls, markers, options.figure)


if __name__ == "__main__":
    main()
