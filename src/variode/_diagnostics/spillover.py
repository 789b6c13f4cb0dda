"""How much of an effect is transcripts of neighbouring cells, caught on the wrong side of a segmentation border.

If a share κ of a cell's transcripts is its neighbours', a gene's rate in it moves by κ × Σ (the neighbours' share of
type k - [the cell is of type k]) × the gene's rate in type k. That sum, the cell's *pull*, is known.

κ is estimated in three ways, none of which a niche effect of the gene in the tested cells can pass for. Each can miss
leakage, so the largest is used:

- from the gene, among cells of one type on one side of the comparison;
- from the gene, in the cell types that are not tested;
- from the other genes with the clearest pull, between the sides.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, Mask, ratio, renumber, summing
from variode._spatial.sample import Family, Sample

_MARKER_GENES = 20
# Genes leak unequally, by where in the cell they lie: in Xenium nuclei, the leakiest tenth twice as much as the median.
_LEAKY_QUANTILE, _MOST_OVER_MEDIAN = 0.9, 3
_USUAL_LEAK = 0.1  # gives a gene that a type lacks the counting noise that leakage would bring


class Leakage(NamedTuple):
    """One family's regressions, (comparisons, genes) but for `gene_leak`, the gene's κ, which has one row.

    `effect` and `pull` are slopes on the predictor, and `rate` the size of the counts behind them.
    """

    gene_leak: Floats
    pull: Floats
    effect: Floats
    rate: Floats


@dataclass(frozen=True)
class _Linear:
    """Sums of weight × count over `cells`, with `weights` of shape (sums, cells)."""

    cells: Indices
    weights: sp.csc_array

    def __call__(self, block: sp.csr_array, rows: slice) -> Floats:
        in_block = slice(*self.cells.searchsorted([rows.start, rows.stop]))
        sums: Floats = (self.weights[:, in_block].tocsr() @ block[self.cells[in_block] - rows.start]).toarray()
        return sums


class _Uptake:
    """The design of each cell type's regression on its neighbours' share of each other type, over the whole tissue."""

    def __init__(self, shares: sp.csr_array, types: Indices, depth: Floats) -> None:
        typed, n_types = np.flatnonzero(types >= 0), shares.shape[1]
        entries, types, depth = shares[typed].tocoo(), types[typed], depth[typed]
        pairs = types[entries.row] * n_types + entries.col
        by_pair = sp.csr_array((entries.data, (pairs, entries.row)), shape=(n_types**2, len(typed)))
        self.sums = _Linear(typed, sp.vstack([summing(types, n_types), by_pair]).tocsc())
        self.exposure = np.bincount(types, depth, n_types)[:, None]
        first, second = ((by_pair.power(power) @ depth).reshape(n_types, n_types) for power in (1, 2))
        self.mean_shares = ratio(first, self.exposure)
        self.squares = np.maximum(second - first * self.mean_shares, 0)

    def profiles(self, sums: Floats) -> Floats:
        """Return each gene's rate in each type, (types, genes)."""
        return ratio(sums[: len(self.exposure)], self.exposure)

    def leak(self, sums: Floats, is_tested: Mask) -> Floats:
        """Return κ, less its standard error, from how the untested types gain a gene beside its richest type."""
        n_types, genes, profiles = len(self.exposure), np.arange(sums.shape[1]), self.profiles(sums)
        source = profiles.argmax(axis=0)
        gains = sums[n_types:].reshape(n_types, n_types, -1)[:, source, genes]
        gains -= self.mean_shares[:, source] * sums[:n_types]
        is_informative = ~is_tested[:, None] & (np.arange(n_types)[:, None] != source) & ~is_tested[source]
        squares = self.squares[:, source] * is_informative
        gain = (gains * is_informative).sum(axis=0) - np.sqrt((squares * profiles).sum(axis=0))
        return ratio(gain, (squares * (profiles[source, genes] - profiles)).sum(axis=0))


