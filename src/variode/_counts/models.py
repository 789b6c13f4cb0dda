"""Fit the four models, each started from those nested in it."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Mask
from variode._counts.likelihood import Observed, Points, count_part
from variode._counts.newton import maximise

_SPREAD, _INFLATION = -2, -1
_LEAST_GAIN = 1e-7  # a larger model that gains less is at its boundary
_COUNTS_PER_COVARIATE = 5  # cells with a count, below which the search starts from more places


class Maximum(NamedTuple):
    """One model's maximum for each gene. `likelihood` describes the parameters."""

    parameters: Floats
    loglik: Floats
    converged: Mask


def fit_models(points: Points, observed: Observed) -> dict[str, Maximum]:
    """Maximise each likelihood. A model is never below one nested in it; genes with no counts get minus infinity."""
    n_cells = points.weight.sum()
    n_positive = observed.exceeding[:, 0]
    has_counts = n_positive > 0
    has_zeros = has_counts & (n_positive < n_cells - 0.5)

    def refit(best: Maximum, genes: Mask, base: Maximum, spread: Floats | None, inflation: Floats | None) -> Maximum:
        """Try to beat `best` from the coefficients of `base`; a parameter given as None stays at 0."""
        start = base.parameters.copy()
        start[:, _SPREAD], start[:, _INFLATION] = (0 if value is None else value for value in (spread, inflation))
        found = maximise(points, observed, start, genes, dispersed=spread is not None, inflated=inflation is not None)
        return _better(best, Maximum(*found))

    start = _pooled_rates(points, observed)
    poisson = Maximum(*maximise(points, observed, start, has_counts, dispersed=False, inflated=False))

    mu, _ = _predict(points, poisson.parameters, np.zeros(len(start)))
    nb = refit(poisson, has_counts, poisson, _moment_spread(points, observed, mu), None)
    spread = nb.parameters[:, _SPREAD]

    # Extra zeros that would do the work of the overdispersion, but no more than there are zeros.
    all_zeros = np.log(n_cells / np.maximum(n_positive, 1))
    inflation = np.minimum(np.maximum(np.log1p(np.expm1(spread) / observed.scale), 0.5 / n_cells), all_zeros)
    zip_ = refit(poisson, has_zeros, poisson, None, inflation)
    # With few counts for each covariate there can be further maxima, where most zeros are extra ones.
    scarce = has_zeros & (n_positive < _COUNTS_PER_COVARIATE * len(points.design))
    for share in (0.4, 0.7, 1.0) if scarce.any() else ():
        zip_ = refit(zip_, scarce, poisson, None, share * all_zeros)
    inflation = zip_.parameters[:, _INFLATION]

    zinb = refit(_better(nb, zip_), has_zeros, nb, spread, np.maximum(0.1 * inflation, 0.5 / n_cells))
    zinb = refit(zinb, has_zeros, zip_, 0.5 * spread, inflation)
    # A maximum that this search found on a boundary belongs to the smaller model too.
    nb, zip_ = (
        _better(fit, zinb._replace(loglik=np.where(zinb.parameters[:, absent] == 0, zinb.loglik, -np.inf)))
        for fit, absent in ((nb, _INFLATION), (zip_, _SPREAD))
    )
    return {"poisson": poisson, "nb": nb, "zip": zip_, "zinb": zinb}


def _predict(points: Points, parameters: Floats, alpha: Floats) -> tuple[Floats, Floats]:
    """Return the count part's mean and its chance of a count, both (genes, points)."""
    n_levels = len(points.bounds) - 1
    eta = np.repeat(parameters[:, :n_levels] + parameters[:, [_INFLATION]], np.diff(points.bounds), axis=1)
    eta += points.offset
    if len(points.design):
        eta += parameters[:, n_levels:_SPREAD] @ points.design
    mu, chance = np.empty((2, *eta.shape))
    count_part(eta, alpha, mu, chance)
    return mu, chance


def describe(points: Points, observed: Observed, fit: Maximum) -> tuple[dict[str, Floats], Floats]:
    """Return a fit's parameters and the moments that it implies; and the chance of a count at each point."""
    alpha, pi = np.expm1(fit.parameters[:, _SPREAD]) / observed.scale, -np.expm1(-fit.parameters[:, _INFLATION])
    (mu, nonzero), share = _predict(points, fit.parameters, alpha), points.weight / points.weight.sum()
    nonzero *= (1 - pi)[:, None]
    mean, square = mu @ share, (mu * mu) @ share
    with np.errstate(divide="ignore"):
        theta = 1 / alpha
    return {
        "loglik": fit.loglik,
        "rate": mean / (np.exp(points.offset) @ share),
        "theta": theta,
        "pi": pi,
        "mean": (1 - pi) * mean,
        "variance": (1 - pi) * (mean + (1 + alpha) * square - (1 - pi) * mean**2),
        "zero_fraction": np.clip(1 - nonzero @ share, 0, 1),
    }, nonzero


def _better(simpler: Maximum, other: Maximum) -> Maximum:
    wins = other.loglik > simpler.loglik + _LEAST_GAIN
    return Maximum(
        np.where(wins[:, None], other.parameters, simpler.parameters),
        np.where(wins, other.loglik, simpler.loglik),
        np.where(wins, other.converged, simpler.converged),
    )


def _pooled_rates(points: Points, observed: Observed) -> Floats:
    """Parameters at each level's counts over its depth: the Poisson maximum when there are no covariates."""
    counts = np.add.reduceat(observed.counts, points.bounds[:-1], axis=1)
    depth = np.add.reduceat(points.weight * np.exp(points.offset), points.bounds[:-1])
    with np.errstate(divide="ignore"):
        return np.hstack([np.log(np.rint(counts) / depth), np.zeros((len(counts), len(points.design) + 2))])


def _moment_spread(points: Points, observed: Observed, mu: Floats) -> Floats:
    """Return a start for the negative binomial, from the squared residuals of the Poisson fit."""
    n_genes, n_small = observed.exceeding.shape
    gene = np.repeat(np.arange(n_genes), np.diff(observed.large_bounds))
    large = observed.large_weights * observed.large_values * (observed.large_values - 1)
    pairs = observed.exceeding @ (2.0 * np.arange(n_small)) + np.bincount(gene, large, n_genes)  # sum of y (y - 1)
    squares = (mu * mu) @ points.weight
    alpha = (pairs - 2 * np.einsum("gp,gp->g", observed.counts, mu) + squares) / np.maximum(squares, 1e-300)
    return np.asarray(np.log1p(np.maximum(alpha, 0) * observed.scale))
