"""Finds the mass of a function that no sample would: narrow or distant peaks, and rare branches.

`unroll` turns the function's graph into expressions, `terms` splits those into the logarithms of
separate terms and branches, and `modes` maximizes each one.
"""
