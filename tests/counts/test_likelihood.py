"""The compiled likelihood, its derivatives, and the nodes that stand in for cells."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import special

from reference import count_models as reference
from variode._counts import elementary
from variode._counts.compiled import vectorised
from variode._counts.layout import Predictors
from variode._counts.likelihood import BATCH, Derivatives, log_likelihood
from variode._counts.nodes import node_shares, place_nodes
from variode._counts.passes import plan
from variode._counts.summary import observe, summarise


@vectorised
def evaluate(points, observed, parameters, out):
    return log_likelihood(points, observed, 0, parameters, True, out)


@vectorised
def functions_at(x):
    return (elementary.exp(x), elementary.log(abs(x)), *elementary.log1p_ratio(abs(x)))


def test_elementary_functions():
    x = np.r_[np.geomspace(1e-9, 600, 400), -np.geomspace(1e-9, 600, 400)]
    exp, log, ratio, slope, curvature = np.array([functions_at(value) for value in x]).T
    u = abs(x)
    np.testing.assert_allclose(exp, np.exp(x), rtol=1e-13)
    np.testing.assert_allclose(log, np.log(u), rtol=1e-14)
    np.testing.assert_allclose(ratio, np.log1p(u) / u, rtol=1e-13)
    np.testing.assert_allclose(slope, -special.hyp2f1(2, 2, 3, -u) / 2, rtol=1e-8)
    np.testing.assert_allclose(curvature, 2 * special.hyp2f1(3, 3, 4, -u) / 3, rtol=1e-8)


@pytest.mark.parametrize("level", [0.5, 40, 20_000])
def test_value_and_derivatives(level):
    rng = np.random.default_rng(0)
    n = 2 * BATCH + 100
    section = (np.arange(n) >= 100).astype(int)
    cells = Predictors(rng.lognormal(0, 0.5, n), section, section, rng.normal(size=(n, 2)), None)
    y = rng.poisson(level * cells.depth * rng.gamma(3, 1 / 3, n)) * (rng.random(n) > 0.2)
    analysis = plan(cells, np.ones(n, dtype=bool), None, None)
    run = analysis.runs[0][2]
    summary = summarise(analysis.layouts[0], sp.csr_array(y[:, None].astype(float)), slice(None))
    observed, _ = observe(summary, 0, run, y[None].astype(float))

    def at(x):
        out = Derivatives(*map(np.zeros, [6, 2, (2, 4), (4, 4), (6, BATCH)]))
        return evaluate(run.points, observed, x, out), out

    x = np.array([np.log(level), np.log(level) - 0.3, 0.1, -0.2, np.log1p(0.2 * observed.scale[0]), 0.25])
    value, out = at(x)
    mean = cells.depth * np.exp(x[section] + x[2:4] @ run.points.design + x[5])
    expected = reference.loglik(y, mean, 5.0, 1 - np.exp(-x[5]))
    assert value - special.gammaln(y + 1).sum() == pytest.approx(expected, abs=1e-5)

    steps = [(at(x + step), at(x - step)) for step in 1e-4 * np.eye(6)]
    gradient = [(up[0] - down[0]) / 2e-4 for up, down in steps]
    hessian = [(up[1].gradient - down[1].gradient) / 2e-4 for up, down in steps]
    lower = np.block([[np.diag(out.diagonal), np.zeros((2, 4))], [out.border.T, out.corner]])
    np.testing.assert_allclose(out.gradient, gradient, rtol=1e-5, atol=5e-3)
    np.testing.assert_allclose(lower, np.tril(hessian), rtol=1e-5, atol=5e-3)


@pytest.mark.parametrize("n_cells", [1, 5, 30, 5000])
def test_nodes_reproduce_smooth_functions(n_cells):
    offset = np.random.default_rng(n_cells).normal(0, 1.5, n_cells)
    nodes, interval = place_nodes(offset)
    shares = node_shares(nodes, interval, offset)
    assert nodes.size <= min(n_cells + 7, 160)
    np.testing.assert_allclose((shares * np.exp(nodes[interval])).sum(axis=1), np.exp(offset), rtol=1e-9)
    np.testing.assert_allclose((shares * special.expit(nodes[interval])).sum(axis=1), special.expit(offset), atol=1e-10)
