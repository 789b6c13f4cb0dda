"""The regions over which genes are correlated: compact parts of a section, or replicates."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, renumber
from variode._tiles import partition

# Genes move together more, the larger the area that is summed. Regions must be nearly as large as the domains are, yet
# leave degrees of freedom; with 32, sets were called in twice as many blind domains as they should be.
_REGIONS_PER_SAMPLE = 16


class Regions(NamedTuple):
    """Each cell's region, and each region's level in the factors that are fitted before correlating."""

    of_cell: Indices
    factors: list[Indices]


def in_tissue(xy: Floats, parts: list[Indices], samples: Indices) -> Regions:
    """Cut each of the `parts`, the cells with one label in one sample, into two or more compact regions."""
    of_cell, sample_sizes = np.empty(len(xy), dtype=np.intp), np.bincount(samples)
    part_of_region: list[int] = []
    for number, part in enumerate(parts):
        wanted = max(2, round(_REGIONS_PER_SAMPLE * len(part) / sample_sizes[samples[part[0]]]))
        tiles = partition(xy[part], np.ones(len(part)), wanted)
        of_cell[part] = tiles + len(part_of_region)
        part_of_region += [number] * (tiles.max() + 1)
    return Regions(of_cell, [np.array(part_of_region)])


def across_replicates(units: Indices, labels: Indices) -> Regions:
    """Make one region of each unit's cells with one label. Units have a baseline where they hold several labels."""
    keys, of_cell = renumber(units * (labels.max() + 1) + labels)
    unit, label = np.divmod(keys, labels.max() + 1)
    is_paired = len(keys) >= 2 * len(np.unique(unit))
    return Regions(of_cell, [label, unit] if is_paired else [label])
