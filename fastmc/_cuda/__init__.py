"""Runs the SIMD DSL on a CUDA device: code of width 1 is the code of one thread."""
