"""Runs machine code: threads, interrupts, callbacks and tile functions."""
