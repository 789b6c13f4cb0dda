"""Test every gene in sets of samples, and pool each set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, ratio, split
from variode._spatial.combine.pvalues import in_most
from variode._spatial.sample import Sample
from variode._spatial.variable.extent import Extent
from variode._spatial.variable.modes import N_KERNELS, ScanModes, cut_tiles
from variode._spatial.variable.residuals import POWERS, CountResiduals, Residuals, ValueResiduals
from variode._spatial.variable.score import pvalues, score_cumulants
from variode._trees import stack

_PANEL_BYTES = 2**25  # of one task's sums, which bounds the memory per thread
_WIDEST_PANEL = 256  # genes; an array over their tiles then stays in the processor's cache


class Variation(NamedTuple):
    """What is reported of each gene."""

    spatial_share: Floats
    length_scale: Floats
    pval: Floats
    mean: Floats


class SampleScan:
    """Everything that the genes of one sample share."""

    def __init__(self, sample: Sample, *, is_counts: bool, tile: Indices | None = None) -> None:
        self.n_cells, self.is_counts = len(sample.cells), is_counts
        depth = sample.depth / sample.depth.mean() if is_counts else np.ones(self.n_cells)
        design = np.column_stack([np.ones(self.n_cells), sample.covariates])
        design = design @ np.linalg.inv(np.linalg.cholesky(design.T @ design)).T
        self.overfit = self.n_cells / (self.n_cells - design.shape[1])
        tile = cut_tiles(sample.xy) if tile is None else tile
        self.modes = ScanModes(sample.xy, depth, design, tile)
        self.residuals = CountResiduals(sample, tile) if is_counts else ValueResiduals(sample, tile, design)
        self.extent = Extent(self.modes, self.n_cells) if self.modes.vectors.size else None

    def __call__(self, block: sp.csr_array) -> tuple[Floats, Floats]:
        """Return the :meth:`score` of a block that has every row of the matrix."""
        return self.score(self.residuals(block))

    def score(self, residuals: Residuals) -> tuple[Floats, Floats]:
        """Return the score's cumulants, and three rows that add over samples: total, spatial share and log range."""
        if self.extent is None:  # the covariates explain every difference between positions
            return np.zeros((4, N_KERNELS, len(residuals.total))), np.pad(residuals.total[None], ((0, 2), (0, 0)))
        energies = np.square(self.modes.vectors.T @ residuals.sums)
        share, log_range = self.extent(energies, residuals.sums, residuals.squares)
        cumulants = score_cumulants(self.modes, residuals, energies, self.overfit)
        # A sample weighs by its cells, or its counts if those are fewer, so that stray counts cannot dominate.
        size = np.minimum(residuals.total if self.is_counts else np.inf, self.n_cells)
        unit = np.sqrt(ratio(size, cumulants[1]))
        # Two neighbouring cells with the only counts would otherwise lead the ranking. A share is discounted by the
        # chance that, of three draws from the squared residuals, the last repeats a cell.
        repeats = ratio(residuals.powers[POWERS.index(4)], residuals.squares.sum(axis=0) ** 2)
        weight = share * (1 - np.minimum(repeats, 1)) ** 2 * self.n_cells
        cumulants *= np.stack([unit, unit**2, unit**3, unit**4])
        return cumulants, np.stack([residuals.total, weight, weight * log_range])


@dataclass(frozen=True)
class ScanPool:
    """Samples that give one result. With `replicates`, a code per sample, the claim is about most replicates."""

    scans: Sequence[SampleScan]
    replicates: Indices | None

    def __call__(self, block: sp.csr_array) -> Variation:
        """Return the results for the genes of a block that has every row of the matrix."""
        return self.join([scan(block) for scan in self.scans])

    def join(self, scores: Sequence[tuple[Floats, Floats]]) -> Variation:
        """Return the results, from each sample's `SampleScan.score`."""
        cumulants, sums = stack(scores)
        if self.replicates is None:
            pval = pvalues(cumulants.sum(axis=0))
        else:
            pval = in_most(np.stack([pvalues(cumulants[members].sum(axis=0)) for members in split(self.replicates)]))
        total, weight, log_range = sums.sum(axis=0)
        n_cells, tested = sum(scan.n_cells for scan in self.scans), np.where(np.isnan(pval), np.nan, 1)
        length_scale = np.exp(ratio(log_range, weight, np.nan))
        return Variation(weight / n_cells * tested, length_scale * tested, pval, total / n_cells)


@dataclass(frozen=True)
class ScanPools:
    """The pools of one pass over the matrix."""

    pools: Sequence[ScanPool]

    @property
    def panel(self) -> int:
        """The number of genes to take at a time."""
        size = max(scan.residuals.bytes_per_gene for pool in self.pools for scan in pool.scans)
        return int(np.clip(_PANEL_BYTES // size, 1, _WIDEST_PANEL))

    def fit(self, block: sp.csr_array, genes: slice) -> tuple[Variation, ...]:
        """Return each pool's results."""
        return tuple(pool(block) for pool in self.pools)
