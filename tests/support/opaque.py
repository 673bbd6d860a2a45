"""A way to make a function that the compiler must leave to Python."""

import time


def abort_tracing(value):
    """Return `value`, after an impure call that aborts a trace."""
    time.monotonic()
    return value
