"""`from_ppf`: derives the CDF and the density of a distribution from its quantile function."""
