"""Model adapter: the only code that touches PyMC and PyTensor graphs."""
