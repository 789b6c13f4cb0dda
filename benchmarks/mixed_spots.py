"""Effects inside cell types: error rates and power in spots made of real cells, beside the cells themselves; and time.

Usage: mixed_spots.py [FILE.h5ad COLUMN ...], where COLUMN holds the cells' types. Without files, it measures the time.
"""

import sys
import tracemalloc
import warnings
from collections import defaultdict
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.spatial import KDTree

import variode as vd
from _common import best_seconds, load, print_table

N_DRAWS, CELLS_PER_SPOT, FOLD = 16, 8, 3
OPTIONS = {"library_size": "total_counts", "copy": True, "show_progress_bar": False}


def blind_region(xy, scale, rng):
    """Mark two fifths of the places, where a random surface with features of this `scale` is highest."""
    angles = xy / np.ptp(xy) @ rng.normal(size=(2, 50)) / scale + rng.uniform(0, 2 * np.pi, 50)
    height = np.cos(angles).sum(axis=1)
    return height > np.quantile(height, 0.6)


class Section:
    """Cells with the types that make up `least_share` or more, and the square spots that hold them."""

    def __init__(self, path, column, rng, least_share=0.05):
        cells = load(path)
        cells = cells[cells.obs[column].notna()]
        genes = np.sort(rng.permutation(np.flatnonzero(np.ravel(cells.X.sum(axis=0)) >= 400))[:300])
        self.counts, self.xy = cells.X[:, genes].toarray().astype(np.int64), cells.obsm["spatial"]
        self.depth, labels = cells.obs["total_counts"].to_numpy(float), cells.obs[column].astype(str)
        self.kind = pd.factorize(labels.where(labels.map(labels.value_counts(normalize=True)) >= least_share, "rare"))[
            0
        ]
        width = np.sqrt(CELLS_PER_SPOT * np.ptp(self.xy, axis=0).prod() / len(self.xy))
        self.places, self.spot = np.unique(self.xy // width, axis=0, return_inverse=True)
        self.to_spots = sp.csr_array((np.ones(len(self.xy)), (self.spot, np.arange(len(self.xy)))))
        is_kind = np.eye(self.kind.max() + 1)[self.kind]
        self.cells, molecules = self.to_spots @ is_kind, self.to_spots @ (is_kind * self.depth[:, None])
        self.shares = molecules / molecules.sum(axis=1, keepdims=True)
        by_type = is_kind.T @ self.counts
        self.is_expressed = (by_type >= 200) & (by_type >= 0.2 * by_type.sum(axis=0))

    def as_spots(self, counts, is_inside, table):
        spots = self._spots(counts, table, {"region": np.where(is_inside, "in", "out")})
        table = vd.tl.spatial_de(spots, "region", groups="in", proportions="p", **OPTIONS)
        return self._wide(table, "cell_type")

    def as_cells(self, counts, is_inside):
        obs = {"region": np.where(is_inside[self.spot], "in", "out"), "total_counts": self.depth, "kind": self.kind}
        cells = ad.AnnData(sp.csr_matrix(counts), obs=obs, obsm={"spatial": self.xy})
        table = vd.tl.spatial_de(cells, "region", groups="in", within="kind", cell_type_key=False, **OPTIONS)
        return self._wide(table, "within")

    def without_a_type(self, kind, rng, **options):
        """Count the discoveries where a type is frequent, if the table gives its share to the most similar type."""
        profiles = np.stack([self.counts[self.kind == each].sum(axis=0) for each in range(self.shares.shape[1])])
        table = self.shares.copy()
        table[:, np.argsort(np.corrcoef(np.sqrt(profiles))[kind])[-2]] += table[:, kind]
        around = self.shares[KDTree(self.places).query(self.places, 13)[1], kind].mean(axis=1)
        obs = {"region": np.where(around > np.quantile(around, 0.65), "in", "out")}
        spots = self._spots(self.shuffled(rng), rng.gamma(100 * np.delete(table, kind, axis=1) + 0.05), obs)
        return (
            vd.tl.spatial_de(spots, "region", groups="in", proportions="p", **OPTIONS | options).pval_adj < 0.05
        ).sum()

    def patterns(self, counts):
        spots = self._spots(counts, self.shares, {})
        return self._wide(vd.tl.spatially_variable_genes(spots, proportions="p", **OPTIONS), "cell_type")

    def _spots(self, counts, table, obs):
        obs = obs | {"total_counts": self.to_spots @ self.depth}
        return ad.AnnData(sp.csr_matrix(self.to_spots @ counts), obs=obs, obsm={"spatial": self.places, "p": table})

    def shuffled(self, rng):
        """Give every cell the counts of another of its type and of about its depth, thinned to no more than its own."""
        donor = np.arange(len(self.kind))
        for block in np.array_split(np.lexsort([self.depth, self.kind]), len(donor) // 40):
            for kind in np.unique(self.kind[block]):
                own = block[self.kind[block] == kind]
                donor[own] = rng.permutation(own)
        return rng.binomial(self.counts[donor], np.minimum(self.depth / self.depth[donor], 1)[:, None])

    def _wide(self, table, column):
        pvals = np.ones(self.is_expressed.shape)
        pvals[table[column].astype(int), table["gene"].astype(int)] = table["pval"].fillna(1)
        return pvals


def accuracy(files):
    for path, column in files:
        rng, pvals = np.random.default_rng(0), defaultdict(list)
        section = Section(path, column, rng)
        shares, is_expressed = section.shares, section.is_expressed
        for scale in (0.15, 0.06) * (N_DRAWS // 2):
            is_inside = blind_region(section.places, scale, rng)
            pvals["Blind regions"].append(section.as_spots(section.counts, is_inside, shares)[is_expressed])
            pvals["Blind regions, in the cells"].append(section.as_cells(section.counts, is_inside)[is_expressed])

            draws = rng.random(is_expressed.shape) * is_expressed
            is_changed = is_expressed & (draws == draws.max(axis=0)) & (rng.random(draws.shape[1]) < 0.2)
            is_thinned = is_changed[section.kind] & ~is_inside[section.spot, None]
            thinned = rng.binomial(section.counts, np.where(is_thinned, 1 / FOLD, 1))
            found = section.as_spots(thinned, is_inside, shares)
            pvals["Other types of a changed gene"].append(found[is_expressed & ~is_changed & is_changed.any(axis=0)])
            pvals["Found in spots"].append(found[is_changed])
            pvals["Found in the cells"].append(section.as_cells(thinned, is_inside)[is_changed])

            largest = shares[:, shares.sum(axis=0).argmax()]
            is_rich, counts = rng.normal(largest, largest.std()) > largest.mean(), section.shuffled(rng)
            tables = {"noisy shares": rng.gamma(30 * shares + 0.05), "numbers of cells": section.cells}
            for name, table in tables.items():
                pvals[f"Composition alone, {name}"].append(section.as_spots(counts, is_rich, table)[is_expressed])
            pvals["Variable genes, cells shuffled"].append(section.patterns(counts)[is_expressed])
        for name, parts in pvals.items():
            own = np.concatenate(parts)
            rates = {"p < 0.05": f"{(own < 0.05).mean():.1%}", "p < 0.001": f"{(own < 0.001).mean():.2%}"}
            yield {"Section": path.rpartition("/")[2], "Trial": name, "Tests": len(own)} | rates


def missing_types(files):
    for path, column in files:
        section = Section(path, column, np.random.default_rng(0), least_share=0.02)
        if (n_types := section.shares.shape[1]) > 2:
            for choice in (False, True):
                rng = np.random.default_rng(1)
                found = np.array(
                    [section.without_a_type(run % n_types, rng, unlisted_types=choice) for run in range(21)]
                )
                counted = {"Runs of 21 with a discovery": (found > 0).sum(), "Discoveries": found.sum()}
                yield {"Section": path.rpartition("/")[2], "unlisted_types": choice} | counted


def times():
    rng, n_spots = np.random.default_rng(0), 5000
    xy = rng.random((n_spots, 2))
    for n_types, n_groups in ((8, 2), (8, 7), (20, 5), (40, 2)):
        shares = rng.dirichlet(np.full(n_types, 0.7), n_spots)
        rates = rng.lognormal(-3, 1.8, (20, 1, 1000)) * rng.lognormal(0, 1, (20, n_types, 1000))
        counts = sp.hstack([sp.csr_matrix(rng.poisson(shares @ own), dtype=np.float32) for own in rates], format="csr")
        obs = {"region": (xy[:, 0] * n_groups).astype(int).astype(str), "total_counts": np.ravel(counts.sum(axis=1))}
        spots = ad.AnnData(counts, obs=obs, obsm={"spatial": xy, "p": shares})
        call = partial(
            vd.tl.spatial_de, spots, "region", groups="0" if n_groups == 2 else None, proportions="p", **OPTIONS
        )
        took = best_seconds(call, 1)
        tracemalloc.start()
        table = call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        memory = {"Peak MB": round(peak / 1e6), "Table MB": round(table.memory_usage().sum() / 1e6)}
        yield {"Types": n_types, "Regions": n_groups, "Seconds": f"{took:.1f}"} | memory


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Not tested")
    if sys.argv[1:]:
        files = list(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
        print_table("A type missing from the table", missing_types(files))
        print_table("Cells summed into spots", accuracy(files))
    else:
        print_table("5,000 spots and 20,000 genes", times())
