"""Expression by bin, with the differences between samples taken out. It describes the data, and tests nothing."""

import numpy as np

from variode._arrays import Floats, Indices, ratio, summing

_PRIOR_COUNT = 0.5  # keeps the logarithm of an empty bin finite
_MOST_ROUNDS, _TOLERANCE = 500, 1e-4


def profile(totals: Floats, depth: Floats, samples: Indices, bins: Indices, *, is_signed: bool) -> Floats:
    """Return how far each bin lies from the mean: as a log2 ratio or, if `is_signed`, as a difference.

    `totals` is (genes, parts), where a part is the cells of one sample and bin. The result is (genes, bins), and NaN
    for a bin without cells. The samples' baselines and the bins' levels are fitted in turn, as in a two-way Poisson or
    linear model. A sample's plain mean would be a false baseline if it covers only some of the bins.
    """
    by_sample, by_bin = summing(samples, samples.max() + 1), summing(bins, bins.max() + 1)
    sample_totals, bin_totals, bin_depth = totals @ by_sample.T, totals @ by_bin.T, by_bin @ depth
    levels = np.zeros_like(bin_totals)
    for _ in range(_MOST_ROUNDS):
        previous = levels
        if is_signed:
            baselines = ratio(sample_totals - (levels[:, bins] * depth) @ by_sample.T, by_sample @ depth)
            levels = ratio(bin_totals - (baselines[:, samples] * depth) @ by_bin.T, bin_depth)
        else:
            baselines = ratio(sample_totals, (np.exp2(levels)[:, bins] * depth) @ by_sample.T)
            expected = (baselines[:, samples] * depth) @ by_bin.T
            levels = np.log2((bin_totals + _PRIOR_COUNT) / (expected + _PRIOR_COUNT))
        levels = levels - mean_level(levels, bin_depth, is_signed=is_signed)[:, None]
        if (np.abs(levels - previous).max(axis=1) <= _TOLERANCE * np.abs(levels).max(axis=1)).all():
            break
    return np.where(bin_depth > 0, levels, np.nan)


def mean_level(levels: Floats, depth: Floats, *, is_signed: bool) -> Floats:
    """Return each gene's mean over bins of this `depth`. Unless `is_signed`, it and the `levels` are in log2."""
    weights = depth / depth.sum()
    return np.asarray(levels @ weights if is_signed else np.log2(np.exp2(levels) @ weights))
