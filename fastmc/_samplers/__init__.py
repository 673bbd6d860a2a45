"""Rejection sampling, importance sampling and resampling."""
