"""The README, in the repository and as the package's description."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")


@pytest.fixture(scope="module")
def hook():
    pytest.importorskip("hatchling")
    return runpy.run_path(str(ROOT / "hatch_build.py"))


def test_the_description_has_no_relative_link(hook):
    text = "![A map](a.png) [Guide](docs/b.md#c), [LICENSE](LICENSE), [web](https://example.org), [up](#up)"
    others, base = ", [web](https://example.org), [up](#up)", "https://example.org/r"
    assert hook["description"](text, None, "v1") == " Guide (`docs/b.md#c`), `LICENSE`" + others
    assert hook["description"](text, base, "v1") == (
        f"![A map]({base}/raw/v1/a.png) [Guide]({base}/blob/v1/docs/b.md#c), [LICENSE]({base}/blob/v1/LICENSE){others}"
    )


def test_the_readme_links_to_files_that_exist(hook):
    paths = [link["path"].partition("#")[0] for link in hook["RELATIVE_LINK"].finditer(README)]
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_ci_runs_the_readmes_commands():
    commands = [line for line in README.splitlines() if "uv run" in line and line.startswith("python3")]
    assert len(commands) == 2
    assert set(commands) <= set((ROOT / ".ci" / "run").read_text("utf-8").splitlines())
