"""Special functions of `Vector`, with the names and definitions of `scipy.special`."""
