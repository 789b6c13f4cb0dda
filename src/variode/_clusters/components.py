"""Principal components of cells' profiles, which never see the labels or the genes that are held out."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Mask, Singles, ratio

# Clusterings use about 30, and 32 fill the processor's vectors. More labels than that need more.
_USUAL_COMPONENTS, _MOST_COMPONENTS = 32, 64
# With fewer cells, the neighbourhoods' components could trace any region, even one that only the tested gene marks.
_CELLS_PER_COMPONENT = 30
_FEWEST_COMPONENTS = 4  # however few the cells, or their labels could not be told apart
_SPARE_COMPONENTS, _POWER_STEPS = 5, 2  # the classifier needs the leading subspace only roughly


class Projection(NamedTuple):
    """Turns the roots of counts into components: ``roots @ loadings / √(counts @ is_used)``, up to a constant."""

    loadings: Floats
    is_used: Mask


def n_components(n_cells: int, n_labels: int) -> int:
    """Return how many components to describe the cells by."""
    wanted = min(max(_USUAL_COMPONENTS, n_labels), _MOST_COMPONENTS)
    return min(wanted, max(n_cells // _CELLS_PER_COMPONENT, _FEWEST_COMPONENTS))


def find_components(roots: Singles, is_used: Mask, n_wanted: int) -> tuple[Projection, Singles]:
    """Return the leading components of the root shares of the used genes, and these cells' values of them.

    `roots` holds the roots of counts, cells by genes. Shares are of the used genes' own sum: the whole cell's total
    would carry the held-out genes back in.
    """
    from sklearn.utils.extmath import randomized_svd

    profiles = roots.compress(is_used, axis=1)
    profiles *= ratio(1, np.sqrt(np.einsum("cg,cg->c", profiles, profiles))).astype(np.float32)[:, None]
    profiles -= profiles.mean(axis=0)
    n_wanted = min(n_wanted, *profiles.shape)
    loadings = np.zeros((len(is_used), n_wanted))
    if not n_wanted:
        return Projection(loadings, is_used), profiles
    left, sizes, right = randomized_svd(
        profiles, n_wanted, n_oversamples=_SPARE_COMPONENTS, n_iter=_POWER_STEPS, random_state=0, flip_sign=False
    )
    loadings[is_used] = right.T
    return Projection(loadings, is_used), left * sizes
