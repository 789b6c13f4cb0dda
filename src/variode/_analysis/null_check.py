"""The null check: test blind domains, and count their false markers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._adjust import adjust_pvalues
from variode._analysis.conclusions import has_few_counts
from variode._analysis.scoring import score_comparisons
from variode._analysis.spatial_test import SpatialSettings, cells_of
from variode._arrays import Floats, Mask, split
from variode._design.groups import GroupsDiffer
from variode._design.plan import check_size, plan_comparisons
from variode._design.question import Comparison
from variode._design.samples import Cells
from variode._diagnostics.blind import N_DOMAINS, SHAPES, draw_domains
from variode._input.columns.labels import Labels
from variode._input.question import REST, Groups
from variode._input.request import Inputs, read_inputs
from variode._input.table import Data
from variode._normal import two_sided

_DRAWS_PER_PASS = 4  # bounds the memory for their factorisations
_QUANTILES = 200  # enough points for a smooth curve


def measure_null(
    data: Data, adata: AnnData, settings: SpatialSettings, n_draws: int, rng: np.random.Generator
) -> dict[str, pd.DataFrame]:
    """Return the tables of :func:`variode.get.null_check_df`."""
    study = settings.request.read_study(adata)
    check_size(n_draws * N_DOMAINS, study, adata.n_vars)
    inputs = read_inputs(data, adata, settings.request, settings.workers, study=study)
    cells, shapes, z, too_few = cells_of(inputs), [], [], []
    for start in range(0, n_draws, _DRAWS_PER_PASS):
        drawn = (SHAPES[draw % len(SHAPES)] for draw in range(start, min(start + _DRAWS_PER_PASS, n_draws)))
        blind = [(shape, comparison) for shape in drawn for comparison in _blind_comparisons(shape, cells, inputs, rng)]
        scores, _ = score_comparisons([comparison for _, comparison in blind], inputs, settings.model(inputs))
        for (shape, comparison), score in zip(blind, scores, strict=True):
            if score is not None:
                shapes.append(shape)
                too_few.append(has_few_counts([comparison], score.total[:, None]))
                is_tested = (score.total > 0) & np.isfinite(score.z)
                z.append(np.where(is_tested, [score.z, score.z_nonspatial], np.nan))
    spatial, nonspatial = two_sided(np.stack(z, axis=-1))
    if not np.isfinite(spatial).any():
        raise ValueError("No gene has a count in the cells that take part. Check layer=, mask_obs= and mask_var=.")
    return _tables({"spatial": spatial, "nonspatial": nonspatial}, np.array(shapes), np.hstack(too_few))


def _blind_comparisons(shape: str, cells: Cells, inputs: Inputs, rng: np.random.Generator) -> list[Comparison]:
    rows, codes = np.flatnonzero(inputs.used), np.full(len(inputs.used), -1)
    for part in split(cells.study.samples.codes[rows]):
        codes[rows[part]] = draw_domains(cells.xy[rows[part]], shape, rng)
    pairs = [(domain, REST) for domain in range(N_DOMAINS - (shape == "islands"))]
    groups = Groups(shape, Labels(codes, tuple(map(str, range(N_DOMAINS)))), pairs)
    return plan_comparisons(GroupsDiffer(groups), replace(cells, depth=inputs.steady_across(codes).depth), inputs.used)


def _tables(pvalues: Mapping[str, Floats], shapes: np.ndarray, too_few: Mask) -> dict[str, pd.DataFrame]:
    """Summarise each test's p-values (genes, domains), over all domains and by their shape."""
    summary, quantiles = [], []
    for test, p in pvalues.items():
        has_marker = (adjust_pvalues(np.where(too_few, np.nan, p), "benjamini-hochberg") < 0.05).any(axis=0)
        for shape in ("all", *dict.fromkeys(shapes)):
            domains = (shapes == shape) | (shape == "all")
            tested = p[:, domains][np.isfinite(p[:, domains])]
            rates = {f"p_below_{level}": np.mean(tested < level) for level in (0.05, 0.001)}
            sizes = {"test": test, "shape": shape, "n_domains": domains.sum(), "n_tests": len(tested)}
            summary.append(sizes | rates | {"domains_with_marker": has_marker[domains].mean()})
        ordered = np.sort(p[np.isfinite(p)])
        ranks = np.unique(np.geomspace(1, len(ordered), _QUANTILES).round().astype(int))
        quantiles.append(
            pd.DataFrame({"test": test, "expected": ranks / (len(ordered) + 1), "observed": ordered[ranks - 1]})
        )
    return {"summary": pd.DataFrame(summary), "quantiles": pd.concat(quantiles, ignore_index=True)}
