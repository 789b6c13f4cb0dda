"""One test from several comparisons of a gene."""

import numpy as np

from variode._arrays import Floats, Indices
from variode._normal import log_two_sided, score_of


def simes(z: Floats) -> tuple[Floats, Indices]:
    """Return the normal score (G) that any of the comparisons (C, G) has an effect, and the strongest comparison.

    Simes's p-value needs no model of how the comparisons correlate, is never above Bonferroni's, and is the single
    p-value where all say the same, as two groups do. Comparisons without a score do not count.
    """
    is_known = np.isfinite(z)
    log_p = np.where(is_known, log_two_sided(z), np.inf)
    shares = np.arange(1, len(z) + 1)[:, None] / np.maximum(is_known.sum(axis=0), 1)
    combined = score_of((np.sort(log_p, axis=0) - np.log(shares)).min(axis=0))
    return np.where(is_known.any(axis=0), combined, np.nan), log_p.argmin(axis=0)
