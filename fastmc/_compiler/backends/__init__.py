"""Back ends, which execute a graph: as machine code on the CPU, or on NumPy arrays."""
