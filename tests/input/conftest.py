import pytest

import variode as vd
from variode._input.counts.expression import read_expression
from variode._parallel import Workers


@pytest.fixture
def adata():
    return vd.datasets.tissue(300, 60, n_domains=3)


@pytest.fixture
def read():
    """`read_expression` with every argument at the tools' default."""
    defaults = {"layer": None, "library_size": None, "mask_obs": None, "mask_var": None, "need_counts": True}
    return lambda adata, **options: read_expression(adata, workers=Workers(), **defaults | options)
