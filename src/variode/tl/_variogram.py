"""How unlike two cells are, against the distance between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._arrays import Floats, Indices, ratio, renumber, split
from variode._diagnostics.variogram import Semivariogram, fit_curves, sample_pairs
from variode._input.expression import Expression
from variode._input.labels import read_labels
from variode._input.table import Data, as_keys, open_table
from variode._results.store import check_writable, write_tables
from variode._spatial.field.covariance import CORRELATIONS
from variode._wording import suggestion
from variode.tl._spatial_test import Options

MAX_GENES = 500
_CANDIDATES, _SHOWN = 60, 6


def variogram(
    adata: Data,
    genes: str | Sequence[str] | None = None,
    *,
    groupby: str | None = None,
    n_bins: int = 20,
    method: Literal["rate", "lmm"] = "rate",
    library_key: str | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    mask_obs: str | ArrayLike | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "variogram",
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> pd.DataFrame | None:
    """Compute genes' empirical semivariograms and fit each `covariance` to them, to help choose one.

    A curve that leaves the origin at a slope calls for `"exponential"`; one that starts flat, for `"matern32"` or
    `"gaussian"`. All other parameters are those of :func:`variode.tl.spatial_de`.

    Parameters
    ----------
    adata
        An AnnData, or a SpatialData with `table_key`.
    genes
        By default, the 6 with the most spatial structure among the 60 with the most counts.
    groupby
        An obs column whose labels' means are removed first, as the test removes them.
    n_bins
        Bins of distance, up to a third of the tissue's diameter.
    method
        The scale: `"rate"` for counts per depth relative to their mean, `"lmm"` for log-normalised values.
    rng
        A seed or a generator, for the sample of up to 200,000 pairs of cells.
    copy
        Return the curves and write nothing.

    Returns
    -------
    With `copy=True`, the curves. Otherwise `None`, having written `uns[key_added]`; read it with
    :func:`variode.get.variogram_df`.
    """
    options, table = Options.among(locals()), open_table(adata, table_key)
    if not isinstance(n_bins, int | np.integer) or not 4 <= n_bins <= 200:
        raise ValueError(f"n_bins must be an integer from 4 to 200; got {n_bins!r}.")
    if not copy:
        check_writable(table, key_added)
    study, names = options.read_study(table), _gene_names(table, genes)
    groups = (
        np.zeros(table.n_obs, dtype=np.intp)
        if groupby is None
        else read_labels(table, groupby, argument="groupby").codes
    )
    expression, cells, used, _ = options.read_cells(table, study, study.known & (groups >= 0))
    most_counts = np.argsort(-expression.gene_totals, kind="stable")[:_CANDIDATES]
    expression = replace(expression, gene_index=np.sort(table.var_names.get_indexer(names) if names else most_counts))

    rows, xy = np.flatnonzero(used), options.read_coordinates(adata, table, study, used)
    samples, groups = study.samples.codes[rows], groups[rows]
    pairs, distances = _pairs(xy[rows], samples, np.random.default_rng(rng))
    bins = renumber(np.minimum(ratio(distances * n_bins, distances.max(initial=0)), n_bins - 1).astype(np.intp))[1]
    if bins.max(initial=0) < 2:
        raise ValueError("These cells are too few, or lie too close together, to show a variogram.")
    scale = "rate" if method == "rate" else "log" if expression.is_counts else "stored"
    estimate = Semivariogram(
        rows, cells.depth[rows], renumber(samples * (groups.max() + 1) + groups)[1], pairs, bins, scale
    )
    semivariance = expression.map_genes(estimate, panel=8, description="Comparing pairs")["semivariance"]

    n_pairs = np.bincount(bins)
    tables = _tables(expression, names, np.bincount(bins, distances) / n_pairs, n_pairs, semivariance)
    if copy:
        return tables["curves"]
    write_tables(table, key_added, "variogram", tables, options.record() | {"groupby": groupby})
    return None


def _gene_names(adata: AnnData, genes: str | Sequence[str] | None) -> list[str]:
    names = list(dict.fromkeys(as_keys(genes)))
    if len(names) > MAX_GENES:
        raise ValueError(f"genes has {len(names)} names; the limit is {MAX_GENES}. A few well-expressed ones suffice.")
    for name in names:
        if name not in adata.var_names:
            raise KeyError(f"genes: {name!r} is not in var_names. {suggestion(name, adata.var_names)}")
    return names


def _pairs(xy: Floats, samples: Indices, rng: np.random.Generator) -> tuple[Indices, Floats]:
    drawn = [(part, *sample_pairs(xy[part], len(part) / len(xy), rng)) for part in split(samples)]
    return np.hstack([part[pairs] for part, pairs, _ in drawn]), np.hstack([distances for *_, distances in drawn])


def _tables(
    expression: Expression, names: list[str], distances: Floats, n_pairs: Indices, semivariance: Floats
) -> dict[str, pd.DataFrame]:
    fits = {
        name: fit_curves(distances, semivariance, n_pairs.astype(np.float64), form)
        for name, form in CORRELATIONS.items()
    }
    curve = fits["exponential"]["curve"]
    structured = np.argsort(-ratio(np.ptp(curve, axis=1), curve[:, -1]), kind="stable")[:_SHOWN]
    shown = expression.genes.get_indexer(names) if names else structured
    genes = np.asarray(expression.genes[shown], dtype=object)
    curves = pd.DataFrame(
        {"gene": genes.repeat(len(distances)), "distance": np.tile(distances, len(genes))}
        | {"n_pairs": np.tile(n_pairs, len(genes)), "semivariance": semivariance[shown].ravel()}
        | {name: fit.pop("curve")[shown].ravel() for name, fit in fits.items()}
    )
    rows = [
        {"gene": gene, "covariance": name} | {column: values[index] for column, values in fit.items()}
        for gene, index in zip(genes, shown, strict=True)
        for name, fit in fits.items()
    ]
    return {"curves": curves, "fits": pd.DataFrame(rows)}
