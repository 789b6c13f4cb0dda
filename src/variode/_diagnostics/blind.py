"""Domains drawn without a look at expression, which therefore have no markers."""

import numpy as np

from variode._arrays import Floats, Indices

SHAPES = ("regions", "patches", "bands", "islands")
N_DOMAINS = 5  # about as many as a section has layers or regions
_PIECES = {"regions": N_DOMAINS, "patches": 8 * N_DOMAINS}


def draw_domains(xy: Floats, shape: str, rng: np.random.Generator) -> Indices:
    """Label cells 0 to 4 with contiguous shapes. With `"islands"`, 4 is all the tissue between them.

    The draw depends on positions alone, not on the cells' order or the coordinates' unit.
    """
    unit = (xy - xy.min(axis=0)) / (np.ptp(xy, axis=0).max() or 1.0)
    extent = unit.max(axis=0)

    def distances_from_a_cell() -> Floats:
        centre = unit[np.square(unit - extent * rng.random(len(extent))).sum(axis=1).argmin()]
        stretch = np.eye(len(extent)) + 0.2 * rng.normal(size=(len(extent), len(extent)))
        distances: Floats = np.square((unit - centre) @ stretch).sum(axis=1)
        return distances

    if shape == "bands":
        direction = rng.normal(size=len(extent))
        distances = np.square(unit - extent / 2 - direction / np.linalg.norm(direction)).sum(axis=1)
        widths = rng.uniform(1, 3, N_DOMAINS).cumsum()
        return np.searchsorted(np.quantile(distances, widths[:-1] / widths[-1]), distances)
    labels, nearest = np.full(len(xy), N_DOMAINS - 1), np.full(len(xy), np.inf)
    if shape == "islands":
        for island in range(N_DOMAINS - 1):
            distances = distances_from_a_cell()
            labels[distances <= np.quantile(distances, min(max(0.01, 12 / len(xy)), 0.15))] = island
        return labels
    for piece in range(_PIECES[shape]):
        distances = distances_from_a_cell()
        labels[distances < nearest] = piece % N_DOMAINS
        nearest = np.minimum(nearest, distances)
    return labels
