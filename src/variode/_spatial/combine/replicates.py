"""Tests in which animals or patients are the observations, with variances moderated across genes as in limma."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from variode._arrays import Floats, ratio
from variode._spatial.scores import Effects

_GENES_PER_TERM = 50  # of the trend in the variances
_CHANCE_DEPARTURE = np.log(3)


@dataclass(frozen=True)
class Stratum:
    """Independent observations: `mix` (observations, units) makes them, and column 0 of `design` is the effect."""

    mix: Floats
    design: Floats

    @property
    def dof(self) -> int:
        """Residual degrees of freedom."""
        return len(self.design) - self.design.shape[1]


class Verdict(NamedTuple):
    """Per gene; NaN where too few units have counts. `floor` is the variance that counting alone would leave."""

    estimate: Floats
    variance: Floats
    floor: Floats
    dof: Floats

    @property
    def error(self) -> Floats:
        """The standard error."""
        return np.sqrt(np.maximum(self.variance, self.floor))

    @property
    def z(self) -> Floats:
        """The normal score with the tail area of the t statistic.

        Units that all lack a rare gene agree perfectly and prove nothing, so it is at most what the counts support.
        """
        t = self.estimate / np.sqrt(self.variance)
        tail = special.stdtr(self.dof, -np.abs(t))
        beyond = np.sqrt((self.dof - 0.5) * np.log1p(t**2 / self.dof))  # Wallace's formula, where the tail underflows
        size = np.where(tail > 1e-300, -special.ndtri(np.maximum(tail, 1e-300)), beyond)
        return np.sign(t) * np.minimum(size, np.abs(self.estimate) / np.sqrt(self.floor))


def working_values(effects: Effects) -> Floats:
    """Blend units' log effects (U, G) with their linear ones, as far as counting noise outweighs real variation.

    The logarithm of a small count is biased, and more so in a shallow unit, which would pass for an effect. The blend's
    bias is the same at any depth, to second order, and deep units stay on the log scale.
    """
    precision = 1 / effects.null_variance
    real = ratio((precision * effects.estimate**2 - (precision > 0)).sum(axis=0), precision.sum(axis=0)).clip(0)
    trust = ratio(real, real + np.minimum(effects.variance, effects.null_variance), 1.0)
    return trust * effects.estimate + (1 - trust) * effects.linear


def compare_units(values: Floats, variances: Floats, strata: list[Stratum]) -> Verdict:
    """Test units' values (U, G), which have these sampling variances. Strata are pooled by their precision."""
    variances = _steadied(variances)
    verdicts = [_moderated_regression(values, variances, stratum) for stratum in strata]
    if len(verdicts) == 1:
        return verdicts[0]
    estimate, variance, floor, dof = (np.stack(field) for field in zip(*verdicts, strict=True))
    precision = np.nan_to_num(1 / variance)
    shares = ratio(precision, precision.sum(axis=0), np.nan)
    # Meier's allowance for weights that are themselves estimates, and Satterthwaite's degrees of freedom.
    allowance = 1 + 4 * np.nansum(shares * (1 - shares) / dof, axis=0)
    return Verdict(
        (shares * np.nan_to_num(estimate)).sum(axis=0),
        ratio(allowance, precision.sum(axis=0), np.nan),
        (shares**2 * np.nan_to_num(floor)).sum(axis=0),
        ratio(np.ones(1), np.nansum(shares**2 / dof, axis=0), np.nan),
    )


def _steadied(variances: Floats) -> Floats:
    """Replace variances by a gene's level times a unit's, keeping only departures too large to be estimation error.

    A field's variance in one section is a rough estimate, and weights that vary by chance make a test too bold.
    """
    known = np.isfinite(variances) & (variances > 0)
    logs = np.log(np.where(known, variances, 1))
    by_gene = ratio(logs.sum(axis=0), known.sum(axis=0))
    by_unit = ratio((known * (logs - by_gene)).sum(axis=1), known.sum(axis=1))[:, None]
    by_gene = ratio((known * (logs - by_unit)).sum(axis=0), known.sum(axis=0))
    return variances * np.exp(-(logs - by_gene - by_unit).clip(-_CHANCE_DEPARTURE, _CHANCE_DEPARTURE))


