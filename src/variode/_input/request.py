"""What a call asks to be read, and the one reader behind the tools, the plots and the enrichment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._arguments import from_arguments
from variode._arrays import Floats, Indices, Mask
from variode._input.columns.covariates import Covariates, read_covariates
from variode._input.columns.proportions import Proportions, read_proportions
from variode._input.counts.expression import Expression, read_expression
from variode._input.counts.signed import read_signed
from variode._input.counts.steady import quantile_bins, steady_depth
from variode._input.question import Groups, Trend
from variode._input.space.coordinates import read_coordinates
from variode._input.study import Study, read_study
from variode._input.table import Data, as_keys, read_mask
from variode._notes import note
from variode._parallel import Workers


@dataclass(frozen=True, kw_only=True)
class Request:
    """Where the response, the depth and the annotations are; see :func:`variode.tl.spatial_de`.

    `needs_counts` is what the model of `method` asks for: counts with a steady depth, and never logarithms.
    """

    within: str | Sequence[str] | None = None
    values: str | Sequence[str] | None = None
    proportions: str | None = None
    unlisted_types: bool = True
    method: str = "rate"
    needs_counts: bool = True
    covariates: str | Sequence[str] = ()
    library_key: str | None = None
    replicate_key: str | Sequence[str] | Literal[False] | None = None
    condition_key: str | None = None
    reference_condition: object = None
    layer: str | None = None
    library_size: str | None = None
    background: bool | str | None = False
    spatial_key: str = "spatial"
    mask_obs: str | ArrayLike | None = None
    mask_var: str | ArrayLike | None = None

    def __post_init__(self) -> None:
        of_counts = {name: getattr(self, name) for name in ("proportions", "layer", "library_size", "mask_var")}
        of_counts["background"] = self.background or None
        of_counts["method"] = None if self.has_default_method else self.method
        if self.values is not None and (
            given := [f"{name}=" for name, value in of_counts.items() if value is not None]
        ):
            raise ValueError(
                f"values= tests its own columns as they are, in place of counts. Leave out {', '.join(given)}."
            )

    @property
    def has_default_method(self) -> bool:
        """Whether `method` was left out, as the arguments that bring a model of their own require."""
        return self.method == Request.method

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        """Return the request behind a stored result. What a tool or an older release did not store is the default."""
        return from_arguments(cls, params)

    def params(self) -> dict[str, Any]:
        """Return the settings to store. Masks are stored by name, and the result's labels have the reference."""
        params = {field.name: getattr(self, field.name) for field in fields(self)}
        del params["reference_condition"]
        params["replicate_key"] = self.replicate_key or None
        masks = {name: params[name] if isinstance(params[name], str) else None for name in ("mask_obs", "mask_var")}
        return params | masks | {"within": as_keys(self.within), "covariates": as_keys(self.covariates)}

    def read_study(self, adata: AnnData) -> Study:
        """Read the sections, replicates, conditions and strata, which needs no pass over the matrix."""
        return read_study(
            adata,
            within=self.within,
            library_key=self.library_key,
            replicate_key=self.replicate_key or None,
            condition_key=self.condition_key,
            reference_condition=self.reference_condition,
        )


@dataclass(frozen=True)
class Inputs:
    """All that a call has read. Arrays have one row per row of `obs`.

    Attributes
    ----------
    data, adata
        The user's object, and its table.
    depth
        The exposure that the test uses.
    used
        The cells that have depth, every label and every covariate, inside `mask_obs`.
    """

    data: Data
    adata: AnnData
    request: Request
    workers: Workers
    study: Study
    expression: Expression
    depth: Floats
    covariates: Covariates
    used: Mask
    proportions: Proportions | None = None

    @property
    def is_steady(self) -> bool:
        """Whether the depth follows the genes that do not change, rather than the total."""
        return self.expression.is_counts and self.depth is not self.expression.depth

    def steady_across(self, labels: Indices) -> Self:
        """Return the inputs with the depth against which most genes do not change between `labels` (-1: none)."""
        # Proportions are shares of the total, and their model follows the unchanged genes of each type by itself.
        if not self.request.needs_counts or self.proportions is not None or not self.expression.depth_genes.any():
            return self
        return replace(self, depth=steady_depth(self.expression, labels, self.study, self.used & (labels >= 0)))

    def coordinates(self, needed: Mask | None = None, *, narrow_gaps: bool = True) -> Floats:
        """Read the positions, which the `needed` cells, by default the used ones, must have."""
        return read_coordinates(
            self.data,
            self.adata,
            self.request.spatial_key,
            used=self.used if needed is None else needed,
            sections=self.study.samples if self.study.has_sections else None,
            narrow_gaps=narrow_gaps,
        )

    def params(self) -> dict[str, Any]:
        """Return the request's settings, and what was chosen on reading."""
        depth: dict[str, Any] = {"depth_source": self.expression.depth_source, "steady_depth": self.is_steady}
        source = self.expression.background and self.expression.background.source
        depth |= {"background": self.request.background or source is not None, "background_source": source}
        return self.request.params() | depth | {"use_raw": False, "n_vars": self.adata.n_vars}


def read_inputs(
    data: Data,
    adata: AnnData,
    request: Request,
    workers: Workers,
    *,
    study: Study | None = None,
    labels: Indices | None = None,
    predictor: Groups | Trend | None = None,
    depth: Floats | None = None,
) -> Inputs:
    """Read and check the response, the depth and the covariates.

    `labels` are the codes of what is compared, with -1 for the cells that take no part. The default depth is steady
    across them, or along the `predictor` if that is a trend. Pass the `study` if it has been read, and the stored
    `depth` of a result to read the cells as its test did.
    """
    study = study or request.read_study(adata)
    proportions = None if request.proportions is None else read_proportions(adata, request.proportions)
    expression = _read_response(adata, request, workers, study, labels, depth)
    if request.mask_obs is not None:
        note(f"mask_obs= leaves out {np.count_nonzero(~read_mask(adata, request.mask_obs, axis='obs')):,} cells.")
    used = expression.used & study.known & (True if labels is None else labels >= 0)
    used &= True if proportions is None else proportions.known
    if not used.any():
        raise ValueError("No cell has depth and every label that the test needs. Check the labels and mask_obs=.")
    covariates = read_covariates(adata, request.covariates, used=used)
    used &= covariates.complete
    depth = expression.depth if expression.is_counts or request.library_size else np.ones(adata.n_obs)
    inputs = Inputs(data, adata, request, workers, study, expression, depth, covariates, used, proportions)
    if labels is None or not used.any():
        return inputs
    return inputs.steady_across(quantile_bins(predictor.values, used) if isinstance(predictor, Trend) else labels)


def _read_response(
    adata: AnnData, request: Request, workers: Workers, study: Study, labels: Indices | None, depth: Floats | None
) -> Expression:
    if request.values is not None:
        return read_signed(adata, request.values, request.mask_obs, workers)
    parts = [column.codes for column in (study.replicates, study.strata, study.conditions) if column is not None]
    return read_expression(
        adata,
        layer=request.layer,
        library_size=request.library_size,
        mask_obs=request.mask_obs,
        mask_var=request.mask_var,
        need_counts=request.needs_counts,
        workers=workers,
        sections=study.sections,
        labels=() if labels is None else [labels, *parts],
        known_depth=depth,
        background=request.background,
    )
