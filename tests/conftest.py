import os
from pathlib import Path

import anndata as ad
import pooch
import pytest

os.environ["MPLBACKEND"] = "agg"

ROOT = Path(__file__).resolve().parents[1]
REAL_DATA = Path(os.environ.get("VARIODE_TEST_DATA", ROOT.parent / "shared" / "data"))

# numba does not lock its cache, so two processes that compile one kernel at once can mix up its entries.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".numba_cache" / worker)


def pytest_addoption(parser):
    choices = ("check", "ignore", "refresh")
    parser.addoption("--outputs", choices=choices, default="check", help="what to do with the outputs in the docs")


@pytest.fixture(scope="session")
def public_data():
    """The folder with those files of `vd.datasets` that are already downloaded."""
    sources = REAL_DATA.parent / "sources"
    return Path(
        os.environ.get("VARIODE_DATA") or (sources if sources.is_dir() else pooch.os_cache("variode"))
    ).resolve()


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
