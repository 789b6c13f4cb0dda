"""The `rate` test as docs/methods.md states it, with dense matrices in double precision.

It takes the tiles and their pieces as given, and shares no code with the package. It has no modes and no bands: every
candidate covariance is inverted as it is.
"""

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import xlogy

OFFSET, SHARES = 5, [0.75, 0.15, 0.1]
FIELDS = [[0.4, 0, 0, 0, 0.6], [0.15, 0.15, 0.1, 0.1, 0.5], [0, 0, 0, 0.3, 0.7], [0.8, 0, 0, 0.2, 0], *np.eye(5)[:3]]
ODDS = [1] * 4 + [0.15] * 3


def rate_test(counts, depth, xy, labels, group, tile, piece):
    """Return each gene's score for one `group` against the rest, and the edge test's degrees of freedom."""
    d, inside = depth / depth.mean(), labels == group
    member = (tile == np.unique(tile)[:, None]) * 1.0
    mass, mean = member @ d, counts.sum(axis=0) / len(d)
    share = member * d / mass[:, None]
    n_tiles, n_within = len(mass), len(d) - len(mass)

    observed, expected = member @ counts, np.outer(mass, mean)
    inner = (np.square(counts - d[:, None] * (member.T @ (observed / mass[:, None]))) / d[:, None]).sum(axis=0)
    poisson = (counts / d[:, None]).sum(axis=0) - (observed / mass[:, None]).sum(axis=0)
    squared_rate = np.maximum((observed * (observed - 1) / mass[:, None]).sum(axis=0) / len(d), mean**2)
    dispersion = np.maximum(inner - poisson, 0) / n_within / squared_rate
    noise = 1 + dispersion * mean * np.mean(d**2)
    relative = (expected + dispersion * expected**2 * (share**2).sum(axis=1)[:, None]) / (OFFSET + expected) ** 2
    logs = np.log((OFFSET + observed) / (OFFSET + expected)) + relative / (2 + relative)
    values = logs * (OFFSET + expected) / np.sqrt(expected)

    squared = share @ cdist(xy, xy, "sqeuclidean") @ share.T
    apart = np.sqrt(squared) + np.diag(np.full(n_tiles, np.inf))
    spacing = np.median(apart.min(axis=1))
    in_piece = (piece == np.unique(piece)[:, None]) * d
    of_tile = member @ in_piece.T / mass[:, None]
    in_piece /= in_piece.sum(axis=1, keepdims=True)
    distances, same = np.sqrt(in_piece @ cdist(xy, xy, "sqeuclidean") @ in_piece.T), (in_piece**2).sum(axis=1)
    correlations = []
    for reach in np.geomspace(spacing / 4, np.sqrt(squared.max()), 5):
        matrix = np.exp(-distances / reach)
        np.fill_diagonal(matrix, same + (1 - same) * np.exp(-np.diag(distances) / np.sqrt(1 - same + 1e-12) / reach))
        correlations.append(of_tile @ matrix @ of_tile.T)

    sharp, spread = share @ inside, np.diag(squared) / 2
    width = (0.04 * 16 * spacing) ** 2 + (spread[:, None] + spread) / 2
    blur = np.exp(-cdist(share @ xy, share @ xy, "sqeuclidean") / (2 * width)) / width * mass
    root, noise_dof = np.sqrt(mass), min(n_within, 100)
    sharp, blurred = (root * (x - np.average(x, weights=mass)) for x in (sharp, blur @ sharp / blur.sum(axis=1)))
    design = share @ (labels[:, None] == np.unique(labels)) * root[:, None]
    dof = n_tiles - design.shape[1] + noise_dof

    points = []
    for prior, field, ratio in _grid(correlations, 0.25**2 * mean / noise):
        covariance = np.eye(n_tiles) + field * np.outer(root, root)
        between_cells = 1 + (ratio - np.diag(field)) @ mass / n_within
        inverse = np.linalg.inv(covariance)
        information = design.T @ inverse @ design
        left = inverse - inverse @ design @ np.linalg.solve(information, design.T @ inverse)
        scale = ((values * (left @ values)).sum(axis=0) + noise_dof * noise / between_cells) / dof
        log_det = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
        log_weight = np.log(prior) - (dof * np.log(scale) + log_det + noise_dof * np.log(between_cells)) / 2
        edge, slope = (_gls_weights(x, root, inverse) for x in (sharp, blurred))
        weights = edge, slope, sharp / (sharp @ sharp)
        points.append([_contrast(w, scale, log_weight, values, covariance) for w in weights])

    log_weight, *quantities = np.moveaxis(points, 2, 0)
    posterior = np.exp(log_weight - log_weight.max(axis=0))
    effect, variance, precision, squares, asymmetry, concentration = (
        np.average(each, weights=posterior, axis=0) for each in quantities
    )
    t = effect * np.sqrt(precision)
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    second, third = ((residuals**power).sum(axis=0) / (n_tiles - design.shape[1]) for power in (2, 3))
    change = np.maximum(t * asymmetry * third / np.maximum(1 / (precision * squares), second) ** 1.5, -0.5)
    change = np.where(np.abs(change) < 1e-5, 1e-5, change)
    t *= np.sqrt(2 * (xlogy(1 + change, 1 + change) - change)) / np.abs(change)
    by_size = np.polyval(np.polyfit(mass, residuals**2, 1), mass[:, None])
    kurtosis = (residuals**4).sum(axis=0) / (by_size**2).sum(axis=0) - 3
    heavy_tails = np.clip(kurtosis + 1.96 * (24 / n_tiles) ** 0.5, 0, 1)
    nu = 1 / (1 / dof + (1 - 1 / (variance * precision)) / 2 + heavy_tails / (10 + 1 / concentration))
    scores = np.sign(t) * stats.norm.isf(stats.t.sf(np.abs(t), nu))

    plain = plain_test(counts, d, inside)
    merged = np.sqrt(2 * np.log(SHARES @ np.exp(np.maximum(scores * np.sign(plain), 0) ** 2 / 2)).clip(0))
    return np.sign(plain) * np.minimum(merged, 1.25 * np.abs(plain)), nu[0]


