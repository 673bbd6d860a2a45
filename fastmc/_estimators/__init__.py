"""Streaming estimates of means, with standard errors, from one compiled loop over blocks."""
