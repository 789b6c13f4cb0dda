"""Count splitting: two independent data sets from one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from variode._input.expression import Expression, read_expression
from variode._input.labels import read_labels
from variode._input.table import Data, as_numbers, in_memory, open_table
from variode._input.totals import layer_total_key, trusted_total
from variode._matrix.jobs import GeneResults
from variode._parallel import Workers
from variode._results.store import check_writable

_POISSON = 1e-8  # overdispersion below which the beta distribution is as good as a point


def split_counts(
    adata: Data,
    groupby: str | None = None,
    *,
    fraction: float = 0.5,
    overdispersion: float | ArrayLike | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    table_key: str | None = None,
    layers_added: Sequence[str] = ("train", "test"),
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> tuple[AnnData, AnnData] | None:
    """Split each count in two, to find clusters in one part and test them in the other.

    Clusters differ in the counts that defined them even in pure noise. A negative binomial count with size θ, thinned
    with a probability drawn from Beta(`fraction` θ, (1 − `fraction`) θ), gives two independent counts; plain binomial
    thinning does so only for Poisson counts.

    Parameters
    ----------
    adata
        An AnnData, or a SpatialData with `table_key`.
    groupby
        An obs column of preliminary clusters or annotations, within which overdispersion is estimated. Without it,
        real differences between cells count as overdispersion, which costs power.
    fraction
        Expected share of the counts in the training part.
    overdispersion
        1/θ, so that a count's variance is μ + `overdispersion` μ²: one number, or one per gene. 0 is binomial
        thinning. By default it is estimated for each gene.
    layer
        The layer with the counts; `X` by default. Log-normalised counts are recovered.
    library_size
        The obs column of exposures with which overdispersion is estimated; by default, each cell's total.
    table_key
        The table of a SpatialData.
    layers_added
        Names of the training and the test layer.
    rng
        A seed or a generator.
    copy
        Return the parts as two new AnnData objects, each with its own `total_counts`, and write nothing.
    n_jobs
        Number of threads; by default every core.
    show_progress_bar
        Whether long work shows a progress bar.

    Returns
    -------
    With `copy=True`, the training and the test part. Otherwise `None`, having written:

    `layers["train"]`, `layers["test"]`
        Integer CSR matrices in memory that add up to the counts.
    `obs["train_total_counts"]`, `obs["test_total_counts"]`
        Each part's whole-cell total, which is the default depth when that layer is tested.
    `var["split_overdispersion"]`
        The overdispersion used.
    `uns["split_counts"]`
        `layers`, `source` and `fraction`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(500, 40)
    >>> vd.tl.split_counts(adata)
    >>> (adata.layers["train"] + adata.layers["test"] != adata.X).nnz
    0
    """
    table, workers = open_table(adata, table_key), Workers(n_jobs, show_progress_bar)
    if not 0 < fraction < 1:
        raise ValueError(f"fraction must lie strictly between 0 and 1; got {fraction}.")
    known = _known_overdispersion(overdispersion, table.n_vars)
    groups = np.zeros(table.n_obs, np.intp)
    if groupby is not None:
        if known is not None:
            raise ValueError("groupby serves to estimate overdispersion. Pass one of groupby= and overdispersion=.")
        groups = read_labels(table, groupby, argument="groupby").codes + 1  # unlabelled cells are one more group
    if not copy:
        _check_layers(table, layers_added, layer)
    expression = read_expression(
        table, layer=layer, library_size=library_size, mask_obs=None, mask_var=None, need_counts=True, workers=workers
    )
    generator = np.random.default_rng(rng)
    spread = _MomentEstimator(expression, groups) if known is None else known
    thin = _Thinning(fraction, spread, int(generator.integers(2**63)))
    split = expression.map_genes(thin, description="Splitting counts")
    indptr = np.concatenate([[0], np.cumsum(split["n_values"])])
    parts = [sp.csc_matrix((split[part], split["cells"], indptr), table.shape).tocsr() for part in ("train", "test")]
    for part in parts:
        part.eliminate_zeros()

    # Counts of genes that the matrix no longer holds are part of the depth, so they are split too.
    train_sums, test_sums = (np.asarray(part.sum(axis=1), dtype=np.float64).ravel() for part in parts)
    row_sums = train_sums + test_sums
    whole = expression.depth if library_size is None else (trusted_total(table, layer, row_sums) or ("", row_sums))[1]
    unseen = np.rint(np.maximum(whole - row_sums, 0)).astype(np.int64)
    unseen_train = generator.binomial(unseen, fraction)
    totals = train_sums + unseen_train, test_sums + unseen - unseen_train

    if copy:
        train, test = (_standalone(table, *pair, split["overdispersion"]) for pair in zip(parts, totals, strict=True))
        return train, test
    for name, part, total in zip(layers_added, parts, totals, strict=True):
        table.layers[name] = part
        table.obs[layer_total_key(name)] = total
    table.var["split_overdispersion"] = split["overdispersion"]
    table.uns["split_counts"] = {"layers": list(layers_added), "source": layer, "fraction": float(fraction)}
    return None


@dataclass(frozen=True)
class _Thinning:
    """Splits blocks gene by gene. Each gene has its own random stream, so the blocks' size does not matter."""

    fraction: float
    overdispersion: NDArray[np.float64] | Callable[[sp.csr_array], NDArray[np.float64]]
    seed: int

    def __call__(self, block: sp.csr_array, genes: slice) -> GeneResults:
        spreads = self.overdispersion(block) if callable(self.overdispersion) else self.overdispersion[genes]
        by_gene = block.tocsc()
        counts = by_gene.data.astype(np.int32)
        train = np.empty_like(counts)
        for column, spread in enumerate(spreads):
            stored = slice(*by_gene.indptr[column : column + 2])
            rng, share = np.random.default_rng([self.seed, genes.start + column]), self.fraction
            shares = rng.beta(share / spread, (1 - share) / spread, len(counts[stored])) if spread > _POISSON else share
            train[stored] = rng.binomial(counts[stored], shares)
        return {
            "train": train,
            "test": counts - train,
            "cells": by_gene.indices,
            "n_values": np.diff(by_gene.indptr),
            "overdispersion": spreads,
        }


