"""False-positive rates on the user's own tissue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from variode._arrays import split
from variode._design.plan import Run, check_size, plan_runs
from variode._design.samples import Cells
from variode._diagnostics.blind import N_DOMAINS, SHAPES, draw_domains
from variode._input.labels import Labels
from variode._input.question import REST, Groups
from variode._input.table import Data, open_table
from variode._results.null_check import null_tables
from variode._results.spatial_de import two_sided
from variode._results.store import check_writable, write_tables
from variode.tl._spatial_test import Options, fit_runs

_DRAWS_PER_PASS = 4


def null_check(
    adata: Data,
    *,
    n_draws: int = 12,
    method: Literal["rate", "lmm"] = "rate",
    covariance: Literal["exponential", "matern32", "gaussian"] = "exponential",
    covariates: str | Sequence[str] = (),
    library_key: str | None = None,
    replicate_key: str | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "null_check",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Measure how often the spatial and the non-spatial test find markers of domains that were drawn blind.

    Such domains have no markers, so a sound test gives p < 0.05 for 5% of genes and a discovery in at most 5% of
    domains. Genes rise and fall together, so both shares move by a few points with the draw.

    All other parameters are those of :func:`variode.tl.spatial_de`.

    Parameters
    ----------
    adata
        An AnnData, or a SpatialData with `table_key`.
    n_draws
        How often to cut the tissue, into regions, patches, bands and islands in turn. Each draw tests four or five
        domains and takes about as long as one call of :func:`variode.tl.spatial_de`.
    rng
        A seed or a generator.
    copy
        Return the summary and write nothing.

    Returns
    -------
    With `copy=True`, the summary. Otherwise `None`, having written `uns[key_added]`; read it with
    :func:`variode.get.null_check_df`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 100, n_markers=0, field_strength=0.5)
    >>> rates = vd.tl.null_check(adata, copy=True).query("shape == 'all'").set_index("test")["p_below_0.05"]
    >>> bool(rates["spatial"] < 0.07 < rates["nonspatial"])
    True
    """
    options, table = Options.among(locals()), open_table(adata, table_key)
    if not isinstance(n_draws, int | np.integer) or n_draws < 1:
        raise ValueError(f"n_draws must be a positive integer; got {n_draws!r}.")
    if not copy:
        check_writable(table, key_added)
    study = options.read_study(table)
    check_size(n_draws * N_DOMAINS, study, table.n_vars)
    expression, cells, used, _ = options.read_cells(table, study, study.known)
    cells = replace(cells, xy=options.read_coordinates(adata, table, study, used))

    generator, shapes = np.random.default_rng(rng), []
    scores: dict[str, list[np.ndarray]] = {"z": [], "z_nonspatial": []}
    for start in range(0, n_draws, _DRAWS_PER_PASS):
        draws = range(start, min(start + _DRAWS_PER_PASS, n_draws))
        runs = [run for draw in draws for run in _blind_runs(SHAPES[draw % len(SHAPES)], cells, used, generator)]
        shapes += [run.labels["shape"] for run in runs]
        for fit in fit_runs(runs, expression, options):
            for name, found in scores.items():
                found.append(np.where((fit["total"] > 0) & np.isfinite(fit["z"]), fit[name], np.nan))
    if not np.isfinite(scores["z"]).any():
        raise ValueError("No gene has a count in the cells that take part. Check layer=, mask_obs= and mask_var=.")

    pvalues = {
        "spatial": two_sided(np.transpose(scores["z"])),
        "nonspatial": two_sided(np.transpose(scores["z_nonspatial"])),
    }
    tables = null_tables(pvalues, np.array(shapes))
    if copy:
        return tables["summary"]
    write_tables(table, key_added, "null_check", tables, options.record() | {"n_draws": n_draws})
    return None


def _blind_runs(shape: str, cells: Cells, used: np.ndarray, rng: np.random.Generator) -> list[Run]:
    rows, codes = np.flatnonzero(used), np.full(len(used), -1)
    for part in split(cells.study.samples.codes[rows]):
        codes[rows[part]] = draw_domains(cells.xy[rows[part]], shape, rng)
    pairs = [(domain, REST) for domain in range(N_DOMAINS - (shape == "islands"))]
    question = Groups(shape, Labels(codes, tuple(map(str, range(N_DOMAINS)))), pairs)
    runs = plan_runs(question, cells, used, between_samples=False)
    return [replace(run, labels={"shape": shape}) for run in runs if run.problem is None]
