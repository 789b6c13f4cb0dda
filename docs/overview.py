"""Draw the README's picture, from vd.datasets.osmfish(). Usage: python docs/overview.py."""

from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import variode as vd

PICTURE = Path(__file__).parent / "_static" / "overview.png"
REGIONS = ["Layer 2-3 medial", "Layer 4", "Layer 6", "White matter"]

adata = vd.datasets.osmfish()
vd.tl.spatial_de(adata, "region")

figure, (labels, *maps) = plt.subplots(1, 1 + len(REGIONS), figsize=(12, 3.5), layout="constrained")
for region, ax in zip(REGIONS, maps, strict=True):
    labels.clear()
    vd.pl.markers(adata, region, n_genes=1, ax=[labels, ax], spot_size=1.3, show=False)
    ax.set_title(f"{region}: {ax.get_title()}", fontsize="medium")
labels.set_title("Mouse cortex,\nby region", fontsize="medium")
figure.supxlabel(
    "The first marker that variode lists for each outlined region. Data and regions: Codeluppi et al. 2018",
    color="dimgrey",
    fontsize="medium",
)
figure.savefig(PICTURE, dpi=110)
Image.open(PICTURE).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=100).save(PICTURE, optimize=True)
