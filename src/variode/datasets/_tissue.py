"""One simulated section."""

from typing import Literal

import numpy as np
from anndata import AnnData

from variode._arguments import from_arguments
from variode.datasets._genes import draw_genes
from variode.datasets._section import draw_section
from variode.datasets._settings import Seed, TissueSettings


def tissue(
    n_cells: int = 2000,
    n_genes: int = 200,
    *,
    layout: Literal["spots", "cells"] = "spots",
    n_domains: int = 5,
    domain_shape: Literal["patches", "layers"] = "patches",
    mean_count: float = 2.0,
    depth_sd: float = 0.4,
    overdispersion: float = 0.1,
    field_strength: float = 0.2,
    field_range: float | tuple[float, float] = (0.02, 0.1),
    n_markers: int | None = None,
    log2fc: float = 1.5,
    n_trend_genes: int = 0,
    n_dropout_genes: int = 0,
    dropout: float = 0.3,
    n_cell_types: int = 0,
    n_niche_genes: int = 0,
    leakage: float = 0.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate a section with domains, spatially correlated expression and known markers.

    A count is negative binomial, with mean depth × the gene's rate × its effects × a log-normal spatial field.
    The genes are a sample from a larger transcriptome, so `total_counts` exceeds the row sums, and one gene's effect
    never shifts another's counts per depth.

    Parameters
    ----------
    n_cells
        Number of spots or cells.
    n_genes
        Number of genes. Each has at most one of the roles below.
    layout
        `"spots"` on a hexagonal grid about 100 µm apart, or `"cells"` scattered about 12 µm apart.
    n_domains
        Number of contiguous domains of equal size, named `D1`, `D2` and so on.
    domain_shape
        Compact `"patches"` or wavy `"layers"`.
    mean_count
        Mean count per cell and gene, before any effect. Visium is near 0.3 and imaging panels near 0.1.
    depth_sd
        Standard deviation of log depth.
    overdispersion
        The variance is μ + `overdispersion` μ² given the field; 0 is Poisson.
    field_strength
        Standard deviation of each gene's field on the natural log scale; 0 is no spatial correlation.
    field_range
        Range of the fields' exponential covariance as a share of the section's width, or its lowest and highest value.
    n_markers
        Genes raised in one domain, assigned to the domains in turn. By default, an eighth of the genes.
    log2fc
        Log2 fold change of markers and niche genes. Trend genes fall by twice this from `distance` 0 to 1.
    n_trend_genes
        Genes that follow `obs["distance"]`.
    n_dropout_genes
        Genes with extra zeros.
    dropout
        Their share of extra zeros.
    n_cell_types
        Interleaved cell types, named `type1`, `type2` and so on; a quarter of the genes mark them. `type1` crowds
        `D1`, as tumour cells do a tumour.
    n_niche_genes
        Genes raised only in the `type2` cells of `D1`.
    leakage
        Share of each cell's transcripts that come from its six nearest neighbours.
    rng
        A seed or a generator.

    Returns
    -------
    Counts in `X` (float32 CSR) and coordinates in µm in `obsm["spatial"]`.

    `obs` has `domain`, `total_counts`, `distance` (to the nearest of a few vessels, scaled to at most 1) and, with
    cell types, `cell_type`.

    `var` has the truth: `role` (`marker`, `trend`, `dropout`, `cell_type`, `niche` or `none`), `rate` (counts per
    depth), `overdispersion`, `field_strength`, `field_range` (µm), `marker_of`, `log2fc` (that domain over the rest),
    `trend_log2fc` (per unit of `distance`), `dropout` and, with cell types, `cell_type_marker_of` and `niche_log2fc`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(500, 40)
    >>> adata.var_names[adata.var["marker_of"] == "D1"].tolist()
    ['gene01']
    """
    settings = from_arguments(TissueSettings, locals())
    generator = np.random.default_rng(rng)
    return draw_section(settings, draw_genes(settings, generator), generator)
