"""Kernel compilation and caching, threads, interrupts and argument validation."""
