"""The scale on which `rate` is Gaussian: the logarithm of a tile's count plus an offset.

Shapes: C comparisons, T tiles, G genes.
"""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Singles, ratio
from variode._jit import kernel
from variode._spatial.counts import Counts
from variode._spatial.field.tiling import Tiling

# Added to a tile's count. Below it the scale is linear, which suits counting noise, and above it logarithmic.
_OFFSET = 5.0
#: The variance of a rare gene's Poisson noise on this scale; no contrast has less, whatever a few tiles suggest.
LEAST_VARIANCE = float(_OFFSET * np.log1p(1 / _OFFSET)) ** 2


class Slopes(NamedTuple):
    """How tile values depend on the log rate, between a comparison's two sides; each (C, G).

    Attributes
    ----------
    secant
        The difference of their values over that of their log rates.
    squared_slope, poisson
        The means over both sides of the squared derivative, and of the variance that counting alone gives the values.
    """

    secant: Floats
    squared_slope: Floats
    poisson: Floats


class LogScale:
    """A panel of genes on that scale.

    Attributes
    ----------
    values
        (T, G): residuals from one rate everywhere, whose Poisson noise is 1.
    overdispersion
        The variance, in that unit, that a cell of unit depth adds.
    gain
        Values per unit of the logarithm, over the root of a tile's weight.
    """

    def __init__(self, tiling: Tiling, counts: Counts, *, has_covariates: bool) -> None:
        mean, mass = counts.mean, tiling.tiles.mass
        observed, exposure = tiling.add_up(counts.by_atom), tiling.add_up(counts.atom_exposure)
        expected, residuals = np.empty((2, *observed.shape), dtype=np.float32)
        between, poisson, pairs = _residuals(observed, exposure, mean, mass, expected, residuals)
        excess = np.maximum(counts.squares - between - (counts.poisson_squares - poisson), 0) / max(tiling.n_within, 1)
        # The squared coefficient of variation of a cell's rate about its tile's.
        dispersion = ratio(excess, np.maximum(pairs / mass.sum(), mean**2)) * (tiling.n_within > 0)
        self.values: Singles = np.log1p(residuals, out=residuals)
        _standardise(self.values, expected, dispersion.astype(np.float32), tiling.tiles.squares / mass**2)
        if has_covariates:
            self.values *= _evening(self.values, expected, mean * mass[:, None])
        self.mean, self.overdispersion, self.tile_mass = mean, dispersion * mean, float(mass.mean())
        self.tile_count = mean * self.tile_mass
        self.gain = ratio(_OFFSET + self.tile_count, np.sqrt(mean) * self.tile_mass, 1.0)

    def count_skew(self) -> Singles:
        """Return the skew (G) that counting gives a tile of unit weight. The logarithm takes it from abundant genes."""
        left = np.maximum(1 - 3 * self.tile_count / (_OFFSET + self.tile_count), 0)
        return ratio(left, np.sqrt(self.mean)).astype(np.float32)

    def slopes(self, observed: Floats, exposure: Floats) -> Slopes:
        """Relate values to log rates, given the counts and exposure of each comparison's sides (C, 2, G)."""
        shares = ratio(exposure, exposure.sum(axis=1, keepdims=True))
        # Half a count on each side keeps an empty one's logarithm finite.
        levels = (observed + 0.5) / (exposure * self.mean + 0.5) * self.tile_count + 1e-12
        low, high = levels[:, 0], levels[:, 1] * (1 + 1e-9)
        squares = np.square(self.gain * levels / (_OFFSET + levels))
        return Slopes(
            secant=self.gain * np.log1p((high - low) / (_OFFSET + low)) / np.log1p((high - low) / low),
            squared_slope=(shares * squares).sum(axis=1),
            poisson=self.tile_mass * (shares[:, ::-1] * squares / levels).sum(axis=1),
        )


def _evening(values: Singles, expected: Singles, usual: Floats) -> Floats:
    """Return factors that keep the tiles' variance even where covariates move `expected` counts off the `usual`."""
    beyond_poisson = ratio(np.maximum(np.square(values).mean(axis=0) - 1, 0), usual.mean(axis=0))
    return np.sqrt((1 + beyond_poisson * usual) / (1 + beyond_poisson * expected))


@kernel(fastmath=True)
def _residuals(
    observed: Floats, exposure: Floats, mean: Floats, mass: Floats, expected: Singles, residuals: Singles
) -> Floats:
    """Write the expected counts, and the residuals over those plus the offset.

    Returns sums (3, G) over tiles, each divided by its mass: of the squared residual, the count, and the count times
    one less.
    """
    sums, usual = np.zeros((3, len(mean))), np.empty(len(mean))
    between, poisson, pairs = sums[0], sums[1], sums[2]
    for tile in range(len(observed)):
        count, inverse, own = observed[tile], 1 / mass[tile], exposure[tile]
        if len(own) == 1:
            for gene in range(len(mean)):
                usual[gene] = mean[gene] * own[0]
        else:
            for gene in range(len(mean)):
                usual[gene] = mean[gene] * own[gene]
        for gene in range(len(mean)):
            between[gene] += (count[gene] - usual[gene]) ** 2 * inverse
            poisson[gene] += count[gene] * inverse
            pairs[gene] += count[gene] * (count[gene] - 1) * inverse
        rounded, residual = expected[tile], residuals[tile]
        for gene in range(len(mean)):
            rounded[gene] = usual[gene] + 1e-20
            fold = np.float32(count[gene] - usual[gene]) / np.float32(_OFFSET + usual[gene])
            residual[gene] = max(fold, np.float32(-1 + 1e-7))
    return sums


@kernel(fastmath=True)
def _standardise(logs: Singles, expected: Singles, dispersion: Singles, unevenness: Floats) -> None:
    """Remove the logarithms' bias, which is about half their variance, and scale their Poisson noise to 1."""
    for tile in range(len(logs)):
        value, usual, share = logs[tile], expected[tile], np.float32(unevenness[tile])
        for gene in range(len(value)):
            shifted = np.float32(_OFFSET) + usual[gene]
            variance = usual[gene] * (np.float32(1) + dispersion[gene] * share * usual[gene])
            bias = variance / (np.float32(2) * shifted * shifted + variance)
            value[gene] = (value[gene] + bias) * shifted / np.sqrt(usual[gene])
