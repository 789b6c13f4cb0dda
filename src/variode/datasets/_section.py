"""Draws one section's counts from its cells and genes."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray
from scipy import fft

from variode._arrays import Floats, Singles, spans
from variode._parallel import Workers
from variode.datasets._cells import draw_cells
from variode.datasets._settings import TissueSettings

_VALUES_PER_TASK = 2**20
_MAX_RASTER_SIDE = 256
_IN_MARKED_TYPE, _IN_OTHER_TYPES = 4.0, 0.05  # a cell-type marker's expression, relative to its base rate
_N_NEIGHBOURS = 6


def draw_section(
    settings: TissueSettings, var: pd.DataFrame, rng: np.random.Generator, shift: Floats | float = 0.0
) -> AnnData:
    """Simulate a section. `shift`, of shape (genes, domains), is added to the log2 rates."""
    obs, positions = draw_cells(settings, rng)
    domain = obs["domain"].cat.codes.to_numpy()
    is_marker = var["marker_of"].cat.codes.to_numpy()[:, None] == np.arange(settings.n_domains)
    rates = (var[["rate"]].to_numpy() * 2 ** (is_marker * var[["log2fc"]].to_numpy() + shift)).astype(np.float32)
    depth, distance = (obs[key].to_numpy(np.float32) for key in ("total_counts", "distance"))
    trend, dropout, ranges = (var[key].to_numpy() for key in ("trend_log2fc", "dropout", "field_range"))
    fields = _field_sampler(positions)
    type_effect = _type_effects(settings, obs, var, positions) if settings.n_cell_types else None

    def draw_genes(task: tuple[slice, np.random.Generator]) -> sp.csr_matrix:
        genes, rng = task
        mean = rates[genes].take(domain, axis=1) * depth
        if strength := settings.field_strength:
            mean *= fields(ranges[genes] / settings.width, strength, rng)
        if trend[genes].any():
            mean *= np.exp2(trend[genes, None] * (distance - 0.5))
        if type_effect is not None:
            mean *= type_effect(genes)
        if dropout[genes].any():
            mean *= rng.random(mean.shape, np.float32) >= dropout[genes, None]
        if overdispersion := settings.overdispersion:
            mean *= rng.standard_gamma(1 / overdispersion, mean.shape, np.float32) * overdispersion
        return _to_csr(rng.poisson(mean))

    panels = spans(settings.n_genes, _VALUES_PER_TASK // settings.n_cells)
    tasks = zip(panels, rng.spawn(len(panels)), strict=True)
    counts = sp.vstack(Workers().map(draw_genes, tasks), format="csr").T.tocsr()
    obs["total_counts"] = np.maximum(obs["total_counts"], counts @ np.ones(settings.n_genes, np.float32))
    obs.index = obs.index.astype(str)
    adata = AnnData(counts, obs=obs, var=var.copy())
    adata.obsm["spatial"] = positions * settings.width
    return adata


def _to_csr(counts: NDArray[np.int64]) -> sp.csr_matrix:
    """Convert to CSR several times faster than scipy's route through coordinates."""
    stored = np.flatnonzero(counts != 0)
    indptr = np.searchsorted(stored, np.arange(len(counts) + 1) * counts.shape[1])
    return sp.csr_matrix((counts.take(stored).astype(np.float32), stored % counts.shape[1], indptr), counts.shape)


def _field_sampler(
    positions: Floats,
) -> Callable[[Floats, float, np.random.Generator], Singles]:
    """Return a sampler of log-normal fields with mean 1 and exponential covariance, one per range.

    Fields are drawn on a raster, by filtering white noise on a torus twice as wide as the section.
    """
    side = min(fft.next_fast_len(int(1.25 * np.sqrt(len(positions))), real=True), _MAX_RASTER_SIDE)
    pixel = np.minimum(positions * side, side - 1).astype(np.intp) @ [side, 1]
    lag = fft.fftfreq(2 * side, 0.5)

    @cache
    def amplitude(field_range: float) -> Singles:
        spectrum = fft.rfft2(np.exp(-np.hypot(lag, lag[:, None]) / field_range)).real
        return np.asarray(np.sqrt(np.maximum(spectrum, 0)), dtype=np.float32)

    def sample(ranges: Floats, strength: float, rng: np.random.Generator) -> Singles:
        noise = fft.rfft2(rng.standard_normal((len(ranges), 2 * side, 2 * side), np.float32))
        field = fft.irfft2(noise * np.stack([amplitude(value) for value in ranges]))[:, :side, :side]
        factors: Singles = np.exp(strength * field - strength**2 / 2).reshape(len(ranges), -1).take(pixel, axis=1)
        return factors

    return sample


def _type_effects(
    settings: TissueSettings, obs: pd.DataFrame, var: pd.DataFrame, positions: Floats
) -> Callable[[slice], Singles]:
    """Return the factors, genes by cells, of each cell's type and niche, mixed with those of its neighbours."""
    from scipy.spatial import KDTree

    types = obs["cell_type"].cat.codes.to_numpy()
    marked_type = var["cell_type_marker_of"].cat.codes.to_numpy()[:, None]
    is_marker = marked_type == np.arange(settings.n_cell_types)
    profile = np.where(marked_type < 0, 1, np.where(is_marker, _IN_MARKED_TYPE, _IN_OTHER_TYPES))
    # Cells of the second type inside the first domain are one more state, in which the niche genes rise.
    profile = np.column_stack([profile, profile[:, 1 % settings.n_cell_types] * 2 ** var["niche_log2fc"].to_numpy()])
    in_niche = (types == 1) & (obs["domain"].cat.codes.to_numpy() == 0)
    states = sp.eye_array(settings.n_cell_types + 1, format="csr")[np.where(in_niche, settings.n_cell_types, types)]
    if settings.leakage:
        neighbours = KDTree(positions).query(positions, _N_NEIGHBOURS + 1)[1][:, 1:]
        nearby = sum(states[column] for column in neighbours.T) / _N_NEIGHBOURS
        states = (1 - settings.leakage) * states + settings.leakage * nearby
    return lambda genes: (states @ profile[genes].T).T
