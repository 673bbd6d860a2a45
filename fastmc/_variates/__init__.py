"""Random variate generation.

An elementwise distribution is described once, by a `SamplerSpec` in `continuous` or `discrete`.
The modules at this level generate its scalar and array kernels and call them. `multivariate` and
`selection` build on those samplers, and `numpy_compat` reproduces NumPy's own streams.
"""
