"""The steps of every spatial test: read, plan, score, conclude, write."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._adjust import check_correction
from variode._analysis.clusters import correct_for_clustering
from variode._analysis.companions import build_companions
from variode._analysis.conclusions import build_tests
from variode._analysis.scoring import score_comparisons
from variode._analysis.spillover import with_spillover
from variode._arguments import from_arguments
from variode._arrays import Mask
from variode._design.plan import check_section_effects, check_size, check_unit_levels, plan_comparisons
from variode._design.question import Answer, Comparison, Question
from variode._design.samples import Cells
from variode._input.recognition.cell_types import CellTypeKey, check_cell_types, choose_cell_types
from variode._input.recognition.clusterings import settle_clustered
from variode._input.recognition.features import genes_off_panel
from variode._input.recognition.study import with_replicates, with_sections
from variode._input.request import Inputs, Request, read_inputs
from variode._input.table import Data
from variode._parallel import Workers
from variode._report.summary import announce
from variode._results.spatial_de import KIND, tidy, write_tests
from variode._results.store import COMPANIONS, check_writable, companion_key
from variode._spatial.field.covariance import CORRELATIONS
from variode._spatial.models.protocol import Model
from variode._spatial.models.registry import MODELS
from variode._spatial.models.signed import Signed
from variode._wording import check_choice, listing


def read_request(arguments: Mapping[str, Any]) -> Request:
    """Return the request in a tool's arguments, with what the model of its `method` needs."""
    check_choice("method", arguments["method"], MODELS)
    return Request.from_params({**arguments, "needs_counts": MODELS[arguments["method"]].needs_counts})


@dataclass(frozen=True, kw_only=True)
class SpatialSettings:
    """How to test what a `Request` reads; see :func:`variode.tl.spatial_de`."""

    request: Request
    workers: Workers
    covariance: str = "exponential"
    corr_method: str = "benjamini-hochberg"
    cell_type_key: CellTypeKey = None
    clustered: bool | None = None

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, CORRELATIONS)
        check_correction(self.corr_method)
        if self.request.proportions is not None and (not self.request.has_default_method or self.cell_type_key):
            raise ValueError("proportions= has its own model of counts in spots. Leave out method= and cell_type_key=.")
        if self.request.values is not None and self.cell_type_key:
            raise ValueError("cell_type_key= screens counts of transcripts, and values= has none. Leave it out.")

    @classmethod
    def read(cls, arguments: Mapping[str, Any]) -> "SpatialSettings":
        """Return the settings in a tool's arguments."""
        request, workers = read_request(arguments), Workers(arguments["n_jobs"], arguments["show_progress_bar"])
        return from_arguments(cls, arguments, request=request, workers=workers)

    def model(self, inputs: Inputs) -> Model[Any]:
        """Return the model for these inputs."""
        if self.request.values is not None:
            return Signed(CORRELATIONS[self.covariance])
        return MODELS[self.request.method](CORRELATIONS[self.covariance], inputs.expression.is_counts)

    def params(self) -> dict[str, Any]:
        """Return the settings to store, besides the request's."""
        return {"covariance": self.covariance, "corr_method": self.corr_method}


def run_test(
    data: Data, adata: AnnData, question: Question, settings: SpatialSettings, key: str | None
) -> pd.DataFrame | None:
    """Answer the question, and store the result under `key` or, without one, return its table."""
    _check_key(adata, key)
    request = with_sections(data, adata, settings.request)
    request = with_replicates(data, adata, request, question.columns, settings.workers)
    settings, study = replace(settings, request=request), request.read_study(adata)
    check_size(question.n_comparisons, study, adata.n_vars if request.values is None else 1)
    check_cell_types(adata, settings.cell_type_key)
    inputs = read_inputs(
        data, adata, request, settings.workers, study=study, labels=question.codes, predictor=question.predictor
    )

    question = question.settle(study, inputs.used)
    clustering = settle_clustered(
        inputs, question.predictor if question.needs_coordinates else None, settings.clustered
    )
    question, model = _choose_model(question, inputs, settings)
    _check_limits(question, inputs)
    cells = cells_of(inputs, with_coordinates=question.needs_coordinates)
    types = choose_cell_types(settings.cell_type_key, question.params.get("groupby"), cells.xy, inputs)
    comparisons = plan_comparisons(question, cells, inputs.used)
    _warn_of_untested(comparisons)

    scores, fits = score_comparisons(comparisons, inputs, model)
    if clustering.get("clustered"):
        scores, fits = correct_for_clustering(question, Answer(comparisons, scores), fits, cells, inputs, model)
    if types is not None:
        scores = with_spillover(scores, comparisons, cells, types, inputs)
    answer = question.conclude(Answer(comparisons, scores, is_log_rate=model.is_log_rate, fits=fits))

    params = {"test": question.kind.value} | question.params | inputs.params() | settings.params() | clustering
    params["cell_type_key"] = types.key if types else None
    tests = build_tests(inputs.expression.genes, answer, params, _off_panel(question, inputs))
    if key is not None:
        companions = build_companions(question, answer, {**fits, **answer.fits}, inputs, model)
        genes, depth = inputs.expression.gene_index, np.where(inputs.used, inputs.depth, 0)
        write_tests(adata, key, tests, companions, gene_index=genes, depth=depth, mask_obs=request.mask_obs)
    announce(KIND, tests.params, tests)
    return tidy(tests) if key is None else None


def cells_of(inputs: Inputs, *, with_coordinates: bool = True) -> Cells:
    """Return what planning needs to know of each cell."""
    xy = inputs.coordinates() if with_coordinates else np.zeros((len(inputs.used), 0))
    return Cells(inputs.study, xy, inputs.depth, inputs.covariates)


def _check_key(adata: AnnData, key: str | None) -> None:
    if key is not None:
        for name in (key, *(companion_key(key, kind) for kind in COMPANIONS)):
            check_writable(adata, name)


def _choose_model(question: Question, inputs: Inputs, settings: SpatialSettings) -> tuple[Question, Model[Any]]:
    """Return the question and its model. In mixed spots, the question is asked of each cell type."""
    if inputs.proportions is None:
        return question, settings.model(inputs)
    from variode._analysis.mixtures import within_types

    return within_types(question, inputs, inputs.proportions, CORRELATIONS[settings.covariance])


def _off_panel(question: Question, inputs: Inputs) -> Mask:
    """Mark the tested genes that some of the compared samples did not measure, unless only those were asked for."""
    survey, genes = inputs.expression.survey, inputs.expression.gene_index
    if survey is None or question.needs_coordinates:
        return np.zeros(len(genes), dtype=bool)
    is_off_panel = genes_off_panel(survey.by_section)[genes]
    return is_off_panel & ~is_off_panel.all()


def _check_limits(question: Question, inputs: Inputs) -> None:
    """Refuse a result that would be too large, now that the cells and the genes are known."""
    n_genes = len(inputs.expression.genes)
    if question.needs_coordinates:
        check_section_effects(question.n_comparisons, inputs.study, inputs.used, n_genes)
    else:  # whole samples are compared, so there are no effects per section
        check_size(question.n_comparisons, inputs.study, inputs.adata.n_vars)
        check_unit_levels(inputs.study, inputs.used, n_genes)


def _warn_of_untested(comparisons: list[Comparison]) -> None:
    untested = [
        f"{', '.join(comparison.labels.values())}: {comparison.problem.status}"
        for comparison in comparisons
        if comparison.problem
    ]
    if untested:
        warnings.warn(f"Not tested, and left as NaN: {listing(dict.fromkeys(untested), 10)}.", stacklevel=4)
