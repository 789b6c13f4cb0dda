"""Design matrices across replicates: which columns add something, and which factor is fitted as baselines."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, centred, ratio, renumber, summing
from variode._spatial.combine.unit_regression import Layout
from variode._status import Status, UntestableError

ROUNDING = 1e-6  # what is left of a column, over its length, when others explain it
MAX_COLUMNS = 100  # beside the baselines; each gene's fit costs their square

_NO_BASELINES = np.zeros(0, dtype=np.intp)


@dataclass(frozen=True)
class Units:
    """One row per unit: the cells of one replicate in one condition.

    `section` is -1 for a unit that lies on several, and `covariates` has the per-sample ones, named by `sources`.
    """

    replicate: Indices
    section: Indices
    covariates: Floats
    sources: Sequence[str]


def lay_out(
    units: Units, mix: sp.csr_array, tested: Floats, baselines: Indices = _NO_BASELINES, others: Floats | None = None
) -> Layout:
    """Lay out the test of what the `others` and the covariates leave of the columns `tested`."""
    others = tested[:, :0] if others is None else others
    nuisance, predictors = spanning(centred(others, baselines), others), centred(tested, baselines)
    rank, covariates = spanning(beyond(predictors, nuisance), tested).shape[1], mix @ units.covariates
    for source in dict.fromkeys(units.sources):
        columns = covariates[:, [name == source for name in units.sources]]
        wider = np.column_stack([nuisance, spanning(beyond(centred(columns, baselines), nuisance), columns)])
        has_no_residuals = len(tested) <= nuisance.shape[1] + rank + len(np.unique(baselines))
        if spanning(beyond(predictors, wider), tested).shape[1] == rank:
            nuisance = wider
        elif not has_no_residuals:
            raise collinear(source)
    if rank < tested.shape[1]:
        tested = spanning(beyond(predictors, nuisance), tested)
    if (n_columns := nuisance.shape[1] + rank) > MAX_COLUMNS:
        raise ValueError(
            f"The comparison of replicates has {n_columns} coefficients besides those of its largest factor; the limit "
            f"is {MAX_COLUMNS}. Merge rare levels, or drop terms or covariates."
        )
    return Layout(mix, np.column_stack([nuisance, tested]), baselines, rank)


def lay_out_between(
    units: Units, chosen: Indices, tested: Floats, others: Floats | None = None, factor: Indices | None = None
) -> Layout:
    """Lay out a comparison of the `chosen` units, with a baseline for each slide if slides hold both sides."""
    mix, others = picking(chosen, len(units.replicate)), tested[:, :0] if others is None else others
    factors = [np.zeros(len(chosen), dtype=np.intp) if factor is None else factor]

    def with_factors(factors: list[Indices]) -> Layout:
        largest, *smaller = sorted(factors, key=np.max, reverse=True)
        indicators = (picking(codes, codes.max() + 1).toarray() for codes in smaller)
        return lay_out(units, mix, tested, largest, np.column_stack([others, *indicators]))

    def adds(codes: Indices) -> bool:
        """Whether the test survives this factor, which `lay_out` would otherwise refuse or drop."""
        with suppress(UntestableError):
            layout = with_factors([*factors, codes])
            return layout.dof > 0 and layout.n_tested == tested.shape[1]
        return False

    if (levels := _largest_covariate(units, chosen)) is not None and adds(levels):
        factors.append(levels)
    sections = units.section[chosen]
    if (sections >= 0).all() and len(np.unique(sections)) < len(sections) and adds(slides := renumber(sections)[1]):
        factors.append(slides)
    return with_factors(factors)


def collinear(source: str) -> UntestableError:
    """Return the error for a covariate that the comparison cannot be told apart from."""
    return UntestableError(
        Status.COLLINEAR,
        f"The covariate {source!r} is collinear with the comparison, so their effects cannot be told apart. "
        "Remove it from covariates=.",
    )


def picking(chosen: Indices, n_units: int | np.intp) -> sp.csr_array:
    """Return the matrix that takes the `chosen` units as they are."""
    return sp.csr_array(summing(chosen, n_units).T)


def spanning(columns: Floats, before: Floats) -> Floats:
    """Return an orthonormal basis of the columns, less what is only rounding beside their length `before`."""
    scaled = ratio(columns, np.linalg.norm(before, axis=0))
    basis, lengths, _ = np.linalg.svd(scaled[:, np.linalg.norm(scaled, axis=0) > ROUNDING], full_matrices=False)
    return basis[:, lengths > ROUNDING]


def beyond(columns: Floats, basis: Floats) -> Floats:
    """Return the part of the columns that an orthonormal `basis` does not explain."""
    return columns - basis @ (basis.T @ columns)


def _largest_covariate(units: Units, chosen: Indices) -> Indices | None:
    """Return the levels of the covariate with the most columns, if those do no more than code its levels."""
    if len(set(units.sources)) == len(units.sources):
        return None
    source = max(dict.fromkeys(units.sources), key=list(units.sources).count)
    columns = units.covariates[chosen][:, [name == source for name in units.sources]]
    rows, levels = np.unique(columns.round(9), axis=0, return_inverse=True)
    return levels if spanning(rows - rows.mean(axis=0), rows).shape[1] == len(rows) - 1 else None
