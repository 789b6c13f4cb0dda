"""Expression by bin, with the differences between samples taken out. It describes the data, and tests nothing."""

import numpy as np

from variode._arrays import Floats, Indices, ratio, summing

_PRIOR_COUNT = 0.5  # keeps the logarithm of an empty bin finite


def profile(totals: Floats, depth: Floats, samples: Indices, bins: Indices, *, is_signed: bool) -> Floats:
    """Return how far each bin lies from its samples' means: as a log2 ratio or, if `is_signed`, as a difference.

    `totals` is (genes, parts), where a part is the cells of one sample and bin. The result is (genes, bins), and NaN
    for a bin without cells.
    """
    by_sample, by_bin = summing(samples, samples.max() + 1), summing(bins, bins.max() + 1)
    means = ratio(totals @ by_sample.T, by_sample @ depth)
    observed, expected, size = totals @ by_bin.T, (means[:, samples] * depth) @ by_bin.T, by_bin @ depth
    if is_signed:
        return ratio(observed - expected, size, np.nan)
    return np.where(size > 0, np.log2((observed + _PRIOR_COUNT) / (expected + _PRIOR_COUNT)), np.nan)


def expected_totals(curves: Floats, totals: Floats, depth: Floats, samples: Indices, *, is_signed: bool) -> Floats:
    """Return the `totals` that would be seen if each sample kept its mean and followed the `curves`, (genes, parts)."""
    by_sample = summing(samples, samples.max() + 1)
    if is_signed:
        levels = ratio((totals - curves * depth) @ by_sample.T, by_sample @ depth)
        return np.asarray((levels[:, samples] + curves) * depth)
    weights = depth * np.exp2(curves)
    return np.asarray(weights * ratio(totals @ by_sample.T, weights @ by_sample.T)[:, samples])
