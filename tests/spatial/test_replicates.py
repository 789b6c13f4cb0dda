"""The statistics across replicates, on the units' effects."""

import numpy as np
import pytest
from scipy import stats

from variode._design.layouts import Units, picking
from variode._design.replicates import plan_difference, plan_mean
from variode._spatial.combine.replicates import compare_units
from variode._spatial.combine.unit_regression import Layout, regress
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
    fit = regress(
        Layout(picking(np.arange(14), 14), design, baselines, n_tested), values, noise, values, np.full(14, 0.3)
    )

    seen = np.arange(14) != 5
    root = 1 / np.sqrt(noise[seen] + 0.3)
    x, y = root * np.column_stack([np.eye(3)[baselines], design])[seen], (root * values[seen])[:, 0]
    hat, null_hat = (columns @ np.linalg.pinv(columns) for columns in (x, x[:, :-n_tested]))
    shares = np.diag(np.diag(hat - null_hat) / (1 - np.diag(hat))) / n_tested
    form = (np.eye(13) - hat) @ shares @ (np.eye(13) - hat)
    expected = {
        "estimate": np.linalg.lstsq(x, y)[0][-1],
        "variance": np.linalg.inv(x.T @ x)[-1, -1],
        "explained": y @ (hat - null_hat) @ y,
        "scale": y @ form @ y,
        "dof": np.trace(form) ** 2 / np.trace(form @ form),
        "plain_scale": y @ (y - hat @ y) / 6,
    }
    assert {name: getattr(fit, name)[0] for name in expected} == pytest.approx(expected, rel=1e-6)


def test_one_gene_is_a_t_test_with_each_sides_own_variance():
    values = np.random.default_rng(3).normal(size=(10, 1))
    balanced, uneven = compare(values, two_sides(5, 5)), compare(values, two_sides(3, 7))
    np.testing.assert_allclose(pvals(balanced), stats.ttest_ind(values[:5], values[5:]).pvalue, rtol=1e-3)
    welch = stats.ttest_ind(values[:3], values[3:], equal_var=False)
    np.testing.assert_allclose(uneven.estimate / uneven.error, welch.statistic, rtol=1e-6)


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
