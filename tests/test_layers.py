"""Data flows one way, and the imports show it."""

import ast
from pathlib import Path

import pytest

import variode

PACKAGE = Path(variode.__file__).parent
HELPERS = {path.stem for path in PACKAGE.glob("_*.py")}


def imports(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield node.module
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def layers_used(folder):
    return {name.split(".")[1] for name in imports(folder) if name.startswith("variode.")} - {folder}


NUMERICS = {"_spatial", "_counts", "_enrichment", "_clusters", "_diagnostics"}
#: The folders that each may import, besides the top-level helpers.
ALLOWED = {
    "_spatial": set(),
    "_counts": set(),
    "_enrichment": set(),
    "_clusters": set(),
    "_diagnostics": {"_spatial"},
    "_matrix": set(),
    "_input": {"_matrix"},
    "_design": {"_input", "_spatial"},
    "_results": {"_input"},
    "_report": {"_input", "_results"},
    "_analysis": {"_input", "_matrix", "_design", "_results", "_report", *NUMERICS},
    "pp": {"_input", "_results"},
    "tl": {"_input", "_design", "_analysis", "_results", "_report"},
    "get": {"_input", "_results", "_report", "_analysis"},
    "pl": {"_input", "_results", "_report", "_diagnostics", "_counts"},
    "datasets": {"_input"},
}


def test_every_folder_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ALLOWED)


@pytest.mark.parametrize("folder", ALLOWED)
def test_imports_run_one_way(folder):
    assert layers_used(folder) - HELPERS <= ALLOWED[folder]


@pytest.mark.parametrize("folder", sorted(NUMERICS))
def test_numerics_know_only_arrays(folder):
    tables = {"anndata", "scanpy"} | ({"pandas"} if folder != "_enrichment" else set())  # gseapy takes a Series
    assert not {name.split(".")[0] for name in imports(folder)} & tables


@pytest.mark.parametrize("folder", ["tl", "get", "_results"])
def test_tools_getters_and_the_store_hold_no_statistics(folder):
    statistics = ("scipy.stats", "scipy.special", "scipy.linalg", "sklearn", "statsmodels", "numba", "variode._jit")
    assert not [name for name in imports(folder) if name.startswith(statistics)]


@pytest.mark.parametrize("folder", ["tl", "pl", "get"])
def test_the_matrix_is_read_through_the_one_reader(folder):
    assert not [path.name for path in (PACKAGE / folder).glob("*.py") if "read_expression" in path.read_text("utf-8")]
