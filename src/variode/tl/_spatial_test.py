"""The steps that `spatial_de` and `spatial_trend` share: read, fit, write."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._arrays import Floats, split
from variode._design.plan import Run, check_size, compares_conditions, plan_runs
from variode._design.samples import Cells
from variode._input.coordinates import read_coordinates
from variode._input.covariates import read_covariates
from variode._input.expression import Expression, read_expression
from variode._input.labels import Labels, read_labels
from variode._input.question import Groups, Trend
from variode._input.study import Study, read_study
from variode._input.table import as_keys
from variode._parallel import Workers, serial_blas
from variode._results.adjust import check_correction
from variode._results.spatial_de import build_sections, build_tests, tidy, write_tests
from variode._results.store import check_writable, sections_key, write_mask
from variode._spatial.analysis import METHODS, across_replicates, fit_families
from variode._spatial.family import Columns, Family
from variode._spatial.field.covariance import CORRELATIONS
from variode._wording import listing

MAX_CELL_TYPES = 200


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments that the spatial tests share; see :func:`variode.tl.spatial_de`."""

    within: str | Sequence[str] | None = None
    method: str = "rate"
    covariance: str = "exponential"
    covariates: str | Sequence[str] = ()
    library_key: str | None = None
    replicate_key: str | None = None
    condition_key: str | None = None
    reference_condition: object = None
    cell_type_key: str | None = None
    layer: str | None = None
    library_size: str | None = None
    spatial_key: str = "spatial"
    mask_obs: str | ArrayLike | None = None
    mask_var: str | ArrayLike | None = None
    corr_method: str = "benjamini-hochberg"
    n_jobs: int | None = None
    show_progress_bar: bool = True

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """Pick the options from a public function's arguments."""
        return cls(**{name: value for name, value in arguments.items() if name in cls.__dataclass_fields__})

    def __post_init__(self) -> None:
        for name, choices in (("method", METHODS), ("covariance", tuple(CORRELATIONS))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name}={getattr(self, name)!r} is not one of {listing(choices)}.")
        check_correction(self.corr_method)

    @property
    def workers(self) -> Workers:
        """How the call may use the machine."""
        return Workers(self.n_jobs, self.show_progress_bar)

    def read_study(self, adata: AnnData) -> Study:
        """Read the sections, replicates, conditions and strata."""
        keys = ("within", "library_key", "replicate_key", "condition_key", "reference_condition")
        return read_study(adata, **{key: getattr(self, key) for key in keys})

    def read_cells(
        self, adata: AnnData, study: Study, known: np.ndarray
    ) -> tuple[Expression, Cells, np.ndarray, tuple[str, ...]]:
        """Read the values, and all that is known of the cells but their positions.

        Also returns which of the `known` cells take part, and the genes that were left out of the depth.
        """
        keys = {key: getattr(self, key) for key in ("layer", "library_size", "mask_obs", "mask_var")}
        expression = read_expression(adata, need_counts=self.method == "rate", workers=self.workers, **keys)
        depth, dominant = expression.balanced_depth() if self.method == "rate" else (expression.depth, ())
        if not expression.is_counts and self.library_size is None:
            depth = np.ones(adata.n_obs)
        used = expression.used & known
        if not used.any():
            raise ValueError("No cell has depth and every label that the test needs. Check the labels and mask_obs=.")
        covariates = read_covariates(adata, self.covariates, used=used)
        cells = Cells(study, np.zeros((adata.n_obs, 0)), depth, covariates)
        return expression, cells, used & covariates.complete, dominant

    def read_coordinates(self, data: Any, adata: AnnData, study: Study, used: np.ndarray) -> Floats:
        """Read the positions of the used cells."""
        return read_coordinates(
            data, adata, self.spatial_key, used=used, sections=study.samples if study.has_sections else None
        )

    def record(self) -> dict[str, Any]:
        """Return the settings to store."""
        skipped = ("n_jobs", "show_progress_bar", "mask_obs", "mask_var", "reference_condition")
        params = {name: getattr(self, name) for name in self.__dataclass_fields__ if name not in skipped}
        masks = {name: mask if isinstance(mask := getattr(self, name), str) else None for name in skipped[2:4]}
        return params | masks | {"within": as_keys(self.within), "covariates": as_keys(self.covariates)}


