"""Prints the time that the search for hidden mass adds to calls that have none.

Run it as ``python -m asv_benchmarks.studies.search_overhead``.
"""

import itertools
import time
from unittest import mock

import numpy as np
from scipy import stats

import fastmc
from fastmc._distributions.inversion.evaluator import FunctionEvaluator
from fastmc._integration import hidden_mass
from fastmc._samplers.envelope import EnvelopeSearch

NORMAL, WIDE_NORMAL = stats.norm(), stats.norm(0, 2)
ROUND_COUNT = 40


def compute_peak(x, rate):
    return np.exp(-rate * x * x)


def compute_product(x, rate):
    return np.exp(-rate * np.sum((x - 0.4) ** 2))


CALLS = {
    "integrate, 1-D": lambda a: fastmc.integrate(compute_peak, 0, 1, args=a),
    "integrate, real line": lambda a: fastmc.integrate(compute_peak, args=a),
    "integrate, 5-D": lambda a: fastmc.integrate(compute_product, [0] * 5, 1, args=a),
    "expectation": lambda a: fastmc.expectation(compute_peak, NORMAL, args=a),
    "integrate, n=1000": lambda a: fastmc.integrate(compute_peak, 0, 1, args=a, n=1000),
    "expectation, n=1000": lambda a: fastmc.expectation(compute_peak, NORMAL, args=a, n=1000),
    "from_pdf": lambda a: fastmc.from_pdf(compute_peak, args=a),
    "rejection_sample": lambda a: fastmc.rejection_sample(compute_peak, WIDE_NORMAL, 1000, args=a),
}


def measure_call(call, argument):
    start = time.process_time()
    call(argument)
    return time.process_time() - start


def ignore_call(*_):
    return []


def measure_without_search(call, argument):
    with (
        mock.patch.object(hidden_mass, "_add_channels", lambda spec, *_: spec),
        mock.patch.object(FunctionEvaluator, "add_mode_hints", ignore_call),
        mock.patch.object(EnvelopeSearch, "_find_hidden_starts", ignore_call),
    ):
        return measure_call(call, argument)


def main():
    fastmc.set_num_threads(1)
    for name, call in CALLS.items():
        results = []
        for arguments in itertools.repeat(1.0), itertools.count(1.5, 0.01):
            pairs = [
                (measure_call(call, next(arguments)), measure_without_search(call, next(arguments)))
                for _ in range(ROUND_COUNT)
            ]
            searched, plain = np.min(pairs, axis=0)
            results.append(f"{1e6 * plain:6.0f} us, x{searched / plain:.2f}")
        print(f"{name:22} same arguments {results[0]}   new arguments {results[1]}")


if __name__ == "__main__":
    main()
