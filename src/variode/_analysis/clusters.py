"""P-values for labels made from the tested counts: each fold of genes is tested on labels found again without it."""

import warnings
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from variode._analysis.scoring import Fits, score_fits
from variode._arrays import Floats, Indices, Singles, ratio, split
from variode._clusters.components import Projection, find_components, n_components
from variode._clusters.folds import deal, shuffled
from variode._clusters.relabel import N_NEIGHBOURS, Relabeller
from variode._design.plan import plan_comparisons
from variode._design.question import Answer, Comparison, Question
from variode._design.samples import Cells
from variode._input.counts.profiles import most_variable_genes, project_roots, read_roots
from variode._input.request import Inputs
from variode._input.space.neighbours import nearest, some_rows
from variode._kinds import Kind
from variode._spatial.models.protocol import Model
from variode._spatial.passes import fit_families
from variode._spatial.sample import Family
from variode._spatial.scores import FamilyScores, Scores
from variode._trees import join_genes, map_arrays, select
from variode._wording import listing

_FEATURE_GENES = 600  # bounds the cost of the components, which are found anew for each fold
_COMPONENT_CELLS = 10_000  # the components are fitted on at most so many cells, and applied to all
_POOR_RECOVERY = 0.5  # below it, most of the contrast is lost with a fifth of the genes


def correct_for_clustering(
    question: Question, answer: Answer, fits: Fits, cells: Cells, inputs: Inputs, model: Model[Any]
) -> tuple[list[Scores | None], Fits]:
    """Return the scores and fits of the user's labels, with the tests of the labels that were found again."""
    refits, recoveries = _fit_folds(question, answer.comparisons, list(fits.items()), cells, inputs, model)
    corrected, poor = list(answer.scores), []
    # The folds are joined by now, so replicates' variances are moderated over all genes.
    for number, found in score_fits(answer.comparisons, refits, inputs, model).items():
        comparison, given = answer.comparisons[number], answer.scores[number]
        if given is None or comparison.family is None:
            continue
        recovery = recoveries[comparison.family][comparison.index]
        # A gene may have no counts in the cells that a pair of labels now marks.
        z = np.where(np.isnan(found.z) & np.isfinite(recovery), 0, found.z)
        is_unsigned = comparison.plan is not None and comparison.plan.is_joint
        corrected[number] = given._replace(
            z=_shrink_to_given(z, given.z, given.z if is_unsigned else next(iter(given.estimates.values())).value),
            summaries=given.summaries | {"recovery": recovery},
            z_uncorrected=given.z,
        )
        if recovery.mean() < _POOR_RECOVERY:
            labels = (
                label for name, label in comparison.labels.items() if name != "reference" or question.kind == Kind.PAIR
            )
            poor.append(f"{' / '.join(labels)} ({recovery.mean():.2f})")
    if poor:
        warnings.warn(
            f"Some clusters are hardly found again once a few genes are left out, so they may be noise: "
            f"{listing(poor, 10)}. See the column 'recovery'. If the labels were not made from these counts, "
            "pass clustered=False.",
            stacklevel=4,
        )
    return corrected, {family: _with_corrected_sections(fit, refits[family]) for family, fit in fits.items()}


def _fit_folds(
    question: Question,
    comparisons: list[Comparison],
    given: list[tuple[Family, FamilyScores]],
    cells: Cells,
    inputs: Inputs,
    model: Model[Any],
) -> tuple[Fits, dict[Family, Floats]]:
    """Fit each fold's genes on its labels. Return, for the user's families, the fits and the recovery (C, G)."""
    expression = inputs.expression
    order = shuffled(expression.var_names.tolist())
    folds = deal(order)
    members = split(folds[expression.gene_index])
    wanted = [folds[expression.gene_index[genes[0]]] for genes in members]
    matches = [
        _match_families(comparisons, plan_comparisons(question.relabelled(labels), cells, inputs.used))
        for labels in _relabel_folds(question.codes, cells, inputs, order, folds, wanted)
    ]
    responses = [replace(expression, gene_index=expression.gene_index[genes]) for genes in members]
    tasks = [
        (relabelled, response)
        for of_fold, response in zip(matches, responses, strict=True)
        for relabelled in of_fold.values()
    ]
    refits = dict(zip((relabelled for relabelled, _ in tasks), fit_families(tasks, model, inputs.workers), strict=True))

    def in_fold(
        family: Family, fit: FamilyScores, relabelled: Family | None, n_genes: int
    ) -> tuple[FamilyScores, Floats]:
        if relabelled is None:
            blank = map_arrays(lambda values: np.full((*values.shape[:-1], n_genes), np.nan), fit)
            return blank, blank.scores.z
        return refits[relabelled], np.tile(_recovery(family, relabelled)[:, None], n_genes)

    found = [
        tuple(in_fold(family, fit, of_fold.get(family), len(genes)) for family, fit in given)
        for of_fold, genes in zip(matches, members, strict=True)
    ]
    back = np.argsort(np.concatenate(members))
    joined = dict(zip(dict(given), select(join_genes(found), np.s_[..., back]), strict=True))
    return {key: fit for key, (fit, _) in joined.items()}, {key: share for key, (_, share) in joined.items()}


