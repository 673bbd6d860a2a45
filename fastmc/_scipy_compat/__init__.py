"""The code that depends on the classes and private attributes of SciPy's distributions."""
