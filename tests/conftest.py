"""Settings and fixtures for all tests."""

import signal

import pytest
from hypothesis import settings

import fastmc

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A shell's background jobs start with Ctrl-C ignored, and tests that send it would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def on_threads():
    """Call a function once for each of several thread counts, and return the results."""
    original_count = fastmc.get_num_threads()

    def generate_results(compute, thread_counts=(1, 2, 3)):
        for count in thread_counts:
            fastmc.set_num_threads(count)
            yield compute()

    yield lambda *args: list(generate_results(*args))
    fastmc.set_num_threads(original_count)
