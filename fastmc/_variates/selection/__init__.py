"""Random permutations, and sampling of indices with or without weights and replacement."""
