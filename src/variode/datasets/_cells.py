"""Positions and annotations of the simulated cells."""

import numpy as np
import pandas as pd

from variode._arrays import Floats, Indices
from variode.datasets._settings import TissueSettings

_N_VESSELS = 6
_CROWDING = 0.6  # share of the first domain's cells that are turned into the first type


def draw_cells(settings: TissueSettings, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
    """Return the annotations, and positions in the unit square."""
    n = settings.n_cells
    positions = _hexagonal_grid(n) if settings.layout == "spots" else rng.random((n, 2))
    domain = _domains(positions, settings, rng)
    depth = settings.mean_depth * rng.lognormal(-(settings.depth_sd**2) / 2, settings.depth_sd, n)
    distance = np.min([np.hypot(*(positions - vessel).T) for vessel in rng.random((_N_VESSELS, 2))], axis=0)
    obs = pd.DataFrame(
        {
            "domain": pd.Categorical.from_codes(domain, pd.Index(settings.domains)),
            "total_counts": np.ceil(depth),
            "distance": distance / distance.max(),
        }
    )
    if settings.n_cell_types:
        crowded = (domain == 0) & (rng.random(n) < _CROWDING)
        types = np.where(crowded, 0, rng.integers(settings.n_cell_types, size=n))
        obs["cell_type"] = pd.Categorical.from_codes(types, pd.Index(settings.cell_types))
    return obs, positions


def _hexagonal_grid(n: int) -> Floats:
    row_height = np.sqrt(3) / 2
    row, column = np.divmod(np.arange(n), int(np.ceil(np.sqrt(n * row_height))))
    positions: Floats = np.column_stack([column + row % 2 / 2, row * row_height])
    return positions / float(positions.max())


def _domains(positions: Floats, settings: TissueSettings, rng: np.random.Generator) -> Indices:
    """Split the cells into domains of equal size by repeated halving, along parallel or crossing curved lines."""
    waves = np.sin(positions @ rng.normal(0, 6, (2, 6)) + rng.uniform(0, 2 * np.pi, 6))
    warped = positions + waves @ rng.normal(0, 0.025, (6, 2))
    domain = np.empty(len(positions), dtype=np.intp)
    parts = [(np.arange(len(positions)), 0, settings.n_domains, rng.uniform(0, np.pi))]
    while parts:
        cells, first_domain, n_domains, angle = parts.pop()
        if n_domains == 1:
            domain[cells] = first_domain
            continue
        cells = cells[np.argsort(warped[cells] @ [np.cos(angle), np.sin(angle)])]
        half = n_domains // 2
        cut = len(cells) * half // n_domains
        angle += rng.normal(np.pi / 2, 0.3) if settings.domain_shape == "patches" else 0
        parts += [(cells[:cut], first_domain, half, angle), (cells[cut:], first_domain + half, n_domains - half, angle)]
    return domain
