"""Find the markers of a simulated section's domains, and see why a spatial test is needed."""

import variode as vd

adata = vd.datasets.tissue(n_cells=2000, n_genes=200, field_strength=0.3)
vd.tl.spatial_de(adata, "domain")

table = vd.get.spatial_de_df(adata).join(adata.var["marker_of"].rename("truly_marks"), on="gene")
columns = ["group", "gene", "log2fc", "log2fc_se", "pval_adj", "truly_marks"]
print(table.groupby("group").head(3)[columns].to_string(index=False, float_format="{:.2g}".format))

unmarked = table[table["truly_marks"].isna()]
spatial, nonspatial = (unmarked[["pval", "pval_nonspatial"]] < 0.05).mean()
print(f"\nOf the genes that mark nothing, {spatial:.0%} have p < 0.05; without the spatial model, {nonspatial:.0%}.")
