"""Samplers for distributions of vectors."""
