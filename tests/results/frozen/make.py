"""Write `format<version>.h5ad`, with every kind of result. Run it once for each new format, never for an old one."""

from pathlib import Path

import variode as vd
from variode._results.store import FORMAT_VERSION

adata = vd.datasets.study(40, 12, n_patients=2, n_domains=2, n_trend_genes=1)
adata.obs["domain"] = adata.obs["domain"].cat.rename_categories({"D2": "L2/3"})
sections = {"library_key": "sample"}
vd.tl.spatial_de(adata, "domain", **sections)
vd.tl.spatial_de(adata, "condition", within="domain", method="lmm", key_added="conditions", **sections)
vd.tl.spatial_trend(adata, "distance", condition_key="condition", **sections)
vd.tl.zero_inflation_test(adata, "domain", **sections)
vd.tl.gsea(adata, {"first": adata.var_names[:4], "last": adata.var_names[-4:]}, min_size=3)
vd.tl.null_check(adata, n_draws=1, **sections)
vd.tl.variogram(adata, "gene01", n_bins=4, **sections)
vd.tl.split_counts(adata)

path = Path(__file__).with_name(f"format{FORMAT_VERSION}.h5ad")
if path.exists():
    raise SystemExit(f"{path.name} is frozen.")
adata.write_h5ad(path)
