"""Plots of stored results, one plot a file."""
