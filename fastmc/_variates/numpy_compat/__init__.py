"""Samplers that return the same values as NumPy's for a NumPy bit generator."""
