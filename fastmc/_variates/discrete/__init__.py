"""Samplers for discrete univariate distributions."""
