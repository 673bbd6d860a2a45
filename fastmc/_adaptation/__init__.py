"""Fits proposal distributions to a target, for importance sampling, MCMC and SMC.

Points are stored in columns, with shape (d, n), unless a docstring says otherwise. Sums use
`einsum` rather than BLAS, whose results depend on its thread count.
"""
