"""Give the user's labels out again, to the cells whose profiles and neighbourhoods fit them best."""

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, ratio, renumber, split
from variode._clusters.components import Singles

N_NEIGHBOURS = 15  # the reach of spatially smoothed clusterings; for others the classifier ignores the neighbourhood
_TRAINING_CELLS = 1000  # of each label: plenty for a mean and a pooled covariance
_SHRINKAGE = 1e-3  # keeps the covariance invertible where a label's cells are few or alike


class Relabeller:
    """What the folds share. `labels`, `blocks` and `neighbours` (cells, any number) have one row per cell.

    Every block, such as a sample's part of a stratum, keeps its number of cells of each label. So each fold makes the
    same comparisons as the user's labels do, and a cluster that cannot be recovered is still tested.
    """

    def __init__(self, labels: Indices, blocks: Indices, neighbours: Indices) -> None:
        self.names, self.labels = renumber(labels)
        self.blocks = split(blocks)
        n_cells, width = neighbours.shape
        pointers = np.arange(n_cells + 1) * width
        ones = np.ones(neighbours.size, dtype=np.float32)
        self.around = sp.csr_array((ones, neighbours.ravel(), pointers), shape=(n_cells, n_cells))
        spread = (cells[:: -(-len(cells) // _TRAINING_CELLS)] for cells in split(self.labels))
        self.training = np.concatenate(list(spread))

    def __call__(self, components: Singles) -> Indices:
        """Return each cell's new label, from linear discriminants of its components and of its neighbourhood's."""
        weights, offsets = self._discriminants(features := np.hstack([components, self.around @ components]))
        labels = np.empty_like(self.labels)
        for cells in self.blocks:
            present, own = renumber(self.labels[cells])
            sizes = np.bincount(own)
            evidence = features[cells] @ weights[:, present] + (offsets[present] + np.log(sizes)).astype(np.float32)
            labels[cells] = present[fill_places(evidence, sizes)]
        return self.names[labels]

    def _discriminants(self, features: Singles) -> tuple[Singles, Floats]:
        """Return the weights (features, labels) and offsets of each label's log-likelihood."""
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        known, labels, n_labels = (
            features[self.training].astype(np.float64),
            self.labels[self.training],
            len(self.names),
        )
        centre, scale = known.mean(axis=0), ratio(np.ones(1), known.std(axis=0))
        weights, offsets = np.zeros((known.shape[1], n_labels)), np.zeros(n_labels)
        # A lone cell has no covariance; taken twice, it adds none.
        rows = np.append(np.arange(len(labels)), np.flatnonzero(np.bincount(labels)[labels] == 1))
        if scale.any() and n_labels > 1:
            model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=_SHRINKAGE)
            model.fit((known[rows] - centre) * scale, labels[rows])
            first = n_labels - len(model.coef_)  # of two labels, scikit-learn gives the second less the first
            log_priors = np.log(model.priors_ / model.priors_[0] ** first)[first:]
            weights[:, first:] = (model.coef_ * scale).T
            offsets[first:] = model.intercept_ - log_priors - centre @ weights[:, first:]
        return weights.astype(np.float32), offsets


def fill_places(evidence: Singles, places: Indices) -> Indices:
    """Give each label as many cells as it has `places`, by the `evidence` (cells, labels) on the log scale.

    Cells ask for their best label. One that is asked too often keeps the cells that prefer it most, and closes.
    """
    labels, waiting, places = np.empty(len(evidence), dtype=np.intp), np.arange(len(evidence)), places.copy()
    while len(waiting):
        still_open = np.flatnonzero(places)
        options, cell = evidence[np.ix_(waiting, still_open)], np.arange(len(waiting))
        best = options.argmax(axis=1)
        margin = options[cell, best]
        options[cell, best] = -np.inf
        margin -= options.max(axis=1)
        order = np.lexsort([-margin, best])
        asked = np.bincount(best, minlength=len(still_open))
        is_taken = cell - (asked.cumsum() - asked)[best[order]] < places[still_open[best[order]]]
        labels[waiting[order[is_taken]]] = still_open[best[order[is_taken]]]
        places[still_open] -= np.minimum(asked, places[still_open])
        waiting = waiting[order[~is_taken]]
    return labels
