"""Simulate data sets from the prior, and weigh the evidence that each one would give."""
