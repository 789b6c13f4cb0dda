"""Runs the Python blocks of the README and the docs, and compares what they show with what they give.

CONTRIBUTING.md describes the convention. The gallery's `{code-cell}` blocks are run by the build of the site.
"""

import ast
import io
import re
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from decimal import Decimal
from pathlib import Path, PurePosixPath

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from PIL import Image

import variode as vd
from variode import _jit, _parallel
from variode.datasets import _download, _real

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```\n"
    r"(?:\n*(?P=indent)```text\n(?P<output>.*?)^(?P=indent)```\n)?"
    r"(?:\n*(?P=indent)!\[[^\]]*\]\((?P<picture>[^)\s]*_static/output/[^)\s]+\.png)\))?",
    re.MULTILINE | re.DOTALL,
)
NUMBER = re.compile(r"(?<![\w.])(-?\d+\.\d+(?:e[-+]\d+)?|-?\d+e[-+]\d+)")
VERSION = re.compile(r"\d+\.\d+\.\d+\w*")
DISPLAY = ("display.width", 120, "display.max_columns", 20)


def page_name(path):
    return path.relative_to(ROOT).as_posix()


def run_block(code, namespace, filename, first_line):
    """Run code as a notebook does, which prints the value of a last expression."""
    statements = ast.increment_lineno(ast.parse(code), first_line - 1).body
    last = statements.pop().value if isinstance(statements[-1], ast.Expr) else None
    exec(compile(ast.Module(statements, []), filename, "exec"), namespace)
    if last is not None and (value := eval(compile(ast.Expression(last), filename, "eval"), namespace)) is not None:
        print(repr(value))


def same_output(shown, real):
    """Compare texts but for spacing and versions. Decimals may differ by 0.1% or in their last digit."""
    shown, real = (NUMBER.split(VERSION.sub("version", text)) for text in (shown, real))
    if [part.split() for part in shown[::2]] != [part.split() for part in real[::2]]:
        return False
    pairs = zip(map(Decimal, shown[1::2]), map(Decimal, real[1::2]), strict=True)
    return all(abs(a - b) <= max(abs(b) / 1000, Decimal(10) ** b.as_tuple().exponent) for a, b in pairs)


def save_picture(figure, path):
    """Save with a palette, which keeps a plot's flat colours at a fraction of the size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110, bbox_inches="tight")
    with Image.open(path) as image:
        reduced = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=100)
    reduced.save(path, optimize=True)


def run_page(path, outputs):
    """Run a page's blocks in order. `outputs` says whether to "check", "ignore" or "refresh" what the page shows."""
    text, namespace, real_outputs = path.read_text("utf-8"), {"__name__": "__main__"}, []
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start("code")) + 1
        advice = f"{path.name}, line {line}: run `pytest tests/test_docs.py --outputs=refresh`, and read the page again"
        plt.close("all")
        with redirect_stdout(io.StringIO()) as screen, redirect_stderr(screen):
            run_block(textwrap.dedent(block["code"]), namespace, str(path), line)
        printed = "".join(f"{row.rstrip()}\n" for row in screen.getvalue().strip("\n").splitlines())
        if block["output"] is not None:
            assert printed, f"{path.name}, line {line}: the block shows an output but prints nothing"
            real_outputs.append((block.span("output"), textwrap.indent(printed, block["indent"])))
            if outputs == "check" and not same_output(block["output"], printed):
                pytest.fail(f"{advice}.\nShown:\n{block['output']}\nReal:\n{printed}", pytrace=False)
        if block["picture"]:
            assert plt.get_fignums(), f"{path.name}, line {line}: the block shows a picture but draws none"
            if outputs == "refresh":
                save_picture(plt.gcf(), path.parent / block["picture"])
            assert (path.parent / block["picture"]).exists(), advice
    if outputs == "refresh":
        for (start, stop), printed in reversed(real_outputs):
            text = text[:start] + printed + text[stop:]
        path.write_text(text, "utf-8", newline="\n")


@pytest.fixture(autouse=True)
def reader(tmp_path, monkeypatch, public_data):
    """A reader's session: an empty working folder, default settings, and only the data that is already downloaded."""

    def fetch(address):
        if not (public_data / PurePosixPath(address).name).exists():
            pytest.skip(
                f"the rest of the page needs {address}; call its loader in vd.datasets once, or set VARIODE_DATA"
            )
        return _download.fetch(address)

    monkeypatch.setenv("VARIODE_DATA", str(public_data))
    monkeypatch.setattr(_real, "fetch", fetch)
    monkeypatch.setattr(vd.settings, "verbose", True)
    # These two messages depend on the machine.
    monkeypatch.setattr(_jit._CompilingNotice, "is_given", True)
    monkeypatch.setattr(_parallel, "_SECONDS_BEFORE_PROGRESS", float("inf"))
    monkeypatch.chdir(tmp_path)
    with pd.option_context(*DISPLAY), plt.rc_context():
        yield
    plt.close("all")


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("path", [path for path in PAGES if BLOCK.search(path.read_text("utf-8"))], ids=page_name)
def test_the_page_runs_and_shows_real_output(path, request):
    run_page(path, request.config.getoption("outputs"))


def test_no_python_block_is_missed():
    for path in PAGES:
        text = path.read_text("utf-8")
        fences = re.findall(r"(?:```|~~~|:::) *(?:\{code(?:-block)?\} *)?i?py", text)
        assert len(fences) == len(BLOCK.findall(text)), f"{path.name}: open each Python block with ```python"


