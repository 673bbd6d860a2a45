"""Compiler passes that make the use of generators in Numba's parallel loops safe."""
