import os
from pathlib import Path

import anndata as ad
import pytest

os.environ["MPLBACKEND"] = "agg"

REAL_DATA = Path(os.environ.get("VARIODE_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def shared_data():
    """Load a real section by name, or give the path of a file named with its suffix; skip where it is absent."""

    def load(name):
        path = REAL_DATA / (name if Path(name).suffix else f"{name}.h5ad")
        if not path.exists():
            pytest.skip(f"{path.name} is not in the folder of real data (set VARIODE_TEST_DATA)")
        return ad.read_h5ad(path) if path.suffix == ".h5ad" else path

    return load


@pytest.fixture(scope="session")
def stored():
    """Give the stored column `name` of a spatial test, genes by runs, as a view that a test can edit."""

    def column(adata, name, key="spatial_de"):
        n_runs, position = len(adata.uns[key]["runs"]), list(adata.uns[key]["columns"]).index(name)
        return adata.varm[key][:, 1 + position * n_runs :][:, :n_runs]

    return column
