"""Progress bars, and partial results after Ctrl-C."""

import math
import os
import signal
import sys
import threading

import pytest
from scipy import stats

import fastmc
from fastmc import expectation, integrate
from fastmc._runtime import progress
from fastmc.random import default_rng
from tests.support import fit
from tests.support.opaque import abort_tracing

LONG_CALLS = {
    "expectation": lambda rng, n: expectation(math.cos, stats.norm(), n=n, rng=rng),
    "pointwise": lambda rng, n: expectation(abort_tracing, stats.norm(), n=n, rng=rng),
    "integrate": lambda rng, n: integrate(math.sin, 0, math.pi, method="sobol", n=n, rng=rng),
    "rejection": lambda rng, n: fastmc.rejection_sample(
        abs, stats.uniform(), 10**5, bound=n / 10**4 if n < 10**6 else 10**6, rng=rng
    ),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_interrupt_attaches_estimate_and_restores_generator(name):
    rng = default_rng(1)
    expected = {"expectation": math.exp(-0.5), "pointwise": 0, "integrate": 2}
    LONG_CALLS[name](rng, 10**5)
    threading.Timer(1.0, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        LONG_CALLS[name](rng, 10**14)
    if name in expected:
        assert 0 < caught.value.estimate.n < 10**14
        fit.assert_covers(caught.value.estimate, expected[name])
    reference = default_rng(1)
    reference.bit_generator.advance(4)
    assert rng.random() == reference.random()


def test_progress_is_shown_if_requested_or_slow_on_a_terminal(capsys, monkeypatch):
    def capture_progress(**keywords):
        expectation(lambda x: x, stats.uniform(), rng=1, **keywords)
        return capsys.readouterr().err

    assert "100%" in capture_progress(progress=True)
    assert "0.50" in capture_progress(progress=True)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    assert capture_progress() == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "+-" in capture_progress()
    assert capture_progress(progress=False) == ""
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1e9)
    assert capture_progress() == ""