def plain_test(counts, depth, inside):
    """Return the signed root of the Poisson deviance, discounted for overdispersion."""
    d, mean = depth / depth.mean(), counts.mean(axis=0)
    rates = [counts[side].sum(axis=0) / d[side].sum() for side in (inside, ~inside)]
    fitted = d[:, None] * np.where(inside[:, None], *rates)
    deviance = 2 * (stats.poisson.logpmf(counts, fitted) - stats.poisson.logpmf(counts, np.outer(d, mean))).sum(axis=0)
    excess = np.maximum(((np.square(counts - fitted) - counts) / d[:, None]).sum(axis=0), 0) / (len(d) - 2)
    own_depth = np.average(d, weights=d * (inside - np.average(inside, weights=d)) ** 2)
    return np.sign(rates[0] - rates[1]) * np.sqrt(np.maximum(deviance, 0) / (1 + own_depth * excess / mean))


def _grid(correlations, typical):
    """Yield each point's prior for every gene, the field's covariance over the noise of a cell, and its variance."""
    yield stats.logistic.cdf(-12.4 - np.log(typical)), np.zeros_like(correlations[0]), 0
    for shares, odds in zip(FIELDS, ODDS, strict=True):
        for ratio in np.exp(np.arange(-12, 5, 0.8)):
            prior = odds / sum(ODDS) * 0.8 * stats.logistic.pdf(np.log(ratio / typical))
            yield prior, ratio * np.tensordot(shares, correlations, 1), ratio


def _gls_weights(predictor, intercept, inverse):
    design = np.column_stack([predictor, intercept])
    return np.linalg.solve(design.T @ inverse @ design, design.T @ inverse)[0]


def _contrast(weights, scale, log_weight, values, covariance):
    variance, unit = scale * (weights @ covariance @ weights), weights / np.linalg.norm(weights)
    shape = weights @ weights, (unit**3).sum(), (unit**4).sum()
    return np.broadcast_arrays(log_weight, weights @ values, variance, 1 / variance, *shape)
