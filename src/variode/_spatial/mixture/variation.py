"""Spatially variable genes inside cell types: the test of any values, run on each type's rates in tiles.

Every tile gets its own rate for every type. So a pattern in one type cannot pass for one in the others, as it would in
the residuals from one fit of the whole section.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, ratio, split, summing
from variode._spatial.field.covariance import squared_distances
from variode._spatial.mixture.errors import SCATTER, fit_bias
from variode._spatial.mixture.expressed import is_expressed_overall
from variode._spatial.mixture.rates import CommonRates, CountArray, dense, few_genes
from variode._spatial.mixture.spots import Spots
from variode._spatial.sample import Sample
from variode._spatial.variable.scan import SampleScan, ScanPool, Variation
from variode._status import Status
from variode._tiles import partition
from variode._trees import join_genes, stack

FEWEST_TILES = 10  # that can give the type a rate; the null distribution is too coarse below that
_MOST_TILES = 256  # the cost per gene goes with the square
SPOTS_PER_TYPE = 3  # in a tile: fewer leave its rates nearly unidentified, more hide fine patterns
_N_NEIGHBOURS = 6  # the tiles around one tile in a plane
_CLEAR = 2.0  # standard errors of a pattern that may have leaked
# Proportions vary less inside a tile than over the section, so their noise blurs the types by this much more.
_LOCAL_LEAK = 0.25


class TileRates:
    """Each type's rate in each tile of one sample, as a departure from its rate in the whole sample."""

    def __init__(self, sample: Sample, shares: Floats, reference: CountArray, leaks: Floats) -> None:
        spots, n_types = Spots.of(sample, shares), shares.shape[1]
        spots = replace(spots, covariates=np.column_stack([spots.covariates, _size_score(spots, reference)]))
        n_tiles = int(np.clip(len(sample.cells) // (SPOTS_PER_TYPE * n_types), 1, _MOST_TILES))
        tile = partition(sample.xy, np.ones(len(sample.cells)), n_tiles)
        self.cells, self.rows, self.design, self.leaks = sample.cells, split(tile), spots.design(), leaks
        self.exposure = spots.exposure.sum(axis=0)[:, None]
        tiles = [replace(spots, covariates=spots.covariates[:, :0])[rows] for rows in self.rows]
        #: (K, T)
        self.is_usable = np.stack([part.statuses() == Status.OK.code for part in tiles], axis=1)
        self.is_usable &= self.is_usable.sum(axis=1, keepdims=True) >= FEWEST_TILES
        self.solvers = [part.design().solver for part in tiles]
        self.centres = summing(tile, len(tiles)) @ sample.xy / np.bincount(tile)[:, None]
        self.neighbours = {
            cell_type: _neighbours(self.centres, usable)
            for cell_type, usable in enumerate(self.is_usable)
            if usable.any()
        }

        def measure(counts: CountArray) -> tuple[Floats, Floats, Floats, Floats]:
            common = CommonRates(self.design, counts)
            return *self._departures(common), common.rates[:n_types], common.mean

        departures, variances, rates, means = join_genes([measure(part) for part in few_genes(reference)])
        floor = SCATTER * (np.maximum(rates, 0) + means)[np.nonzero(self.is_usable)[0]]
        self.bias = fit_bias(departures[self.is_usable], variances[self.is_usable] * (means > 0), rates, floor)

    def __call__(self, counts: CountArray) -> tuple[Floats, Floats]:
        """Return standardised departures (K, T, G), 0 where there is nothing to test, and the types' counts (K, G)."""
        common, n_types = CommonRates(self.design, counts), len(self.is_usable)
        rates, (departures, variances) = common.rates[:n_types], self._departures(common)
        departures[self.is_usable] -= self.bias.of(rates)
        variances[self.is_usable] += self.bias.variance(rates, common.inverse[:, :n_types, :n_types])
        type_counts = rates * self.exposure
        expressed = is_expressed_overall(rates, common.variances[:n_types], type_counts, common.counts.sum(axis=0))
        precision = ratio(self.is_usable[:, :, None] * expressed[:, None] * 1.0, variances)

        # Variation from tile to tile is noise too. Without it the precise tiles, which lie together, would stand out.
        n_usable = self.is_usable.sum(axis=1)[:, None]
        excess = (precision * _centred(departures, precision) ** 2).sum(axis=1) - n_usable
        precision /= 1 + precision * ratio(np.maximum(excess, 0), precision.sum(axis=1))[:, None]
        departures = self._without_leaks(_centred(departures, precision), precision)
        return _centred(departures, precision) * np.sqrt(precision), type_counts * expressed

    def _departures(self, common: CommonRates) -> tuple[Floats, Floats]:
        residuals = common.counts - self.design.columns @ common.rates
        pairs = list(zip(self.solvers, self.rows, strict=True))
        departures = np.stack([solver @ residuals[rows] for solver, rows in pairs], axis=1)
        return departures, np.stack([solver**2 @ (1 / common.weights[rows]) for solver, rows in pairs], axis=1)

    def _without_leaks(self, departures: Floats, precision: Floats) -> Floats:
        """Take from each type as much of another's clear pattern as may have leaked.

        A tile's rates share their noise, so the pattern is read from the neighbouring tiles.
        """
        cleaned = departures.copy()
        for source, neighbours in self.neighbours.items():
            around = ratio(neighbours @ (precision[source] * departures[source]), neighbours @ precision[source])
            terms = precision[source] * departures[source] * around
            # Each pair of neighbours occurs twice among the terms.
            genes = np.flatnonzero(terms.sum(axis=0) > _CLEAR * np.sqrt(2 * np.square(terms).sum(axis=0)))
            around, weights = around[:, genes], precision[:, :, genes]
            pattern = np.where(self.is_usable[source, :, None], departures[source][:, genes], around)
            slopes = ratio(
                (weights * around * cleaned[:, :, genes]).sum(axis=1), (weights * around * pattern).sum(axis=1)
            )
            leak = self.leaks[:, source, None]
            slopes = slopes.clip(np.minimum(leak, 0) - _LOCAL_LEAK, np.maximum(leak, 0) + _LOCAL_LEAK)
            slopes[source] = 0
            cleaned[:, :, genes] -= slopes[:, None] * pattern
        return cleaned


class TypeScans:
    """The samples of one stratum. With `replicates`, a code per sample, the claim is about most replicates."""

    def __init__(self, samples: Sequence[Sample], tiles: Sequence[TileRates], replicates: Indices | None) -> None:
        self.tiles = tiles
        starts = np.cumsum([0, *(len(rates.rows) for rates in tiles)])
        #: For each type that any sample can test.
        self.pools: dict[int, ScanPool] = {}
        for cell_type in range(len(tiles[0].is_usable)):
            if able := [index for index, rates in enumerate(tiles) if rates.is_usable[cell_type].any()]:
                scans = [_scan_of_tiles(samples[index], tiles[index], cell_type, starts[index]) for index in able]
                self.pools[cell_type] = ScanPool(scans, None if replicates is None else replicates[able])

    def fit(self, block: sp.csr_array, genes: slice) -> Variation:
        """Return arrays of `pools` by genes. `mean` is the type's counts per spot, if it expresses the gene, or 0."""
        found = [join_genes([rates(part) for part in few_genes(block[rates.cells].tocsc())]) for rates in self.tiles]
        values = np.concatenate([values for values, _ in found], axis=1)
        means = np.sum([counts for _, counts in found], axis=0) / sum(len(rates.cells) for rates in self.tiles)
        return stack(
            [
                pool(sp.csr_array(values[cell_type]))._replace(mean=means[cell_type])
                for cell_type, pool in self.pools.items()
            ]
        )


def _size_score(spots: Spots, reference: CountArray) -> Floats:
    """Return how much each spot's residuals resemble those of deep spots, with mean 0 and variance 1.

    A type's large and small cells differ in many genes, and cells of a size lie together. Depth itself does not show
    their size, since it also follows their number.
    """
    design, root, log_depth = spots.design(), np.sqrt(spots.depth), np.log(spots.depth)
    deeper, score = (log_depth - np.average(log_depth, weights=spots.depth)) * root, np.zeros(len(root))
    for part in few_genes(reference):
        residuals = design.residuals(dense(part))
        score += residuals @ ratio(deeper @ residuals, np.square(residuals).sum(axis=0)) / root
    return ratio(score - score.mean(), score.std() * (np.ptp(log_depth) > 1e-9))


def _scan_of_tiles(sample: Sample, tiles: TileRates, cell_type: int, start: int) -> SampleScan:
    """Scan a sample whose cells are the type's tiles, in a matrix that has them from row `start`."""
    usable = np.flatnonzero(tiles.is_usable[cell_type])
    nothing = np.zeros((len(usable), 0))
    as_cells = Sample(
        start + usable,
        tiles.centres[usable],
        np.ones(len(usable)),
        nothing,
        np.zeros_like(usable),
        nothing,
        sample.hypothesis,
    )
    return SampleScan(as_cells, is_counts=False)


def _centred(departures: Floats, precision: Floats) -> Floats:
    return departures - ratio((precision * departures).sum(axis=1), precision.sum(axis=1))[:, None]


def _neighbours(centres: Floats, is_usable: np.ndarray) -> sp.csr_array:
    """Return the matrix that adds, for every tile, the nearest other tiles among the usable ones."""
    distances = np.where(is_usable, squared_distances(centres, centres), np.inf)
    np.fill_diagonal(distances, np.inf)
    # Ties are common on a grid of spots; the margin keeps a change of unit from breaking them.
    reach = np.sort(distances, axis=1)[:, _N_NEIGHBOURS - 1, None] * (1 + 1e-6)
    return sp.csr_array((distances <= reach) * 1.0)
