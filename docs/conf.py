"""Sphinx configuration. Build with ``sphinx-build -W docs docs/_build``."""

from importlib.metadata import version as installed_version

project = "pymc_relbelief"
author = "pymc_relbelief developers"
copyright = author
release = installed_version("pymc-relbelief")

extensions = ["myst_nb", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "_templates", "jupyter_execute", "**/.ipynb_checkpoints"]
default_role = "code"

myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 3
# The site shows the notebooks' stored outputs; check.py executes them.
nb_execution_mode = "off"

autodoc_typehints = "none"
napoleon_use_rtype = False

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = {"navbar_center": [], "show_prev_next": False}
html_sidebars = {"**": ["all-pages"]}
templates_path = ["_templates"]
html_static_path = ["_static"]
html_css_files = ["manual.css"]
