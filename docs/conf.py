"""Sphinx settings. The build needs no network, and runs the tutorials and the gallery."""

from importlib.metadata import metadata

project, author = "variode", "The variode developers"
release = metadata(project)["Version"]

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
exclude_patterns = ["_build", "**.ipynb_checkpoints"]

default_role = "literal"
autodoc_typehints = "none"
napoleon_google_docstring = False
# Returns sections are prose with lists of keys, which napoleon would otherwise read as types.
napoleon_custom_sections = [("Returns", "notes_style")]

myst_enable_extensions = ["colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "cache"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "remove"  # progress bars

html_theme = "sphinx_book_theme"
html_title = project
