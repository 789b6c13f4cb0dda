"""How much of a gene's variance is spatial, and over what distance: an exponential field fitted to its spectrum."""

import numpy as np

from variode._arrays import Floats, between, grid_posterior, ratio
from variode._spatial.field.covariance import exponential
from variode._spatial.variable.modes import ScanModes

_N_BANDS = 14  # each has about half as many modes again as the one before
_MODES_PER_BAND = 6  # that stand for the band; neighbouring modes have nearly the same variance
_N_RANGES = 12
# The field's variance over the noise's, in a tile: from below what 500 tiles can show, to thousands of cells a tile.
_RATIOS = np.geomspace(1e-3, 1e4, 29)


class Extent:
    """Whittle's likelihood of the energy in bands of modes, averaged over a grid of ranges and variance ratios."""

    def __init__(self, modes: ScanModes, n_cells: int) -> None:
        n_tiles, n_modes = modes.vectors.shape
        bands = between(np.rint(np.geomspace(2, n_modes + 2, _N_BANDS + 1)) - 2)
        self.starts = np.array([band.start for band in bands])
        sizes = np.array([band.stop - band.start for band in bands], dtype=np.float64)
        self.self_share, self.n_within = modes.self_share, n_cells - n_tiles
        self.dof = n_modes + self.n_within

        ranges = np.geomspace(modes.spacing / 2, modes.diameter / 2, _N_RANGES)
        chosen = np.concatenate([np.linspace(b.start, b.stop - 1, _MODES_PER_BAND).astype(np.intp) for b in bands])
        vectors, distances = modes.vectors[:, chosen], modes.distances()
        spectra = np.array([(exponential(distances / reach) @ vectors * vectors).sum(axis=0) for reach in ranges])
        spectra = spectra.reshape(_N_RANGES, len(bands), _MODES_PER_BAND).mean(axis=2)
        signal = (spectra[:, None] * _RATIOS[:, None]).reshape(-1, len(bands))
        self.log_ranges = np.repeat(np.log(ranges), len(_RATIOS))
        self.noise_shares, self.log_determinants = 1 / (1 + signal), np.log1p(signal) @ sizes
        self.sizes = sizes
        # What varies from one cell to the next cannot be told from noise, so only what neighbours share counts.
        cell_spacing = modes.spacing * (n_tiles / n_cells) ** (1 / modes.blobs.centre.shape[1])
        self.shared = np.repeat(exponential(cell_spacing / ranges), len(_RATIOS))[:, None]

    def __call__(self, energies: Floats, sums: Floats, squares: Floats) -> tuple[Floats, Floats]:
        """Return the share of a cell's variance that it has in common with its neighbours, and the log of the range."""
        by_band = np.add.reduceat(energies, self.starts)
        # The variance within tiles, on the scale of a tile's noise.
        within = np.maximum(squares.sum(axis=0) - np.einsum("t,tg,tg->g", self.self_share, sums, sums), 0)
        within *= self.n_within / (1 - self.self_share).sum() if self.n_within else 0
        noise = np.maximum((self.noise_shares @ by_band + within) / self.dof, 1e-300)
        posterior = grid_posterior(-0.5 * (self.dof * np.log(noise) + self.log_determinants[:, None]))
        # The expected energy of the field given the data, which unlike the grid's own ratio varies smoothly with them.
        shrunk = 1 - self.noise_shares
        weights = posterior * self.shared
        field = (np.square(shrunk).T @ weights * by_band).sum(axis=0) + (shrunk @ self.sizes) @ (weights * noise)
        share = ratio(field * self.self_share.mean(), squares.sum(axis=0))
        return np.minimum(share, 1), self.log_ranges @ posterior
