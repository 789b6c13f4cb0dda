"""Three ways to estimate each comparison's effect from tile values, and their errors under every candidate field.

The *edge* contrast is generalised least squares for a step at the group's own border. The *slope* contrast is the same
for a blurred step. The *level* contrast is the plain difference of means.

Shapes: C comparisons, W filters, T tiles, R ranges, P points of the grid, G genes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from variode._arrays import Floats, Map, Singles, spans
from variode._spatial.field import constants
from variode._spatial.field.grid import Grid, Posterior
from variode._trees import map_arrays

EDGE, SLOPE, LEVEL = range(3)
_AT_ONCE = 32  # comparisons that are prepared together; each takes a few megabytes meanwhile
_RIDGE = 1e-3  # of each filter's variance; the filters of a small sample may all be the same


class Shape(NamedTuple):
    """Of a contrast's weights w: Σw², Σw³ / (Σw²)^1.5, and Σw⁴ / (Σw²)², one over the tiles that carry it."""

    squares: Singles
    asymmetry: Singles
    concentration: Singles


class Estimates(NamedTuple):
    """Posterior means (3, C, G) of the contrasts, of their variance and of its inverse, and of their weights' shape."""

    effect: Singles
    variance: Singles
    inverse_variance: Singles
    shape: Shape


class _Blends(NamedTuple):
    """The filters' `shares` (..., W, P) at each point, and the blend's `variance` over the noise and its `shape`."""

    shares: Singles
    variance: Singles
    shape: Shape


class Contrasts:
    """The contrasts of the centred predictors `steps` (2, C, T), sharp and blurred.

    The best weights change slowly with the field. So they are solved for only a few strengths of the field whose
    covariance is `reference`, and each point of the grid blends these *filters* in the way that is best there.
    """

    def __init__(self, steps: Floats, reference: Floats, grid: Grid, covariances: Singles, parallel: Map) -> None:
        strengths = np.geomspace(grid.ladders[0][0], grid.ladders[0][-1], constants.FILTERS + 2)[1:-1]
        self._filters = filters = _filters(steps, reference, strengths, parallel)
        batches = parallel(lambda some: _blend(filters[:, some], grid, covariances), spans(steps.shape[1], _AT_ONCE))
        self._blends = map_arrays(lambda *arrays: np.concatenate(arrays, axis=1, dtype=np.float32), *batches)

    def estimate(self, values: Singles, posterior: Posterior) -> Estimates:
        """Average the contrasts of the values (T, G) over each gene's posterior."""
        (shares, variance, shape), (probability, noise) = self._blends, posterior
        filtered = _times(self._filters, values)
        blended = np.einsum("jcwg,jcwg->jcg", filtered, _times(shares, probability))
        return Estimates(
            effect=np.concatenate([blended, filtered[:1, :, 0]]),
            variance=_times(variance, probability * noise),
            inverse_variance=_times(1 / variance, probability / noise),
            shape=map_arrays(lambda table: _times(table, probability), shape),
        )


def _filters(steps: Floats, reference: Floats, strengths: Floats, parallel: Map) -> Singles:
    """Return the weights (2, C, W, T) that best estimate each step: with no field, and then at each strength."""
    rows, noise = steps.reshape(-1, len(reference)), np.eye(len(reference))
    solved = parallel(lambda strength: np.linalg.solve(noise + strength * reference, rows.T).T, strengths)
    filters = np.stack([rows, *solved], axis=1)
    return (filters / (filters @ rows[:, :, None])).reshape(*steps.shape[:2], *filters.shape[1:]).astype(np.float32)


def _blend(filters: Singles, grid: Grid, covariances: Singles) -> _Blends:
    """Find the blend with the least variance at each point. Variances and shapes are (3, C, P), with the level's."""
    of_noise = filters @ filters.mT
    of_ranges = np.stack([_times(filters, covariance) @ filters.mT for covariance in covariances], axis=4)
    between = np.moveaxis(of_noise[..., None] + _times(of_ranges, grid.strengths.T), 4, 2)
    alone = np.eye(filters.shape[2])
    shares = np.linalg.solve(between * (1 + _RIDGE * alone), np.ones(len(alone)))
    shares /= shares.sum(axis=3, keepdims=True)

    # The level contrast is the first filter of the sharp step, at every point.
    every, step = np.concatenate([shares, np.broadcast_to(alone[0], shares[:1].shape)]), [0, 1, 0]
    variance = np.einsum("jcpv,jcpvw,jcpw->jcp", every, between[step], every)
    return _Blends(shares.mT, variance, _shape(every.astype(np.float32) @ filters[step]))


def _shape(weights: Singles) -> Shape:
    squared = np.square(weights)
    squares = squared.sum(axis=-1)
    return Shape(squares, np.vecdot(squared, weights) / squares**1.5, np.vecdot(squared, squared) / squares**2)


def _times[F: np.floating[Any]](rows: NDArray[F], matrix: Floats | Singles) -> NDArray[F]:
    """Multiply rows (..., n) by a matrix (n, m) in one product, where matmul would make many small ones."""
    product: NDArray[F] = rows.reshape(math.prod(rows.shape[:-1]), len(matrix)) @ matrix
    return product.reshape(*rows.shape[:-1], matrix.shape[1])
