"""A sample cut into tiles inside its labels, and the modes in which the tiles vary independently.

Shapes: T tiles, B bands, P points of the grid, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, Singles, between, renumber, summing
from variode._spatial.field.covariance import Blobs, Correlation, exponential, squared_distances
from variode._spatial.field.intercept import drop_intercept, restore_intercept
from variode._spatial.field.pieces import Pieces
from variode._spatial.sample import Sample
from variode._tiles import are_mixed, partition, rough_partition

_FEWEST_TILES, _MOST_TILES = 256, 1024  # on Visium, 400 found under one more marker in a hundred, and 160 one fewer
_TILES_PER_ROOT = 0.7  # of the number of cells, which keeps a gene's cost linear in it
_FINER_AT_BORDERS = 2.0  # that is where the edge test looks; twice that found no more markers
# Tiles that follow a numeric column's contours reject too many nulls. So they ignore it if they keep this share of its
# variance all the same. Otherwise a tile may span this many standard deviations, which keeps seven eighths.
_SMOOTH = 0.7
_COLUMN_STEP = 1.25
# Runs of tiles that ignore the labels. With 16, curves rejected a quarter more nulls; labels gained nothing from 64.
_REGIONS, _REGIONS_OF_COLUMNS = 32, 64
_N_RANGES = 5  # from a quarter of the tiles' spacing, which stands for all finer variation, to the diameter
# Each candidate field's share of variance at those ranges, and its prior odds. Tissue varies at several scales. A field
# with one range settles on the finest, where most of the data is, and denies the drift that large domains pick up; so
# those must earn their place.
_SEVERAL_SCALES = [[0.4, 0, 0, 0, 0.6], [0.15, 0.15, 0.1, 0.1, 0.5], [0, 0, 0, 0.3, 0.7], [0.8, 0, 0, 0.2, 0]]
_MIXTURES = np.vstack([_SEVERAL_SCALES, np.eye(3, _N_RANGES)])
_ODDS = np.where(_MIXTURES.max(axis=1) < 1, 1, 0.15)
_MODES_FROM = 1  # the candidate that has every range, and so tells all modes apart
_BAND_WIDTH = 0.4  # in the logarithm of the variance; single modes gave the same error rates and power
_RATIO_STEP = 0.75  # in the logarithm; finer steps changed neither
# The ratios run from a field whose strongest mode is lost in the noise to one whose typical mode drowns it.
_WEAKEST, _STRONGEST = 0.25, 60
_NO_FIELD = 0.3  # prior probability, besides that of a field too weak to tell from none
_NOISE_DOF = 100  # the noise between cells only approximates that of tiles, so it counts for no more values than this
_TILES_PER_FIELD_DOF = 4  # no tissue is stationary, so most tiles say little about the variance at one border
_BLUR = 0.6  # standard deviation, in spacings of the fewest tiles


class Grid(NamedTuple):
    """Candidate covariances, of which the first has no field.

    Attributes
    ----------
    variances
        (P, B + 1): the variance of each band's modes over the noise, and last that between the cells of a tile.
    strengths
        (P, ranges): the field's variance at each range, over the noise of one cell.
    bounds
        (2, P): the ratios of field to noise that each point stands for.
    odds, log_range
        (P): the prior probability of the point's candidate, and the mean logarithm of the field's ranges.
    """

    variances: Floats
    strengths: Floats
    bounds: Floats
    odds: Floats
    log_range: Floats

    def prior(self, typical: Floats) -> Singles:
        """Return the points' prior weights (P, G), if the ratio is log-logistic about each gene's `typical` one."""
        middle = np.clip(typical, 1e-9, 1e9).astype(np.float32)
        lower, upper = self.bounds.astype(np.float32)[:, :, None]
        weakest = 1 + np.flatnonzero(np.diff(self.bounds[0, 1:], prepend=np.inf) < 0)  # of each candidate
        prior: Singles = (upper - lower) * self.odds.astype(np.float32)[:, None] * middle
        prior /= lower + middle
        prior /= upper + middle
        prior[0] = _NO_FIELD + self.odds[weakest] @ (lower[weakest] / (lower[weakest] + middle))
        return prior


class Tiling:
    """Tiles of about equal weight, none of which crosses a border; a small sample has one per cell.

    Stationary fields of any range have nearly the same eigenvectors, so one set of *modes* serves all candidates. Modes
    of about equal variance form a *band*, and a gene's likelihood depends only on a few sums over each band.

    Attributes
    ----------
    atom, to_tiles
        Each cell's atom, the cells of one label in one tile, and the matrix that adds them up, if that is needed.
    tile, tiles
        Each cell's tile, and the tiles' weights and places.
    modes, bands
        Orthonormal patterns (T - 1, T) in tile means times the root of their weight, and the runs of them.
    field_variances
        (P, T): the variance of each tile's mean field, over the noise. A wide tile averages more of it away.
    noise_dof, field_dof
        How many values the noise between cells counts for, and the field's variance at any one place.
    """

    def __init__(self, sample: Sample, weights: Floats, correlation: Correlation) -> None:
        wanted = int(np.clip(_TILES_PER_ROOT * len(weights) ** 0.5, _FEWEST_TILES, _MOST_TILES))
        plain = rough_partition(sample.xy, weights, wanted)
        blocks = _blocks(sample, plain)
        finer = np.where(are_mixed(plain, blocks), _FINER_AT_BORDERS * weights, weights)
        self.tile = partition(sample.xy, finer, wanted, blocks)
        n_tiles = int(self.tile.max()) + 1
        keys, self.atom = renumber(self.tile * sample.n_labels + sample.labels)
        self.to_tiles = summing(keys // sample.n_labels, n_tiles) if len(keys) > n_tiles else None
        n_regions = _REGIONS_OF_COLUMNS if sample.columns.size else _REGIONS
        shapes = Pieces(Blobs.of_cells(sample.xy, weights), self.tile, plain * n_regions // (plain.max() + 1))
        self.tiles = tiles = shapes.tiles
        self.root_mass, self.n_within = np.sqrt(tiles.mass), len(weights) - n_tiles
        self.noise_dof, self.field_dof = min(self.n_within, _NOISE_DOF), wanted / _TILES_PER_FIELD_DOF

        spacing, diameter = _extent(tiles)
        self._blur_width, self.has_borders = _BLUR * spacing * (wanted / _FEWEST_TILES) ** 0.5, not sample.columns.size
        ranges = np.geomspace(spacing / 4, diameter, _N_RANGES)
        correlations = shapes.correlations(correlation, ranges)
        # The exponential orders patterns by roughness as any correlation does, and has no run of zero eigenvalues.
        rough = correlations if correlation is exponential else shapes.correlations(exponential, ranges)
        modes, self.bands = _modes(np.tensordot(_MIXTURES[_MODES_FROM], rough, 1), self.root_mass)
        self.modes: Singles = modes.astype(np.float32)

        self._covariances = correlations * np.outer(self.root_mass, self.root_mass).astype(np.float32)
        of_modes = np.einsum("rmt,mt->rm", self.modes @ self._covariances, self.modes).clip(0)
        self.sizes = np.array([*(band.stop - band.start for band in self.bands), self.noise_dof])
        own = np.diagonal(correlations, axis1=1, axis2=2)
        within = (1 - own) @ tiles.mass / max(self.n_within, 1)
        of_bands = np.column_stack([*(of_modes[:, band].mean(axis=1) for band in self.bands), within])
        self.grid = _grid(_MIXTURES @ of_bands, self.sizes, ranges)
        self.field_variances: Floats = self.grid.strengths @ own

    def add_up(self, by_atom: Floats) -> Floats:
        """Turn sums over atoms into sums over tiles."""
        return by_atom if self.to_tiles is None else self.to_tiles @ by_atom

    def contrast_variances(self, parts: Singles, mixing: Singles) -> Floats:
        """Return the exact variances (..., P) at unit noise of the contrasts `mixing` (P, k) @ `parts` (..., k, T)."""
        rows = parts.reshape(-1, parts.shape[-1])
        images = np.concatenate([rows[None], rows @ self._covariances]).reshape(-1, *parts.shape)
        forms = ((mixing @ (images @ parts.mT)) * mixing).sum(axis=-1)
        variances: Floats = forms[0] + np.einsum("r...p,pr->...p", np.maximum(forms[1:], 0), self.grid.strengths)
        return variances

    def blurred(self, values: Floats) -> Floats:
        """Average values (k, T) over each tile's neighbourhood."""
        tiles = self.tiles
        variance = self._blur_width**2 + (tiles.spread[:, None] + tiles.spread) / tiles.centre.shape[1]
        overlap = np.exp(-squared_distances(tiles.centre, tiles.centre) / (2 * variance)) / variance
        smooth: Floats = (values * tiles.mass) @ overlap / (tiles.mass @ overlap)
        return smooth


