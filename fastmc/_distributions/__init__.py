"""Distributions in the form that samplers and estimators use, and the ``from_*`` constructors.

`conversion.to_distribution` turns what a user passes into a `base.DistributionBase`, whose methods
build tile functions for its sampler, its log density and its quantile function.
"""
