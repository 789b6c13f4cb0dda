"""Measures how the genes of each set move together, in the cells and the design of a stored test."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats, Indices, ratio, split
from variode._enrichment.correlation import Correlations, set_correlation
from variode._enrichment.regions import Regions, across_replicates, in_tissue
from variode._input.columns.labels import read_labels
from variode._input.columns.trend_table import read_trend_table
from variode._input.question import read_trend
from variode._input.request import Inputs, Request, read_inputs
from variode._input.study import Study
from variode._input.table import Data
from variode._parallel import Workers
from variode._results.result import Result
from variode._wording import listing

_ABSENT = 1e-12  # of the largest exposure: what rounding leaves in a region that lacks a cell type


def measure_correlation(
    data: Data, adata: AnnData, tests: Result, depth: Floats | None, members: sp.csr_array, workers: Workers
) -> Correlations:
    """Return the sets' correlation in each stratum and cell type, in one pass.

    `depth` is the one that the test stored, if it did.
    """
    try:
        correlations = _measure(data, adata, tests, depth, members, workers)
    except (KeyError, ValueError) as error:
        error.add_note("The correlation is measured in the cells that were tested. Restore them, or test again.")
        raise
    strata = {stratum for stratum, _ in correlations}
    tested = tests.runs[tests.runs["design"] != "untested"]
    if gone := [name for name in dict.fromkeys(tested.get("within", ())) if name not in strata]:
        raise ValueError(f"The strata {listing(gone)} are no longer in obs. Run the test again.")
    return correlations


def _measure(
    data: Data, adata: AnnData, tests: Result, depth: Floats | None, members: sp.csr_array, workers: Workers
) -> Correlations:
    request = replace(Request.from_params(tests.params), covariates=(), mask_var=adata.var_names.isin(tests.genes))
    labels = _labels(adata, tests.params)
    inputs = read_inputs(data, adata, request, workers, labels=labels, depth=depth)
    study, used = inputs.study, inputs.used
    xy = None if tests.runs["n_replicates"].any() else inputs.coordinates()

    rows, of_cell = np.flatnonzero(used), np.full(adata.n_obs, -1)
    strata: dict[str | None, tuple[slice, list[Indices]]] = {}
    n_regions = 0
    for name, part in study.by_stratum(rows).items():
        regions = _regions(study, labels, xy, part)
        of_cell[part] = regions.of_cell + n_regions
        strata[name] = slice(n_regions, n_regions := n_regions + len(regions.factors[0])), regions.factors
    correlations: Correlations = {}
    for cell_type, counts, exposure in _sums(inputs, tests.params, of_cell):
        for name, (span, factors) in strata.items():
            if len(present := np.flatnonzero(exposure[span] > _ABSENT * exposure.max())):
                columns, levels = span.start + present, [factor[present] for factor in factors]
                correlations[name, cell_type] = set_correlation(counts[:, columns], exposure[columns], levels, members)
    return correlations


def _sums(inputs: Inputs, params: dict[str, Any], region: Indices) -> Iterable[tuple[str | None, Floats, Floats]]:
    """Return the sums (genes, regions) and their exposure: of the cells, or of each type in mixed spots."""
    if inputs.proportions is None:
        exposure = np.bincount(region[inputs.used], inputs.depth[inputs.used])
        return [(None, inputs.expression.group_sums(region).T, exposure)]
    from variode._analysis.mixtures import sum_types

    sizes = np.array(params["molecules_per_cell"])
    if len(sizes) != len(inputs.proportions.names):
        raise ValueError(f"obsm[{inputs.proportions.key!r}] has other cell types than when it was tested.")
    return zip(inputs.proportions.names, *sum_types(inputs, inputs.proportions, sizes, region), strict=True)


def _labels(adata: AnnData, params: dict[str, Any]) -> Indices:
    """Return the labels that were compared; a trend's are its thirds, and a table's each cell's highest column."""
    if params["groupby"] is not None:
        return read_labels(adata, params["groupby"], argument="groupby").codes
    if params.get("along_table"):
        table = read_trend_table(adata, params["along"])
        known = table.values[table.known]
        return np.where(table.known, ratio(table.values - known.mean(axis=0), known.std(axis=0)).argmax(axis=1), -1)
    trend = read_trend(adata, params["along"])
    return np.where(trend.known, np.nanquantile(trend.values, [1 / 3, 2 / 3]).searchsorted(trend.values), -1)


def _regions(study: Study, labels: Indices, xy: Floats | None, rows: Indices) -> Regions:
    labels = labels[rows]
    if xy is not None:
        samples = study.samples.codes[rows]
        return in_tissue(xy[rows], split(samples * (labels.max() + 1) + labels), samples)
    units = study.replicates.codes[rows]
    if study.conditions is not None:
        units, labels = (
            codes * len(study.conditions.names) + study.conditions.codes[rows] for codes in (units, labels)
        )
    return across_replicates(units, labels)
