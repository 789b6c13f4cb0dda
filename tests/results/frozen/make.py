"""Freeze every kind of result, and its tables. Run this once for each new format, never for an old one."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd

import variode as vd
from variode._results.store import FORMAT_VERSION

# These are derived from the tables, and their wording and rules may improve.
WORDS_AND_POWER = {"summary", "explain", "methods_text", "power_df"}

path = Path(__file__).with_name(f"format{FORMAT_VERSION}.h5ad")
if path.exists():
    raise SystemExit(f"{path.name} is frozen.")

adata = vd.datasets.study(60, 12, n_patients=2, n_domains=2, n_trend_genes=1)
adata.obs["domain"] = adata.obs["domain"].cat.rename_categories({"D2": "L2/3"})
adata.obsm["shares"] = pd.DataFrame(
    np.random.default_rng(0).dirichlet([1, 1], adata.n_obs), adata.obs_names, ["a", "T cell"]
)
sections = {"library_key": "sample"}
vd.tl.spatial_de(adata, "domain", **sections)
vd.tl.spatial_de(adata, "condition", within="domain", method="lmm", key_added="conditions", **sections)
for key, options in {
    "joint": {"joint": True},
    "values": {"values": "shares"},
    "types": {"proportions": "shares"},
}.items():
    vd.tl.spatial_de(adata, "domain", key_added=key, **options, **sections)
vd.tl.spatial_trend(adata, "distance", shape="smooth", **sections)
vd.tl.spatial_trend(adata, "distance", key_added="slope", **sections)
vd.tl.spatially_variable_genes(adata, **sections)
vd.tl.zero_inflation_test(adata, "domain", **sections)
vd.tl.gsea(adata, {"first": adata.var_names[:4], "last": adata.var_names[-4:]}, min_size=3)
vd.tl.null_check(adata, n_draws=1, **sections)
vd.tl.variogram(adata, "gene01", n_bins=4, **sections)
vd.tl.split_counts(adata)
adata.write_h5ad(path)

# What each getter gave on the day, so that later releases can be held to all of it.
calls = [(getter, {}) for getter in vd.get.__all__ if getter not in WORDS_AND_POWER]
calls += [
    ("spatial_de_df", {"key": key}) for key in ("conditions", "joint", "values", "types", "spatial_trend", "slope")
]
calls += [("section_effects_df", {"key": key}) for key in ("conditions", "values")]
tables = [
    (getter, arguments, getattr(vd.get, getter)(adata, **arguments).to_csv(index=False)) for getter, arguments in calls
]
path.with_suffix(".json.gz").write_bytes(gzip.compress(json.dumps(tables).encode(), mtime=0))
