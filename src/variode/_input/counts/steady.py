"""The default depth of a comparison: each cell's counts in the genes that do not change.

It is a weighted sum for each cell rather than a factor for each label, which would put a step at every border.
"""

import numpy as np
from numpy.typing import NDArray

from variode._arrays import Floats, Indices, Mask, combinations, ratio, renumber, split
from variode._input.counts.expression import Expression
from variode._input.counts.unchanged_genes import weigh_genes
from variode._input.study import Study
from variode._notes import note

_TREND_BINS = 5  # enough to see a rise at either end or in the middle
_MOST_SUMS = 2**22  # groups times genes, 32 MB; beyond it only the best-counted genes are summed
#: A cell's share of steady counts is drawn to its label's with the weight of this many counts, so that none is 0.
_PRIOR_COUNTS = 10


def steady_depth(expression: Expression, labels: Indices, study: Study, used: Mask) -> Floats:
    """Return the depth against which most genes do not change between `labels`, on the scale of the total.

    Each stratum and condition has its own weights. Where the total will do, the result is `expression.depth` itself;
    the cells that are not `used` keep theirs in any case.
    """
    rows = np.flatnonzero(used)
    total = expression.depth[rows]
    block = combinations(np.zeros_like(rows), *(by.codes[rows] for by in (study.strata, study.conditions) if by))
    group = combinations(block, labels[rows])
    if group.max() == block.max():
        return expression.depth
    # Labels are compared inside samples, unless they are a property of samples.
    sample = combinations(block, study.samples.codes[rows])
    part = combinations(group, sample)
    if between_samples := part.max() == sample.max():
        sample = block
    scale = (
        _levelling(combinations(group, study.replicates.codes[rows]), total) if between_samples else np.ones(len(rows))
    )

    def per_cell[T: np.generic](values: NDArray[T], fill: int) -> NDArray[T]:
        everywhere = np.full(expression.n_cells, fill, dtype=values.dtype)
        everywhere[rows] = values
        return everywhere

    groupings = [group] if sample.max() == block.max() else [group, sample]
    genes = _best_counted(expression, _MOST_SUMS // sum(int(codes.max()) + 1 for codes in groupings))
    sums = [expression.group_sums(per_cell(codes, -1), genes, per_cell(scale, 1)) for codes in groupings]
    weights, need = np.zeros((block.max() + 1, len(expression.var_names))), np.zeros(block.max() + 1)
    for number, cells in enumerate(split(block)):
        (groups, in_group), (samples, in_sample) = renumber(group[cells]), renumber(sample[cells])
        observed = sums[0][groups]
        by_sample = sums[1][samples] if len(sums) > 1 else observed.sum(axis=0, keepdims=True)
        exposure = np.bincount(
            in_group * len(samples) + in_sample, total[cells] * scale[cells], len(groups) * len(samples)
        ).reshape(len(groups), -1)
        found = weigh_genes(observed, exposure / exposure.sum(axis=0) @ by_sample)
        weights[number, genes], need[number] = found.weights, found.need
    if not need.any():
        return expression.depth

    steady = expression.matrix.row_sums(weights, per_cell(block, -1))[rows]
    depth = expression.depth.copy()
    depth[rows] += need[block] * (_on_scale_of(total, steady, part, block) - total)
    moved = np.bincount(group, depth[rows]) / np.bincount(group, total)
    note(
        "Changed genes shift the cells' total counts, so the depth follows the unchanged genes instead: it is "
        f"{moved.min():.2f} to {moved.max():.2f} times the total, from place to place. To use plain totals, name "
        "their column in library_size=."
    )
    return depth


def quantile_bins(values: Floats, used: Mask) -> Indices:
    """Cut a predictor at the used cells' quantiles; a value that many share, such as 0, gets a bin to itself."""
    cuts = np.quantile(values[used], np.arange(1, _TREND_BINS) / _TREND_BINS)
    return np.searchsorted(cuts, values, side="left") + np.searchsorted(cuts, values, side="right")


def _levelling(replicate: Indices, total: Floats) -> Floats:
    """Return the factors that bring deep replicates down to the median one, so that none dominates its label."""
    depths = np.bincount(replicate, total)
    return np.asarray(np.minimum(np.median(depths) / depths, 1)[replicate])


def _best_counted(expression: Expression, n_genes: int) -> Indices:
    genes = np.flatnonzero(expression.depth_genes)
    return genes if len(genes) <= n_genes else genes[np.argsort(-expression.gene_totals[genes])[:n_genes]]


def _on_scale_of(total: Floats, steady: Floats, group: Indices, block: Indices) -> Floats:
    typical = (np.bincount(group, steady) + 0.5) / (np.bincount(group, total) + 0.5)
    steady = total * (steady + _PRIOR_COUNTS * typical[group]) / (total + _PRIOR_COUNTS)
    return np.asarray(steady * ratio(np.bincount(block, total), np.bincount(block, steady))[block])
