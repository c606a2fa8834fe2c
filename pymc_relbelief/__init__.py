"""Relative belief ratios and Bayes factors for PyMC, each with its Monte Carlo error."""

__all__: list[str] = []
