"""The variogram: sample pairs of cells, compare them, and fit each covariance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Indices, ratio, renumber, split
from variode._diagnostics.variogram import Semivariogram, fit_curves, sample_pairs
from variode._input.columns.labels import read_labels
from variode._input.counts.expression import Expression
from variode._input.request import Request, read_inputs
from variode._input.table import Data, as_keys
from variode._parallel import Workers
from variode._spatial.field.covariance import CORRELATIONS
from variode._wording import suggestion

MAX_GENES = 500  # each is compared over all sampled pairs, and few can be looked at
# By default: the most structured few, which fill one figure, among genes with enough counts to show a curve.
_CANDIDATES, _SHOWN = 60, 6


def measure_variogram(
    data: Data,
    adata: AnnData,
    request: Request,
    workers: Workers,
    *,
    genes: str | Sequence[str] | None,
    groupby: str | None,
    n_bins: int,
    rng: np.random.Generator,
) -> dict[str, pd.DataFrame]:
    """Return the tables of :func:`variode.get.variogram_df`."""
    names, groups = _gene_names(adata, genes), np.zeros(adata.n_obs, dtype=np.intp)
    if groupby is not None:
        groups = read_labels(adata, groupby, argument="groupby").codes
    inputs = read_inputs(data, adata, request, workers, labels=groups)
    expression = inputs.expression
    most_counts = np.argsort(-expression.gene_totals, kind="stable")[:_CANDIDATES]
    expression = replace(
        expression, gene_index=np.sort(adata.var_names.get_indexer(pd.Index(names)) if names else most_counts)
    )

    rows, xy = np.flatnonzero(inputs.used), inputs.coordinates()
    samples, groups = inputs.study.samples.codes[rows], groups[rows]
    pairs, distances = _pairs(xy[rows], samples, rng)
    bins = renumber(np.minimum(ratio(distances * n_bins, distances.max(initial=0)), n_bins - 1).astype(np.intp))[1]
    if bins.max(initial=0) < 2:
        raise ValueError("These cells are too few, or lie too close together, to show a variogram.")
    scale = "rate" if request.needs_counts else "log" if expression.is_counts else "stored"
    estimate = Semivariogram(
        rows, inputs.depth[rows], renumber(samples * (groups.max() + 1) + groups)[1], pairs, bins, scale
    )
    semivariance = expression.map_panels(estimate, panel=8, description="Comparing pairs").T

    n_pairs = np.bincount(bins)
    return _tables(expression, names, np.bincount(bins, distances) / n_pairs, n_pairs, semivariance)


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
    shown = expression.genes.get_indexer(pd.Index(names)) if names else structured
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
