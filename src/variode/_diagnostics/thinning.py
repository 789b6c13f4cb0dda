"""Thinning of negative binomial counts into two independent parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, Mask, ratio

_POISSON = 1e-8  # overdispersion below which thinning is binomial


class Parts(NamedTuple):
    """The two parts of some genes' stored counts, gene by gene."""

    train: NDArray[np.int32]
    test: NDArray[np.int32]
    cells: NDArray[np.int32]
    n_values: NDArray[np.int32]  # (genes,)
    overdispersion: Floats  # (genes,)


@dataclass(frozen=True)
class Thinning:
    """Splits blocks gene by gene. Each gene has its own random stream, so the blocks' size does not matter."""

    fraction: float
    overdispersion: Floats | Callable[[sp.csr_array], Floats]
    seed: int

    def __call__(self, block: sp.csr_array, genes: slice) -> Parts:
        dispersions = self.overdispersion(block) if callable(self.overdispersion) else self.overdispersion[genes]
        by_gene = block.tocsc()
        counts = by_gene.data.astype(np.int32)
        train = np.empty_like(counts)
        for column, dispersion in enumerate(dispersions):
            stored = slice(*by_gene.indptr[column : column + 2])
            rng, shares = np.random.default_rng([self.seed, genes.start + column]), np.asarray(self.fraction)
            if dispersion > _POISSON:
                shares = rng.beta(self.fraction / dispersion, (1 - self.fraction) / dispersion, len(counts[stored]))
            train[stored] = rng.binomial(counts[stored], shares)
        return Parts(train, counts - train, by_gene.indices, np.diff(by_gene.indptr), dispersions)


class MomentEstimator:
    """Solves E[y(y - 1)] = (1 + overdispersion) μ², which leaves the parts uncorrelated within groups."""

    def __init__(self, depth: Floats, used: Mask, groups: Indices, *, is_sum: bool) -> None:
        """`is_sum` says that each cell's depth is the sum of these counts."""
        cells = np.flatnonzero(used & (np.bincount(groups, used)[groups] > 1))
        self.members = sp.csr_array((np.ones(len(cells)), (groups[cells], cells)), (groups.max() + 1, len(depth)))
        self.weights = np.zeros(len(depth))
        self.weights[cells] = 1 / depth[cells]
        # A cell whose depth is the sum of its n counts has n(n - 1) pairs of them, not n².
        exposure = self.members @ (depth - is_sum)
        depth_products = (self.members @ depth) ** 2 - self.members @ depth**2
        self.scale = ratio(exposure, depth_products)

    def __call__(self, block: sp.csr_array) -> Floats:
        squares = block.power(2)
        # Products of different cells' counts estimate a group's squared rate without bias, however small the group.
        expected = self.scale @ ((self.members @ block).power(2) - self.members @ squares)
        pairs = self.weights @ squares - self.weights @ block
        return np.asarray(np.maximum(ratio(pairs, expected, 1.0) - 1, 0))
