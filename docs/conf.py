"""Sphinx configuration. Build the site with ``sphinx-build -W docs build/html``."""

import importlib
import importlib.metadata

import numpy as np
from sphinx.util import logging

PUBLIC_MODULES = ("fastmc", "fastmc.random", "fastmc.dask")
NUMPY_REFERENCE_URL = "https://numpy.org/doc/stable/reference/random/"

project = "fastmc"
release = importlib.metadata.version("fastmc")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
default_role = "py:obj"
toc_object_entries_show_parents = "hide"

myst_heading_anchors = 3  # enables links such as methods.md#resampling

autodoc_default_options = {"members": True, "undoc-members": True, "inherited-members": True}
autodoc_typehints = "none"  # the Parameters sections give the types
numpydoc_show_class_members = False  # autodoc lists them

html_theme = "furo"
html_show_copyright = False


def link_numpy_docstring(app, object_type, name, member, options, lines):
    """Replace a docstring that is inherited from NumPy with its summary and a link to NumPy.

    The full text describes NumPy's implementation, and refers to labels in NumPy's manual.
    """
    if not name.startswith("fastmc.random."):
        return
    path = name.removeprefix("fastmc.random.")
    class_name, _, attribute_name = path.rpartition(".")
    numpy_owner = getattr(np.random, class_name.replace("PhiloxXoshiro", "BitGenerator"), np.random)
    numpy_docstring = getattr(numpy_owner, attribute_name, None).__doc__
    if member.__doc__ not in (None, numpy_docstring):
        return
    summary = lines[: lines.index("")] if "" in lines else lines[:]
    lines[:] = [*summary, "", f"See `NumPy's reference <{NUMPY_REFERENCE_URL}>`__.", ""]


def escape_starred_shapes(app, object_type, name, member, options, lines):
    """Escape the star in a type such as ``shape (*size, k)``, which would start emphasis."""
    lines[:] = [line.replace("shape (*", r"shape (\*") for line in lines]


def check_public_names(app, environment):
    """Warn about each name in a public module's ``__all__`` that the reference omits."""
    documented_names = environment.domains["py"].objects
    for module_name in PUBLIC_MODULES:
        for name in importlib.import_module(module_name).__all__:
            if f"{module_name}.{name}" not in documented_names:
                logging.getLogger(__name__).warning(f"{module_name}.{name} is not documented")


def setup(app):
    app.connect("autodoc-process-docstring", link_numpy_docstring, priority=0)  # before numpydoc
    app.connect("autodoc-process-docstring", escape_starred_shapes)
    app.connect("env-check-consistency", check_public_names)
