"""Assertions, reference distributions and models that several test modules share."""
