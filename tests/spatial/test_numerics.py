"""The engine's parts against dense algebra, statsmodels and scipy."""

from functools import reduce
from operator import iadd

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.spatial.distance import cdist

from variode._parallel import Workers
from variode._spatial.combine.effects import Pool, Tables, estimate_effects
from variode._spatial.combine.pvalues import combine_tests
from variode._spatial.covariates import Patterns
from variode._spatial.field.covariance import Blobs, exponential
from variode._spatial.field.pieces import Pieces
from variode._spatial.lmm.tile_basis import TileBasis
from variode._spatial.models.plain import signed_root
from variode._spatial.sample import Hypothesis, Sample
from variode._spatial.sums import SomeRows


@pytest.mark.parametrize("predictor", ["border", "scattered", "gradient"])
def test_tiles_know_the_variance_of_their_contrasts(predictor):
    rng = np.random.default_rng(0)
    xy, weights = rng.random((1500, 2)), rng.lognormal(0, 0.4, 1500)
    x = {"border": xy.sum(axis=1) > 0.8, "scattered": rng.random(1500) < 0.2, "gradient": xy[:, 0] ** 2}[
        predictor
    ] * 1.0
    labels = np.unique(x.round(2), return_inverse=True)[1]
    basis = TileBasis(
        xy, weights, labels, exponential, n_tiles=64, n_ranges=4, longest=1, ceiling=10, parallel=Workers().map
    )
    prepared = basis.predictor(np.bincount(basis.atom, weights * x) / basis.atoms.mass)
    on_tiles, on_remainder = (np.split(weights, 4)[2] for weights in prepared.regression.weights(slice(None)))
    claimed = prepared.regression.inflation(on_tiles, on_remainder)[0].reshape(
        len(on_tiles), *basis.spectrum.ratios.shape
    )

    on_atoms = (on_tiles / basis.root_mass)[:, basis.atom_tile] + on_remainder[:, None] * prepared.deviation
    on_cells = on_atoms[:, basis.atom] * weights
    np.testing.assert_allclose(on_cells.sum(axis=1) / np.abs(on_cells).sum(axis=1), 0, atol=1e-9)
    field = np.einsum(
        "ki,ij,kj->k", on_cells, np.exp(-cdist(xy, xy) / basis.spectrum.ranges[2]), on_cells, optimize=True
    )
    exact = 1 + basis.spectrum.ratios[2] * field / (on_cells**2 / weights).sum(axis=1)
    moderate = basis.spectrum.ratios[2] < 2
    np.testing.assert_allclose(np.diagonal(claimed[:, 2])[moderate], exact[moderate], rtol=0.15)


def test_signed_root_is_the_poisson_likelihood_ratio():
    counts, exposure = np.array([[9.0, 0, 40], [12, 30, 3]]), np.array([[1.0], [4]])
    pooled = exposure * counts.sum(axis=0) / exposure.sum()
    deviance = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, pooled)).sum(axis=0)
    np.testing.assert_allclose(signed_root(counts, exposure), np.sqrt(deviance) * [1, -1, 1])


@pytest.mark.parametrize("n_levels", [2, 30])
def test_covariate_effects_match_a_regression(n_levels):
    rng = np.random.default_rng(1)
    labels, depth = rng.integers(2, size=800), rng.lognormal(0, 0.3, 800)
    level = np.where(rng.random(800) < 0.5, rng.integers(n_levels, size=800), labels)
    covariates = np.column_stack([rng.normal(size=800) + labels, level[:, None] == np.arange(1, n_levels)])
    counts = rng.poisson(20 * depth * np.exp(covariates @ rng.normal(0, 0.3, n_levels) + 0.3 * labels))
    hypothesis = Hypothesis.of_groups(np.array([[False, True]]))
    sample = Sample(np.arange(800), np.zeros((800, 2)), depth, covariates, labels, np.zeros((800, 0)), hypothesis)
    patterns, design = Patterns(sample), np.column_stack([covariates, labels, np.ones(800)])
    assert patterns.by_category == (n_levels == 30)
    sums = np.bincount(patterns.of_cell, counts)[:, None] * 1.0

    fit = patterns.fit_rates(sums, np.bincount(patterns.of_cell, depth))
    peer = sm.GLM(counts, design, family=sm.families.Poisson(), exposure=depth).fit()
    effect = np.exp(covariates @ peer.params[:-2])
    np.testing.assert_allclose(fit.effect[patterns.of_cell, 0], effect / np.average(effect, weights=depth), rtol=1e-3)
    known = sm.GLM(counts, design[:, -2:], family=sm.families.Poisson(), exposure=depth * effect).fit()
    overfit = 798 / sample.dof
    assert fit.inflation[0, 0] == pytest.approx(overfit * (peer.bse[-2] / known.bse[0]) ** 2, rel=0.02)

    fit = patterns.fit_values(sums, np.bincount(patterns.of_cell) * 1.0)
    effect = covariates @ sm.OLS(counts, design).fit().params[:-2]
    np.testing.assert_allclose(fit.effect[patterns.of_cell, 0], effect - effect.mean(), atol=1e-8)
    plain = np.linalg.inv(design[:, -2:].T @ design[:, -2:])[0, 0]
    assert fit.inflation[0, 0] == pytest.approx(overfit * np.linalg.inv(design.T @ design)[-2, -2] / plain)


