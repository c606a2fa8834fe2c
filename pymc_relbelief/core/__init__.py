"""Numerical core: pure functions of arrays, callables and a random generator."""
