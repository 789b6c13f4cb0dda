"""A sample cut into tiles inside its labels, and the modes in which the tiles vary independently.

Shapes: T tiles, B bands, P points of the grid, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, Singles, between, renumber, summing
from variode._spatial.field.covariance import Blobs, Correlation, Fields, exponential, squared_distances
from variode._spatial.field.spectrum import drop_intercept, restore_intercept
from variode._spatial.sample import Sample
from variode._tiles import partition

_FEWEST_TILES, _MOST_TILES = 256, 1024  # on Visium, 400 found under one more marker in a hundred, and 160 one fewer
_TILES_PER_ROOT = 0.6  # of the number of cells, which keeps a gene's cost linear in it
_COLUMN_STEP = 0.5  # standard deviations of a numeric column that a tile may span; that keeps 98% of its variance
_N_RANGES = 4  # from a quarter of the tiles' spacing, which stands for all finer variation, to the diameter
# Each candidate field's share of variance at those ranges. Tissue varies at several scales, and a field with one range
# settles on the finest, where most of the data is, and denies the drift that large domains pick up.
_MIXTURES = np.vstack([np.eye(_N_RANGES), [[0.5, 0, 0.5, 0], [0.75, 0, 0, 0.25]]])
_MODES_FROM = 4  # the candidate that has both a short and a long range, and so tells all modes apart
_BAND_WIDTH = 0.3  # in the logarithm of the variance; single modes gave the same error rates and power
_RATIO_STEP = 0.6  # in the logarithm
# The ratios run from a field whose strongest mode is lost in the noise to one whose typical mode drowns it.
_WEAKEST, _STRONGEST = 0.25, 60
_NO_FIELD = 0.15  # prior probability
_NOISE_DOF = 100  # the noise between cells only approximates that of tiles, so it counts for no more values than this
_BLUR = 0.6  # standard deviation, in spacings of the fewest tiles


class Grid(NamedTuple):
    """Candidate covariances, of which the first has no field.

    Attributes
    ----------
    variances
        (P, B + 1): the variance of each band's modes over the noise, and last that between the cells of a tile.
    prior, log_range, fraction
        (P): each point's probability, its range (the finer, if it has two) and its field's share of a cell's variance.
    """

    variances: Floats
    prior: Floats
    log_range: Floats
    fraction: Floats


class Tiling:
    """Tiles of about equal weight, none of which crosses a border; a small sample has one per cell.

    Stationary fields of any range have nearly the same eigenvectors, so one set of *modes* serves all candidates. Modes
    of about equal variance form a *band*, and a gene's likelihood depends only on a few sums over each band.

    Attributes
    ----------
    atom, to_tiles
        Each cell's atom, the cells of one label in one tile, and the matrix that adds atoms up; `None` if they are tiles.
    tile, tiles
        Each cell's tile, and the tiles' weights and places.
    modes, bands
        Orthonormal patterns (T - 1, T) in tile means times the root of their weight, and the runs of them.
    noise_dof
        How many values the noise between cells counts for.
    """

    def __init__(self, sample: Sample, weights: Floats, correlation: Correlation) -> None:
        wanted = int(np.clip(_TILES_PER_ROOT * len(weights) ** 0.5, _FEWEST_TILES, _MOST_TILES))
        self.tile = partition(sample.xy, weights, wanted, _blocks(sample)[sample.labels])
        n_tiles = int(self.tile.max()) + 1
        keys, self.atom = renumber(self.tile * sample.n_labels + sample.labels)
        self.to_tiles = summing(keys // sample.n_labels, n_tiles) if len(keys) > n_tiles else None
        self.tiles = tiles = Blobs.of_cells(sample.xy, weights).merged(self.tile, n_tiles)
        self.root_mass, self.n_within = np.sqrt(tiles.mass), len(weights) - n_tiles
        self.noise_dof = min(self.n_within, _NOISE_DOF)

        spacing, diameter = _extent(tiles)
        self._blur_width = _BLUR * spacing * (wanted / _FEWEST_TILES) ** 0.5
        ranges = np.geomspace(spacing / 4, diameter, _N_RANGES)
        correlations = tiles.own_correlations(Fields(correlation, ranges))
        # The exponential orders patterns by roughness as any correlation does, and has no run of zero eigenvalues.
        rough = correlations if correlation is exponential else tiles.own_correlations(Fields(exponential, ranges))
        modes, self.bands = _modes(np.tensordot(_MIXTURES[_MODES_FROM], rough, 1), self.root_mass)
        self.modes: Singles = modes.astype(np.float32)

        weighted = modes * self.root_mass
        of_modes = np.einsum("rmt,mt->rm", weighted @ correlations, weighted).clip(0)
        self.sizes = np.array([*(band.stop - band.start for band in self.bands), self.noise_dof])
        within = (1 - np.diagonal(correlations, axis1=1, axis2=2)) @ tiles.mass / max(self.n_within, 1)
        of_bands = np.column_stack([*(of_modes[:, band].mean(axis=1) for band in self.bands), within])
        self.grid = _grid(_MIXTURES @ of_bands, self.sizes, ranges[(_MIXTURES > 0).argmax(axis=1)])

    def add_up(self, by_atom: Floats) -> Floats:
        """Turn sums over atoms into sums over tiles."""
        return by_atom if self.to_tiles is None else self.to_tiles @ by_atom

    def blurred(self, values: Floats) -> Floats:
        """Average values (k, T) over each tile's neighbourhood."""
        tiles = self.tiles
        variance = self._blur_width**2 + (tiles.spread[:, None] + tiles.spread) / tiles.centre.shape[1]
        overlap = np.exp(-squared_distances(tiles.centre, tiles.centre) / (2 * variance)) / variance
        smooth: Floats = (values * tiles.mass) @ overlap / (tiles.mass @ overlap)
        return smooth


