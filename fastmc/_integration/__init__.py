"""`integrate` and `expectation`, with their quasi-Monte Carlo point sets and adaptive methods."""
