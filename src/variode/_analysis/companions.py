"""The results that are stored beside a spatial test: sections' effects or replicates' levels, and curves."""

from typing import Any

import numpy as np
import pandas as pd

from variode._analysis.conclusions import side_by_side
from variode._analysis.scoring import Fits
from variode._design.question import Answer, Comparison, CurveAt, Question
from variode._input.request import Inputs
from variode._input.study import Study
from variode._results.result import Result, build_result
from variode._results.store import CURVES_KIND, SECTIONS_KIND
from variode._spatial.models.protocol import Model
from variode._spatial.scores import SampleScores
from variode._trees import map_arrays, select


def build_companions(
    question: Question, answer: Answer, fits: Fits, inputs: Inputs, model: Model[Any]
) -> dict[str, Result]:
    """Return those that the test has, by their kind."""
    genes, sections = inputs.expression.genes, None
    if answer.has_sections and question.needs_coordinates:
        sections = _sections(genes, answer.comparisons, fits, inputs.study)
    elif answer.has_sections:
        sections = _levels(genes, answer.comparisons, fits, inputs.study, model)
    found = {SECTIONS_KIND: sections, CURVES_KIND: _curves(genes, answer.curves)}
    return {kind: result for kind, result in found.items() if result is not None}


def _sections(genes: pd.Index, comparisons: list[Comparison], fits: Fits, study: Study) -> Result | None:
    """Return the effect in each section that makes a comparison, if there are several."""
    rows: dict[tuple[str, ...], tuple[dict[str, str], SampleScores]] = {}
    named = {"section": study.sections, "replicate": study.replicates, "condition": study.conditions}
    for comparison in comparisons:
        if comparison.family is None or (by_sample := fits[comparison.family].by_sample) is None:
            continue
        effect = next(iter(fits[comparison.family].scores.estimates))
        for number, sample in enumerate(comparison.family.samples):
            if comparison.index in sample.tested:
                labels = {name: label for name, label in comparison.labels.items() if "condition" not in name}
                labels |= {name: of.names[of.codes[sample.cells[0]]] for name, of in named.items() if of is not None}
                rows[tuple(labels.values())] = labels, select(by_sample, (number, comparison.index))
    if not rows:
        return None
    value, error, z = side_by_side([scores for _, scores in rows.values()])
    table = [labels for labels, _ in rows.values()]
    columns = {effect: value, f"{effect}_se": error, "z": z}
    return build_result(genes, columns=columns, runs=table)


def _levels(
    genes: pd.Index,
    comparisons: list[Comparison],
    fits: Fits,
    study: Study,
    model: Model[Any],
) -> Result | None:
    """Return each unit's level in each comparison, on the scale of the leading effect, unless they are too many."""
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


def _curves(genes: pd.Index, curves: list[CurveAt]) -> Result | None:
    """Return the curves, if there are any, with a run for each point."""
    if not curves:
        return None
    height, error = map_arrays(lambda *arrays: np.vstack(arrays).T, *(found.curve for found in curves))
    points = [found.labels | {"along": point} for found in curves for point in found.along]
    columns = {curves[0].effect: height, f"{curves[0].effect}_se": error}
    return build_result(genes, columns=columns, runs=points)