def _blocks(sample: Sample) -> Indices:
    """Return a code for each label, such that only labels with the same code may share a tile."""
    hypothesis, traits = sample.hypothesis, sample.hypothesis.baselines[:, None] * 1.0
    if sample.n_labels > _MOST_TILES:  # too many for a tile each; those that no comparison tells apart need none
        traits = hypothesis.on_labels.T
    if sample.columns.size:
        spread = (hypothesis.on_columns @ np.atleast_2d(np.cov(sample.columns.T)) * hypothesis.on_columns).sum(axis=1)
        scores = sample.label_scores[sample.tested]
        centred = scores - scores[:, sample.labels].mean(axis=1, keepdims=True)
        traits = np.hstack([traits, np.rint(centred.T / (_COLUMN_STEP * np.sqrt(spread[sample.tested])))])
    return np.unique(traits, axis=0, return_inverse=True)[1].ravel()


def _extent(tiles: Blobs) -> tuple[float, float]:
    """Return the median distance to the nearest other tile, and the largest distance; 1 if all are in one place."""
    distances = tiles.distances(tiles)
    diameter = float(distances.max())
    if diameter <= 1e-12 * np.abs(tiles.centre).max():
        return 1.0, 1.0
    np.fill_diagonal(distances, diameter)
    return float(np.median(np.where(distances > 1e-6 * diameter, distances, diameter).min(axis=1))), diameter


def _modes(correlations: Floats, root_mass: Floats) -> tuple[Floats, list[slice]]:
    """Return the eigenvectors that are free of the intercept, weakest first, and their bands."""
    rotated, mirror = drop_intercept(correlations * np.outer(root_mass, root_mass), root_mass)
    values, vectors = np.linalg.eigh(rotated[1:, 1:])
    floor = 1e-9 * np.square(root_mass).max()  # below this lies rounding
    band = np.floor(np.log(max(values[-1], floor) / np.maximum(values, floor)) / _BAND_WIDTH + 0.5)
    return restore_intercept(vectors.T, mirror), between([0, *np.flatnonzero(np.diff(band)) + 1, len(band)])


def _grid(spectra: Floats, sizes: Indices, ranges: Floats) -> Grid:
    """Lay out ratios of field to noise for each candidate. Given a field, the prior is flat in their logarithm."""
    of_modes = np.maximum(spectra[:, :-1], 1e-6 * max(spectra.max(), 1))
    typical = np.median(of_modes.repeat(sizes[:-1], axis=1), axis=1)
    steps = [
        np.exp(np.arange(np.log(_WEAKEST / strongest), np.log(_STRONGEST / usual), _RATIO_STEP))
        for strongest, usual in zip(of_modes.max(axis=1), typical, strict=True)
    ]
    ratios = np.concatenate([[0], *steps])
    field = np.concatenate([[0], np.arange(len(steps)).repeat([len(own) for own in steps])])
    prior = np.where(ratios > 0, (1 - _NO_FIELD) / (len(ratios) - 1), _NO_FIELD)
    log_range = np.log(ranges)[field]
    log_range[0] = log_range[1:].mean()
    return Grid(1 + ratios[:, None] * spectra[field], prior, log_range, ratios / (1 + ratios))
