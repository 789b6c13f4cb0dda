"""Reads the cells behind a stored result again, with the settings of the call that made it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Floats
from variode._input.depth import ROW_SUMS
from variode._input.labels import Labels
from variode._input.request import Request, read_inputs
from variode._input.study import Study
from variode._parallel import Workers
from variode._wording import listing


@dataclass(frozen=True)
class Counts:
    """A few genes' `values` (genes, cells), each cell's depth, and which cells have any."""

    values: Floats
    depth: Floats
    used: np.ndarray


def read_counts(adata: AnnData, params: dict[str, Any], genes: Any) -> Counts:
    """Read the named genes from the layer that was tested. Values that are not counts have depth 1, as in the test."""
    request = replace(Request.from_params(params), covariates=(), mask_var=adata.var_names.isin(genes))
    inputs = read_inputs(adata, adata, request, Workers(show_progress_bar=False))
    expression = inputs.expression
    if expression.is_counts and expression.depth_source == ROW_SUMS and adata.n_vars < params["n_vars"] / 2:
        raise ValueError(
            f"Depth was the sum over {params['n_vars']} genes, and only {adata.n_vars} are left. Plot the whole "
            "object, or store the depths as obs['total_counts'] before dropping genes."
        )
    values = expression.map_genes(_dense, description="Reading genes")["values"][expression.genes.get_indexer(genes)]
    return Counts(values, inputs.depth, expression.used)


def read_stratum(adata: AnnData, params: dict[str, Any], rows: pd.DataFrame) -> tuple[Study, np.ndarray]:
    """Return the study, and which cells are in the stratum of the comparison in `rows`."""
    study = Request.from_params(params).read_study(adata)
    if study.strata is None:
        return study, study.known
    return study, study.known & cells_labelled(study.strata, rows["within"].iloc[0], params["within"])


def cells_labelled(labels: Labels, name: str, column: object) -> np.ndarray:
    """Return which cells have a label that a result knows by `name`."""
    if name not in labels.names:
        raise ValueError(
            f"{name!r} was tested, but obs[{column!r}] now has only {listing(labels.names)}. "
            "It was dropped or renamed; run the test again."
        )
    return labels.codes == labels.names.index(name)


def _dense(block: sp.csr_array, genes: slice) -> dict[str, Floats]:
    return {"values": block.T.toarray()}
