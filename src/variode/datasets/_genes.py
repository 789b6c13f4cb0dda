"""The true parameters of each simulated gene."""

import numpy as np
import pandas as pd

from variode.datasets._settings import TissueSettings

_RATE_SD = 0.9  # standard deviation of log expression between genes
_N_RANGES = 8  # number of distinct ranges; the spectrum of each is computed once


def draw_genes(settings: TissueSettings, rng: np.random.Generator, **more_roles: int) -> pd.DataFrame:
    """Return `var`. Each gene has one role; the roles take consecutive genes, and the remainder are null."""
    n = settings.n_genes
    sizes = {
        "marker": n // 8 if settings.n_markers is None else settings.n_markers,
        "trend": settings.n_trend_genes,
        "dropout": settings.n_dropout_genes,
        "cell_type": max(n // 4, settings.n_cell_types) if settings.n_cell_types else 0,
        "niche": settings.n_niche_genes,
        **more_roles,
    }
    if sum(sizes.values()) > n:
        raise ValueError(f"These genes do not fit in n_genes={n}: {sizes}. Raise n_genes or ask for fewer.")
    sizes["none"] = n - sum(sizes.values())
    role = np.repeat(list(sizes), list(sizes.values()))

    def assign_in_turn(name: str, labels: list[str]) -> "pd.Categorical[str]":
        rank = np.cumsum(role == name) - 1
        return pd.Categorical.from_codes(np.where(role == name, rank % len(labels), -1), pd.Index(labels))

    expression = rng.lognormal(0, _RATE_SD, n)
    shortest, longest = np.broadcast_to(settings.field_range, 2)
    var = pd.DataFrame(
        {
            "role": pd.Categorical(role),
            "rate": expression / expression.mean() * settings.mean_count / settings.mean_depth,
            "overdispersion": float(settings.overdispersion),
            "field_strength": float(settings.field_strength),
            "field_range": rng.choice(np.geomspace(shortest, longest, _N_RANGES), n) * settings.width,
            "marker_of": assign_in_turn("marker", settings.domains),
            "log2fc": np.where(role == "marker", settings.log2fc, 0.0),
            "trend_log2fc": np.where(role == "trend", -2 * settings.log2fc, 0.0),
            "dropout": np.where(role == "dropout", settings.dropout, 0.0),
        },
        index=[f"gene{i + 1:0{len(str(n))}}" for i in range(n)],
    )
    if settings.n_cell_types:
        var["cell_type_marker_of"] = assign_in_turn("cell_type", settings.cell_types)
        var["niche_log2fc"] = np.where(role == "niche", settings.log2fc, 0.0)
    return var
