"""Checks that detect an unreliable standard error, or a proposal that misses part of the target."""
