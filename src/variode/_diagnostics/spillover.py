"""How much of an effect is transcripts of neighbouring cells, caught on the wrong side of a segmentation border.

If a share κ of a cell's transcripts is its neighbours', a gene's rate in it moves by κ × Σ (the neighbours' share of
type k - [the cell is of type k]) × the gene's rate in type k. That sum, the cell's *pull*, is known.

κ is estimated twice, and the larger is used: for each gene, among cells of one type on one side of the comparison; and
between the sides, as a median over the genes with the clearest pull. The first cannot mistake a niche effect for
leakage but understates κ, since neighbours above and below the plane go unseen. The second does not, and a few true
effects do not move it.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from variode._arrays import Floats, Indices, ratio, renumber, summing
from variode._spatial.sample import Family, Sample

_NEIGHBOURS = 8
_MARKER_GENES = 20


def neighbour_shares(xy: Floats, types: Indices, n_types: int, n_threads: int) -> sp.csr_array:
    """Return each cell's neighbours' share of each type, less its own type: (cells, types). Near neighbours count more.

    Cells of no known type (-1) are neither neighbours nor have any.
    """
    typed = np.flatnonzero(types >= 0)
    if len(typed) < 3:
        return sp.csr_array((len(types), n_types))
    distance, neighbour = KDTree(xy[typed]).query(xy[typed], min(_NEIGHBOURS + 2, len(typed)), workers=n_threads)
    # Weights reach zero at the last neighbour, so that ties there, as on a grid, cannot matter.
    weights = np.square(1 - ratio(distance, distance[:, -1:], 1.0)) * (neighbour != np.arange(len(typed))[:, None])
    weights = ratio(weights, weights.sum(axis=1, keepdims=True) - 1e-9)
    rows, shape = np.repeat(typed, weights.shape[1]), (len(types), n_types)
    shares = sp.csr_array((weights.ravel(), (rows, types[typed][neighbour].ravel())), shape=shape)
    return shares - sp.csr_array((weights.sum(axis=1), (typed, types[typed])), shape=shape)


@dataclass(frozen=True)
class _Linear:
    """Sums of weight × count over `cells`, with `weights` of shape (sums, cells)."""

    cells: Indices
    weights: sp.csc_array

    def __call__(self, block: sp.csr_array, rows: slice) -> Floats:
        mine = slice(*self.cells.searchsorted([rows.start, rows.stop]))
        return (self.weights[:, mine].tocsr() @ block[self.cells[mine] - rows.start]).toarray()


class _FamilyScreen:
    """The design of the two regressions in one family."""

    def __init__(self, family: Family, shares: sp.csr_array, types: Indices) -> None:
        samples = family.samples
        cells, depth = (np.concatenate([getattr(sample, name) for sample in samples]) for name in ("cells", "depth"))
        types, shares = types[cells] + 1, shares[cells]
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

    def finish(self, sums: Floats, profiles: Floats) -> dict[str, Floats]:
        by_type, by_group = np.split(sums, [len(profiles)])
        covariance = np.einsum("kg,kg->g", profiles, by_type - self.group_shares.T @ by_group)
        return {
            "own_leak": ratio(covariance, np.einsum("kg,kg->g", profiles, self.products @ profiles))[:, None],
            "pull": (self.share_slopes @ profiles).T,
            "effect": (self.slopes @ by_group).T,
            "rate": (np.abs(self.slopes) @ by_group).T,
        }


def _centred_predictors(sample: Sample) -> Floats:
    """Return each comparison's predictor at each label, less its mean over the sample: (comparisons, labels)."""
    values, exposure = sample.label_scores, np.bincount(sample.labels, sample.depth, sample.n_labels)
    return values - (values @ exposure / exposure.sum())[:, None]


class Screen:
    """The pass that measures spillover for all families. `types` is -1 for cells that have none or take no part."""

    def __init__(self, families: list[Family], shares: sp.csr_array, types: Indices, depth: Floats) -> None:
        typed = np.flatnonzero(types >= 0)
        exposure = np.bincount(types[typed], depth[typed], shares.shape[1])
        self.profiles = _Linear(typed, summing(types[typed], len(exposure), 1 / exposure[types[typed]]).tocsc())
        self.families = [_FamilyScreen(family, shares, types) for family in families]
        self.parts = [self.profiles, *(family.sums for family in self.families)]
        self.bytes_per_gene = 8 * sum(part.weights.shape[0] for part in self.parts)

    def summarise(self, block: sp.csr_array, rows: slice) -> tuple[Floats, ...]:
        """Return sums that add over chunks of cells."""
        return tuple(part(block, rows) for part in self.parts)

    def finish(self, sums: tuple[Floats, ...], genes: slice) -> dict[str, Floats]:
        """Return each family's regressions, with genes first."""
        found = (family.finish(own, sums[0]) for family, own in zip(self.families, sums[1:], strict=True))
        return {f"{index} {name}": values for index, columns in enumerate(found) for name, values in columns.items()}

    def explained(self, merged: dict[str, Floats]) -> list[Floats]:
        """Return, for each family, the share of each effect that leakage accounts for: (comparisons, genes)."""
        names = ("own_leak", "pull", "effect", "rate")
        return [_explained(*(merged[f"{index} {name}"].T for name in names)) for index in range(len(self.families))]


def _explained(own_leak: Floats, pull: Floats, effect: Floats, rate: Floats) -> Floats:
    # The genes whose pull stands out most from their counting noise, on the side where it raises them.
    leaders = np.argsort(-ratio(np.abs(pull), np.sqrt(rate)), axis=1)[
        :, : max(1, min(_MARKER_GENES, pull.shape[1] // 5))
    ]
    shared = np.median(np.take_along_axis(ratio(effect * pull, pull**2), leaders, axis=1), axis=1, keepdims=True)
    leak = np.maximum(own_leak, shared).clip(0, 1)
    return ratio(leak * pull * effect, effect**2).clip(0, 1)
