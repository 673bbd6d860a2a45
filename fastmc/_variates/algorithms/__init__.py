"""Sampling algorithms and numerical routines that several distributions share."""