def test_commands_name_scripts_that_exist():
    for path in PAGES:
        scripts = re.findall(r"\b(?:benchmarks|docs|examples|tests|tutorials)/[\w/]+\.py\b", path.read_text("utf-8"))
        assert [script for script in scripts if not (ROOT / script).exists()] == [], path.name


def test_a_false_output_fails_until_it_is_refreshed(tmp_path):
    page = tmp_path / "page.md"
    first = "```python\nimport matplotlib.pyplot as plt\nn = 2\n```\n\nText.\n\n```text\nno output\n```\n\n"
    second = '```python\nplt.plot([n])\nprint("n:")\nn + 1\n```\n\n```text\n{}```\n\n![A dot](_static/output/dot.png)\n'
    page.write_text(first + second.format("n:\n4\n"))
    with pytest.raises(pytest.fail.Exception, match="line 13"):
        run_page(page, "check")
    run_page(page, "refresh")
    assert page.read_text() == first + second.format("n:\n3\n")
    assert (tmp_path / "_static" / "output" / "dot.png").exists()
    run_page(page, "check")


def test_a_calls_summary_is_part_of_the_output(tmp_path):
    page = tmp_path / "page.md"
    code = 'import variode as vd\nadata = vd.datasets.tissue(300, 20)\nvd.tl.spatial_de(adata, "domain")\n'
    page.write_text(f"```python\n{code}```\n\n```text\n```\n")
    run_page(page, "refresh")
    assert "D1" in page.read_text("utf-8")


def test_versions_may_differ():
    assert same_output("with NumPy 2.1.0, 1.5", "with NumPy 2.10.3, 1.5")


@pytest.mark.parametrize(
    ("real", "same"),
    [
        ("g1   1.51 2.1e-08 12", True),
        ("g1 1.52 2.0e-08 12", False),
        ("g1 1.50 2.0e-07 12", False),
        ("g1 -1.50 2.0e-08 12", False),
        ("g1 1.50 2.0e-08 13", False),
        ("g2 1.50 2.0e-08 12", False),
        ("g1 1.50 12", False),
    ],
)
def test_outputs_may_differ_only_by_rounding(real, same):
    assert same_output("g1 1.50 2.0e-08 12", real) == same
