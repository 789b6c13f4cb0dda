"""Tests in which animals or patients are the observations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, ratio
from variode._jit import kernel
from variode._normal import score_of_chi2, score_of_f, score_of_t, skew_corrected
from variode._spatial.combine.joint import simes
from variode._spatial.combine.moderation import moderate
from variode._spatial.combine.spreads import relative_variances
from variode._spatial.combine.unit_regression import Layout, UnitFit, regress
from variode._spatial.scores import Effects

_BEST_SHARE, _FEWEST_BEST_GENES = 0.1, 200  # enough for a steady median
_CHANCE_DEPARTURE = 3.0  # the factor by which one section's estimate of a variance is easily wrong


class Verdict(NamedTuple):
    """Per gene, and NaN where too few units have counts."""

    estimate: Floats
    error: Floats
    z: Floats
    dof: Floats


def compare_units(blocks: Sequence[Effects], layouts: Sequence[Layout], *, is_skewed: bool = False) -> Verdict:
    """Test units' effects, which come in blocks (U, G). Several layouts estimate one effect, and are pooled.

    With `is_skewed`, the sampling noise is taken to be as skewed as that of Poisson counts.
    """
    fits = _fits(blocks, layouts)
    fit = fits[0] if len(fits) == 1 else _pooled(fits)
    z = np.minimum(score_of_t(np.sqrt(fit.explained / fit.scale), fit.dof), np.sqrt(_counted(fit, is_skewed)))
    estimate = np.clip(fit.estimate, fit.lowest, fit.highest)
    error = np.sqrt(fit.variance * np.maximum(fit.scale, fit.floor))
    return Verdict(estimate, error, np.sign(estimate) * z * (estimate * fit.estimate >= 0), fit.dof)


def compare_jointly(blocks: Sequence[Effects], layouts: Sequence[Layout], *, is_skewed: bool = False) -> Verdict:
    """Make the F test of each layout's hypothesis, and merge those by Simes's rule. There is no estimate."""
    fits = _fits(blocks, layouts)
    scores = [
        np.minimum(
            score_of_f(fit.explained / (fit.rank * fit.scale), fit.rank, fit.dof),
            score_of_chi2(_counted(fit, is_skewed), fit.rank),
        )
        for fit in fits
    ]
    z, strongest = simes(np.stack(scores))
    blank = np.full(len(z), np.nan)
    return Verdict(blank, blank, z, np.choose(strongest, [fit.dof for fit in fits]))


def _fits(blocks: Sequence[Effects], layouts: Sequence[Layout]) -> list[UnitFit]:
    def prepare(effects: Effects) -> tuple[Floats, Floats, Floats]:
        by_gene = Effects(*(np.ascontiguousarray(array.T) for array in effects))
        return _working_values(*by_gene), _steadied(by_gene.null_variance), by_gene.estimate

    arrays = (parts[0] if len(parts) == 1 else np.hstack(parts) for parts in zip(*map(prepare, blocks), strict=True))
    values, variances, shown = (array.T for array in arrays)
    return [_moderated_fit(layout, values, variances, shown) for layout in layouts]


@kernel
def _working_values(estimate: Floats, variance: Floats, linear: Floats, linear_variance: Floats) -> Floats:
    """Blend units' log effects (G, U) with their linear ones, as far as counting noise outweighs real variation.

    The logarithm of a small count is biased, and more so in a shallow unit, which would pass for an effect. The blend's
    bias is the same at any depth, to second order, and deep units stay on the log scale.
    """
    values = np.zeros(estimate.shape)
    for gene in range(len(values)):
        seen = total = centre = squares = 0.0
        for unit in range(values.shape[1]):
            precision = 1 / linear_variance[gene, unit]
            seen, total, centre = seen + (precision > 0), total + precision, centre + precision * linear[gene, unit]
        if not total > 0:
            continue
        for unit in range(values.shape[1]):
            squares += (estimate[gene, unit] - centre / total) ** 2 / linear_variance[gene, unit]
        real = max(squares - seen, 0.0) / total
        for unit in range(values.shape[1]):
            trust = real / (real + min(variance[gene, unit], linear_variance[gene, unit]) + 1e-300)
            values[gene, unit] = trust * estimate[gene, unit] + (1 - trust) * linear[gene, unit]
    return values


def _steadied(variances: Floats) -> Floats:
    """Replace variances (G, U) by a gene's level times a unit's, keeping only departures too large to be chance.

    A field's variance in one section is a rough estimate, and weights that vary by chance make a test too bold.
    """
    is_known = np.isfinite(variances) & (variances > 0)
    known, logs = is_known * 1.0, np.log(np.where(is_known, variances, 1))
    ones = np.ones(variances.shape[1])
    n_known, sums = np.maximum(known @ ones, 1), logs @ ones
    by_unit = ratio(logs.sum(axis=0) - (sums / n_known) @ known, known.sum(axis=0))
    usual = np.outer(np.exp((sums - known @ by_unit) / n_known), np.exp(by_unit))
    np.maximum(usual, np.divide(variances, _CHANCE_DEPARTURE, out=logs), out=usual)
    steadied: Floats = np.minimum(usual, np.multiply(variances, _CHANCE_DEPARTURE, out=logs), out=usual)
    return steadied


def _moderated_fit(layout: Layout, values: Floats, variances: Floats, shown: Floats) -> UnitFit:
    plain = regress(layout, values, variances, shown, None)
    testable = np.isfinite(plain.scale)
    if not testable.any():
        return plain
    # Weights allow for the variation between units that is usual in the best measured genes, where it matters most.
    best_share = np.clip(_FEWEST_BEST_GENES / testable.sum(), _BEST_SHARE, 0.5)
    best, precise = (plain.noise <= limit for limit in np.quantile(plain.noise[testable], [best_share, 0.5]))
    between = max(float(np.median((plain.plain_scale - plain.noise)[best])), 1e-12 * plain.noise[best].mean())
    betweens = np.full(len(layout.design), between)
    if layout.is_difference:
        is_complete = plain.plain_dof == plain.plain_dof[best].max()
        betweens *= relative_variances(layout, values[:, best & is_complete])
    fit = regress(layout, values, variances, shown, betweens)
    testable = np.isfinite(fit.scale)
    tested = UnitFit(*(field[testable] for field in fit))
    fit.scale[testable], fit.dof[testable] = moderate(tested, tested.noise + between, precise[testable])
    return fit


def _pooled(fits: Sequence[UnitFit]) -> UnitFit:
    """Weight independent estimates of one effect by their precision."""
    each = UnitFit(*np.stack(fits, axis=1))
    precision = np.nan_to_num(1 / (each.variance * each.scale))
    shares = ratio(precision, precision.sum(axis=0), np.nan)

    def mean(values: Floats, power: int = 1) -> Floats:
        total: Floats = (shares**power * np.nan_to_num(values)).sum(axis=0)
        return total

    # Meier's allowance for weights that are themselves estimates, and Satterthwaite's degrees of freedom.
    variance = ratio(1 + 4 * mean((1 - shares) / each.dof), precision.sum(axis=0), np.nan)
    estimate, floors, ones = mean(each.estimate), each.variance * each.floor, np.ones(len(variance))
    return UnitFit(
        estimate=estimate,
        variance=variance,
        explained=estimate**2 / variance,
        rank=ones,
        scale=ones,
        dof=1 / mean(1 / each.dof, 2),
        plain_scale=ones,
        plain_dof=mean(each.plain_dof, 0),
        floor=mean(floors, 2) / variance,
        skew=mean(each.skew * floors**1.5, 3) / mean(floors, 2) ** 1.5,
        noise=mean(each.noise),
        lowest=mean(each.lowest),
        highest=mean(each.highest),
    )


def _counted(fit: UnitFit, is_skewed: bool) -> Floats:
    """Return the chi-squared statistic if sampling noise were all, which caps the score.

    Units that all lack a rare gene agree perfectly and prove nothing.
    """
    squares: Floats = fit.explained / fit.floor
    return np.square(skew_corrected(np.sqrt(squares), fit.skew)) if is_skewed else squares
