"""Samplers for continuous univariate distributions."""
