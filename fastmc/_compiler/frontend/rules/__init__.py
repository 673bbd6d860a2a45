"""Tracing rules: what each function of Python, NumPy and SciPy records in the graph."""
