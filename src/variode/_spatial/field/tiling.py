"""A sample cut into tiles inside its labels, and the covariance of a field over them.

Shapes: T tiles, R ranges, G genes.
"""

import numpy as np

from variode._arrays import Floats, Indices, Map, Singles, renumber, summing
from variode._spatial.field import constants
from variode._spatial.field.covariance import Blobs, Correlation, squared_distances
from variode._spatial.field.pieces import Pieces
from variode._spatial.sample import Sample
from variode._tiles import are_mixed, partition, rough_partition


class Tiling:
    """Tiles of about equal weight, none of which crosses a border. A small sample has one per cell.

    Attributes
    ----------
    tile, atom
        Each cell's tile, and its atom: the cells of one label in one tile. Only a trend's tiles have several atoms.
    tiles, root_mass
        The tiles' weights and places, and the square roots of the weights.
    n_within
        The degrees of freedom between the cells inside tiles.
    ranges
        (R): the ranges of the candidate fields.
    design, predictors
        The tiles' means of the design's columns (T, any number) and of the tested predictors (C, T).
    """

    def __init__(self, sample: Sample, weights: Floats) -> None:
        n_baselines = len(np.unique(sample.hypothesis.baselines))
        # Fields are estimated inside labels, so a label needs two tiles on average.
        wanted = max(constants.TILES, len(weights) ** 0.5, 2 * n_baselines)
        wanted = int(min(wanted, constants.MOST_TILES))
        plain = rough_partition(sample.xy, weights, wanted)
        blocks = _blocks(sample, plain)
        finer = np.where(are_mixed(plain, blocks), _border_factor(wanted) * weights, weights)
        self.tile = partition(sample.xy, finer, wanted, blocks)

        n_tiles = int(self.tile.max()) + 1
        keys, self.atom = renumber(self.tile * sample.n_labels + sample.labels)
        self._to_tiles = summing(keys // sample.n_labels, n_tiles) if len(keys) > n_tiles else None
        n_regions = int(constants.REGIONS * (2 if sample.columns.size else 1))
        self._pieces = Pieces(Blobs.of_cells(sample.xy, weights), self.tile, plain * n_regions // (plain.max() + 1))
        self.tiles = self._pieces.tiles
        self.root_mass, self.n_within = np.sqrt(self.tiles.mass), len(weights) - n_tiles

        spacing, diameter = _extent(self.tiles)
        self.ranges = np.geomspace(spacing / 4, diameter, constants.RANGE_SHARES.shape[1])
        self._width, self._has_borders = spacing * wanted**0.5, not sample.columns.size

        hypothesis, labels = sample.hypothesis, np.zeros(n_tiles, dtype=np.intp)
        labels[keys // sample.n_labels] = keys % sample.n_labels
        columns = np.zeros((n_tiles, 0))
        if sample.columns.size:
            columns = summing(self.tile, n_tiles, weights) @ sample.columns / self.tiles.mass[:, None]
        baselines = hypothesis.baselines[labels]
        self.design: Floats = np.column_stack([baselines[:, None] == np.unique(baselines), columns])
        self.predictors: Floats = (hypothesis.on_labels[:, labels] + hypothesis.on_columns @ columns.T)[sample.tested]

    def add_up(self, by_atom: Floats) -> Floats:
        """Turn sums over atoms into sums over tiles."""
        return by_atom if self._to_tiles is None else self._to_tiles @ by_atom

    def covariances(self, correlation: Correlation, parallel: Map) -> Singles:
        """Return the covariance (R, T, T) that a unit field gives the tiles' means times the root of their weight."""
        covariances = self._pieces.correlations(correlation, self.ranges, parallel)
        covariances *= np.outer(self.root_mass, self.root_mass).astype(np.float32)
        return covariances

    def centred(self, values: Floats) -> Floats:
        """Subtract the weighted mean from values (k, T), and multiply them by the root of the tiles' weight."""
        means = values @ self.tiles.mass / self.tiles.mass.sum()
        centred: Floats = (values - means[:, None]) * self.root_mass
        return centred

    def about_mean(self, covariance: Floats) -> Floats:
        """Return the covariance (T, T) that tile values have once their weighted mean is subtracted."""
        return self.centred(self.centred(covariance / self.root_mass).T / self.root_mass)

    def blurred(self, values: Floats) -> Floats:
        """Average values (k, T) over each tile's neighbourhood. A trend has no border to blur, and stays as it is."""
        if not self._has_borders:
            return values
        tiles = self.tiles
        variance = (constants.BLUR * self._width) ** 2 + (tiles.spread[:, None] + tiles.spread) / tiles.centre.shape[1]
        overlap = np.exp(-squared_distances(tiles.centre, tiles.centre) / (2 * variance)) / variance
        smooth: Floats = (values * tiles.mass) @ overlap / (tiles.mass @ overlap)
        return smooth


def _blocks(sample: Sample, plain: Indices) -> Indices:
    """Return a code for each cell, such that only cells with the same code may share a tile.

    Tiles that follow a numeric predictor's contours reject too many nulls, so they do so only if the `plain` tiles
    would average too much of it away.
    """
    blocks = sample.hypothesis.baselines[sample.labels]
    for column in sample.columns.T[:1]:  # any others are functions of the first
        centred = column - column.mean()
        between_tiles = np.square(np.bincount(plain, centred)) @ (1 / np.bincount(plain))
        if between_tiles >= constants.SMOOTH_PREDICTOR * (centred @ centred):
            continue
        steps = np.rint(centred / (constants.PREDICTOR_STEP * centred.std())).astype(np.intp)
        blocks = renumber(blocks * (np.ptp(steps) + 1) + steps - steps.min())[1]
    return blocks


def _border_factor(n_tiles: int) -> float:
    """Return how many times smaller the tiles are at a border."""
    factors = constants.FINER_AT_BORDERS, constants.FINEST_AT_BORDERS
    return float(np.interp(n_tiles, [constants.TILES, constants.MOST_TILES], factors))


def _extent(tiles: Blobs) -> tuple[float, float]:
    """Return the median distance to the nearest other tile, and the largest distance; 1 if all are in one place."""
    distances = tiles.distances(tiles)
    diameter = float(distances.max())
    if diameter <= 1e-12 * np.abs(tiles.centre).max():
        return 1.0, 1.0
    np.fill_diagonal(distances, diameter)
    return float(np.median(np.where(distances > 1e-6 * diameter, distances, diameter).min(axis=1))), diameter
