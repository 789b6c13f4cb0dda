"""Run the tutorials and store their outputs. Needs the `doc` extra, and the network unless the data is in the cache.

Usage: python tutorials/run.py --folder FOLDER_WITH_THE_HALLMARKS [NOTEBOOK ...]
"""

import argparse
import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

# A palette keeps a plot's flat colours, at a fraction of the size.
COLOURS = 256


def compressed(picture):
    image, file = Image.open(io.BytesIO(base64.b64decode(picture))), io.BytesIO()
    image.convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=100).save(file, "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def run(path, folder):
    notebook = nbformat.read(path, as_version=4)
    kept = dict(notebook.metadata)
    NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": folder}}).execute()
    notebook.metadata = kept  # the kernel adds this machine's versions
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr":  # progress bars, and warnings that name this machine's folders
                sys.stderr.writelines(line for line in output.text.splitlines(keepends=True) if "%|" not in line)
                cell.outputs.remove(output)
            elif output.get("text", "").startswith("variode is compiling"):  # only a machine's first run says so
                output.text = output.text.partition("\n")[2]
                if not output.text:
                    cell.outputs.remove(output)
            elif "image/png" in output.get("data", {}):
                output.data["image/png"] = compressed(output.data["image/png"])
    nbformat.write(notebook, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
    parser.add_argument("--folder", default=".", help="where to run them; the first reads its gene sets from there")
    arguments = parser.parse_args()
    os.environ.pop("MPLBACKEND", None)  # any backend but the kernel's default would store no figures
    for path in arguments.notebooks:
        print(path.name, flush=True)
        run(path, arguments.folder)


if __name__ == "__main__":
    main()
