"""Draw the two diagrams of idea.md. Usage: python docs/idea.py."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

import variode as vd

STATIC = Path(__file__).parent / "_static"
GENE, N_DOMAINS, BLUE, GREY = "COL1A1", 2000, "#0072b2", "#999999"
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": "medium"})


def draw_chance(rng):
    """Show how much one real gene differs in scattered spots, and in compact domains of the same size."""
    adata = vd.datasets.tnbc()
    positions = adata.obsm["spatial"]
    counts, depth = adata[:, GENE].X.toarray().ravel(), np.ravel(adata.X.sum(axis=1))
    size = adata.n_obs // 6
    centres = positions[rng.integers(adata.n_obs, size=N_DOMAINS)]
    compact = KDTree(positions).query(centres, k=size)[1]
    scattered = np.array([rng.choice(adata.n_obs, size, replace=False) for _ in range(N_DOMAINS)])

    figure, (*maps, spread) = plt.subplots(1, 3, figsize=(11, 3.5), width_ratios=[1, 1, 1.4], layout="constrained")
    level = np.log1p(1e4 * counts / depth)
    kinds = {"Scattered spots": (scattered, GREY), "A compact domain": (compact, BLUE)}
    for ax, (name, (spots, colour)) in zip(maps, kinds.items(), strict=True):
        ax.scatter(*positions.T, c=level, s=36, cmap="YlOrRd", linewidths=0)
        ax.scatter(*positions[spots[0]].T, s=36, facecolors="none", edgecolors="black", linewidths=1.1)
        ax.set(title=f"{name}, chosen at random", aspect="equal")
        ax.axis("off")
        inside = level[spots].sum(axis=1)
        difference = inside / size - (level.sum() - inside) / (adata.n_obs - size)
        spread.hist(difference, np.linspace(-2, 2, 41), color=colour, alpha=0.7, label=name)
    figure.colorbar(maps[0].collections[0], ax=maps, label=f"{GENE}, log-normalised", shrink=0.7)
    spread.set(title=f"{N_DOMAINS:,} random choices of each kind", yticks=[])
    spread.set_xlabel(f"Mean {GENE} in the chosen spots, less that in the rest")
    spread.spines["left"].set_visible(False)
    spread.legend(frameon=False, loc="upper left", fontsize="small")
    figure.savefig(STATIC / "chance.png", dpi=100)


def draw_step_and_drift(rng):
    """Show two invented genes along a line through a domain. Both are equally much higher inside it."""
    position = np.arange(300)
    inside = (position >= 110) & (position < 190)
    wave = np.cos((position - 145) / 42) + gaussian_filter1d(rng.normal(size=300), 9)
    step = inside + 0.7 * gaussian_filter1d(rng.normal(size=300), 9)
    genes = {"Drift: higher inside, but it ignores the border": wave, "A marker: it steps up at the border": step}

    figure, axes = plt.subplots(1, 2, figsize=(11, 3), sharey=True, layout="constrained")
    for ax, (title, curve) in zip(axes, genes.items(), strict=True):
        values = curve / (curve[inside].mean() - curve[~inside].mean()) + rng.normal(scale=0.15, size=300)
        values -= values[~inside].mean()
        ax.axvspan(109.5, 189.5, color=BLUE, alpha=0.12, linewidth=0)
        ax.scatter(position, values, s=8, color=GREY)
        ax.hlines([0, values[inside].mean(), 0], [0, 110, 190], [109, 189, 299], color=BLUE, label="Mean of each side")
        ax.text(150, -0.9, "the domain", color=BLUE, ha="center")
        ax.set(title=title, xlabel="Position along a line through the tissue", xticks=[], yticks=[], ylim=(-1.1, 1.7))
    axes[0].set_ylabel("Expression")
    axes[1].legend(frameon=False, loc="upper right")
    figure.savefig(STATIC / "drift.png", dpi=100)


draw_chance(np.random.default_rng(0))
draw_step_and_drift(np.random.default_rng(0))
