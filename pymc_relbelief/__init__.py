"""Relative belief ratios and Bayes factors for PyMC, each with its Monte Carlo error."""

from importlib.metadata import version

from pymc_relbelief.api.average import average
from pymc_relbelief.api.bias import bias
from pymc_relbelief.api.compare import compare
from pymc_relbelief.api.concentration import concentration
from pymc_relbelief.api.inclusion import inclusion
from pymc_relbelief.api.marginal_likelihood import marginal_likelihood
from pymc_relbelief.api.nested_null import nested_null
from pymc_relbelief.api.prior_conflict import prior_conflict
from pymc_relbelief.api.prior_sensitivity import prior_sensitivity
from pymc_relbelief.api.relative_belief import relative_belief
from pymc_relbelief.api.sample_size import sample_size
from pymc_relbelief.api.summary import summary
from pymc_relbelief.api.variables import variables
from pymc_relbelief.plots.bias import plot_bias
from pymc_relbelief.plots.compare import plot_compare
from pymc_relbelief.plots.prior_conflict import plot_prior_conflict
from pymc_relbelief.plots.prior_sensitivity import plot_prior_sensitivity
from pymc_relbelief.plots.rb import plot_rb
from pymc_relbelief.plots.rb_forest import plot_rb_forest

__version__ = version("pymc-relbelief")
__all__ = [
    "average",
    "bias",
    "compare",
    "concentration",
    "inclusion",
    "marginal_likelihood",
    "nested_null",
    "plot_bias",
    "plot_compare",
    "plot_prior_conflict",
    "plot_prior_sensitivity",
    "plot_rb",
    "plot_rb_forest",
    "prior_conflict",
    "prior_sensitivity",
    "relative_belief",
    "sample_size",
    "summary",
    "variables",
]