def _blocks(sample: Sample, plain: Indices) -> Indices:
    """Return a code for each cell, such that only cells with the same code may share a tile."""
    blocks = sample.hypothesis.baselines[sample.labels]
    for column in sample.columns.T[:1]:  # any others are functions of the first
        centred = column - column.mean()
        if np.square(np.bincount(plain, centred)) @ (1 / np.bincount(plain)) >= _SMOOTH * (centred @ centred):
            continue
        steps = np.rint(centred / (_COLUMN_STEP * centred.std())).astype(np.intp)
        blocks = renumber(blocks * (np.ptp(steps) + 1) + steps - steps.min())[1]
    return blocks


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
    floor = 1e-7 * np.square(root_mass).max()  # below this lies rounding
    band = np.floor(np.log(max(values[-1], floor) / np.maximum(values, floor)) / _BAND_WIDTH + 0.5)
    return restore_intercept(vectors.T, mirror), between([0, *np.flatnonzero(np.diff(band)) + 1, len(band)])


def _grid(spectra: Floats, sizes: Indices, ranges: Floats) -> Grid:
    """Lay out ratios of field to noise for each candidate, in even steps of their logarithm."""
    of_modes = np.maximum(spectra[:, :-1], 1e-6 * max(spectra.max(), 1))
    typical = np.median(of_modes.repeat(sizes[:-1], axis=1), axis=1)
    steps = [
        np.exp(np.arange(np.log(_WEAKEST / strongest), np.log(_STRONGEST / usual), _RATIO_STEP))
        for strongest, usual in zip(of_modes.max(axis=1), typical, strict=True)
    ]
    ratios = np.concatenate([[0], *steps])
    field = np.concatenate([[0], np.arange(len(steps)).repeat([len(own) for own in steps])])
    log_range = (_MIXTURES @ np.log(ranges))[field]
    log_range[0] = log_range[1:].mean()
    bounds = np.outer(np.exp([-_RATIO_STEP / 2, _RATIO_STEP / 2]), ratios)
    odds = (1 - _NO_FIELD) * _ODDS[field] / _ODDS.sum()
    return Grid(1 + ratios[:, None] * spectra[field], ratios[:, None] * _MIXTURES[field], bounds, odds, log_range)