def _match_families(given: list[Comparison], planned: list[Comparison]) -> dict[Family, Family]:
    """Pair the user's families with a fold's. Their samples agree, unless a covariate determines a labelling."""

    def sizes(family: Family) -> list[int]:
        return [len(sample.cells) for sample in family.samples]

    pairs = ((old.family, new.family) for old, new in zip(given, planned, strict=True))
    return {old: new for old, new in pairs if old and new and sizes(old) == sizes(new)}


def _relabel_folds(
    codes: Indices, cells: Cells, inputs: Inputs, order: Indices, folds: Indices, wanted: list[int]
) -> list[Indices]:
    """Return each wanted fold's labels for all cells, from the genes of the other folds."""
    expression, study, rows = inputs.expression, inputs.study, np.flatnonzero(inputs.used)
    chosen = some_rows(rows, _COMPONENT_CELLS)
    genes = most_variable_genes(expression, chosen, order, _FEATURE_GENES)
    roots, samples = read_roots(expression, chosen, genes), study.samples.codes[rows]
    blocks = samples if study.strata is None else samples * len(study.strata.names) + study.strata.codes[rows]
    neighbours = nearest(cells.xy[rows], N_NEIGHBOURS, samples, n_threads=inputs.workers.n_threads)
    relabel = Relabeller(codes[rows], blocks, neighbours)
    n_wanted = n_components(len(chosen), len(relabel.names))

    def project_all(projection: Projection, of_chosen: Singles) -> Singles:
        if len(chosen) == len(rows):
            return of_chosen
        components = project_roots(expression, genes[projection.is_used], projection.loadings[projection.is_used])
        return components if len(rows) == len(codes) else components[rows]

    def assign_labels(components: Singles) -> Indices:
        labels = codes.copy()
        labels[rows] = relabel(components)
        return labels

    fitted = inputs.workers.map(lambda fold: find_components(roots, folds[genes] != fold, n_wanted), wanted)
    # Drawn as they are needed, so that only a few folds' components are held at once.
    return list(inputs.workers.stream(assign_labels, starmap(project_all, fitted), len(fitted)))


def _recovery(family: Family, relabelled: Family) -> Floats:
    """Return how much of each comparison's contrast a fold's labels keep: 1 for all, 0 for no more than chance.

    It is the slope of the new side, +1 for the group, -1 for the reference and 0 for neither, on the old one.
    """
    recovered, whole = np.zeros((2, len(family.samples[0].hypothesis)))
    for old, new in zip(family.samples, relabelled.samples, strict=True):
        new_labels = np.full(max(old.cells[-1], new.cells[-1]) + 1, old.n_labels)  # the last stands for neither side
        new_labels[new.cells] = new.labels
        width = old.n_labels + 1
        pairs = np.bincount(old.labels * width + new_labels[old.cells], minlength=old.n_labels * width)
        sides, sizes = 2 * old.hypothesis.on_labels - 1, np.bincount(old.labels, minlength=old.n_labels)
        centred = sides - (sides @ sizes / sizes.sum())[:, None]
        recovered += (centred @ pairs.reshape(-1, width)[:, :-1] * sides).sum(axis=1)
        whole += np.square(centred) @ sizes
    return ratio(recovered, whole, np.nan)


def _with_corrected_sections(given: FamilyScores, found: FamilyScores) -> FamilyScores:
    if (sections := given.by_sample) is None or found.by_sample is None:
        return given
    return given._replace(
        by_sample=sections._replace(z=_shrink_to_given(found.by_sample.z, sections.z, sections.value))
    )


def _shrink_to_given(z: Floats, uncorrected: Floats, effect: Floats) -> Floats:
    """Make z agree with the user's labels: 0 if it points against their effect, and never beyond their z.

    Both steps only shrink it, so its p-value stays valid and the correction adds no discovery.
    """
    limit = np.abs(uncorrected)
    return np.clip(np.where(z * effect <= 0, 0.0, z), -limit, limit)