class _MomentEstimator:
    """Solves E[y(y - 1)] = (1 + overdispersion) μ², which leaves the parts uncorrelated within groups."""

    def __init__(self, expression: Expression, groups: NDArray[np.intp]) -> None:
        depth, used = expression.depth, expression.used
        cells = np.flatnonzero(used & (np.bincount(groups, used)[groups] > 1))
        self.members = sp.csr_array((np.ones(len(cells)), (groups[cells], cells)), (groups.max() + 1, len(depth)))
        self.weights = np.zeros(len(depth))
        self.weights[cells] = 1 / depth[cells]
        # A cell whose depth is the sum of its n counts has n(n - 1) pairs of them, not n².
        exposure = self.members @ (depth - expression.whole_cell)
        depth_products = (self.members @ depth) ** 2 - self.members @ depth**2
        self.scale = np.divide(exposure, depth_products, out=np.zeros_like(exposure), where=depth_products > 0)

    def __call__(self, block: sp.csr_array) -> NDArray[np.float64]:
        squares = block.power(2)
        # Products of different cells' counts estimate a group's squared rate without bias, however small the group.
        expected = self.scale @ ((self.members @ block).power(2) - self.members @ squares)
        pairs = self.weights @ squares - self.weights @ block
        return np.maximum(np.divide(pairs, expected, out=np.ones_like(pairs), where=expected > 0) - 1, 0)


def _known_overdispersion(overdispersion: float | ArrayLike | None, n_genes: int) -> NDArray[np.float64] | None:
    if overdispersion is None:
        return None
    values = as_numbers(overdispersion, what="overdispersion")
    if values.shape not in ((), (n_genes,)) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("overdispersion must be finite and non-negative: one number, or one per gene.")
    return np.full(n_genes, values)


def _check_layers(adata: AnnData, names: Sequence[str], source: str | None) -> None:
    if isinstance(names, str) or len(names) != 2 or len({*names, source}) != 3:
        raise ValueError(f"layers_added must be two different names, neither of them the source layer; got {names!r}.")
    for name in names:
        check_writable(adata, name, argument="layers_added")
        if name in adata.layers and layer_total_key(name) not in adata.obs.columns:
            raise ValueError(f"layers[{name!r}] is not from an earlier split. Delete it or change layers_added=.")


def _standalone(
    adata: AnnData, counts: sp.csr_matrix, totals: NDArray[np.float64], overdispersion: NDArray[np.float64]
) -> AnnData:
    return AnnData(
        counts,
        obs=in_memory(adata.obs).assign(total_counts=totals),
        var=in_memory(adata.var).assign(split_overdispersion=overdispersion),
        obsm={key: in_memory(element).copy() for key, element in adata.obsm.items()},
    )
