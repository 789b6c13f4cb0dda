"""Each type's variation between regions, from which enrichment learns how its genes move together."""

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, summing
from variode._spatial.mixture.spots import Spots


class TypeSums:
    """Sums over regions of the residuals, each spot weighted by what it tells of a type's rate.

    `samples` hold the rows that share their rates, and `region` is each row's code.
    """

    def __init__(self, spots: Spots, samples: list[Indices], region: Indices) -> None:
        n_types, n_regions = spots.shares.shape[1], region.max() + 1
        #: (K, regions): the variance of each sum, were that of a count its depth.
        self.exposure = np.zeros((n_types, n_regions))
        self.parts = []
        for rows in samples:
            design, weights = spots[rows].design(), spots[rows].distinct().T
            to_regions = sp.vstack([summing(region[rows], n_regions, of_type) for of_type in weights], format="csr")
            self.exposure += (to_regions.power(2) @ design.depth).reshape(n_types, -1)
            self.parts.append((rows, to_regions, to_regions @ design.columns, design.solver))

    def __call__(self, block: sp.csr_array, genes: slice) -> Floats:
        """Return the sums (K, regions, G) of a block that has every row of the matrix."""
        total = np.zeros((self.exposure.size, block.shape[1]))
        for rows, to_regions, expected, solver in self.parts:
            counts = block[rows]
            total += (to_regions @ counts).toarray() - expected @ (solver @ counts)
        return total.reshape(*self.exposure.shape, -1)
