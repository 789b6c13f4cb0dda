"""Draw the README's picture, from one section of vd.datasets.her2(). Usage: python docs/overview.py."""

from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import variode as vd

PICTURE = Path(__file__).parent / "_static" / "overview.png"

adata = vd.datasets.her2()
adata = adata[adata.obs["sample"] == "H1"].copy()
vd.tl.spatial_de(adata, "pathology")
vd.tl.null_check(adata)

figure = plt.figure(figsize=(12, 6.6), layout="constrained")
above, below = figure.subfigures(2, height_ratios=[1, 1.1])
maps = above.subplots(1, 3)
vd.pl.markers(adata, "cancer in situ", genes=["CD24", "ERBB2"], ax=maps, show=False)
maps[0].set_title("A breast cancer, as\na pathologist labelled it", fontsize="medium")
markers, check = below.subplots(1, 2, width_ratios=[2.3, 1])
vd.pl.heatmap(adata, n_genes=4, ax=markers, show=False).set(ylabel="", title="Markers of each label")
vd.pl.null_check(adata, ax=check, show=False)
check.spines[["top", "right"]].set_visible(False)
figure.text(0.005, 0.01, "Data and labels: Andersson et al. 2021", color="grey", fontsize="small")
figure.savefig(PICTURE, dpi=100)
Image.open(PICTURE).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=100).save(PICTURE, optimize=True)
