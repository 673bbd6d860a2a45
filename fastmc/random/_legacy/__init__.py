"""`RandomState`, NumPy's legacy interface: its methods, seeding and state format."""
