"""Bit generators: the default stream and its seeding, a vectorized PCG64, and the LCG."""
