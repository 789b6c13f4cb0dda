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


def rate_test(counts, depth, xy, inside, tile, piece):
    """Return each gene's score, and the edge test's step and error on the scale of log(5 + count)."""
    d = depth / depth.mean()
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
    width = (0.6 * spacing) ** 2 + (spread[:, None] + spread) / 2
    blur = np.exp(-cdist(share @ xy, share @ xy, "sqeuclidean") / (2 * width)) / width * mass
    root, noise_dof = np.sqrt(mass), min(n_within, 100)
    dof, tile_count = n_tiles - 2 + noise_dof, mean * mass.mean()
    gain = (OFFSET + tile_count) / np.sqrt(tile_count * mass.mean())
    centred = [root * (x - np.average(x, weights=mass)) for x in (sharp, blur @ sharp / blur.sum(axis=1))]

    points = []
    for prior, field, ratio in _grid(correlations, 0.25**2 * mean / noise):
        covariance = np.eye(n_tiles) + field * np.outer(root, root)
        between_cells = 1 + (ratio - np.diag(field)) @ mass / n_within
        inverse, fits = np.linalg.inv(covariance), []
        for x in centred:
            design = np.column_stack([x, root])
            information = design.T @ inverse @ design
            weights = np.linalg.solve(information, design.T @ inverse)
            left = values - design @ weights @ values
            scale = ((left * (inverse @ left)).sum(axis=0) + noise_dof * noise / between_cells) / dof
            log_det = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
            log_weight = np.log(prior) - (dof * np.log(scale) + log_det + noise_dof * np.log(between_cells)) / 2
            fits.append((weights[0], scale, log_weight))
        fits.append((centred[0] / (centred[0] @ centred[0]), *fits[0][1:]))
        points.append([_contrast(*fit, values, covariance, field, root) for fit in fits])

    log_weight, z, precision, inverse_sd, cubes, count_cubes, mismatch = np.moveaxis(points, 2, 0)
    posterior = np.exp(log_weight - log_weight.max(axis=0))
    z, squares, precision, inverse_sd, cubes, count_cubes, mismatch = (
        np.average(each, weights=posterior, axis=0)
        for each in (z, z**2, precision, inverse_sd, cubes, count_cubes, mismatch)
    )
    doubt, modelled = squares - z**2, inverse_sd**-2
    z = z + mismatch * np.sqrt(modelled) / (2 * gain)
    own_depth = np.average(member @ d**2 / mass, weights=centred[0] ** 2)
    variance = modelled + (own_depth - np.mean(d**2)) * dispersion * mean * np.minimum(modelled / noise, 1)
    variance = np.maximum(variance, (OFFSET * np.log(1 + 1 / OFFSET)) ** 2)
    z, doubt, precision = (each * (modelled / variance) ** k for each, k in ((z, 0.5), (doubt, 1), (precision, 0.5)))

    design = np.column_stack([centred[0], root])
    left = values - design @ np.linalg.lstsq(design, values)[0]
    skew = 1.25 * cubes * np.mean(left**3, axis=0) / np.maximum(variance, np.mean(left**2, axis=0)) ** 1.5
    count_skew = count_cubes * np.maximum(1 - 3 * tile_count / (OFFSET + tile_count), 0) / np.sqrt(mean * variance**3)
    lean = np.maximum(np.maximum(skew * z, count_skew * z), -0.5)
    lean = np.where(np.abs(lean) < 1e-5, 1e-5, lean)
    kept = 2 * (xlogy(1 + lean, 1 + lean) - lean) / lean**2
    doubt = kept * (2 * doubt + z**2 * (1 / dof + (1 - 1 / np.maximum(variance, 1)) ** 2 / 64))
    scores = z * np.sqrt(kept * (1 - 0.5 / dof) * np.log1p(doubt) / doubt)

    plain = plain_test(counts, d, inside)
    scatter = max(1 - (centred[1] @ centred[1]) / (centred[0] @ centred[0]), 0.1)
    evidence = np.clip(scores * np.sign(plain), 0, 1.5 / scatter**2 * np.abs(plain))
    p = 1 / (SHARES @ (1 / (2 * stats.norm.sf(evidence))))
    merged = np.sign(plain) * np.minimum(stats.norm.isf(p / 2), 5 * np.abs(plain))
    return merged, z[0] / precision[0] / gain, 1 / precision[0] / gain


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
    yield 0.3 + 0.7 * stats.logistic.cdf(-12.4 - np.log(typical)), np.zeros_like(correlations[0]), 0
    for shares, odds in zip(FIELDS, ODDS, strict=True):
        for ratio in np.exp(np.arange(-12, 5, 0.8)):
            prior = 0.7 * odds / sum(ODDS) * 0.8 * stats.logistic.pdf(np.log(ratio / typical))
            yield prior, ratio * np.tensordot(shares, correlations, 1), ratio


def _contrast(weights, scale, log_weight, values, covariance, field, root):
    variance, unit = weights @ covariance @ weights, weights / np.linalg.norm(weights)
    error = np.sqrt(scale * variance)
    shape = (unit**3).sum(), (unit**3 / root).sum(), unit @ (root * np.diag(field)) / (unit @ covariance @ unit)
    return np.broadcast_arrays(log_weight, weights @ values / error, 1 / error, np.linalg.norm(weights) / error, *shape)
