"""The tests of mixed spots, and what they learn from the whole object before any gene is tested."""

from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from variode._arrays import Floats, Indices, ratio, split
from variode._design.cell_types import WithinTypes
from variode._design.plan import check_size
from variode._design.question import Question
from variode._input.columns.proportions import Proportions
from variode._input.counts.steady import quantile_bins
from variode._input.question import Trend
from variode._input.request import Inputs
from variode._notes import note
from variode._parallel import serial_blas
from variode._spatial.field.covariance import Correlation
from variode._spatial.mixture.errors import measure_leaks
from variode._spatial.mixture.model import MixtureModel
from variode._spatial.mixture.molecules import as_shares, molecules_per_cell
from variode._spatial.mixture.rates import Design
from variode._spatial.mixture.regions import TypeSums
from variode._spatial.mixture.spots import Spots
from variode._spatial.mixture.unlisted import find_unlisted, with_type
from variode._spatial.mixture.variation import FEWEST_TILES, SPOTS_PER_TYPE, TileRates, TypeScans
from variode._spatial.sample import Sample
from variode._spatial.variable.scan import Variation
from variode._status import Status
from variode._wording import listing

# The most counted genes measure the errors of the proportions. A thousand include markers of the rarer types.
_MOST_GENES, _FEWEST_GENES = 1000, 100
_MOST_VALUES = 30_000_000  # 360 MB
#: Comparisons × genes × types × terms that take two cores about two minutes in a section of 5,000 spots.
_MOST_WORK = 80_000_000
_FIELD_WORK = 16  # a type's field costs as much as this many terms of the design


class Mixture(NamedTuple):
    """The types' `shares` of each spot's molecules, the `sizes` of their cells, and their `leaks` into each other.

    `shares` has a column for each of the `names`, and then one for each type that the table lacks.
    `reference` has every spot's counts of the most counted genes, whether or not they are to be tested.
    """

    names: tuple[str, ...]
    shares: Floats
    sizes: Floats
    leaks: Floats
    reference: sp.csr_array


def within_types(
    question: Question, inputs: Inputs, proportions: Proportions, correlation: Correlation
) -> tuple[Question, MixtureModel]:
    """Return the settled `question` as it is asked of each type, and the model that answers it."""
    check_size(question.n_comparisons * len(proportions.names), inputs.study, inputs.adata.n_vars)
    if question.needs_coordinates:
        _check_work(question.n_comparisons, len(proportions.names), inputs)
    predictor = question.predictor
    labels = quantile_bins(predictor.values, inputs.used) if isinstance(predictor, Trend) else question.codes
    names, shares, sizes, leaks, reference = measure_mixture(inputs, proportions, labels)
    return WithinTypes(question, names, shares, sizes, leaks), MixtureModel(correlation, shares, reference)