def _moderated_regression(values: Floats, variances: Floats, stratum: Stratum) -> Verdict:
    design, known = stratum.design, np.isfinite(variances)
    observed = np.abs(stratum.mix) @ ~known == 0
    values, noise = stratum.mix @ values, stratum.mix**2 @ np.where(known, variances, 0)
    dof = observed.sum(axis=0) - design.shape[1]
    typical_noise = ratio((observed * noise).sum(axis=0), observed.sum(axis=0))

    # Weights allow for the variation between units that is usual among the better measured genes.
    _, variance, squares = _least_squares(values, observed * 1.0, design)
    testable, verdict = (dof > 0) & (variance < 1e6), Verdict(*np.full((4, len(dof)), np.nan))
    if not testable.any():
        return verdict
    values, noise, observed = (array[:, testable] for array in (values, noise, observed))
    dof, typical_noise, squares = (array[testable] for array in (dof, typical_noise, squares))
    precise = typical_noise <= np.median(typical_noise)
    between = max(float(np.median((squares / dof - typical_noise)[precise])), 1e-12)
    weights = observed / (noise + between)
    estimate, variance, squares = _least_squares(values, weights, design)

    prior, prior_dof = _variance_prior(squares / dof, dof, typical_noise + between, precise)
    verdict.estimate[testable], verdict.dof[testable] = estimate, dof + prior_dof
    verdict.variance[testable] = variance * (squares + prior_dof * prior) / (dof + prior_dof)
    verdict.floor[testable] = variance * (weights**2 * noise).sum(axis=0) / weights.sum(axis=0)
    return verdict


def _least_squares(values: Floats, weights: Floats, design: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each gene's first coefficient, its variance at unit scale (vast if unidentified) and residual squares."""
    n_terms = design.shape[1]
    normal = (weights.T @ (design[:, :, None] * design[:, None]).reshape(len(design), -1)).reshape(-1, n_terms, n_terms)
    inverse = np.linalg.inv(normal + 1e-12 * np.maximum(weights.max(axis=0), 1e-12)[:, None, None] * np.eye(n_terms))
    coefficients = np.einsum("gab,bg->ag", inverse, design.T @ (weights * values))
    return coefficients[0], inverse[:, 0, 0], (weights * (values - design @ coefficients) ** 2).sum(axis=0)


def _variance_prior(variances: Floats, dof: Floats, expected: Floats, precise: np.ndarray) -> tuple[Floats, float]:
    """Fit Smyth's (2004) scaled inverse chi-squared prior by the moments of the log variances, with a trend.

    Its degrees of freedom come from the `precise` genes: the variances of a few counts scatter for other reasons.
    """
    logs = np.log(np.maximum(variances, 1e-4)) - special.digamma(dof / 2) + np.log(dof / 2)
    if precise.sum() < 3:
        return np.exp(logs), 1e-3
    position = np.log(expected)
    position = np.clip(position, *np.quantile(position, [0.01, 0.99])) - position.mean()
    terms = np.vander(position / (position.std() + 1e-9), min(len(logs) // _GENES_PER_TERM, 3) + 1)
    trend = terms @ np.linalg.lstsq(terms, logs, rcond=1e-8)[0]
    scatter = np.square(logs - trend) * len(logs) / (len(logs) - terms.shape[1]) - special.polygamma(1, dof / 2)
    spread = scatter[precise].mean()
    # The trigamma function is inverted by table. Other genes cannot lend more than they have.
    halves = np.geomspace(max((dof.sum() - dof.max()) / 2, 0.1), 0.05, 400)
    half = float(np.interp(spread, special.polygamma(1, halves), halves))
    return np.exp(trend + special.digamma(half) - np.log(half)), 2 * half
