"""A sample's tiles, and the patterns over them from the broadest to the finest."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, summing
from variode._spatial.field.covariance import Blobs, exponential, spacing_and_diameter
from variode._tiles import partition, rough_partition

_N_TILES = 512  # more found no more faint patterns in real tissue, and the cost per gene goes with the square
_BASE_RANGE = 0.25  # of the diameter; it sets only the order of the modes and how fast a kernel's weights fall
# Each kernel gives about this share of the modes more than half weight: half the section, a region, a patch, a tile.
_KERNEL_SHARES = (1 / 128, 1 / 24, 1 / 5, 1 / 2)
N_KERNELS = len(_KERNEL_SHARES)
_NO_VARIANCE = 1e-9  # eigenvalue, as a share of the number of tiles, of a mode that the covariates take up
_INDEPENDENT = 1e-6  # singular value, among columns of about unit size
_MANY_CELLS = 200_000  # from here on, sorting the cells into tiles would take a third of the call


def cut_tiles(xy: Floats) -> Indices:
    """Return each cell's tile. Runs of consecutive tiles are compact regions."""
    # Tiles of equal depth would put shallow cells together, and a gene whose rate follows depth would seem spatial.
    return (partition if len(xy) < _MANY_CELLS else rough_partition)(xy, np.ones(len(xy)), _N_TILES)


class Loops(NamedTuple):
    """Mean products of a kernel over different cells a, b, c, d that fall on tiles at random, each (kernels, 1)."""

    double: Floats  # ab ab
    triple: Floats  # ab ab ab
    quadruple: Floats  # ab ab ab ab
    triangle: Floats  # ab bc ca
    doubled_triangle: Floats  # ab ab bc ca
    square: Floats  # ab bc cd da


class ScanModes:
    """The eigenvectors of a field's covariance over tiles, once what the covariates explain is taken out.

    Attributes
    ----------
    tile
        Each cell's tile.
    blobs, spacing, diameter
        The tiles, the distance between neighbouring ones, and the largest distance.
    self_share
        Per tile, the share of its pairs of cells, weighted by depth, that are one cell twice.
    vectors
        (tiles, modes), the broadest first.
    weights, diagonals
        (kernels, modes) and (kernels, tiles): kernel K is ``vectors @ diag(weights) @ vectors.T``.
    loops
        What the null distribution needs of each kernel.
    profiles, profile_squares
        (tiles, k), the orthonormal ways in which noise may differ between tiles, and (kernels, k, k), K² among them.
    """

    def __init__(self, xy: Floats, depth: Floats, design: Floats, tile: Indices) -> None:
        """`design`, (cells, 1 + k), holds a constant and the covariates, as orthonormal columns."""
        self.tile = tile
        n_tiles = int(self.tile.max()) + 1
        self.blobs = Blobs.of_cells(xy, depth).merged(self.tile, n_tiles)
        self.spacing, self.diameter = spacing_and_diameter(self.blobs.centre)
        self.self_share = self.blobs.squares / self.blobs.mass**2

        sums = summing(self.tile, n_tiles) @ design
        sizes = np.bincount(self.tile)[:, None]
        fitted = sums / np.sqrt(sizes)
        covariance = exponential(self.distances() / (_BASE_RANGE * self.diameter))
        for _ in range(2):  # from the left and from the right
            covariance = (covariance - fitted @ (fitted.T @ covariance)).T
        values, vectors = np.linalg.eigh(covariance)
        order = np.flatnonzero(values > _NO_VARIANCE * n_tiles)[::-1]
        values, self.vectors = values[order], np.ascontiguousarray(vectors[:, order])

        # The most powerful test for a field that is just detectable weights a mode by signal over signal plus noise.
        halves = values[(np.array(_KERNEL_SHARES) * len(values)).astype(np.intp)] if len(values) else np.zeros(0)
        self.weights = values / (values + halves[:, None])
        self.diagonals = self.weights @ np.square(self.vectors).T

        typical_depth = self.self_share * self.blobs.mass  # overdispersion adds noise in proportion to it
        columns = np.column_stack([sums / sizes * len(xy) ** 0.5, typical_depth / typical_depth.mean()])
        left, singular, _ = np.linalg.svd(columns, full_matrices=False)
        self.profiles = left[:, singular > _INDEPENDENT]
        self._sum_kernels()

    def distances(self) -> Floats:
        """Return the root mean square distance between the cells of two tiles, and 0 for a tile with itself."""
        distances = self.blobs.distances(self.blobs)
        np.fill_diagonal(distances, 0)
        return distances

    def _sum_kernels(self) -> None:
        n_tiles, n_profiles = self.profiles.shape
        self.profile_squares = np.zeros((len(self.weights), n_profiles, n_profiles))
        sums = np.zeros((len(self.weights), len(Loops._fields)))
        for index, (weights, diagonal) in enumerate(zip(self.weights, self.diagonals, strict=True)):
            half = self.vectors * np.sqrt(weights)
            kernel, same_cell = half @ half.T, diagonal * self.self_share
            squared = np.square(kernel)
            np.fill_diagonal(squared, diagonal * (diagonal - same_cell))
            edges = [squared.sum(), np.vdot(squared, kernel), np.vdot(squared * kernel, kernel)]
            np.fill_diagonal(kernel, diagonal - same_cell)
            paths = kernel @ kernel.T
            sums[index] = *edges, np.vdot(paths, kernel), np.vdot(paths, squared), np.vdot(paths, paths)
            self.profile_squares[index] = self.profiles.T @ squared @ self.profiles
        self.loops = Loops(*(sums / float(n_tiles) ** np.array([2, 2, 2, 3, 3, 4])).T[:, :, None])
