"""From the units' effects to the scores of a test whose observations are replicates."""

from typing import Any

import numpy as np

from variode._spatial.combine.replicates import Stratum, compare_units, working_values
from variode._spatial.models.protocol import Model
from variode._spatial.scores import Effects, Estimate, Scores
from variode._trees import select


def across_replicates(
    scores: Scores, by_unit: dict[str, Effects], strata: list[Stratum], model: Model[Any], scale: float
) -> Scores:
    """Replace one comparison's estimates and test by those from its units' effects (U, G)."""
    is_used = np.any([stratum.mix.any(axis=0) for stratum in strata], axis=0)
    strata = [Stratum(stratum.mix[:, is_used], stratum.design) for stratum in strata]
    verdicts = {
        name: compare_units(working_values(effects), effects.null_variance, strata)
        for name, effects in select(by_unit, is_used).items()
    }
    estimates = {
        name: Estimate(verdicts[name].estimate * factor / scale, verdicts[name].error * factor / scale)
        for name, factor in model.reported.items()
    }
    return scores._replace(z=verdicts[model.tested].z, dof=verdicts[model.tested].dof, estimates=estimates)
