"""The numerics of mixed spots against slow twins."""

import numpy as np
import pytest

from reference import mixed_spots as slow
from variode._spatial.field.covariance import Blobs, Fields, exponential
from variode._spatial.mixture.errors import fit_bias
from variode._spatial.mixture.field import NOISE_DOF, TypeField
from variode._spatial.mixture.rates import CommonRates
from variode._spatial.mixture.spots import Spots


@pytest.mark.parametrize("is_trend", [False, True])
def test_rates_and_their_noise_are_those_of_weighted_least_squares(is_trend):
    tissue = slow.Tissue(side=14, n_genes=12)
    counts = tissue.draw({0: tissue.raised([1, 6], 3)}, field=0.3).X.toarray() * 1.0
    spots = Spots(tissue.shares, tissue.depth / 1e4, np.zeros((len(counts), 0)))
    membership = tissue.xy[:, 0] / 7 - 0.4 if is_trend else tissue.is_inside * 1.0
    common, design = CommonRates(spots.design(), counts), spots.design(1 - membership, membership)
    inverse = design.invert(common.weights)
    rates = design.solve(inverse, common.weighted)
    atom, levers = np.arange(len(counts)) % 5, spots.exposure * (0.5 - membership)[:, None]
    noise = common.noise(design, rates, inverse[:, 3:] - inverse[:, :3], atom, levers, rates[3:] - rates[:3])
    found = np.stack([noise.modelled.sum(axis=0), noise.observed.sum(axis=0), noise.null])
    for gene in range(12):
        expected, variances = slow.differences(counts[:, gene], spots.exposure, spots.depth, membership)
        np.testing.assert_allclose(rates[:, gene], expected.ravel(), atol=1e-3 * expected.max())
        np.testing.assert_allclose(found[:, :, gene], variances, rtol=5e-3)


def test_a_fields_cost_is_the_posterior_mean_of_dense_generalised_least_squares():
    rng = np.random.default_rng(0)
    xy, mass, ranges = rng.random((40, 2)), rng.lognormal(size=40), np.array([0.05, 0.4, 1.0])
    predictor, distances = (xy[:, 0] > 0.4) * 1.0, np.linalg.norm(xy[:, None] - xy, axis=2)
    root = np.sqrt(mass / mass.mean())
    design = np.column_stack([root, root * predictor])
    plain = np.linalg.pinv(design)[1]
    effects = np.stack([root * plain, np.cos(5 * xy[:, 1])]) / np.linalg.norm(plain)
    field = TypeField(Blobs.of_cells(xy, mass), predictor, Fields(exponential, ranges), effects, 0)
    residuals = rng.normal(size=40) + 2 * root * np.sin(6 * xy.sum(axis=1))
    residuals -= design @ np.linalg.lstsq(design, residuals)[0]

    fine, middle, broad = (np.exp(-distances / reach) for reach in ranges)
    shapes = fine, middle, broad, (2 * fine + middle) / 3
    grid = [ratio * shape for shape, own in zip(shapes, field.ratios, strict=True) for ratio in own]
    log_det, squares, shifts, level, edge = np.transpose([slow.field_fit(residuals, mass, predictor, c) for c in grid])
    scale = (squares + NOISE_DOF) / (38 + NOISE_DOF)
    posterior = field.prior.ravel() * np.exp(-log_det / 2) * scale ** (-(38 + NOISE_DOF) / 2)
    posterior /= posterior.sum()
    shift = posterior @ shifts
    variances = np.maximum([level * scale, edge * scale + (shifts - shift) ** 2], 1)

    cost = field.cost(residuals[:, None])
    assert abs(shift) > 0.3
    np.testing.assert_allclose(cost.shift[:, 0], [0, shift], rtol=1e-4)
    np.testing.assert_allclose(cost.inflation[:, 0], np.exp(np.log(variances) @ posterior), rtol=1e-4)
    imposed = posterior * scale @ [effects[1] @ covariance @ effects[1] for covariance in grid]
    np.testing.assert_allclose(cost.imposed[:, 0], [0, imposed], rtol=1e-4)


@pytest.mark.parametrize("size", [0.05, 0.6])
def test_the_bias_follows_the_unchanged_genes(size):
    rng = np.random.default_rng(0)
    rates, slopes = rng.lognormal(0, 1, (3, 600)), size * rng.uniform(-1, 1, (3, 3))
    errors = 0.05 * rates.sum(axis=0) * np.ones((3, 1))
    changes = slopes @ rates + rng.normal(0, errors) + 2 * rates * (rng.random(rates.shape) < 0.25)
    np.testing.assert_allclose(fit_bias(changes, errors**2, rates, np.zeros(1)).slopes, slopes, atol=0.03)
