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


@pytest.mark.parametrize("engine", ["_spatial", "_counts"])
def test_engines_know_only_arrays_and_the_top_level_helpers(engine):
    assert layers_used(engine) <= HELPERS
    assert not {name.split(".")[0] for name in imports(engine)} & {"anndata", "pandas"}


@pytest.mark.parametrize("layer", ["_input", "_matrix", "_enrichment", "_results"])
def test_no_private_layer_imports_a_public_one(layer):
    assert not layers_used(layer) & {"tl", "get", "pl", "datasets"}
