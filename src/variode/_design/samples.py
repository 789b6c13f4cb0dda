"""Cut a set of cells into the samples and units that the engine fits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from variode._arrays import Floats, Indices, renumber, split, summing
from variode._design.replicates import Units, collinear
from variode._input.covariates import Covariates, independent_columns
from variode._input.study import Study
from variode._spatial.family import Family
from variode._spatial.sample import Sample
from variode._status import Status, UntestableError

logger = logging.getLogger("variode")

FEWEST_CELLS = 2  # on each side of a comparison
_FEWEST_DOF = 2
_TREND_BINS = 32
_CONSTANT = 1e-9  # variance, of a covariate that has variance 1 over all cells


@dataclass(frozen=True)
class Cells:
    """Everything that is known per row of `obs`. `xy` has no columns if no field is to be fitted."""

    study: Study
    xy: Floats
    depth: Floats
    covariates: Covariates

    def group_samples(self, rows: Indices, labels: Indices, groups: Indices) -> list[Sample]:
        """Return the samples of `rows` that hold one of `groups` beside other labels."""
        samples, n_labels = [], int(max(labels.max(), groups.max())) + 1
        for part in split(self.study.samples.codes[rows]):
            sizes = np.bincount(labels[part], minlength=n_labels)[groups]
            samples.append((rows[part], labels[part], None, np.flatnonzero((sizes > 0) & (sizes < len(part)))))
        return self._samples(samples, n_labels, groups)

    def trend_samples(self, rows: Indices, along: Floats) -> list[Sample]:
        """Return the samples of `rows` in which `along` varies."""
        samples = []
        for part in split(self.study.samples.codes[rows]):
            _, value, ties = np.unique(along[part], return_inverse=True, return_counts=True)
            bins = ((ties.cumsum() - ties / 2) * _TREND_BINS / len(part)).astype(np.intp)[value]
            samples.append((rows[part], bins, along[part], np.arange(int(len(ties) > 1))))
        return self._samples(samples, _TREND_BINS, np.zeros(1, dtype=np.intp))

    def conditions(self, rows: Indices, is_case: np.ndarray) -> tuple[Family, Units, np.ndarray]:
        """Return the family that sums each replicate's side of a comparison, its units, and which of them are cases."""
        keys, unit = renumber(2 * self.study.replicates.codes[rows] + is_case)
        matrix = self.covariates.matrix[rows]
        per_cell = matrix[:, _varying(_within(matrix, self.study.samples.codes[rows]))]
        per_cell = per_cell[:, _kept(_within(per_cell, unit))]
        cases, none = np.flatnonzero(keys % 2), np.zeros(0, dtype=np.intp)
        sample = Sample(rows, self.xy[rows], self.depth[rows], per_cell, unit, len(keys), cases, None, none)
        return Family([sample], between_samples=True), self.units(rows, unit), keys % 2 == 1

    def units(self, rows: Indices, unit: Indices) -> Units:
        """Describe the units that `rows` belong to."""
        study, matrix, n_units = self.study, self.covariates.matrix[rows], unit.max() + 1
        replicate, section = np.zeros((2, n_units), dtype=np.intp)
        replicate[unit], section[unit] = study.replicates.codes[rows], study.sections.codes[rows]
        section[unit[section[unit] != study.sections.codes[rows]]] = -1
        per_sample = np.flatnonzero(~_varying(_within(matrix, study.samples.codes[rows])))
        means = summing(unit, n_units) @ matrix[:, per_sample] / np.bincount(unit)[:, None]
        return Units(replicate, section, means, [self.covariates.sources[column] for column in per_sample])

    def _samples(
        self, parts: Sequence[tuple[Indices, Indices, Floats | None, Indices]], n_labels: int, groups: Indices
    ) -> list[Sample]:
        samples, confounded = [], []
        for rows, labels, along, tested in parts:
            if not len(tested) or len(rows) < 2 + _FEWEST_DOF:
                continue
            try:
                covariates = self._own_covariates(rows, labels, along)
            except UntestableError as error:
                confounded.append(error)
                continue
            sample = Sample(rows, self.xy[rows], self.depth[rows], covariates, labels, n_labels, groups, along, tested)
            samples += [sample] * (sample.dof >= _FEWEST_DOF)
        if not samples:
            raise confounded[0] if confounded else few_cells()
        if confounded:
            logger.warning("%d of the sections take no part. %s", len(confounded), confounded[0])
        return samples

    def _own_covariates(self, rows: Indices, labels: Indices, along: Floats | None) -> Floats:
        """Return the covariates that vary among `rows`, refusing one that the predictor determines."""
        matrix = self.covariates.matrix[rows]
        if not matrix.shape[1]:
            return matrix
        centred = matrix - matrix.mean(axis=0)
        columns = _kept(centred)
        if along is None:
            residuals = _within(centred[:, columns], labels)
        else:
            direction = (along - along.mean()) / np.linalg.norm(along - along.mean())
            residuals = centred[:, columns] - np.outer(direction, direction @ centred[:, columns])
        if lost := set(range(len(columns))) - set(_kept(residuals)):
            raise collinear(self.covariates.sources[columns[min(lost)]])
        return matrix[:, columns]


def few_cells() -> UntestableError:
    """Return the error for a comparison that has next to no cells on one side."""
    return UntestableError(
        Status.FEW_CELLS,
        f"Too few cells: a comparison needs {FEWEST_CELLS} on each side, in sections that hold both sides. "
        "Check the labels, within= and mask_obs=.",
    )


def _within(matrix: Floats, groups: Indices) -> Floats:
    """Subtract each group's mean."""
    sizes = np.maximum(np.bincount(groups), 1)[:, None]
    return matrix - (summing(groups, len(sizes)) @ matrix / sizes)[groups]


def _varying(centred: Floats) -> np.ndarray:
    return np.square(centred).mean(axis=0) > _CONSTANT


def _kept(centred: Floats) -> list[int]:
    return independent_columns(centred.T @ centred / len(centred))