class _FamilyScreen:
    """The design of the two regressions in one family."""

    def __init__(self, family: Family, shares: sp.csr_array, types: Indices) -> None:
        samples = family.samples
        cells, depth = (np.concatenate([getattr(sample, name) for sample in samples]) for name in ("cells", "depth"))
        types, shares = types[cells] + 1, shares[cells]
        self.is_tested = np.bincount(types, minlength=shares.shape[1] + 1)[1:] > 0
        side = np.concatenate([i * sample.n_labels + sample.labels for i, sample in enumerate(samples)])
        keys, group = renumber(side * (types.max() + 1) + types)
        order, to_groups = np.argsort(cells), summing(group, len(keys))
        self.sums = _Linear(cells[order], sp.vstack([shares.T, to_groups]).tocsc()[:, order])

        exposure, weighted = to_groups @ depth, sp.csr_array(shares * depth[:, None])
        self.group_shares = (to_groups @ weighted).toarray() / exposure[:, None]
        self.products = (shares.T @ weighted).toarray() - (self.group_shares.T * exposure) @ self.group_shares
        predictors = np.concatenate([_centred_predictors(sample) for sample in samples], axis=1)
        predictors = predictors[:, keys // (types.max() + 1)]
        self.slopes = ratio(predictors, (predictors**2 @ exposure)[:, None])
        self.share_slopes = (self.slopes * exposure) @ self.group_shares

    def finish(self, sums: Floats, profiles: Floats, leak_elsewhere: Floats) -> Leakage:
        by_type, by_group = np.split(sums, [len(profiles)])
        covariance = np.einsum("kg,kg->g", profiles, by_type - self.group_shares.T @ by_group)
        gene_leak = ratio(covariance, np.einsum("kg,kg->g", profiles, self.products @ profiles))
        pull, effect, rate = self.share_slopes @ profiles, self.slopes @ by_group, np.abs(self.slopes) @ by_group
        return Leakage(np.maximum(gene_leak, leak_elsewhere)[None], pull, effect, rate)


def _centred_predictors(sample: Sample) -> Floats:
    """Return each comparison's predictor at each label, less its mean over the sample: (comparisons, labels)."""
    values, exposure = sample.label_scores, np.bincount(sample.labels, sample.depth, sample.n_labels)
    return values - (values @ exposure / exposure.sum())[:, None]


class Screen:
    """The pass that measures spillover for all families. `types` is -1 for cells that have none or take no part."""

    def __init__(self, families: list[Family], shares: sp.csr_array, types: Indices, depth: Floats) -> None:
        self.uptake = _Uptake(shares, types, depth)
        self.families = [_FamilyScreen(family, shares, types) for family in families]
        self.parts = [self.uptake.sums, *(family.sums for family in self.families)]
        self.bytes_per_gene = 8 * sum(part.weights.shape[0] for part in self.parts)

    def summarise(self, block: sp.csr_array, rows: slice) -> tuple[Floats, ...]:
        """Return sums that add over chunks of cells."""
        return tuple(part(block, rows) for part in self.parts)

    def finish(self, sums: tuple[Floats, ...], genes: slice) -> tuple[Leakage, ...]:
        """Return each family's regressions."""
        profiles = self.uptake.profiles(sums[0])
        return tuple(
            family.finish(family_sums, profiles, self.uptake.leak(sums[0], family.is_tested))
            for family, family_sums in zip(self.families, sums[1:], strict=True)
        )


def explained(leakage: Leakage) -> Floats:
    """Return the share of each effect that leakage can account for: (comparisons, genes)."""
    gene_leak, pull, effect, rate = leakage
    clarity = ratio(np.abs(pull), np.sqrt(rate + _USUAL_LEAK * np.abs(pull)))
    clearest = np.argsort(-clarity, axis=1)[:, : max(1, min(_MARKER_GENES, pull.shape[1] // 5))]
    leaks = np.take_along_axis(ratio(effect * pull, pull**2), clearest, axis=1)
    median, leaky = np.quantile(leaks, [0.5, _LEAKY_QUANTILE], axis=1, keepdims=True)
    leak = np.maximum(gene_leak, np.minimum(leaky, _MOST_OVER_MEDIAN * median)).clip(0, 1)
    return ratio(leak * pull * effect, effect**2).clip(0, 1)
