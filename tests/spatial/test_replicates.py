"""The statistics across replicates, on the units' effects."""

import numpy as np
import pytest
from scipy import stats

from variode._design.layouts import Units, picking
from variode._design.replicates import plan_difference, plan_mean
from variode._spatial.combine.between import between_replicates
from variode._spatial.combine.replicates import compare_units
from variode._spatial.combine.unit_regression import Layout, regress, residual_variances
from variode._spatial.scores import Effects


def compare(values, plan, noise=1e-3):
    return compare_units([Effects.of_linear(values, np.full(values.shape, noise))], plan.layouts)


def two_sides(n_cases, n_controls):
    n = n_cases + n_controls
    is_case = np.arange(n) < n_cases
    return plan_difference(Units(np.arange(n), np.arange(n), np.zeros((n, 0)), []), is_case, ~is_case)


def pvals(verdict):
    return 2 * stats.norm.sf(np.abs(verdict.z))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_tested", [1, 2])
def test_the_regression_agrees_with_dense_algebra(seed, n_tested):
    rng = np.random.default_rng(seed)
    design, baselines = rng.normal(size=(14, 4)), np.arange(14) % 3
    values, noise = rng.normal(size=(14, 1)), rng.lognormal(size=(14, 1))
    noise[5] = np.inf
    layout, between = Layout(picking(np.arange(14), 14), design, baselines, n_tested), np.full(14, 0.3)
    fit = regress(layout, values, noise, values, between)

    seen = np.arange(14) != 5
    root = 1 / np.sqrt(noise[seen] + 0.3)
    x, y = root * np.column_stack([np.eye(3)[baselines], design])[seen], (root * values[seen])[:, 0]
    hat, null_hat = (columns @ np.linalg.pinv(columns) for columns in (x, x[:, :-n_tested]))
    expected = {
        "estimate": np.linalg.lstsq(x, y)[0][-1],
        "variance": np.linalg.inv(x.T @ x)[-1, -1],
        "explained": y @ (hat - null_hat) @ y,
        "scale": y @ (y - hat @ y) / 6,
        "dof": 6,
    }
    assert {name: getattr(fit, name)[0] for name in expected} == pytest.approx(expected, rel=1e-6)
    squares = residual_variances(layout, values, noise, between)[:, 0]
    np.testing.assert_allclose(squares[seen], ((y - hat @ y) / root[:, 0]) ** 2 / (1 - np.diag(hat)))
    assert np.isnan(squares[5])


@pytest.mark.parametrize("n_cases", [5, 3])
def test_one_gene_is_students_t_test(n_cases):
    values = np.random.default_rng(3).normal(size=(10, 1))
    expected = stats.ttest_ind(values[:n_cases], values[n_cases:]).pvalue
    np.testing.assert_allclose(pvals(compare(values, two_sides(n_cases, 10 - n_cases))), expected, rtol=1e-3)


def test_each_conditions_variance_between_replicates_is_recovered():
    rng, truth = np.random.default_rng(7), np.repeat([0.09, 0.02], [3, 9])
    noise = np.outer(rng.lognormal(-5, 0.5, 12), np.ones(1000))
    values = rng.normal(size=noise.shape) * np.sqrt(noise + truth[:, None])
    np.testing.assert_allclose(between_replicates(two_sides(3, 9).layouts[0], values, noise).variance, truth, rtol=0.15)


def test_two_a_side_borrow_little_unless_their_variance_is_sampling_noise():
    values = np.random.default_rng(8).normal(size=(4, 2000))
    assert compare(values, two_sides(2, 2), noise=1e-3).dof.max() < 5.1
    assert compare(values, two_sides(2, 2), noise=0.9).dof.min() > 20


def test_a_replicate_with_next_to_no_data_costs_no_power():
    rng, noise = np.random.default_rng(9), np.outer([0.02] * 5 + [5.0], np.ones(2000))
    values = rng.normal(size=noise.shape) * np.sqrt(noise + 0.02) + 0.4 * (np.arange(2000) < 200)
    values[5] = (rng.poisson(0.05, 2000) - 0.05) * 10  # the rare count of a replicate with two spots
    five, six = (compare(values[:n], plan_mean(np.ones(n, dtype=bool)), noise[:n]) for n in (5, 6))
    assert (pvals(six)[:200] < 0.001).sum() >= 0.95 * (pvals(five)[:200] < 0.001).sum() > 100


def test_moderation_recovers_the_prior_degrees_of_freedom():
    rng = np.random.default_rng(4)
    values = rng.normal(size=(5, 8000)) / np.sqrt(rng.chisquare(6, 8000) / 6)
    verdict = compare(values, plan_mean(np.ones(5, dtype=bool)))
    assert verdict.dof[0] == pytest.approx(4 + 6, abs=0.7)
    assert stats.kstest(verdict.z, "norm").pvalue > 0.01


@pytest.mark.parametrize("spread", [0.5, 1, 3])
def test_few_cases_that_vary_more_or_less_than_the_controls(spread):
    rng = np.random.default_rng(5)
    values = rng.normal(size=(12, 10_000)) / np.sqrt(rng.chisquare(8, 10_000) / 8)
    values[:3] *= spread
    p = pvals(compare(values, two_sides(3, 9)))
    assert 0.03 < (p < 0.05).mean() < 0.065
    assert (p < 0.001).mean() < 0.0025


def test_the_order_of_genes_and_the_unit_of_the_values_do_not_matter():
    rng = np.random.default_rng(6)
    values, noise, order = rng.normal(size=(7, 300)), rng.lognormal(-2, 1, (7, 300)), rng.permutation(300)
    first, plan = compare(values, two_sides(3, 4), noise), two_sides(3, 4)
    np.testing.assert_allclose(compare(values[:, order], plan, noise[:, order]).z, first.z[order], atol=1e-8)
    np.testing.assert_allclose(compare(1e-4 * values, plan, 1e-8 * noise).z, first.z, atol=1e-8)
