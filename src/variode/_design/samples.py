"""Cut a set of cells into the samples and units that the engine fits."""

from dataclasses import dataclass, replace

import numpy as np

from variode._arrays import Floats, Indices, centred, independent_columns, split, summing
from variode._design.layouts import Units, collinear
from variode._input.columns.covariates import Covariates
from variode._input.study import Study
from variode._notes import note
from variode._spatial.sample import Family, Hypothesis, Sample
from variode._status import Status, UntestableError

MAX_FITTED_SAMPLES = 1000  # a large tissue array; each holds 3 MB of factorisations, or 16 for lmm, through the pass
FEWEST_CELLS = 2  # on each side of a comparison
_FEWEST_DOF = 2  # fewer cannot estimate a sample's variance
_CONSTANT = 1e-9  # variance, of a covariate that has variance 1 over all cells


@dataclass(frozen=True)
class Cells:
    """Everything that is known per row of `obs`. `xy` has no columns if no field is to be fitted."""

    study: Study
    xy: Floats
    depth: Floats
    covariates: Covariates

    def family(
        self, rows: Indices, labels: Indices, hypothesis: Hypothesis, columns: Floats | None = None, scale: float = 1.0
    ) -> Family:
        """Return the samples of `rows` that can make any of the comparisons. `labels` and `columns` follow `rows`."""
        columns = np.zeros((len(rows), 0)) if columns is None else columns
        samples, confounded = [], []
        if len(parts := split(self.study.samples.codes[rows])) > MAX_FITTED_SAMPLES:
            raise ValueError(
                f"That fits {len(parts):,} sections, or patients' parts of them, at once; the limit is "
                f"{MAX_FITTED_SAMPLES:,}. Choose fewer with mask_obs=, and check that library_key= names sections."
            )
        for part in parts:
            cells, none = rows[part], np.zeros((len(part), 0))
            sample = Sample(cells, self.xy[cells], self.depth[cells], none, labels[part], columns[part], hypothesis)
            if not len(sample.tested) or sample.dof < _FEWEST_DOF:
                continue
            try:
                sample = self._with_covariates(sample)
            except UntestableError as error:
                confounded.append(error)
                continue
            samples += [sample] * (sample.dof >= _FEWEST_DOF)
        if not samples:
            raise confounded[0] if confounded else few_cells()
        if confounded:
            note(f"{len(confounded):,} of the sections are left out. {confounded[0]}")
        return Family(samples, scale=scale)

    def between(self, rows: Indices, unit: Indices, sides: Floats) -> Family:
        """Return the family that sums each unit. `sides` is 1 for the group's, -1 for the reference's, or else 0."""
        matrix = self.covariates.matrix[rows]
        per_cell = matrix[:, _varying(centred(matrix, self.study.samples.codes[rows]))]
        per_cell = per_cell[:, _independent(centred(per_cell, unit))]
        hypothesis = Hypothesis.of_groups(sides[None] > 0)
        hypothesis = hypothesis if sides.all() else replace(hypothesis, on_labels=sides[None] / 2)
        sample = Sample(rows, self.xy[rows], self.depth[rows], per_cell, unit, np.zeros((len(rows), 0)), hypothesis)
        return Family([sample], between_samples=True)

    def units_of(self, family: Family) -> Units:
        """Describe the units that a family's samples are pooled in."""
        assert family.units is not None
        lengths = [len(sample.cells) for sample in family.samples]
        return self.units(np.concatenate([sample.cells for sample in family.samples]), family.units.repeat(lengths))

    def units(self, rows: Indices, unit: Indices) -> Units:
        """Describe the units that `rows` belong to."""
        study, matrix, n_units = self.study, self.covariates.matrix[rows], unit.max() + 1
        replicate, section = np.zeros((2, n_units), dtype=np.intp)
        replicate[unit], section[unit] = study.replicates.codes[rows], study.sections.codes[rows]
        section[unit[section[unit] != study.sections.codes[rows]]] = -1
        per_sample = np.flatnonzero(~_varying(centred(matrix, study.samples.codes[rows])))
        means = summing(unit, n_units) @ matrix[:, per_sample] / np.bincount(unit)[:, None]
        return Units(replicate, section, means, [self.covariates.sources[column] for column in per_sample])

    def _with_covariates(self, sample: Sample) -> Sample:
        """Add the covariates that vary in the sample, refusing one that its design determines."""
        if not self.covariates.sources:
            return sample
        matrix, baseline = self.covariates.matrix[sample.cells], sample.hypothesis.baselines[sample.labels]
        varying = _independent(matrix - matrix.mean(axis=0))
        design = centred(np.hstack([sample.columns, matrix[:, varying]]), baseline)
        remaining = np.array(_independent(design), dtype=np.intp) - sample.columns.shape[1]
        if lost := set(range(len(varying))) - set(remaining):
            raise collinear(self.covariates.sources[varying[min(lost)]])
        return replace(sample, covariates=matrix[:, varying])


def few_cells() -> UntestableError:
    """Return the error for a comparison that has next to no cells on one side."""
    return UntestableError(
        Status.FEW_CELLS,
        f"Too few cells: a comparison needs {FEWEST_CELLS} on each side, in sections that hold both sides. "
        "Check the labels, within= and mask_obs=.",
    )


def _varying(deviations: Floats) -> np.ndarray:
    return np.square(deviations).mean(axis=0) > _CONSTANT


def _independent(deviations: Floats) -> list[int]:
    return independent_columns(deviations.T @ deviations / len(deviations))
