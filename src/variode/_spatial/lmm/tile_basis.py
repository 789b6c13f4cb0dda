"""Summaries for a sample of any size: sums over tiles, which add over chunks of cells."""

from dataclasses import dataclass

import numpy as np

from variode._arrays import Floats, Indices, Map, renumber, summing
from variode._spatial.field.covariance import Blobs, Correlation, Fields, spacing_and_diameter
from variode._spatial.lmm.regression import Regression, Remainder
from variode._spatial.lmm.spectrum import Spectrum
from variode._tiles import partition


@dataclass(frozen=True)
class Predictor:
    """One predictor: its `regression`, and each atom's `deviation` from its mean in the tile."""

    regression: Regression
    deviation: Floats


class TileBasis:
    """Tiles of about equal weight; a small sample has one per position.

    Genes are summed over *atoms*, the cells of one label in one tile. A predictor's variation inside the tiles is its
    remainder, so a border or a scattered label is not limited to the tiles' resolution.

    Parameters
    ----------
    xy, weights, labels
        Per cell. Noise variance is inversely proportional to weight, and the sums are of weight × value.
    longest
        The longest range, in diameters of the sample.
    ceiling
        See :class:`Spectrum`.
    """

    def __init__(
        self,
        xy: Floats,
        weights: Floats,
        labels: Indices,
        correlation: Correlation,
        *,
        n_tiles: int,
        n_ranges: int,
        longest: float,
        ceiling: float,
        parallel: Map,
    ) -> None:
        tile, n_labels = partition(xy, weights, n_tiles), labels.max() + 1
        keys, self.atom = renumber(tile * n_labels + labels)
        self.atom_tile = keys // n_labels
        self.atoms = Blobs.of_cells(xy, weights).merged(self.atom, len(keys))
        self.tiles = tiles = self.atoms.merged(self.atom_tile, self.atom_tile[-1] + 1)
        self.to_tiles = summing(self.atom_tile, len(tiles.mass))
        self.spacing, diameter = spacing_and_diameter(tiles.centre)

        # The shortest range stands for any variation finer than a tile, overdispersion included.
        ranges = np.geomspace(self.spacing / 4, diameter * longest, n_ranges)
        self.fields = Fields(correlation, ranges)
        correlations = tiles.mutual_correlations(self.fields)
        self.root_mass = np.sqrt(tiles.mass)
        self.n_within = n_within = len(xy) - len(tiles.mass)
        within = (1 - np.diagonal(correlations, axis1=1, axis2=2)) @ tiles.mass / max(n_within, 1)

        def bands(ratios: Floats) -> tuple[Floats, Floats]:
            variances = 1 + ratios * within[:, None]
            return 1 / variances[:, :, None], n_within * np.log(variances)

        self.spectrum = Spectrum(
            self.fields.ranges,
            correlations * np.outer(self.root_mass, self.root_mass),
            self.root_mass,
            n_cells=len(xy),
            bands=bands,
            finest=np.maximum(within, 1 - self.fields(np.array(self.spacing / 2))),
            ceiling=ceiling,
            parallel=parallel,
        )

    def summarise(self, atom_sums: Floats, mean: Floats, squares: Floats) -> tuple[Floats, Floats]:
        """Return genes' summaries (m, G) and energy within tiles (1, G). `squares` sums weight × (value - mean)²."""
        summaries = self.to_tiles @ atom_sums / self.root_mass[:, None] - np.outer(self.root_mass, mean)
        within = np.maximum(squares - np.einsum("tg,tg->g", summaries, summaries), 0)
        return summaries, within[None] * (self.n_within > 0)

    def predictor(self, values: Floats) -> Predictor:
        """Prepare a predictor from its value in each atom."""
        tile_means = self.to_tiles @ (self.atoms.mass * values) / self.tiles.mass
        deviation = values - tile_means[self.atom_tile]
        deviation[np.abs(deviation) < 1e-9 * np.ptp(values)] = 0
        regression = Regression(self.spectrum, tile_means * self.root_mass, self._remainder(deviation))
        return Predictor(regression, deviation)

    def _remainder(self, deviation: Floats) -> Remainder | None:
        """In each mixed tile the remainder is a dipole: the blob above the tile's mean, less the blob below it."""
        mixed = np.flatnonzero(deviation)
        if not len(mixed):
            return None
        size = np.abs(deviation[mixed])
        keys, pole = renumber(2 * self.atom_tile[mixed] + (deviation[mixed] > 0))
        poles = self.atoms[mixed].scaled(size).merged(pole, len(keys))
        charge = np.where(keys % 2, poles.mass, -poles.mass)
        shared = np.bincount(pole, self.atoms.squares[mixed] * size)
        cross = charge @ poles.correlations(self.tiles, keys // 2, shared, self.fields)
        field = poles.mutual_correlations(self.fields) @ charge @ charge
        return Remainder(float(self.atoms.mass @ deviation**2), field, cross * self.root_mass)
