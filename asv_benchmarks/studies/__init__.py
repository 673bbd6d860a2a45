"""Comparisons that measure more than the time of one call. Run each with ``python -m``."""

import time


def time_call(function, *arguments):
    """Return the result of ``function(*arguments)``, and the seconds that it took."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start_time
