"""Numerical inversion: from a density or a CDF to a piecewise polynomial quantile function.

The method is that of Derflinger, Hörmann and Leydold (2010): interpolate the inverse CDF at nodes
where the CDF is known, and split each segment until its u-error ``|u - cdf(ppf(u))|`` is small.
A scan first locates the mass. Power laws replace polynomials next to poles and in infinite tails.
The setup runs in NumPy on all segments at once, so it compiles nothing.
"""
