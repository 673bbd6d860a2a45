"""Sequential Monte Carlo with adaptive tempering, and a cross-check of its evidence."""
