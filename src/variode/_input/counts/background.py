"""Unspecific counts that every probe of a segment collects, as in GeoMx.

They follow the segment's area and not its signal, so a weaker signal would seem to raise every gene that is partly
background. Each segment's background is therefore exchanged for one in the study's usual proportion to its signal.
Subtracting it outright would leave weak genes near 0, where their logarithms are mostly noise.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask, ratio
from variode._input.counts.scans import CountMatrix
from variode._input.counts.survey import Survey
from variode._input.recognition.background import LEAST_BACKGROUND, background_probes
from variode._input.recognition.features import other_features
from variode._input.table import as_numbers, obs_column
from variode._matrix.blocks import ToCounts
from variode._notes import note

#: Probes differ in how much background they collect; nearly all stay under this multiple of the typical one.
_PROBE_RANGE = 1.5
#: A gene is tested if it exceeds that range, by two standard deviations of counting, in this share of the segments.
_LEAST_DETECTED = 0.05


@dataclass(frozen=True)
class Background:
    """Turns stored values into counts whose background is in proportion to the signal.

    Attributes
    ----------
    excess
        How far each segment's background count of a gene lies above that proportion.
    source
        What measured the background.
    is_within
        The genes of `var` that do not rise above it. They are left with no counts.
    to_counts
        What gives the counts as they were measured.
    """

    excess: Floats
    source: str
    is_within: Mask
    to_counts: ToCounts | None

    def __call__(self, values: sp.csr_array, cells: slice, columns: slice | Indices) -> sp.csr_array:
        counts = values if self.to_counts is None else self.to_counts(values, cells, columns)
        levelled = np.maximum(counts.toarray() - self.excess[cells, None], 0)
        levelled[:, self.is_within[columns]] = 0
        return sp.csr_array(levelled)


def read_background(
    adata: AnnData, choice: bool | str | None, matrix: CountMatrix, survey: Survey, counted: Mask
) -> Background | None:
    """Return the background of the `counted` segments, if `background=` gives one or the `survey` shows one."""
    if isinstance(choice, str):
        level, source = as_numbers(obs_column(adata, choice, argument="background"), what=choice), f"obs[{choice!r}]"
        if not (np.isfinite(level) & (level >= 0))[counted].all():
            raise ValueError(f"background={choice!r} must give every segment's mean count of a negative probe.")
        level = np.nan_to_num(level)
    elif not isinstance(choice, bool | np.bool_ | None):
        raise TypeError(f"background= takes True, False, None or the name of an obs column; got {choice!r}.")
    elif choice in (True, None) and (
        found := background_probes(adata, survey.by_section, counted, forced=bool(choice))
    ):
        probes, source = found
        level = matrix.sums_over(probes) / probes.sum()
    else:
        return None
    if (mean := level[counted].mean()) < LEAST_BACKGROUND:
        if choice is None:
            return None
        raise ValueError(f"The background is {mean:.2g} counts a gene, too few to allow for. Leave out background=.")

    limit = np.where(counted, _PROBE_RANGE * level + 2 * np.sqrt(_PROBE_RANGE * level), np.inf)
    n_detected = np.zeros(adata.n_vars)
    for _, columns, part in matrix.scan(partial(_count_above, limit), "Measuring background"):
        n_detected[columns] += part
    is_within = n_detected < max(_LEAST_DETECTED * counted.sum(), 2)
    if is_within.all():
        raise ValueError(f"No gene rises above the background of {source}. Pass background=False if there is none.")
    # Every gene has the same weight in the signal, so that a few abundant ones that change cannot move it.
    weights = ratio(np.where(is_within | other_features(adata), 0.0, 1.0), survey.by_section.sum(axis=0))
    signal = np.maximum(matrix.row_sums(weights[None]) - level * weights.sum(), 0)
    note(
        f"The segments have a background of about {mean:.3g} counts a gene, according to {source}. It was evened out "
        f"between them, and {is_within.sum():,} genes that lie within it are not tested. Fold changes of weak genes "
        "are understated. Pass background=False to take the counts as they are."
    )
    excess = level - ratio(signal * level[counted].sum(), signal[counted].sum())
    return Background(excess, source, is_within, matrix.to_counts)


def _count_above(limit: Floats, counts: sp.csr_array, cells: slice, _columns: slice) -> Indices:
    is_above = counts.data > np.repeat(limit[cells], np.diff(counts.indptr))
    return np.bincount(counts.indices[is_above], minlength=counts.shape[1])
