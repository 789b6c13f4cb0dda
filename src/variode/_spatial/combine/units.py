"""From the units' effects to the scores of a test whose observations are replicates."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.combine.replicates import Outcome, compare_jointly, compare_units
from variode._spatial.combine.unit_regression import Layout
from variode._spatial.models.protocol import Model
from variode._spatial.scores import Effects, Estimate, Scores


def across_replicates(
    scores: Scores,
    by_unit: Sequence[dict[str, Effects]],
    layouts: Sequence[Layout],
    model: Model[Any],
    scale: float,
    *,
    is_joint: bool,
) -> Scores:
    """Replace one comparison's estimates and test by those from its units' effects, which come in blocks (U, G).

    Small counts are far from normal. So the mean of units' fold changes is never more significant than their pooled
    counts are, and a difference between units allows for the counts' skew.
    """
    is_mean = not layouts[0].is_difference
    of_counts = next(iter(model.reported)) if model.is_log_rate else None

    def run(test: Callable[..., Outcome], name: str) -> Outcome:
        blocks = [block[name] for block in by_unit]
        if model.is_log_rate:
            return test(blocks, layouts, is_skewed=name == of_counts and not is_mean)
        # Variances are moderated across features, so each feature is first divided by its sampling error.
        unit = _typical_error(blocks[0])
        blocks = [Effects.of_linear(block.estimate / unit, block.variance / unit**2) for block in blocks]
        estimate, error, z, dof = test(blocks, layouts, is_skewed=False)
        return Outcome(estimate * unit, error * unit, z, dof)

    if is_joint:
        outcome = run(compare_jointly, model.tested)
        return scores._replace(z=outcome.z, dof=outcome.dof)
    outcomes = {name: run(compare_units, name) for name in by_unit[0]}
    unknown = np.full(len(scores.z), np.nan)  # of effects that exist only inside a section
    estimates = {
        name: Estimate(outcomes[name].estimate * factor / scale, outcomes[name].error * factor / scale)
        if name in outcomes
        else Estimate(unknown, unknown)
        for name, factor in model.reported.items()
    }
    _, _, z, dof = outcomes[model.tested]
    if is_mean and model.tested == of_counts:
        z = np.sign(z) * np.minimum(np.abs(z), np.maximum(np.sign(z) * scores.z_nonspatial, 0))
    return scores._replace(z=z, dof=dof, estimates=estimates)


def _typical_error(effects: Effects) -> Floats:
    is_known = np.isfinite(effects.variance)
    return np.sqrt(ratio(np.where(is_known, effects.variance, 0).sum(axis=0), is_known.sum(axis=0), 1.0))
