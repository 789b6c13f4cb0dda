"""The sections and the replicates of a call that does not name them."""

from dataclasses import replace
from functools import partial

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Indices
from variode._input.columns.labels import as_values
from variode._input.counts.scans import CountMatrix
from variode._input.counts.survey import survey_matrix
from variode._input.question import Columns
from variode._input.recognition.pieces import refuse_separate_pieces
from variode._input.recognition.replication import describes_samples, individuals_of_sections, named_individuals
from variode._input.recognition.sections import find_sections, refuse_stacked_labels
from variode._input.request import Request, read_inputs
from variode._input.space.coordinates import rough_positions
from variode._input.table import Data, as_keys, read_mask
from variode._matrix.containers import open_matrix
from variode._notes import note
from variode._parallel import Workers


def with_sections(data: Data, adata: AnnData, request: Request) -> Request:
    """Return the request with a `library_key`, if it has none and `obs` evidently holds one."""
    if request.library_key is not None:
        return request
    study = replace(request, condition_key=None, reference_condition=None, within=None).read_study(adata)
    rows = np.flatnonzero(study.known & read_mask(adata, request.mask_obs, axis="obs"))
    locate = partial(rough_positions, data, adata, request.spatial_key, study.sections)
    if (key := find_sections(adata, rows, study.sections.codes, locate)) is not None:
        note(
            f"The cells come from several sections, which are taken from obs[{key!r}]. To choose another column, pass "
            "library_key=; a constant one means a single section."
        )
    return replace(request, library_key=key)


def with_replicates(data: Data, adata: AnnData, request: Request, design: Columns, workers: Workers) -> Request:
    """Return the request with a `replicate_key`, if the `design` describes samples and `obs` shows whose they are.

    The design's first column is the one under test. Raises where the object leaves the replicates open.
    """
    if not design:
        return request
    study, key = request.read_study(adata), next(iter(design))
    values = as_values(design[key])
    is_known = np.all([np.isfinite(as_values(column)) for column in design.values()], axis=0)
    rows = np.flatnonzero(is_known & study.known & read_mask(adata, request.mask_obs, axis="obs"))
    if not len(rows):
        return request
    compares_sections = study.has_sections and describes_samples(key, values, rows, study.samples, study.sections)
    if study.conditions is not None:
        key, values = str(request.condition_key), as_values(study.conditions)
        design = {key: study.conditions}
        compares_sections = describes_samples(key, values, rows, study.sections, study.sections)
    if request.replicate_key is not None:
        return request
    if compares_sections:
        sum_genes = partial(_sum_genes, data, adata, request, workers)
        keys = individuals_of_sections(adata, study.sections, design, rows, as_keys(request.covariates), sum_genes)
        return replace(request, replicate_key=keys if len(keys) > 1 else next(iter(keys), None))
    if (name := named_individuals(adata, key, values, rows)) is not None:
        return replace(request, replicate_key=name)
    if (positions := rough_positions(data, adata, request.spatial_key, study.sections)) is not None:
        if len(study.sections.names) > 1:
            refuse_stacked_labels(adata, key, values, rows, positions, study.sections.codes)
        refuse_separate_pieces(adata, key, values, rows, positions, study.sections.codes)
    return request


def _sum_genes(data: Data, adata: AnnData, request: Request, workers: Workers, codes: Indices) -> Floats:
    """Sum each gene over the cells of each code. The few columns of `values=` say little, so X is read instead."""
    if request.values is not None and adata.X is not None and adata.n_vars:
        return survey_matrix(CountMatrix(open_matrix(adata.X, workers)), codes).by_section
    return survey_matrix(read_inputs(data, adata, request, workers).expression.matrix, codes).by_section
