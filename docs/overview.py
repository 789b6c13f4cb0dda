"""Draw the README's picture. Usage: python docs/overview.py."""

from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import variode as vd

PICTURE = Path(__file__).parent / "_static" / "overview.png"

adata = vd.datasets.tissue(3000, 300, mean_count=8, field_strength=0.35, log2fc=2)
vd.tl.spatial_de(adata, "domain")
vd.tl.null_check(adata)
tests = vd.get.spatial_de_df(adata, "D1").join(adata.var["role"], on="gene")
shown = {
    "A true marker": tests.iloc[0],
    "No marker, only patchy": tests.query("role == 'none'").nlargest(1, "z_nonspatial").iloc[0],
}

figure, axes = plt.subplots(1, 4, figsize=(13, 3.7), layout="constrained", width_ratios=[1, 1, 1, 0.9])
vd.pl.markers(adata, "D1", genes=[row["gene"] for row in shown.values()], ax=axes[:3], show=False)
vd.pl.null_check(adata, ax=axes[3], show=False)
axes[0].set_title("Simulated tissue")
axes[3].spines[["top", "right"]].set_visible(False)
for ax, (name, row) in zip(axes[1:], shown.items(), strict=False):
    ax.set_title(name)
    pvalues = f"non-spatial p = {row['pval_nonspatial']:.1g}\nspatial p = {row['pval']:.1g}".replace(
        "= 0\n", "< 1e-300\n"
    )
    ax.text(0.5, -0.03, pvalues, transform=ax.transAxes, ha="center", va="top")
figure.savefig(PICTURE, dpi=100)
Image.open(PICTURE).convert("RGB").quantize(128).save(PICTURE, optimize=True)
