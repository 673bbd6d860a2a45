"""Passes, each a function from a graph to an equivalent graph."""
