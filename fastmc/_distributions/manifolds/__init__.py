"""Distributions whose support is a simplex, a sphere, a circle or an affine subspace.

Samplers work in *intrinsic* coordinates, in which the distribution has a density. An *embedding*
maps them to the points that user functions receive, and a `charts.Chart` holds both.
"""
