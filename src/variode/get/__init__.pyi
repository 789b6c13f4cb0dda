from ._diagnostics import null_check_df as null_check_df
from ._diagnostics import variogram_df as variogram_df
from ._gsea import gsea_df as gsea_df
from ._spatial_de import section_effects_df as section_effects_df
from ._spatial_de import spatial_de_df as spatial_de_df
from ._zero_inflation import zero_inflation_df as zero_inflation_df
from ._zero_inflation import zero_inflation_ratios as zero_inflation_ratios
from ._zero_inflation import zero_inflation_summary as zero_inflation_summary
