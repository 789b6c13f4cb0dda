"""Tests in which animals or patients are the observations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, ratio
from variode._normal import score_of_chi2, score_of_f, score_of_t, skew_corrected
from variode._spatial.combine.between import between_replicates, without_negligible
from variode._spatial.combine.moderation import moderate
from variode._spatial.combine.pvalues import simes
from variode._spatial.combine.unit_regression import Layout, UnitFit, regress
from variode._spatial.scores import Effects


class Outcome(NamedTuple):
    """Per gene, and NaN where too few units have counts."""

    estimate: Floats
    error: Floats
    z: Floats
    dof: Floats


def compare_units(blocks: Sequence[Effects], layouts: Sequence[Layout], *, is_skewed: bool = False) -> Outcome:
    """Test units' effects, which come in blocks (U, G). Several layouts estimate one effect, and are pooled.

    With `is_skewed`, the sampling noise is taken to be as skewed as that of Poisson counts.
    """
    fits = _fits(blocks, layouts)
    fit = fits[0] if len(fits) == 1 else _pooled(fits)
    z = np.minimum(score_of_t(np.sqrt(fit.explained / fit.scale), fit.dof), np.sqrt(_sampling_chi2(fit, is_skewed)))
    estimate = np.clip(fit.estimate, fit.lowest, fit.highest)
    error = np.sqrt(fit.variance * np.maximum(fit.scale, fit.floor))
    return Outcome(estimate, error, np.sign(estimate) * z * (estimate * fit.estimate >= 0), fit.dof)


def compare_jointly(blocks: Sequence[Effects], layouts: Sequence[Layout], *, is_skewed: bool = False) -> Outcome:
    """Make the F test of each layout's hypothesis, and merge those by Simes's rule. There is no estimate."""
    fits = _fits(blocks, layouts)
    scores = [
        np.minimum(
            score_of_f(fit.explained / (fit.rank * fit.scale), fit.rank, fit.dof),
            score_of_chi2(_sampling_chi2(fit, is_skewed), fit.rank),
        )
        for fit in fits
    ]
    z, strongest = simes(np.stack(scores))
    blank = np.full(len(z), np.nan)
    return Outcome(blank, blank, z, np.choose(strongest, [fit.dof for fit in fits]))


def _fits(blocks: Sequence[Effects], layouts: Sequence[Layout]) -> list[UnitFit]:
    arrays = zip(*((_working_values(block), block.null_variance, block.estimate) for block in blocks), strict=True)
    values, noise, bounding = (parts[0] if len(parts) == 1 else np.vstack(parts) for parts in arrays)
    return [_moderated_fit(layout, values, noise, bounding) for layout in layouts]


def _working_values(effects: Effects) -> Floats:
    """Blend units' log effects (U, G) with their linear ones, as far as counting noise outweighs real variation.

    The logarithm of a small count is biased, and more so in a shallow unit, which would pass for an effect. The blend's
    bias is the same at any depth, to second order, and deep units stay on the log scale.
    """
    estimate, variance, linear, null_variance = effects
    precision = 1 / null_variance
    total = precision.sum(axis=0)
    squares = (precision * np.square(estimate - ratio((precision * linear).sum(axis=0), total))).sum(axis=0)
    real_variance = ratio(np.maximum(squares - (precision > 0).sum(axis=0), 0), total)
    log_share = real_variance / (real_variance + np.minimum(variance, null_variance) + 1e-300)
    values: Floats = linear + log_share * (estimate - linear)
    return values


def _moderated_fit(layout: Layout, values: Floats, noise: Floats, bounding: Floats) -> UnitFit:
    between = between_replicates(layout, values, noise)
    fit = regress(layout, values, without_negligible(layout, noise, between.variance), bounding, between.variance)
    if (tested := np.isfinite(fit.scale)).any():
        moderated = moderate(fit.scale[tested], fit.dof[tested], fit.expected[tested], between.share)
        fit.scale[tested], fit.dof[tested] = moderated
    return fit


def _pooled(fits: Sequence[UnitFit]) -> UnitFit:
    """Weight independent estimates of one effect by their precision."""
    parts = UnitFit(*np.stack(fits, axis=1))
    precision = np.nan_to_num(1 / (parts.variance * parts.scale))
    shares = ratio(precision, precision.sum(axis=0), np.nan)

    def mean(values: Floats, power: int = 1) -> Floats:
        total: Floats = (shares**power * np.nan_to_num(values)).sum(axis=0)
        return total

    # Meier's allowance for weights that are themselves estimates, and Satterthwaite's degrees of freedom.
    variance = ratio(1 + 4 * mean((1 - shares) / parts.dof), precision.sum(axis=0), np.nan)
    estimate, floors, ones = mean(parts.estimate), parts.variance * parts.floor, np.ones(len(variance))
    return UnitFit(
        estimate=estimate,
        variance=variance,
        explained=estimate**2 / variance,
        rank=ones,
        scale=ones,
        dof=1 / mean(1 / parts.dof, 2),
        floor=mean(floors, 2) / variance,
        skew=mean(parts.skew * floors**1.5, 3) / mean(floors, 2) ** 1.5,
        expected=mean(parts.expected),
        lowest=mean(parts.lowest),
        highest=mean(parts.highest),
    )


def _sampling_chi2(fit: UnitFit, is_skewed: bool) -> Floats:
    """Return the chi-squared statistic under sampling noise alone, which caps the score.

    Units that all lack a rare gene have no scatter, so the t statistic alone would be far too large.
    """
    squares: Floats = fit.explained / fit.floor
    return np.square(skew_corrected(np.sqrt(squares), fit.skew)) if is_skewed else squares
