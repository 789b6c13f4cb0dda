from ._gsea import gsea as gsea
from ._null_check import null_check as null_check
from ._spatial_de import spatial_de as spatial_de
from ._spatial_trend import spatial_trend as spatial_trend
from ._spatially_variable_genes import spatially_variable_genes as spatially_variable_genes
from ._split_counts import split_counts as split_counts
from ._variogram import variogram as variogram
from ._zero_inflation_test import zero_inflation_test as zero_inflation_test
