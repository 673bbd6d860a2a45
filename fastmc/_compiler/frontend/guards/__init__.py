"""Guards: run-time checks that the values read by a cached trace have not changed."""
