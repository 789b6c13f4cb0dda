"""The settings of a simulated section."""

from dataclasses import dataclass, fields

import numpy as np

type Seed = int | np.random.Generator | None


@dataclass(frozen=True)
class TissueSettings:
    """The arguments of `tissue`, checked."""

    n_cells: int
    n_genes: int
    layout: str
    n_domains: int
    domain_shape: str
    mean_count: float
    depth_sd: float
    overdispersion: float
    field_strength: float
    field_range: float | tuple[float, float]
    n_markers: int | None
    log2fc: float
    n_trend_genes: int
    n_dropout_genes: int
    dropout: float
    n_cell_types: int
    n_niche_genes: int
    leakage: float

    def __post_init__(self) -> None:
        for name, choices in {"layout": ("spots", "cells"), "domain_shape": ("patches", "layers")}.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name}={getattr(self, name)!r} is not one of {choices}.")
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in ("n_cells", "n_genes", "n_domains", "mean_count", "field_range") and np.min(value) <= 0:
                raise ValueError(f"{field.name} must be positive; got {value}.")
            if field.name != "log2fc" and isinstance(value, int | float) and value < 0:
                raise ValueError(f"{field.name} must not be negative; got {value}.")
        if max(self.dropout, self.leakage) > 1:
            raise ValueError("dropout and leakage are shares, between 0 and 1.")
        if self.n_cells < max(self.n_domains, 10):
            raise ValueError(f"n_cells must be at least 10, and at least n_domains; got {self.n_cells}.")
        if (self.n_niche_genes or self.leakage) and self.n_cell_types < 2:
            raise ValueError("n_niche_genes and leakage need n_cell_types=2 or more.")

    @property
    def width(self) -> float:
        """Side of the square section in µm: spots lie about 100 apart, and cells about 12."""
        return (100 if self.layout == "spots" else 12) * float(np.sqrt(self.n_cells))

    @property
    def mean_depth(self) -> float:
        """A cell's total, of which the simulated genes hold at most about a fifth."""
        return self.mean_count * max(5 * self.n_genes, 2000)

    @property
    def domains(self) -> list[str]:
        return [f"D{i + 1}" for i in range(self.n_domains)]

    @property
    def cell_types(self) -> list[str]:
        return [f"type{i + 1}" for i in range(self.n_cell_types)]
