import ast
import inspect
import json
import re
from operator import attrgetter
from pathlib import Path

import pytest

import variode as vd

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("namespace", ["pp", "tl", "get", "pl", "datasets"])
def test_the_api_page_lists_every_public_function(namespace):
    listed = {
        word for word in (ROOT / "docs" / "api.md").read_text("utf-8").split() if word.startswith(f"{namespace}.")
    }
    assert listed == {f"{namespace}.{name}" for name in getattr(vd, namespace).__all__}


def test_the_gallery_shows_every_plot():
    gallery = (ROOT / "docs" / "plots.md").read_text("utf-8")
    assert [name for name in vd.pl.__all__ if f"\nvd.pl.{name}(" not in gallery] == []


@pytest.mark.parametrize("path", sorted((ROOT / "tutorials").glob("*.ipynb")), ids=lambda path: path.stem)
def test_tutorials_store_a_clean_run(path):
    cells = [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert {output.get("name", output["output_type"]) for output in outputs} == {
        "display_data",
        "execute_result",
        "stdout",
    }
    printed = "".join("".join(output.get("text", "")) for output in outputs)
    assert not re.search(r"(^|\s)/\w+/|variode is compiling", printed), "the output depends on the machine"
    assert path.stat().st_size < 400_000
    assert f"tutorials/{path.stem}" in (ROOT / "docs" / "index.md").read_text("utf-8")


@pytest.mark.parametrize("path", sorted((ROOT / "tutorials").glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_tutorials_calls_fit_todays_signatures(path):
    """Running them takes minutes, and needs downloads."""
    cells = json.loads(path.read_text("utf-8"))["cells"]
    code = ast.parse("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
    calls = [node for node in ast.walk(code) if isinstance(node, ast.Call)]
    ours = [(name, call) for call in calls if re.fullmatch(r"vd\.\w+\.\w+", name := ast.unparse(call.func))]
    assert ours
    for name, call in ours:
        keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
        inspect.signature(attrgetter(name.removeprefix("vd."))(vd)).bind(*call.args, **keywords)
