"""Labels that belong to one patient or fill their sections, as clusters of samples that were not integrated do."""

from collections.abc import Mapping

import numpy as np

from variode._arrays import Indices, n_distinct
from variode._input.columns.labels import Labels
from variode._input.study import Study
from variode._wording import listing

_STRAY_CELLS = 20  # fewer cells of a label in a replicate may be misassigned ones
_STRAY_SHARE = 0.1  # of all the label's cells


def confined_labels(labels: Labels, study: Study, rows: Indices) -> dict[str, str]:
    """Return the labels that only stray cells could test among the `rows`, each with the replicates that hold it."""
    if not study.has_sections or n_distinct(study.replicates.codes[rows]) < 2:
        return {}
    samples, n_labels = study.samples.codes[rows], len(labels.names)
    replicate_of = np.zeros(samples.max() + 1, dtype=np.intp)
    replicate_of[samples] = study.replicates.codes[rows]
    pairs = np.bincount(samples * n_labels + labels.codes[rows], minlength=len(replicate_of) * n_labels)
    by_sample = pairs.reshape(-1, n_labels)
    fills_sample = by_sample >= by_sample.sum(axis=1, keepdims=True) - 1
    found = {}
    for code, name in enumerate(labels.names):
        sizes = np.bincount(replicate_of, by_sample[:, code])
        testable = np.bincount(replicate_of, by_sample[:, code] * ~fills_sample[:, code])
        if study.has_replicates:
            testable[sizes.argmax()] = 0  # one replicate alone makes no test
        if sizes.max() < _STRAY_CELLS or testable.max() >= _STRAY_CELLS or testable.sum() > _STRAY_SHARE * sizes.sum():
            continue
        found[name] = listing((study.replicates.names[holder] for holder in np.flatnonzero(sizes >= _STRAY_CELLS)), 3)
    return found


def explain_confined(confined: Mapping[str, str], study: Study) -> str:
    """Say why these labels are not tested, and what to do."""
    unit = "replicate" if study.has_replicates else "section"
    places = "; ".join(f"{name!r} in {holders}" for name, holders in confined.items())
    return (
        f"Some labels are specific to a patient or sample, with nearly all their cells in one {unit} or in sections "
        f"that hold nothing else: {places}. Their markers cannot be told from differences between patients, so they "
        "are not tested. If they are clusters, integrate the samples, as with Harmony, and cluster again, or cluster "
        f"and test each {unit} by itself."
    )
