"""Three ways to estimate each comparison's effect from tile values, and their errors under every candidate field.

The *level* contrast is the plain difference of means. The *edge* contrast subtracts from it the drift that the pattern
inside the labels predicts, which is generalised least squares and best for a sharp border. The *slope* contrast is the
best for a blurred border. Differences among the other labels cancel in all three.

Shapes: C comparisons, W sets of weights, T tiles, R ranges, P points of the grid, G genes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from variode._arrays import Floats, Singles, spans
from variode._parallel import stoppable
from variode._spatial.field import constants
from variode._spatial.field.grid import Grid, Posterior
from variode._spatial.field.modes import Modes
from variode._trees import map_arrays

EDGE, SLOPE, LEVEL = range(3)
_AT_ONCE = 32  # comparisons that are prepared together; each takes up to a megabyte meanwhile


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


class _Prepared(NamedTuple):
    """The edge and slope `weights` (2, C, W, T), and which of them `is_best` at each point (2, C, W, P).

    `variance` and `shape` are those of the best weights, (3, C, P), with the variance in units of the noise.
    """

    weights: Singles
    is_best: Singles
    variance: Singles
    shape: Shape


class Contrasts:
    """The contrasts of centred predictors, `sharp` and `blurred` (C, T).

    The best weights change slowly with the field. So they are computed for a few strengths of the field that gave the
    `modes`, whose covariance is `reference`, and each point of the grid uses those with the least variance there.
    """

    def __init__(
        self, sharp: Floats, blurred: Floats, modes: Modes, reference: Floats, grid: Grid, covariances: Singles
    ) -> None:
        ladder = grid.ladders[0]
        steps = np.arange(constants.WEIGHTS_STEP, np.log(ladder[-1] / ladder[0]), constants.WEIGHTS_STEP)
        strengths = np.concatenate([[0], ladder[0] * np.exp(steps)])
        batches = [
            _prepare(*_weights(sharp[some], blurred[some], modes, reference, strengths), grid, covariances)
            for some in stoppable(spans(len(sharp), _AT_ONCE))
        ]
        self._prepared = map_arrays(lambda *arrays: np.concatenate(arrays, axis=1, dtype=np.float32), *batches)

    def estimate(self, values: Singles, posterior: Posterior) -> Estimates:
        """Average the contrasts of the values (T, G) over each gene's posterior."""
        (weights, is_best, variance, shape), (probability, noise) = self._prepared, posterior
        by_weights = _times(weights, values)
        averaged = np.einsum("jcwg,jcwg->jcg", by_weights, _times(is_best, probability))
        return Estimates(
            effect=np.concatenate([averaged, by_weights[:1, :, 0]]),
            variance=_times(variance, probability * noise),
            inverse_variance=_times(1 / variance, probability / noise),
            shape=map_arrays(lambda table: _times(table, probability), shape),
        )


def _weights(
    sharp: Floats, blurred: Floats, modes: Modes, reference: Floats, strengths: Floats
) -> tuple[Floats, Floats]:
    """Return the edge and slope weights (C, W, T). With no field, the edge weights are the level's."""
    level = sharp / np.square(sharp).sum(axis=1, keepdims=True)
    precisions = 1 / (1 + np.outer(strengths, modes.variances))
    drift = (level @ reference @ modes.vectors.T)[:, None] * strengths[:, None] * precisions
    edge = level[:, None] - _times(drift, modes.vectors)
    variance = np.square(edge).sum(axis=2) + strengths * (_times(edge, reference) * edge).sum(axis=2)
    # A blurred step shows in the edge contrast and, independently, in the modes.
    slope = edge * (edge @ blurred[:, :, None]) / variance[:, :, None]
    slope += _times((blurred @ modes.vectors.T)[:, None] * precisions, modes.vectors)
    return edge, slope / (slope @ blurred[:, :, None])


def _prepare(edge: Floats, slope: Floats, grid: Grid, covariances: Singles) -> _Prepared:
    weights = np.stack([edge, slope], dtype=np.float32)
    squared = np.square(weights, dtype=np.float64)
    squares = squared.sum(axis=3)
    of_ranges = np.stack([(_times(weights, covariance) * weights).sum(axis=3) for covariance in covariances], axis=3)
    variances = squares[..., None] + of_ranges.clip(0) @ grid.strengths.T
    best = variances.argmin(axis=2)

    def at_points(of_weights: Floats) -> Singles:
        """Turn (2, C, W) or (2, C, W, P) into (3, C, P)."""
        every = np.broadcast_to(of_weights.reshape(*squares.shape, -1), variances.shape)
        return np.concatenate([np.take_along_axis(every, best[:, :, None], axis=2)[:, :, 0], every[:1, :, 0]])

    asymmetry, concentration = (
        (squared * weights).sum(axis=3) / squares**1.5,
        np.square(squared).sum(axis=3) / squares**2,
    )
    shape = Shape(at_points(squares), at_points(asymmetry), at_points(concentration))
    return _Prepared(weights, best[:, :, None] == np.arange(weights.shape[2])[:, None], at_points(variances), shape)


def _times[F: np.floating[Any]](rows: NDArray[F], matrix: Floats | Singles) -> NDArray[F]:
    """Multiply rows (..., n) by a matrix (n, m) in one product, where matmul would make many small ones."""
    product: NDArray[F] = rows.reshape(math.prod(rows.shape[:-1]), len(matrix)) @ matrix
    return product.reshape(*rows.shape[:-1], matrix.shape[1])