def _check_work(n_comparisons: int, n_types: int, inputs: Inputs) -> None:
    n_genes, n_terms = len(inputs.expression.genes), n_types * (1 + inputs.covariates.matrix.shape[1])
    most = max(_MOST_WORK // (n_genes * n_types * (n_terms + _FIELD_WORK)), 1)
    if n_comparisons > most:
        raise ValueError(
            f"With {n_types} cell types and {n_genes:,} genes, the limit is {most} comparisons in one call, and this "
            f"one makes {n_comparisons}. Name some in groups=, choose genes with mask_var=, or merge cell types."
        )


def scan_types(
    inputs: Inputs,
    proportions: Proportions,
    samples: list[list[Sample]],
    replicates: list[Indices],
    problems: list[Status | None],
) -> tuple[Floats, list[Status | None]]:
    """Test for patterns inside each type, in each stratum that has no problem.

    Return the fields of `Variation` and the problems, with the types of each stratum next to each other.
    """
    n_types, expression = len(proportions.names), inputs.expression
    check_size(n_types, inputs.study, inputs.adata.n_vars)
    mixture = measure_mixture(inputs, proportions)
    found = np.full((len(Variation._fields), len(samples), n_types, len(expression.genes)), np.nan)
    left: list[Status | None] = []

    def prepare(sample: Sample) -> TileRates:
        return TileRates(sample, mixture.shares, mixture.reference[sample.cells].tocsc(), mixture.leaks)

    for index, (stratum, codes, problem) in enumerate(zip(samples, replicates, problems, strict=True)):
        if problem is not None:
            left += [problem] * n_types
            continue
        with serial_blas():
            tiles = inputs.workers.map(prepare, stratum, "Fitting tiles")
            scans = TypeScans(stratum, tiles, codes if inputs.study.has_replicates else None)
        if scans.pools:
            found[:, index, list(scans.pools)] = expression.map_panels(scans.fit, description="Testing genes")
        left += [None if cell_type in scans.pools else Status.FEW_CELLS for cell_type in range(n_types)]
    if all(left):
        raise ValueError(
            f"Too few spots: a pattern needs {FEWEST_TILES} tiles of {SPOTS_PER_TYPE * n_types} spots that hold the "
            "type and tell it from the others. Merge cell types, or pass the table as covariates= instead."
        )
    return found.reshape(len(found), -1, found.shape[-1]), left


def sum_types(inputs: Inputs, proportions: Proportions, sizes: Floats, region: Indices) -> tuple[Floats, Floats]:
    """Return each type's residuals (K, G, regions) and their exposure (K, regions); `sizes` are those of the test."""
    spots = Spots(as_shares(proportions.table * sizes), inputs.depth, np.zeros((len(region), 0)))
    strata = inputs.study.by_stratum(np.flatnonzero(inputs.used)).values()
    sums = TypeSums(spots, [rows[part] for rows in strata for part in split(inputs.study.samples.codes[rows])], region)
    return inputs.expression.map_panels(sums, description="Summing regions").mT, sums.exposure


def measure_mixture(inputs: Inputs, proportions: Proportions, labels: Indices | None = None) -> Mixture:
    """Turn the proportions into shares of molecules, and measure how well they keep the types apart."""
    (genes, reference), used = _reference_counts(inputs), np.flatnonzero(inputs.used)
    sections = [used[part] for part in split(inputs.study.samples.codes[used])]
    with serial_blas():
        sizes = molecules_per_cell(proportions.table, inputs.depth, reference, sections)
        shares, depth = as_shares(proportions.table * sizes), inputs.depth
        if labels is not None and inputs.request.unlisted_types:
            shares = _with_unlisted(inputs, shares, reference, genes, sections, labels)
        leaks = np.stack(
            [
                measure_leaks(Design(shares[rows] * depth[rows, None], depth[rows]), reference[rows].tocsc())
                for rows in sections
            ]
        )
    if np.ptp(sizes) > 0:
        listed = ", ".join(f"{name} {size:.2g}" for name, size in zip(proportions.names, sizes, strict=True))
        note(f"Took obsm[{proportions.key!r}] to count cells. Their relative numbers of molecules: {listed}.")
    # A section counts by how much it has of both types.
    amounts = np.stack([np.square(shares[rows]).sum(axis=0) for rows in sections])
    weights = np.isfinite(leaks) * np.minimum(amounts[:, :, None], amounts[:, None])
    mean_leaks = ratio((weights * np.nan_to_num(leaks)).sum(axis=0), weights.sum(axis=0))
    return Mixture(proportions.names, shares, sizes, mean_leaks, reference)


def _with_unlisted(
    inputs: Inputs, shares: Floats, reference: sp.csr_array, genes: pd.Index, sections: list[Indices], labels: Indices
) -> Floats:
    """Add the types that each section's counts show and the table lacks. Their columns are 0 in the other sections."""
    found = inputs.workers.map(
        lambda rows: find_unlisted(shares[rows], inputs.depth[rows], reference[rows], split(labels[rows])), sections
    )
    for types in zip_longest(*found):
        share = np.zeros(len(shares))
        for rows, unlisted in zip(sections, types, strict=True):
            share[rows] = 0 if unlisted is None else unlisted.share
        shares = with_type(shares, share)
    if named := [", ".join(genes[unlisted.markers[:3]]) for types in found for unlisted in types]:
        note(
            f"The spots hold cells that the proportions lack, marked by {listing(dict.fromkeys(named), 6)}. They were "
            "fitted as further types, so that their genes are not credited to yours. Pass unlisted_types=False if "
            "these are states of your types."
        )
    return shares


def _reference_counts(inputs: Inputs) -> tuple[pd.Index, sp.csr_array]:
    totals = inputs.expression.gene_totals
    by_total = np.argsort(-totals, kind="stable")[:_MOST_GENES]
    n_held = np.searchsorted(np.minimum(totals[by_total], len(inputs.used)).cumsum(), _MOST_VALUES)
    chosen = replace(inputs.expression, gene_index=np.sort(by_total[: max(int(n_held), _FEWEST_GENES)]))
    return chosen.genes, chosen.map_panels(lambda block, _: block, description="Reading the most counted genes")
