"""The test of counts that takes cells to be independent. Shapes: C comparisons, L labels, G genes."""

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.counts import Counts
from variode._spatial.sample import Sample


def signed_root(counts: Floats, exposure: Floats) -> Floats:
    """Return the signed root of the Poisson deviance for equal rates. The first axis has the group, then the other."""
    expected = exposure * ratio(counts.sum(axis=0), exposure.sum(axis=0))
    deviance = (counts * np.log((counts + 1e-300) / (expected + 1e-300))).sum(axis=0)
    root: Floats = np.copysign(np.sqrt(2 * np.maximum(deviance, 0)), counts[0] - expected[0])
    return root


class PlainTest:
    """A quasi-Poisson likelihood ratio for each comparison that a sample can make.

    The labels above and below the predictor's mean are the two sides, weighted by how far. A weighted sum of counts is
    taken as a multiple of one count with the same mean and variance, which for two groups is just their count.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample, depth = sample, sample.depth / sample.depth.mean()
        mass, squares = (np.bincount(sample.labels, weights, sample.n_labels) for weights in (depth, depth**2))
        scores = sample.label_scores[sample.tested]
        self.centred = scores - scores @ mass[:, None] / mass.sum()
        self.weights = np.maximum([self.centred, -self.centred], 0)
        self.spread = np.square(self.centred) @ mass[:, None]
        self.depth = ratio(np.square(self.centred) @ squares[:, None], self.spread)

    def __call__(self, counts: Counts) -> tuple[Floats, Floats]:
        """Return the normal scores (C, G), and how fast each grows with the log ratio."""
        exposure, mean = self.weights @ counts.label_exposure, counts.mean
        scale = ratio(exposure, np.square(self.weights) @ counts.label_exposure)
        root = signed_root(scale * (self.weights @ counts.by_label), scale * exposure)
        explained = ratio(np.square(self.centred @ (counts.by_label - mean * counts.label_exposure)), self.spread)
        # A cell's rate has variance mean / depth + overdispersion; sums of counts meet the second at their mean depth.
        overdispersion = np.maximum(counts.squares - explained - counts.poisson_squares, 0) / max(self.sample.dof, 1)
        dispersion = (1 + self.depth * ratio(overdispersion, mean)) * counts.inflation[self.sample.tested]
        discount = 1 / np.sqrt(dispersion)
        return root * discount, np.sqrt(self.spread * mean) * discount
