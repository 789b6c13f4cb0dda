"""What is left of each gene once depth and covariates are fitted, summed over tiles."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, ratio, renumber, summing
from variode._jit import kernel
from variode._spatial.covariates import Patterns
from variode._spatial.sample import Sample
from variode._spatial.sums import Summer

#: The powers of the cells' residuals that the null distribution needs, besides the first two.
POWERS = (3, 4, 6, 8)
# Of the mean tile's expected count. Without it, one count where a covariate predicts none would outweigh the rest.
_FLOOR = 0.1
_ROUNDING = 1e-20  # squared residuals below this share of the squared values are those of a constant


class Residuals(NamedTuple):
    """Sums of e, a cell's residual over the root of its tile's expected value, with genes on the last axis.

    `sums` and `squares`, (tiles, G), add e and e² over each tile. `powers` adds e to each of `POWERS` over all cells.
    `total` adds the values themselves.
    """

    sums: Floats
    squares: Floats
    powers: Floats
    total: Floats


class CountResiduals:
    """Residuals from a Poisson regression. Only the stored counts are visited; the zeros are summed in closed form."""

    def __init__(self, sample: Sample, tile: Indices) -> None:
        self.rows, self.tile, self.depth = sample.cells, tile, sample.depth / sample.depth.mean()
        self.patterns = Patterns(sample) if sample.covariates.shape[1] else None
        self.pattern = np.zeros_like(tile) if self.patterns is None else self.patterns.of_cell
        self.exposure, self.summer = np.bincount(self.pattern, self.depth), Summer(sample, self.pattern, self.depth)
        n_patterns = len(self.exposure)
        keys, atom = (
            np.unique(tile * n_patterns + self.pattern, return_inverse=True) if n_patterns > 1 else renumber(tile)
        )
        self.atom_tile, self.atom_pattern = np.divmod(keys, n_patterns)
        square = self.depth * self.depth
        cube, fourth = square * self.depth, square * square
        powers = (self.depth, square, cube, fourth, cube * cube, fourth * fourth)  # 1, 2 and POWERS; ** is slow
        self.atom_depths = np.column_stack([np.bincount(atom, power) for power in powers])
        self.to_tiles = sp.csr_array((self.atom_depths[:, 0], (self.atom_tile, self.atom_pattern)))

    @property
    def bytes_per_gene(self) -> int:
        """The size of the largest array that a gene needs."""
        return 8 * int(max(self.to_tiles.shape))

    def __call__(self, block: sp.csr_array) -> Residuals:
        """Return the residuals of a block that has every row of the matrix."""
        # Copies, since arrays that reach a dask worker are read-only and would be compiled for anew.
        cells = (np.array(array) for array in (self.rows, self.tile, self.pattern, self.depth))
        rates, scales, found = self.of_zeros(self.summer(block, slice(0, block.shape[0])).values.whole())
        replace_stored(
            block.indptr, block.indices, block.data, *cells, rates, scales, found.sums, found.squares, found.powers
        )
        return found

    def of_zeros(self, counts: Floats) -> tuple[Floats, Floats, Residuals]:
        """Fit the `counts` of each pattern. Return rates, tiles' scales, and the residuals if every cell were 0."""
        total = counts.sum(axis=0)
        rates = np.tile(total / self.exposure.sum(), (len(counts), 1))
        if self.patterns is not None:
            rates *= self.patterns.fit_rates(counts, self.exposure).effect
        expected = self.to_tiles @ rates
        scales = ratio(1, np.sqrt(expected + _FLOOR * expected.mean(axis=0)))
        found = Residuals(np.zeros_like(scales), np.zeros_like(scales), np.zeros((len(POWERS), len(total))), total)
        atoms = (np.array(a) for a in (self.atom_tile, self.atom_pattern, self.atom_depths))
        _add_zeros(*atoms, rates, scales, found.sums, found.squares, found.powers)
        return rates, scales, found


class ValueResiduals:
    """Residuals from least squares, for values that are not counts. `design` has orthonormal columns."""

    def __init__(self, sample: Sample, tile: Indices, design: Floats) -> None:
        self.rows, self.design = sample.cells, design
        self.scales = 1 / np.sqrt(np.bincount(tile))[tile, None]
        self.to_tiles = summing(tile, tile.max() + 1)

    @property
    def bytes_per_gene(self) -> int:
        """The size of the largest array that a gene needs."""
        return 8 * len(self.rows)

    def __call__(self, block: sp.csr_array) -> Residuals:
        """Return the residuals of a block that has every row of the matrix."""
        values = block[self.rows].toarray()
        left = values - self.design @ (self.design.T @ values)
        left *= self.scales * ratio(1, _size(left) * (_size(left) ** 2 > _ROUNDING * _size(values) ** 2))
        squares = left * left
        cubes, fourths = squares * left, squares * squares
        powers = np.stack([cubes.sum(axis=0), fourths.sum(axis=0), _size(cubes) ** 2, _size(fourths) ** 2])
        return Residuals(self.to_tiles @ left, self.to_tiles @ squares, powers, values.sum(axis=0))


def _size(values: Floats) -> Floats:
    sizes: Floats = np.sqrt(np.einsum("cg,cg->g", values, values))
    return sizes


@kernel
def _add_zeros(
    tile: Indices,
    pattern: Indices,
    depths: Floats,
    rates: Floats,
    scales: Floats,
    sums: Floats,
    squares: Floats,
    powers: Floats,
) -> None:
    """Add what each atom, the cells of one pattern in one tile, would give if it had no count."""
    third, fourth, sixth, eighth = powers[0], powers[1], powers[2], powers[3]
    for atom in range(len(tile)):
        rate, scale, first, second = rates[pattern[atom]], scales[tile[atom]], sums[tile[atom]], squares[tile[atom]]
        depth1, depth2, depth3, depth4, depth6, depth8 = depths[atom]
        for gene in range(len(rate)):
            unit = -rate[gene] * scale[gene]
            square = unit * unit
            first[gene] += unit * depth1
            second[gene] += square * depth2
            third[gene] += square * unit * depth3
            fourth[gene] += square * square * depth4
            sixth[gene] += square * square * square * depth6
            eighth[gene] += (square * square) ** 2 * depth8


@kernel
def replace_stored(
    indptr: Indices,
    indices: Indices,
    data: Floats,
    rows: Indices,
    tile: Indices,
    pattern: Indices,
    depth: Floats,
    rates: Floats,
    scales: Floats,
    sums: Floats,
    squares: Floats,
    powers: Floats,
) -> None:
    """For each stored count, replace the residual of a zero by that of the count."""
    third, fourth, sixth, eighth = powers[0], powers[1], powers[2], powers[3]
    for cell in range(len(rows)):
        rate, scale, first, second = rates[pattern[cell]], scales[tile[cell]], sums[tile[cell]], squares[tile[cell]]
        exposure = depth[cell]
        for entry in range(np.uint32(indptr[rows[cell]]), np.uint32(indptr[rows[cell] + 1])):
            gene = np.uint32(indices[entry])
            count, old = data[entry] * scale[gene], -exposure * rate[gene] * scale[gene]
            new = old + count
            old2, new2 = old * old, new * new
            old3, new3, old4, new4 = old2 * old, new2 * new, old2 * old2, new2 * new2
            first[gene] += count
            second[gene] += new2 - old2
            third[gene] += new3 - old3
            fourth[gene] += new4 - old4
            sixth[gene] += new3 * new3 - old3 * old3
            eighth[gene] += new4 * new4 - old4 * old4
