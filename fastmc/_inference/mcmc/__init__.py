"""Adaptive Metropolis-Hastings chains, their warm-up and their convergence diagnostics."""
