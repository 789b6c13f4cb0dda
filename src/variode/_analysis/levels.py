"""Each replicate's level of each gene in a test of conditions, which is stored in place of effects per section."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from variode._design.question import Comparison
from variode._input.study import Study
from variode._results.result import Result, build_result
from variode._spatial.models.protocol import Model
from variode._spatial.sample import Family
from variode._spatial.scores import FamilyScores
from variode._trees import select


def build_levels(
    genes: pd.Index,
    comparisons: list[Comparison],
    fits: Mapping[Family, FamilyScores],
    study: Study,
    model: Model[Any],
) -> Result | None:
    """Return a run for each unit of each comparison, on the scale of the model's leading effect, if they were kept."""
    (effect, factor), rows, values, errors = next(iter(model.reported.items())), [], [], []
    for comparison in comparisons:
        if comparison.family is None or (by_unit := fits[comparison.family].by_unit) is None:
            continue
        sample, levels = comparison.family.samples[0], select(by_unit[effect], np.s_[:, comparison.index])
        replicates = study.replicates.codes[sample.cells[np.unique(sample.labels, return_index=True)[1]]]
        for replicate, labels in zip(replicates, comparison.units, strict=True):
            rows.append(comparison.labels | {"replicate": study.replicates.names[replicate]} | labels)
        is_known = np.isfinite(levels.null_variance)
        values.append(np.where(is_known, levels.estimate * factor, np.nan))
        errors.append(np.where(is_known, np.sqrt(levels.variance) * factor, np.nan))
    if not rows:
        return None
    name = "log2_rate" if model.is_log_rate else "mean"
    columns = {name: np.vstack(values).T, f"{name}_se": np.vstack(errors).T}
    return build_result(genes, columns=columns, runs=pd.DataFrame(rows))
