"""Finds the genes that keep their level from label to label, from counts summed by label.

Against total counts, the genes that do not change all seem to move by one amount, which is the mode of the genes' log
ratios. Arrays are labels by genes.
"""

from dataclasses import dataclass

import numpy as np

from variode._arrays import Floats, ratio

#: Rarer genes have too few counts to show whether they change.
JUDGED_GENES = 2000
_FEWEST_GENES = 10  # fewer have no clear mode
#: Width of the Gaussian window round the mode, in the peak's standard deviations. Wider ones drift to a second peak.
_WINDOW = 1.25
_LEAST_SPREAD = 0.03  # log ratios this close to the mode count as unchanged however many counts there are
_STEPS = 12  # a fixed number, so that the weights are a smooth function of the counts
#: No gene counts for more than this many average genes in any label.
_LARGEST_CONTRIBUTION = 5
#: Spreads of log ratios between which a peak stops being a set of unchanged genes; cell types lie beyond.
_NO_PEAK = (0.35, 0.55)
_STEADY_Z = 3.0  # standard deviations from the peak; few unchanged genes lie farther out
#: The mode is used if this share of the genes stays near it in every label, or else this number of them.
_STEADY_SHARE = (0.55, 0.7)
_STEADY_NUMBER = (300, 600)
#: Shifts of the log depth between which correcting begins and is complete, as shares of the genes' scatter.
_HARMFUL_SHIFT = (0.15, 0.3)
_WIDEST_SCATTER = 0.15  # a border can show a step this small even where whole domains scatter more


@dataclass(frozen=True)
class GeneWeights:
    """Each gene's weight in the depth, and how far, from 0 to 1, the weighted sum should replace the total."""

    weights: Floats
    need: float


def weigh_genes(observed: Floats, expected: Floats) -> GeneWeights:
    """Weigh the genes, given their counts and the counts that they would have if they followed the total."""
    totals, weights = observed.sum(axis=0), np.zeros(observed.shape[1])
    least = np.partition(totals, -JUDGED_GENES)[-JUDGED_GENES] if len(totals) > JUDGED_GENES else 0
    judged = np.flatnonzero((totals >= least) & (totals > 0))
    if len(judged) < _FEWEST_GENES or len(observed) < 2:
        return GeneWeights(weights, 0.0)
    observed, expected = observed[:, judged], expected[:, judged]

    log_ratios, noise = _log_ratios(observed, expected)
    mode, spread = find_peak(log_ratios, noise)
    scatter = spread**2 + noise
    farthest = ((log_ratios - mode) ** 2 / scatter).max(axis=0)
    is_steady = farthest < _STEADY_Z**2
    confidence = np.maximum(_ramp(is_steady.mean(), _STEADY_SHARE), _ramp(float(is_steady.sum()), _STEADY_NUMBER))
    confidence *= 1 - _ramp(float(np.median(spread)), _NO_PEAK)
    weights[judged] = steady = _caps(observed) * np.exp(-confidence * farthest / (2 * _WINDOW**2))

    shift = np.abs(_log_ratios(observed @ steady[:, None], expected @ steady[:, None])[0][:, 0])
    shares = steady * totals[judged] / (steady @ totals[judged])
    error = np.sqrt(scatter @ shares**2)
    relative_shift = (shift - 2 * error) / np.minimum(np.sqrt(scatter.min(axis=1)), _WIDEST_SCATTER)
    return GeneWeights(weights, float(_ramp(relative_shift.max(), _HARMFUL_SHIFT)))


def find_peak(values: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Return each row's mode, and the standard deviation of its peak beyond the variances `noise`, as columns.

    A Gaussian window starts on the densest half of the values, and is moved and resized to fit what lies under it.
    """
    ordered, half = np.sort(values, axis=1), values.shape[1] // 2
    start = (ordered[:, half:] - ordered[:, : values.shape[1] - half]).argmin(axis=1, keepdims=True)
    low, mode, high = (np.take_along_axis(ordered, start + step, axis=1) for step in (0, half // 2, half))
    variance = ((high - low) / 2) ** 2 + _LEAST_SPREAD**2
    for _ in range(_STEPS):
        precision, offsets = 1 / (variance + noise), values - mode
        window = precision * np.exp(offsets**2 * precision / (-2 * _WINDOW**2))
        mode = _mean(values, window, mode)
        # The window narrows a normal peak by a known factor. Changed genes widen one flank, so the other is measured.
        excess, window = offsets**2 * (1 + _WINDOW**-2) - noise, window * precision
        flanks = (_mean(excess, window * side, variance) for side in (offsets < 0, offsets > 0))
        variance = np.maximum(np.minimum(*flanks), _LEAST_SPREAD**2)
    return mode, np.sqrt(variance)


def _log_ratios(observed: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Return the log ratio of each label to the others, and its variance from counting."""
    inside = observed + 0.5, expected + 0.5
    outside = observed.sum(axis=0) - observed + 0.5, expected.sum(axis=0) - expected + 0.5
    log_ratios = np.log(inside[0] * outside[1] / (inside[1] * outside[0]))
    return log_ratios, 1 / np.sqrt(inside[0] * inside[1]) + 1 / np.sqrt(outside[0] * outside[1])


def _caps(observed: Floats) -> Floats:
    # A count for each gene keeps a label of a few cells from making every gene that it shows look abundant.
    contribution = ((observed + 1) / (observed + 1).mean(axis=1, keepdims=True)).max(axis=0)
    return np.asarray(np.minimum(_LARGEST_CONTRIBUTION / contribution, 1))


def _mean(values: Floats, weights: Floats, otherwise: Floats) -> Floats:
    total = weights.sum(axis=1, keepdims=True)
    return np.where(total > 0, ratio(np.vecdot(values, weights)[:, None], total), otherwise)


def _ramp(value: Floats | float, ends: tuple[float, float]) -> Floats:
    return np.asarray(np.clip((value - ends[0]) / (ends[1] - ends[0]), 0, 1))