def test_pooled_effect_matches_a_regression_with_section_baselines():
    rng = np.random.default_rng(2)
    exposure = rng.uniform(100, 900, (3, 1, 2, 1))
    counts = rng.poisson(exposure * rng.uniform(1, 9, (3, 1, 1, 1)) * [[1], [1.7]]).astype(float)
    tables = Tables(counts, exposure, np.tile([0.0, 1.0], (3, 1, 1)), np.ones((3, 1, 1)), np.zeros((3, 1, 1)))
    effects = estimate_effects(tables, Pool(np.zeros(3, dtype=np.intp)))
    design = np.column_stack([np.tile([0, 1], 3), np.eye(3).repeat(2, axis=0)])
    peer = sm.GLM(counts.ravel(), design, family=sm.families.Poisson(), exposure=exposure.ravel()).fit()
    assert effects.estimate.item() == pytest.approx(peer.params[0], abs=1e-3)
    assert np.sqrt(effects.variance.item()) == pytest.approx(peer.bse[0], rel=1e-3)


def test_combined_score_is_ordered_and_finite_past_underflow():
    z = np.linspace(0.1, 500, 200)
    combined = combine_tests(np.stack([z, z, z]), np.array([0.5, 0.25, 0.25]), np.ones(200), z)
    np.testing.assert_allclose(combined, z, rtol=1e-6)
    assert not combine_tests(np.stack([z, z, z]), np.array([0.5, 0.25, 0.25]), -np.ones(200), z).any()


@pytest.mark.parametrize("seed", range(5))
def test_sums_over_some_rows_add_like_whole_arrays(seed):
    rng = np.random.default_rng(seed)
    chosen = [np.sort(rng.choice(6, size, replace=False)) for size in rng.permutation([0, 2, 3, 6])]
    parts = [SomeRows(6, rows, rng.normal(size=(len(rows), 4))) for rows in chosen]
    expected = np.zeros((6, 4))
    for part in parts:
        expected[part.rows] += part.values
    np.testing.assert_allclose(((parts[0] + parts[1]) + (parts[2] + parts[3])).whole(), expected)
    # The same parts again: a worker may need them twice, so `+` must have left them alone.
    np.testing.assert_allclose(reduce(iadd, parts).whole(), expected)


def test_pieces_give_a_tile_in_two_parts_its_true_covariance():
    xy = np.random.default_rng(0).random((1200, 2))
    square = (xy * 6).astype(int) @ [6, 1]
    tile = np.minimum(square, 35 - square)  # each square and its mirror image, so that all centres coincide
    shares = (tile == np.arange(18)[:, None]) / np.bincount(tile)[:, None]
    found = Pieces(Blobs.of_cells(xy, np.ones(1200)), tile, square).correlations(
        exponential, np.array([0.5]), Workers().map
    )
    np.testing.assert_allclose(found[0], shares @ np.exp(-cdist(xy, xy) / 0.5) @ shares.T, rtol=0.05)


def test_many_scattered_labels_make_few_pieces():
    rng = np.random.default_rng(1)
    cells = Blobs.of_cells(rng.random((20_000, 2)), np.ones(20_000))
    pieces = Pieces(cells, rng.integers(400, size=20_000), rng.integers(32, size=20_000))
    assert len(pieces.tiles.mass) == 400
    assert 800 <= len(pieces.blobs.mass) <= 2048
