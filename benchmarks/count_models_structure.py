"""How much overdispersion and how many excess zeros remain once tissue structure is allowed for.

Usage: python benchmarks/count_models_structure.py SECTION.h5ad OBS_COLUMN

The first table conditions on the annotated domains. The second clusters the section on 15 components, as Zhao et al.
(2022) did, at several resolutions, and sets each beside random groups of the same sizes.
"""

import argparse

import anndata as ad
import scanpy as sc

import variode as vd

TESTS = ("poisson_nb", "poisson_zip", "nb_zinb")
RESOLUTIONS = (0.25, 0.5, 1.0, 2.0)


def median_ratios(adata):
    """Return the median ratio by scope and test."""
    ratios = vd.get.zero_inflation_ratios(adata).groupby(["scope", "measure"], observed=True)["median_ratio"].first()
    return ratios.rename(lambda measure: measure.removeprefix("significant_"), level="measure")


def print_domains(adata, column):
    print(f"| Fit | Spots | Recommended | {' | '.join(f'`{test}`' for test in TESTS)} |\n|---|--:|---|--:|--:|--:|")
    vd.tl.zero_inflation_test(adata, column, show_progress_bar=False)
    vd.tl.zero_inflation_test(adata, covariates=[column], key_added="adjusted", show_progress_bar=False)
    summary = vd.get.zero_inflation_summary(adata).query("scope != 'shuffled'")
    rows = [(row["group"], row) for _, row in summary.iterrows()]
    rows.insert(
        1, (f"all cells, `{column}` as a covariate", vd.get.zero_inflation_summary(adata, key="adjusted").iloc[0])
    )
    for name, row in rows:
        counts = " | ".join(f"{row[f'n_significant_{test}']:,}" for test in TESTS)
        print(f"| {name} | {row['n_cells']} | {row['recommended_model']} | {counts} |")
    ratios = median_ratios(adata)
    for scope, name in {"group": "real groups", "shuffled": "shuffled groups"}.items():
        print(
            f"| Median ratio, {name} | | | {' | '.join(f'{ratios[scope, test]:.3f}' for test in TESTS)} |".replace(
                "nan", "–"
            )
        )


def print_resolutions(adata):
    logged = adata.copy()
    sc.pp.normalize_total(logged, target_sum=1e4)
    sc.pp.log1p(logged)
    sc.pp.highly_variable_genes(logged, n_top_genes=2000)
    sc.pp.pca(logged, n_comps=15)
    sc.pp.neighbors(logged)
    print("\n| Resolution | Clusters | Median ratio | Shuffled | Their quotient |\n|--:|--:|--:|--:|--:|")
    for resolution in RESOLUTIONS:
        sc.tl.leiden(logged, resolution=resolution, flavor="igraph", n_iterations=2)
        adata.obs["cluster"] = logged.obs["leiden"]
        if (n_clusters := adata.obs["cluster"].nunique()) > 1:
            vd.tl.zero_inflation_test(adata, "cluster", show_progress_bar=False)
            real, shuffled = median_ratios(adata)[:, "poisson_nb"][["group", "shuffled"]]
            print(f"| {resolution} | {n_clusters} | {real:.3f} | {shuffled:.3f} | {real / shuffled:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section")
    parser.add_argument("column")
    arguments = parser.parse_args()
    adata = ad.read_h5ad(arguments.section)
    print_domains(adata, arguments.column)
    print_resolutions(adata)


if __name__ == "__main__":
    main()
