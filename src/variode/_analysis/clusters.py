"""P-values for labels made from the tested counts: each fold of genes is tested on labels found again without it."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from variode._analysis.scoring import score_fits
from variode._arrays import Floats, Indices, ratio, split
from variode._clusters.components import find_components, n_components
from variode._clusters.folds import deal, shuffled
from variode._clusters.relabel import N_NEIGHBOURS, Relabeller
from variode._design.plan import plan_comparisons
from variode._design.question import Answer, Comparison, Question
from variode._design.samples import Cells
from variode._input.counts.profiles import project_roots, read_roots, telling_genes
from variode._input.request import Inputs
from variode._input.space.neighbours import nearest, some_rows
from variode._kinds import Kind
from variode._parallel import serial_blas
from variode._spatial.analysis import fit_families
from variode._spatial.models.protocol import Model
from variode._spatial.sample import Family
from variode._spatial.scores import FamilyScores, Scores
from variode._trees import join_genes, map_arrays, select
from variode._wording import listing

type Fits = dict[Family, FamilyScores]

_FEATURE_GENES = 600  # bounds the cost of the components, which are found anew for each fold
_COMPONENT_CELLS = 10_000  # the components are fitted on at most so many cells, and applied to all
_POOR_RECOVERY = 0.5  # below it, most of the contrast is lost with a fifth of the genes
# The labels that were found again may differ in a gene where the user's do not. Chance seldom adds more than this to z.
_MOST_GAIN = 2.0


def correct_for_clustering(
    question: Question, answer: Answer, fits: Fits, cells: Cells, inputs: Inputs, model: Model[Any]
) -> tuple[list[Scores | None], Fits]:
    """Return the scores and fits of the user's labels, with the tests of the labels that were found again."""
    refits, recoveries = _fit_folds(question, answer.comparisons, list(fits.items()), cells, inputs, model)
    corrected, poor = list(answer.scores), []
    # The folds are joined by now, so replicates' variances are moderated over all genes.
    for number, found in score_fits(answer.comparisons, refits, inputs, model).items():
        comparison, own = answer.comparisons[number], answer.scores[number]
        if own is None or comparison.family is None:
            continue
        recovery = recoveries[comparison.family][comparison.index]
        # A gene may have no counts in the cells that a pair of labels now marks.
        z = np.where(np.isnan(found.z) & np.isfinite(recovery), 0, found.z)
        is_unsigned = comparison.plan is not None and comparison.plan.is_joint
        corrected[number] = own._replace(
            z=_held_to_row(z, own.z, own.z if is_unsigned else next(iter(own.estimates.values())).value),
            summaries=own.summaries | {"recovery": recovery},
            details=own.details | {"z_uncorrected": own.z},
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
    return corrected, {family: _with_sections_held(fit, refits[family]) for family, fit in fits.items()}


def _fit_folds(
    question: Question,
    comparisons: list[Comparison],
    given: list[tuple[Family, FamilyScores]],
    cells: Cells,
    inputs: Inputs,
    model: Model[Any],
) -> tuple[Fits, dict[Family, Floats]]:
    """Fit each fold's genes on its own labels. Return, for the user's families, the fits and the recovery (C, G)."""
    expression = inputs.expression
    order = shuffled(expression.var_names.tolist())
    folds = deal(order)
    members = split(folds[expression.gene_index])
    wanted = [folds[expression.gene_index[genes[0]]] for genes in members]
    found = []
    for genes, labels in zip(members, _find_again(question.codes, cells, inputs, order, folds, wanted), strict=True):
        planned = plan_comparisons(question.relabelled(labels), cells, inputs.used)
        pairs = zip(comparisons, planned, strict=True)
        twins = {own.family: other.family for own, other in pairs if other.family and _alike(own.family, other.family)}
        response = replace(expression, gene_index=expression.gene_index[genes])
        refits = dict(zip(twins, fit_families(list(twins.values()), response, model, inputs.workers), strict=True))
        parts = []
        for family, fit in given:
            if family in twins:
                parts.append((refits[family], np.tile(_recovery(family, twins[family])[:, None], len(genes))))
            else:
                blank = map_arrays(lambda values: np.full((*values.shape[:-1], len(genes)), np.nan), fit)  # noqa: B023
                parts.append((blank, blank.scores.z))
        found.append(tuple(parts))
    back = np.argsort(np.concatenate(members))
    joined = dict(zip(dict(given), select(join_genes(found), np.s_[..., back]), strict=True))
    return {key: fit for key, (fit, _) in joined.items()}, {key: share for key, (_, share) in joined.items()}


def _alike(family: Family | None, twin: Family) -> bool:
    """Whether both have the same samples: they do, unless a covariate determines one labelling in some section."""
    return family is not None and [len(own.cells) for own in family.samples] == [len(own.cells) for own in twin.samples]


def _find_again(
    codes: Indices, cells: Cells, inputs: Inputs, order: Indices, folds: Indices, wanted: list[int]
) -> list[Indices]:
    """Return each wanted fold's labels for all cells, from the genes of the other folds."""
    expression, study, rows = inputs.expression, inputs.study, np.flatnonzero(inputs.used)
    chosen = some_rows(rows, _COMPONENT_CELLS)
    genes = telling_genes(expression, chosen, order, _FEATURE_GENES)
    roots, samples = read_roots(expression, chosen, genes), study.samples.codes[rows]
    blocks = samples if study.strata is None else samples * len(study.strata.names) + study.strata.codes[rows]
    relabel = Relabeller(codes[rows], blocks, nearest(cells.xy[rows], N_NEIGHBOURS, samples))
    n_wanted = n_components(len(chosen), len(relabel.names))

    def find(fold: int) -> Indices:
        (loadings, is_kept), components = find_components(roots, folds[genes] != fold, n_wanted)
        if len(chosen) < len(rows):
            components = project_roots(expression, genes[is_kept], loadings[is_kept])[rows]
        labels = codes.copy()
        labels[rows] = relabel(components)
        return labels

    # Many cells take a pass over the matrix for each fold, which has its own threads and needs the memory.
    each = inputs.workers.map if len(chosen) == len(rows) else map
    with serial_blas():
        return list(each(find, wanted))


def _recovery(family: Family, twin: Family) -> Floats:
    """Return how much of each comparison's contrast the twin's labels keep: 1 for all, 0 for no more than chance.

    It is the slope of the new side, +1 for the group, -1 for the reference and 0 for neither, on the old one.
    """
    kept, whole = np.zeros((2, len(family.samples[0].hypothesis)))
    for old, new in zip(family.samples, twin.samples, strict=True):
        _, in_old, in_new = np.intersect1d(old.cells, new.cells, assume_unique=True, return_indices=True)
        pairs = np.bincount(old.labels[in_old] * old.n_labels + new.labels[in_new], minlength=old.n_labels**2)
        sides, sizes = 2 * old.hypothesis.on_labels - 1, np.bincount(old.labels, minlength=old.n_labels)
        centred = sides - (sides @ sizes / sizes.sum())[:, None]
        kept += (centred @ pairs.reshape(old.n_labels, -1) * sides).sum(axis=1)
        whole += np.square(centred) @ sizes
    return ratio(kept, whole, np.nan)


def _with_sections_held(given: FamilyScores, found: FamilyScores) -> FamilyScores:
    if (own := given.by_sample) is None or found.by_sample is None:
        return given
    return given._replace(by_sample=own._replace(z=_held_to_row(found.by_sample.z, own.z, own.value)))


def _held_to_row(z: Floats, uncorrected: Floats, effect: Floats) -> Floats:
    """Make z agree with the user's labels: 0 if it points against their effect, and never far above their own z.

    Both steps only shrink it, so its p-value stays valid.
    """
    reach = np.abs(uncorrected) + _MOST_GAIN
    return np.clip(np.where(z * effect <= 0, 0.0, z), -reach, reach)
