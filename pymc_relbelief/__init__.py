"""Relative belief ratios and Bayes factors for PyMC, each with its Monte Carlo error."""

from importlib.metadata import version

from pymc_relbelief.api.concentration import concentration
from pymc_relbelief.api.relative_belief import relative_belief
from pymc_relbelief.api.summary import summary
from pymc_relbelief.plots.rb import plot_rb
from pymc_relbelief.plots.rb_forest import plot_rb_forest

__version__ = version("pymc-relbelief")
__all__ = ["concentration", "plot_rb", "plot_rb_forest", "relative_belief", "summary"]
