"""From the units' effects to the scores of a test whose observations are replicates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from variode._spatial.combine.replicates import compare_units
from variode._spatial.combine.unit_regression import Layout
from variode._spatial.models.protocol import Model
from variode._spatial.scores import Effects, Estimate, Scores

_OF_COUNTS = "log2fc"


def across_replicates(
    scores: Scores, by_unit: dict[str, Effects], layouts: Sequence[Layout], model: Model[Any], scale: float
) -> Scores:
    """Replace one comparison's estimates and test by those from its units' effects (U, G).

    A few counts are far from normal. So the mean of units' fold changes is never more significant than their pooled
    counts are, and a difference between units allows for the counts' skew.
    """
    is_mean = not layouts[0].is_difference
    verdicts = {
        name: compare_units(effects, layouts, is_skewed=name == _OF_COUNTS and not is_mean)
        for name, effects in by_unit.items()
    }
    estimates = {
        name: Estimate(verdicts[name].estimate * factor / scale, verdicts[name].error * factor / scale)
        for name, factor in model.reported.items()
    }
    _, _, z, dof = verdicts[model.tested]
    if is_mean and model.tested == _OF_COUNTS and "z_nonspatial" in scores.details:
        z = np.sign(z) * np.minimum(np.abs(z), np.maximum(np.sign(z) * scores.details["z_nonspatial"], 0))
    return scores._replace(z=z, dof=dof, estimates=estimates if layouts[0].n_tested == 1 else {})
