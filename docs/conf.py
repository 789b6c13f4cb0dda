"""Sphinx settings. The build runs the gallery. With VARIODE_DOCS_OFFLINE=1 it needs no network."""

import os
import shutil
from importlib.metadata import metadata
from pathlib import Path

project, author = "variode", "The variode developers"
release = metadata(project)["Version"]

# Sphinx reads only below docs/. A symbolic link would fail on Windows, and would move the tutorials in the sdist.
DOCS = Path(__file__).parent
shutil.rmtree(DOCS / "tutorials", ignore_errors=True)
shutil.copytree(DOCS.parent / "tutorials", DOCS / "tutorials")

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.intersphinx",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
]
exclude_patterns = ["_build", "**.ipynb_checkpoints"]

MANUALS = {
    "anndata": "https://anndata.readthedocs.io/en/stable/",
    "matplotlib": "https://matplotlib.org/stable/",
    "numpy": "https://numpy.org/doc/stable/",
    "pandas": "https://pandas.pydata.org/docs/",
    "python": "https://docs.python.org/3/",
    "scanpy": "https://scanpy.readthedocs.io/en/stable/",
}
intersphinx_mapping = (
    {} if os.environ.get("VARIODE_DOCS_OFFLINE") else {name: (url, None) for name, url in MANUALS.items()}
)

default_role = "literal"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_google_docstring = False
# Returns sections are prose with lists of keys, which napoleon would otherwise read as types.
napoleon_custom_sections = [("Returns", "notes_style")]

myst_enable_extensions = ["colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "cache"
nb_execution_excludepatterns = ["*.ipynb"]  # the tutorials need downloads, and store their outputs
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "remove"  # progress bars

html_theme = "sphinx_book_theme"
html_title = project