def run_test(
    data: Any, adata: AnnData, question: Groups | Trend, options: Options, params: dict[str, Any], key: str | None
) -> pd.DataFrame | None:
    """Answer the question, and store the result under `key` or, without one, return its table."""
    if key is not None:
        check_writable(adata, key)
        check_writable(adata, sections_key(key))
    study = options.read_study(adata)
    check_size(len(question.pairs) if isinstance(question, Groups) else 1, study, adata.n_vars)
    types = _read_cell_types(adata, options.cell_type_key)
    expression, cells, used, dominant = options.read_cells(adata, study, question.known & study.known)
    between_samples = compares_conditions(question, study, used)
    if types is not None or not between_samples:
        cells = replace(cells, xy=options.read_coordinates(data, adata, study, used))
    runs = plan_runs(question, cells, used, between_samples=between_samples)
    if untested := [", ".join(run.labels.values()) + f": {run.problem.status}" for run in runs if run.problem]:
        warnings.warn(f"Not tested, and left as NaN: {listing(untested, 10)}.", stacklevel=3)
    is_descriptive = isinstance(question, Groups) and _are_own_clusters(adata, question.key, options.layer)

    fits = fit_runs(runs, expression, options)
    if types is not None:
        _add_spillover(runs, fits, cells, types, expression, options.workers)

    params = params | options.record() | {"use_raw": False, "descriptive": is_descriptive, "n_vars": adata.n_vars}
    params |= {"depth_source": expression.depth_source, "left_out_of_depth": dominant}
    tests = build_tests(expression.genes, runs, fits, params)
    if key is None:
        return tidy(tests)
    write_tests(adata, key, expression.gene_index, tests, build_sections(tests, runs, fits, study))
    write_mask(adata, key, options.mask_obs)
    return None


def fit_runs(runs: list[Run], expression: Expression, options: Options) -> list[Columns]:
    """Return each run's arrays over genes; none for a run that cannot be tested."""
    families = _families(runs)
    settings = {"method": options.method, "covariance": options.covariance}
    fitted = dict(zip(families, fit_families(families, expression, workers=options.workers, **settings), strict=True))

    def conclude(run: Run) -> Columns:
        if run.family is None:
            return {}
        columns = {name: values[..., run.comparison, :] for name, values in fitted[run.family].items()}
        if run.plan is None:
            return columns | {"dof": np.full(len(columns["total"]), float(sum(sample.dof for sample in run.samples)))}
        if "condition" in run.labels:
            del columns["z_nonspatial"]  # it tests the effect, not the difference of effects
        return across_replicates(columns, run.plan.strata, run.family.scale)

    return options.workers.map(conclude, runs, "Comparing replicates")


def _families(runs: list[Run]) -> list[Family]:
    return list(dict.fromkeys(run.family for run in runs if run.family is not None))


def _read_cell_types(adata: AnnData, key: str | None) -> Labels | None:
    types = None if key is None else read_labels(adata, key, argument="cell_type_key")
    if types is not None and len(types.names) > MAX_CELL_TYPES:
        raise ValueError(
            f"cell_type_key={key!r} has {len(types.names)} types; the limit is {MAX_CELL_TYPES}. Merge some."
        )
    return types


def _add_spillover(
    runs: list[Run], fits: list[Columns], cells: Cells, types: Labels, expression: Expression, workers: Workers
) -> None:
    from variode._diagnostics.spillover import Screen, neighbour_shares

    # Cells outside mask_obs and the strata still leak into their neighbours.
    samples = cells.study.samples.codes
    codes = np.where((cells.depth > 0) & (samples >= 0) & np.isfinite(cells.xy).all(axis=1), types.codes, -1)
    parts = split(samples)
    shares = [neighbour_shares(cells.xy[part], codes[part], len(types.names), workers.n_threads) for part in parts]
    families = _families(runs)
    with serial_blas():
        screen = Screen(
            families, sp.vstack(shares, format="csr")[np.argsort(np.concatenate(parts))], codes, cells.depth
        )
    sums = expression.reduce(
        screen.summarise, screen.finish, bytes_per_gene=screen.bytes_per_gene, description="Measuring spillover"
    )
    explained = dict(zip(families, screen.explained(sums), strict=True))
    for run, fit in zip(runs, fits, strict=True):
        if run.family is not None:
            fit["spillover"] = explained[run.family][run.comparison]


def _are_own_clusters(adata: AnnData, groupby: str, layer: str | None) -> bool:
    """Whether scanpy made these labels, from other counts than a held-out part; says so if it did."""
    entry = adata.uns.get(groupby)
    if not isinstance(entry, Mapping) or "resolution" not in entry.get("params", ()):
        return False
    if layer is not None and layer == list(adata.uns.get("split_counts", {}).get("layers", [None]))[-1]:
        return False
    warnings.warn(
        f"obs[{groupby!r}] holds scanpy's clusters of these counts, and clusters differ in the counts that made them "
        "even in pure noise. The result is marked as descriptive: use it to rank markers. For p-values that hold, "
        "cluster one part of vd.tl.split_counts and test the other.",
        stacklevel=4,
    )
    return True
