"""The scale on which `rate` is Gaussian: the logarithm of a tile's count plus an offset.

Shapes: C comparisons, T tiles, G genes.
"""

import numpy as np

from variode._arrays import Floats, Singles, ratio
from variode._jit import kernel
from variode._spatial.counts import Counts
from variode._spatial.field import constants
from variode._spatial.field.tiling import Tiling


class LogScale:
    """A panel of genes on that scale.

    Attributes
    ----------
    values
        (T, G): departures from one rate everywhere, in units of their Poisson noise.
    cell_noise
        The variance between the cells inside tiles, in that unit.
    pearson
        (T, G): the same departures without the logarithm.
    """

    def __init__(self, tiling: Tiling, counts: Counts, *, has_covariates: bool) -> None:
        mean, mass = counts.mean, tiling.tiles.mass
        observed, exposure = tiling.add_up(counts.by_atom), tiling.add_up(counts.atom_exposure)
        expected, residuals = np.empty((2, *observed.shape), dtype=np.float32)
        between, poisson, pairs = np.zeros((3, len(mean)))
        _subtract_expected(observed, exposure, mean, mass, expected, residuals, between, poisson, pairs)

        excess = np.maximum(counts.squares - between - (counts.poisson_squares - poisson), 0) / max(tiling.n_within, 1)
        # The squared coefficient of variation of a cell's rate about its tile's.
        dispersion = ratio(excess, np.maximum(pairs / mass.sum(), mean**2)) * (tiling.n_within > 0)
        self.cell_noise: Floats = 1 + dispersion * mean * tiling.tiles.squares.sum() / mass.sum()

        offset = np.float32(constants.OFFSET)
        self.values: Singles = np.log((offset + observed.astype(np.float32)) / (offset + expected))
        unevenness = (tiling.tiles.squares / mass**2).astype(np.float32)
        _standardise(self.values, residuals, expected, dispersion.astype(np.float32), unevenness, offset)
        self.pearson: Singles = residuals
        if has_covariates:
            evening = _evening(self.values, expected, mean * mass[:, None])
            self.values *= evening
            self.pearson *= evening
        self._mean, self._tile_mass = mean, float(mass.mean())

    def per_log_rate(self, low: Floats, high: Floats) -> Floats:
        """Return how much the values rise per unit of log rate, between two rates (C, G) over the gene's mean."""
        count = self._mean * self._tile_mass
        share, rise = count * low / (constants.OFFSET + count * low), high / low - 1
        chord = ratio(np.abs(np.log1p(share * rise)), np.abs(np.log1p(rise))) + share * (rise == 0)
        return ratio(chord * (constants.OFFSET + count), np.sqrt(self._mean) * self._tile_mass)


def _evening(values: Singles, expected: Singles, usual: Floats) -> Floats:
    """Return factors that keep the tiles' variance even where covariates move `expected` counts off the `usual`."""
    beyond_poisson = ratio(np.maximum(np.square(values).mean(axis=0) - 1, 0), usual.mean(axis=0))
    return np.sqrt((1 + beyond_poisson * usual) / (1 + beyond_poisson * expected))


@kernel(fastmath=True)
def _subtract_expected(
    observed: Floats,
    exposure: Floats,
    mean: Floats,
    mass: Floats,
    expected: Singles,
    residuals: Singles,
    between: Floats,
    poisson: Floats,
    pairs: Floats,
) -> None:
    """Write the expected counts and the residuals.

    Also add up over the tiles, each divided by its mass: the squared residual, the count, and the count times one less.
    """
    for tile in range(len(observed)):
        count, inverse, size = observed[tile], 1 / mass[tile], exposure[tile]
        fitted, residual, is_shared = expected[tile], residuals[tile], exposure.shape[1] == 1
        for gene in range(len(mean)):
            usual = mean[gene] * (size[0] if is_shared else size[gene])
            fitted[gene], residual[gene] = usual + 1e-20, count[gene] - usual
        for gene in range(len(mean)):
            between[gene] += np.float64(residual[gene]) ** 2 * inverse
            poisson[gene] += count[gene] * inverse
            pairs[gene] += count[gene] * (count[gene] - 1) * inverse


@kernel(fastmath=True)
def _standardise(
    logs: Singles, residuals: Singles, expected: Singles, dispersion: Singles, unevenness: Singles, offset: np.float32
) -> None:
    """Remove the logarithms' bias, which is about half their variance. Scale them and the residuals to unit noise."""
    for tile in range(len(logs)):
        value, residual, usual, share = logs[tile], residuals[tile], expected[tile], unevenness[tile]
        for gene in range(len(value)):
            shifted, scale = offset + usual[gene], np.float32(1) / np.sqrt(usual[gene])
            variance = usual[gene] * (np.float32(1) + dispersion[gene] * share * usual[gene])
            bias = variance / (np.float32(2) * shifted * shifted + variance)
            value[gene] = (value[gene] + bias) * shifted * scale
            residual[gene] *= scale
