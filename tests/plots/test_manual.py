import json
from pathlib import Path

import pytest

import variode as vd

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("namespace", ["tl", "get", "pl", "datasets"])
def test_the_api_page_lists_every_public_function(namespace):
    listed = {
        word for word in (ROOT / "docs" / "api.md").read_text("utf-8").split() if word.startswith(f"{namespace}.")
    }
    assert listed == {f"{namespace}.{name}" for name in getattr(vd, namespace).__all__}


def test_the_gallery_shows_every_plot():
    gallery = (ROOT / "docs" / "plots.md").read_text("utf-8")
    assert [name for name in vd.pl.__all__ if f"\nvd.pl.{name}(" not in gallery] == []


def test_tutorials_store_no_outputs():
    notebooks = [json.loads(path.read_text("utf-8")) for path in (ROOT / "tutorials").glob("*.ipynb")]
    assert notebooks
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook["cells"])
