"""Give the user's labels out again, to the cells whose profiles and neighbourhoods fit them best."""

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, Singles, ratio, renumber, spans, split

N_NEIGHBOURS = 15  # the reach of spatially smoothed clusterings; for others the classifier ignores the neighbourhood
_TRAINING_CELLS = 1000  # of each label: plenty for a mean and a pooled covariance
_SHRINKAGE = 1e-3  # keeps the covariance invertible where a label's cells are few or alike
_CHUNK = 2**14  # cells whose evidence is worked out at a time, in double precision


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
        # A lone cell has no covariance; taken twice, it adds none.
        self.training = np.concatenate([np.resize(cells, max(len(cells), 2)) for cells in spread])

    def __call__(self, components: Singles) -> Indices:
        """Return each cell's new label, from linear discriminants of its components and of its neighbourhood's."""
        evidence = held_out_evidence(np.hstack([components, self.around @ components]), self.labels, self.training)
        labels = np.empty_like(self.labels)
        for cells in self.blocks:
            present, own = renumber(self.labels[cells])
            sizes = np.bincount(own)
            labels[cells] = present[fill_places(evidence[cells][:, present] + np.log(sizes, dtype=np.float32), sizes)]
        return self.names[labels]


def held_out_evidence(features: Singles, labels: Indices, training: Indices) -> Singles:
    """Return log-likelihoods (cells, labels), up to a constant for each cell, from a model that has not seen that cell.

    The tested gene helped to make a cell's label, so that label must have no say in the cell's new one.
    """
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    known, own = features[training].astype(np.float64), labels[training]
    centre, scale = known.mean(axis=0), ratio(np.ones(1), known.std(axis=0))
    known = (known - centre) * scale
    evidence = np.zeros((len(labels), own.max() + 1), dtype=np.float32)
    if not scale.any():
        return evidence
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=_SHRINKAGE).fit(known, own)
    precision = np.linalg.pinv(model.covariance_, hermitian=True)
    weights = precision @ model.means_.T
    offsets = np.einsum("lf,fl->l", model.means_, weights) / 2
    for cells in spans(len(labels), _CHUNK):
        evidence[cells] = (features[cells] - centre) * scale @ weights - offsets
    evidence[training] -= _own_influence(known - model.means_[own], own, precision, weights)
    return evidence


def _own_influence(residuals: Floats, labels: Indices, precision: Floats, weights: Floats) -> Floats:
    """Return what each training cell adds to its own log-likelihoods, through its label's mean and the covariance.

    This is Sherman and Morrison's formula, which spares a fit for each cell.
    """
    n_cells, cell, sizes = len(labels), np.arange(len(labels)), np.bincount(labels)[labels]
    stretch = sizes / (sizes - 1)  # of the residual, once the cell has left the mean
    distances, towards = np.einsum("cf,cf->c", residuals @ precision, residuals), residuals @ weights
    along = (distances + towards[cell, labels])[:, None] - towards
    along[cell, labels] *= stretch
    influence: Floats = np.square(along) * (stretch / np.maximum(n_cells - stretch * distances, 1))[:, None]
    influence[cell, labels] += (stretch**2 - 1) * distances
    return influence / 2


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
        order = np.lexsort((-margin, best))
        asked = np.bincount(best, minlength=len(still_open))
        is_taken = cell - (asked.cumsum() - asked)[best[order]] < places[still_open[best[order]]]
        labels[waiting[order[is_taken]]] = still_open[best[order[is_taken]]]
        places[still_open] -= np.minimum(asked, places[still_open])
        waiting = waiting[order[~is_taken]]
    return labels
