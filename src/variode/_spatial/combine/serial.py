"""Sections that share their field, as serial sections of one block do, hold less evidence than independent ones.

Shapes: S sections, G genes.
"""

import numpy as np
from scipy.special import ndtri

from variode._arrays import Floats, ratio
from variode._spatial.field import constants
from variode._spatial.scores import SampleScores

# Pooled scores that vary less than these, a standard normal's quantiles, need no correction.
_NORMAL = ndtri(np.linspace(0, 1, 1002)[1:-1])


def variance_inflation(sections: SampleScores, total: Floats) -> Floats:
    """Return how many times each gene's pooled variance (G) exceeds that of independent sections (S, G)."""
    is_known = np.isfinite(sections.z) & (sections.error > 0)
    genes = np.flatnonzero(is_known.sum(axis=0) > 1)
    if not len(genes):
        return np.ones(len(total))
    weights = ratio(is_known.astype(np.float64), np.nan_to_num(sections.error))
    z, weights = np.where(is_known, sections.z, 0), ratio(weights, np.linalg.norm(weights, axis=0))
    # Ties go to one bin, so that the order of the genes does not matter.
    n_bins = np.clip(len(genes) // constants.GENES_PER_BIN, 1, constants.MOST_BINS)
    codes = np.searchsorted(np.quantile(total[genes], np.arange(1, n_bins) / n_bins), total[genes])
    bins = [genes[codes == code] for code in np.unique(codes)]
    correlations = [_correlation(z[:, some], weights[:, some]) for some in bins]
    correlation = np.interp(np.log1p(total), [np.log1p(np.median(total[some])) for some in bins], correlations)
    inflation: Floats = 1 + correlation * np.maximum(weights.sum(axis=0) ** 2 - 1, 0)
    return inflation


def _correlation(z: Floats, weights: Floats) -> float:
    """Estimate the correlation between sections' null scores (S, G), given weights of unit length.

    A shared field makes the pooled score vary more than single ones, but so do many real differences. Only a shared
    field also makes the sections agree better than their errors predict, so that agreement limits the estimate.
    """
    pooled, is_known = (weights * z).sum(axis=0), weights > 0
    widening = (_typical_size(pooled) / max(_typical_size(z[is_known]), _typical_size(_NORMAL))) ** 2
    from_pooled = (widening - 1) / (np.mean(weights.sum(axis=0) ** 2) - 1)
    disagreement = (np.square(z).sum() - np.square(pooled).sum()) / (is_known.sum() - len(pooled))
    return float(np.clip(min(from_pooled, constants.MOST_SHARED * (1 - disagreement)), 0, 1))


def _typical_size(z: Floats) -> float:
    """Return the mean of |z| without the largest ones, where the markers are."""
    sizes = np.abs(z)
    return float(sizes[sizes <= np.quantile(sizes, 1 - constants.MOST_MARKERS)].mean())
