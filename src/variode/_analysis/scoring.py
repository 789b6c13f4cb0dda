"""The scores of each comparison, from the fits of the families and the tests across replicates."""

from typing import Any

import numpy as np

from variode._arrays import runs
from variode._design.plan import MAX_UNIT_LEVELS
from variode._design.question import Comparison, families_of
from variode._input.request import Inputs
from variode._notes import note
from variode._spatial.combine.serial import variance_inflation
from variode._spatial.combine.units import across_replicates
from variode._spatial.models.protocol import Model
from variode._spatial.passes import fit_families
from variode._spatial.sample import Family
from variode._spatial.scores import Estimate, FamilyScores, SampleScores, Scores
from variode._trees import select

type Fits = dict[Family, FamilyScores]

#: Each replicate's level is a by-product of a test of conditions, so it is left out rather than refused beyond 320 MB.
MAX_STORED_LEVELS = 20_000_000
_NOTABLE_WIDENING = 1.2  # of a standard error; independent sections seldom reach it by chance


def score_comparisons(
    comparisons: list[Comparison], inputs: Inputs, model: Model[Any]
) -> tuple[list[Scores | None], Fits]:
    """Return the scores of each comparison that can be tested, and those of the families that they came from."""
    families = families_of(comparisons)
    n_units = np.array([family.samples[0].n_labels * family.between_samples for family in families])
    n_levels = n_units * len(inputs.expression.genes)
    scores: dict[int, Scores] = {}
    all_fits: Fits = {}
    # Thousands of replicates in each of many strata could not all be held at once.
    for batch in runs(n_levels, MAX_UNIT_LEVELS / 4):
        tasks = [(family, inputs.expression) for family in families[batch]]
        fits = dict(zip(families[batch], fit_families(tasks, model, inputs.workers), strict=True))
        scores |= score_fits(comparisons, fits, inputs, model)
        if n_levels.sum() > MAX_STORED_LEVELS:
            fits = {family: fit._replace(by_unit=None) for family, fit in fits.items()}
        all_fits |= fits
    return [scores.get(number) for number in range(len(comparisons))], all_fits


def score_fits(comparisons: list[Comparison], fits: Fits, inputs: Inputs, model: Model[Any]) -> dict[int, Scores]:
    """Return the scores of the comparisons whose families have `fits`, by their positions."""
    due = {
        number: (comparison, comparison.family)
        for number, comparison in enumerate(comparisons)
        if comparison.family and comparison.family in fits
    }

    def score(number: int) -> Scores:
        comparison, family = due[number]
        scores, by_unit, plan = select(fits[family].scores, comparison.index), fits[family].by_unit, comparison.plan
        if plan is None or by_unit is None:
            return scores
        # The non-spatial score tests a plain difference of two sides, which these comparisons are not.
        if comparison.compares_conditions or comparison.is_contrast:
            scores = scores._replace(z_nonspatial=np.full(len(scores.z), np.nan))
        effects = [select(by_unit, np.s_[:, index]) for index in plan.stacked or [comparison.index]]
        return across_replicates(scores, effects, plan.layouts, model, family.scale, is_joint=plan.is_joint)

    scores = dict(zip(due, inputs.workers.map(score, list(due), "Comparing replicates"), strict=True))
    for number, (comparison, family) in due.items():
        if comparison.plan is None and (sections := fits[family].by_sample) is not None:
            scores[number] = _allow_for_shared_field(scores[number], select(sections, np.s_[:, comparison.index]))
    return scores


def _allow_for_shared_field(scores: Scores, sections: SampleScores) -> Scores:
    """Widen the errors of a comparison that pools sections as far as those share their field."""
    widening = np.sqrt(variance_inflation(sections, scores.total))
    if widening.max() > _NOTABLE_WIDENING:
        note(
            "The sections agree more closely than independent ones would, as serial sections do, so they count for "
            "less. If they come from different individuals, name those in replicate_key=."
        )
    estimates = {name: Estimate(value, error * widening) for name, (value, error) in scores.estimates.items()}
    return scores._replace(z=scores.z / widening, estimates=estimates)
