"""Whether segments have a background of unspecific counts, and which columns of the matrix measure it."""

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Mask
from variode._input.recognition.features import other_features

#: The probes that bind no transcript, and so collect only background.
_NEGATIVE_PROBE = r"neg(?:controlprobe|prb|probe|ative[\d_ -])"
#: Mean count of a probe in a segment. Below it, as in single cells, counts are too coarse to subtract from.
LEAST_BACKGROUND = 1.0
#: Least numbers of genes, and the ratio of their totals' quartiles under which most are taken for background.
#: Real expression spreads by 2.7 among the 1,500 best-counted genes, and by 4.5 or more among 10,000.
_FLOOR_SPREADS = ((1000, 2.0), (10_000, 3.5))


def background_probes(adata: AnnData, by_section: Floats, counted: Mask, *, forced: bool) -> tuple[Mask, str] | None:
    """Return the columns that measure the background, and their description. `by_section` has the genes' totals."""
    totals, n_segments = by_section.sum(axis=0), counted.sum()
    if not forced and np.median(totals) < LEAST_BACKGROUND * n_segments:
        return None
    is_measured = by_section[by_section.any(axis=1)].all(axis=0)
    is_negative = np.asarray(adata.var_names.astype(str).str.match(_NEGATIVE_PROBE, case=False))
    if (probes := is_negative & is_measured).any():
        is_high = totals[probes].mean() >= LEAST_BACKGROUND * n_segments
        return (probes, "the negative probes") if forced or is_high else None
    is_gene = is_measured & ~other_features(adata)
    if not is_gene.any() or not (forced or _has_floor(totals[is_gene])):
        return None
    return is_gene & (totals <= np.median(totals[is_gene])), "the weaker half of the genes"


def _has_floor(totals: Floats) -> bool:
    """Whether most genes have nearly the same total, with a tail of expressed genes above them."""
    lowest, lower, median, upper, highest = np.quantile(totals, [0.01, 0.25, 0.5, 0.75, 0.99])
    is_narrow = any(len(totals) >= n_genes and upper < spread * lower for n_genes, spread in _FLOOR_SPREADS)
    return is_narrow and bool(highest / median > max(1.3 * median / lowest, 2))
