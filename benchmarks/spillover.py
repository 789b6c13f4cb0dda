"""The leading genes of immune cells near a tumour, with and without the screen for neighbours' transcripts.

Usage: python benchmarks/spillover.py FILE.h5ad TUMOUR_TYPE IMMUNE_TYPE [IMMUNE_TYPE ...]

The file has segmented cells with `obs["cell_type"]` and coordinates in µm.
"""

import sys

import numpy as np
from scipy.spatial import KDTree

import variode as vd
from _common import load, print_table

NEAR = 15


def leading_genes(adata, immune, cell_type_key):
    options = {"mask_obs": adata.obs["cell_type"].isin(immune), "cell_type_key": cell_type_key, "copy": True}
    table = vd.tl.spatial_de(adata, "niche", groups=["near"], **options)
    raised = table[table["log2fc"] > 0]
    return {
        "`cell_type_key`": f"`{cell_type_key!r}`",
        "Raised at 5% FDR": ", ".join(raised.loc[raised["pval_adj"] < 0.05, "gene"]),
        "Raised, but explained by neighbours": (raised["status"] == "explained by neighbours").sum(),
    }


if __name__ == "__main__":
    path, tumour, *immune = sys.argv[1:]
    adata = load(path)
    xy = adata.obsm["spatial"]
    adata.obs["niche"] = np.where(KDTree(xy[adata.obs["cell_type"] == tumour]).query(xy)[0] < NEAR, "near", "far")
    print_table(
        f"Within {NEAR} µm of a tumour cell", (leading_genes(adata, immune, key) for key in (False, "cell_type"))
    )
