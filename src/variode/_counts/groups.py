"""Which groups can be fitted, and random groups of the same sizes to compare them with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from variode._arrays import Indices

_SPARE_CELLS = 3  # beyond the coefficients: one each for theta and pi, and one to judge them by


def cells_needed(group: Indices, level: Indices, n_covariates: int, n_groups: int) -> Indices:
    """Return the fewest cells with which each group can be fitted, given the codes of the cells in use."""
    n_levels = level.max(initial=0) + 1
    levels_present = np.bincount(np.unique(group * n_levels + level) // n_levels, minlength=n_groups)
    return levels_present + n_covariates + _SPARE_CELLS


def shuffle(group: Indices, section: Indices, identity: Sequence[NDArray[Any]], rng: np.random.Generator) -> Indices:
    """Permute the group codes within each section. Cells whose section is -1 keep theirs.

    The draw goes by the cells' rank in the keys `identity`, so that it does not depend on the order of the rows.
    """
    rows = np.flatnonzero(section >= 0)
    rows = rows[np.lexsort([key[rows] for key in identity])]
    drawn = rows[rng.permutation(len(rows))]
    takers, givers = (some[np.argsort(section[some], kind="stable")] for some in (rows, drawn))
    shuffled = group.copy()
    shuffled[takers] = group[givers]
    return shuffled
