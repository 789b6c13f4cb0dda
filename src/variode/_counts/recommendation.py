"""Which model describes a set of cells, judged on the genes that have enough counts."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from variode._arrays import Floats, Mask

_TOLERATED_SHARE = 0.05  # of the informative genes that may reject the recommended model
# A handful of genes with extra zeros are markers of subtypes, whereas dropout would affect many. So this many are
# tolerated even where few genes are judged, unless they are more than this share of them.
_HANDFUL, _HANDFUL_SHARE = 5, 0.25
_FEWEST_GENES = 20  # are judged, however few counts they have, so that one odd gene is tolerated
# A gene is informative if a departure of these sizes would be four standard errors, about what a correction over
# thousands of genes asks for: an overdispersion 1 / theta as is usual in tissue, or a fifth of the cells dropping out.
_OVERDISPERSION, _EXTRA_ZEROS, _STANDARD_ERRORS = 0.25, 0.2, 4.0
_WITHIN_LEVEL = 0.01  # not adjusted, since the gene was significant in the tissue and groups cost power


def informative_genes(mean: Floats, mean_square: Floats, n_cells: int) -> tuple[Mask, Mask]:
    """Mark the genes that could show overdispersion, and those that could show extra zeros on top of it.

    The arguments are the moments over cells of the Poisson's fitted mean, so the choice ignores what the tests found.
    """
    for_dispersion = _OVERDISPERSION**2 * n_cells * mean_square / 2
    # 1 / P(0) is a power series whose terms are what a zero tells about each moment; the fit takes up the first two.
    theta, mean = 1 / _OVERDISPERSION, np.minimum(mean, 1e6)
    q = mean / (mean + theta)
    left = (1 - q) ** -theta - 1 - theta * q - theta * (theta + 1) / 2 * q**2
    return _reaching(for_dispersion), _reaching(_EXTRA_ZEROS**2 * n_cells * left)


def recommend(rejects: Mapping[str, Mask], for_dispersion: Mask, for_zeros: Mask) -> str | None:
    """Return the simplest model that few informative genes reject; `rejects` has each test's significant genes."""
    if not len(for_dispersion):
        return None
    against = {
        "poisson": (rejects["poisson_nb"] | rejects["poisson_zip"])[for_dispersion],
        "nb": rejects["nb_zinb"][for_zeros],
        "zip": rejects["zip_zinb"][for_dispersion],
    }
    tolerated = {model: _TOLERATED_SHARE * len(rejected) for model, rejected in against.items()}
    tolerated["nb"] = max(tolerated["nb"], min(_HANDFUL, _HANDFUL_SHARE * len(against["nb"])))
    return next((model for model, rejected in against.items() if rejected.sum() <= tolerated[model]), "zinb")


def inflated_within_groups(gains: Floats) -> Mask:
    """Mark the genes with extra zeros inside the groups, from ZINB's `gains` over NB (genes, groups), pooled.

    Each group's statistic is 0 or chi-squared with even odds, so the sum's degrees of freedom are binomial.
    """
    n_groups, statistic = np.isfinite(gains).sum(axis=1, keepdims=True), 2 * np.nansum(gains, axis=1, keepdims=True)
    dof = np.arange(1, gains.shape[1] + 1)
    chances = special.binom(n_groups, dof) * 0.5**n_groups
    return np.asarray((chances * special.chdtrc(dof, statistic)).sum(axis=1) < _WITHIN_LEVEL) & (statistic[:, 0] > 0)


def _reaching(squared_z: Floats) -> Mask:
    """Mark the genes whose expected z is large enough, or else the best few."""
    best = np.sort(squared_z)[-_FEWEST_GENES:].min(initial=np.inf)
    return np.asarray(squared_z >= min(best, _STANDARD_ERRORS**2))
