"""Samples and evaluates SciPy's distributions, with built-in samplers where they exist."""
