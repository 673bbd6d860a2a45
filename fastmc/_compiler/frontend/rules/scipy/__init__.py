"""Tracing rules for `scipy.special`, `scipy.stats` and `scipy.interpolate`."""
