"""Weights on the cells that make a comparison, and the likelihood ratio between the two sides that they define."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, ratio
from variode._spatial.field.regression import Regression

_RUNG_STEP = 3  # grid ratios between two candidate sets of weights
_EFFICIENT = 0.97  # of the best candidate's information, at every grid point


class Sides(NamedTuple):
    """Counts and exposure, with the group's side and then the other on the first axis."""

    counts: Floats
    exposure: Floats

    def signed_root(self, overdispersion: Floats | None = None) -> Floats:
        """Return the signed root of the Poisson deviance for equal rates.

        `overdispersion` is the share by which the variance exceeds Poisson's at the common rate. The root still has
        Poisson's scale, but is the smaller of those for an excess that grows with the rate and with its square: the
        second has the heavier upper tail, the first the heavier lower one.
        """
        expected = self.exposure * ratio(self.counts.sum(axis=0), self.exposure.sum(axis=0))
        fold = (self.counts + 1e-300) / (expected + 1e-300)
        terms = self.counts * np.log(fold)
        deviance = terms.sum(axis=0)
        if overdispersion is not None:
            excess = np.maximum(overdispersion, 1e-6)
            terms -= (self.counts + expected / excess) * np.log1p((fold - 1) * (excess / (1 + excess)))
            deviance = np.minimum(deviance, terms.sum(axis=0) * (1 + excess))
        return np.copysign(np.sqrt(2 * np.maximum(deviance, 0)), self.counts[0] - expected[0])


class Ladder:
    """Least-squares weights for one predictor under a few fields, and the best of these *rungs* at each grid point.

    Rung 0 is for no field. The weights act on *parts*: sums of atoms that share a tile and a `deviation`.

    Attributes
    ----------
    signal
        Each rung's signal-to-noise ratio without a field.
    best
        The rung for each grid point.
    discounts
        (2, grid): one over the root of how many times the field multiplies the variance, of that rung and of rung 0.
    """

    def __init__(self, regression: Regression, root_mass: Floats, part_tile: Indices, deviation: Floats) -> None:
        self.regression = regression
        on_tiles, on_remainder = regression.weights(slice(None, None, _RUNG_STEP))
        inflation, signal = regression.inflation(on_tiles, on_remainder)
        information = signal[:, None] ** 2 / inflation
        suffices, used = information >= _EFFICIENT * information.max(axis=0), [0]
        while (lacking := ~suffices[used].any(axis=0)).any():
            used.append(int(suffices[:, lacking].sum(axis=1).argmax()))
        self.best = information[used].argmax(axis=0)
        weights = (on_tiles[used] / root_mass)[:, part_tile] + on_remainder[used, None] * deviation
        self.weights = np.maximum(np.concatenate([weights, -weights]), 0)
        self.signal = signal[used]
        self.discounts = 1 / np.sqrt([inflation[used][self.best, np.arange(len(self.best))], inflation[0]])

    def sides(self, counts: Floats, exposure: Floats) -> Sides:
        """Return each rung's sides (2, rungs, G), from sums over the parts.

        A weighted sum of Poisson counts is taken as a multiple of one count, with the same mean and variance.
        """
        weighted = self.weights @ exposure
        scale = ratio(weighted, np.square(self.weights) @ exposure)
        return Sides(*((scale * sums).reshape(2, len(self.signal), -1) for sums in (self.weights @ counts, weighted)))
