"""Compare `nuts` with NumPyro and nutpie: ``python -m asv_benchmarks.studies.nuts [model ...]``.

The measure is the least bulk ESS for each CPU second, at default settings and in float64, with the
warm-up and without compilation. ``--start`` times whole processes, compilation included.
The peers take minutes, so ``--peer-results FILE`` stores their figures for later runs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fastmc
from fastmc._inference.mcmc.diagnostics import compute_diagnostics
from tests.support.posteriors import POSTERIORS

from . import time_call

SEEDS = range(1, 4)

_SETUP = "from tests.support.posteriors import POSTERIORS; p = POSTERIORS[{name!r}](); "
_PROGRAMS = {
    "fastmc": "import fastmc; fastmc.nuts(p.log_density, p.initial, support=p.support, rng=1)",
    "warm": "import fastmc; fastmc.nuts(lambda x: -x @ x, [0.2, 0.8], support=(0, 1), rng=1)",
    "numpyro": "from asv_benchmarks.peers.nuts_models import *; run_numpyro({name!r}, p)",
}


def measure_ess_per_second(run_chains, seeds):
    ess, seconds = 0.0, 0.0
    for seed in seeds:
        start_time = time.process_time()
        draws = run_chains(seed)
        seconds += time.process_time() - start_time
        ess += compute_diagnostics(draws).ess.min()  # a test compares it with ArviZ's
    return ess / seconds


def measure_fastmc(name, seeds=SEEDS):
    posterior = POSTERIORS[name]()

    def run_chains(seed):
        function, initial, support, *_ = posterior
        return np.asarray(fastmc.nuts(function, initial, support=support, rng=seed))

    run_chains(0)
    return measure_ess_per_second(run_chains, seeds)


def measure_peer(library, name):
    from ..peers import nuts_models

    posterior = POSTERIORS[name]()
    if library == "nutpie":
        return measure_ess_per_second(nuts_models.compile_nutpie_radon(posterior), SEEDS)
    return measure_ess_per_second(nuts_models.compile_numpyro(name, posterior), SEEDS[:1])


def measure_process(library, name, cache_directory):
    command = [sys.executable, "-c", (_SETUP + _PROGRAMS[library]).format(name=name)]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode
    return time_call(lambda: subprocess.run(command, env=environment, check=True))[1]


def compare_processes(names, get_peer_result):
    """Time fastmc with an empty cache, and with one that has seen only other models."""
    print("| Model | NumPyro, s | First use, s | Ratio | New model, s | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    with tempfile.TemporaryDirectory() as shared_directory:
        measure_process("warm", names[0], shared_directory)
        for name in names:
            with tempfile.TemporaryDirectory() as empty_directory:
                seconds = [
                    measure_process("fastmc", name, d) for d in (empty_directory, shared_directory)
                ]
                peer_seconds = get_peer_result(measure_process, "numpyro", name, empty_directory)
            ratios.append([peer_seconds / each for each in seconds])
            cells = " | ".join(f"{each:.2f} | {peer_seconds / each:.1f}" for each in seconds)
            print(f"| {name} | {peer_seconds:.2f} | {cells} |", flush=True)
    first, later = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| Geometric mean | | | {first:.1f} | | {later:.1f} |")


def compare_efficiencies(names, get_peer_result):
    print("| Model | Peer | fastmc, ESS/s | Peer, ESS/s | Ratio |\n|---|---|--:|--:|--:|")
    ratios = []
    for name in names:
        ours = measure_fastmc(name)
        for library in ["nutpie", "numpyro"] if name == "radon" else ["numpyro"]:
            theirs = get_peer_result(measure_peer, library, name)
            cells = f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f}"
            print(f"| {name} | {library} | {cells} |", flush=True)
        ratios.append(ours / theirs)
    print(f"| Geometric mean | numpyro | | | {statistics.geometric_mean(ratios):.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(POSTERIORS))
    parser.add_argument("--start", action="store_true", help="time from process start to result")
    parser.add_argument("--peer-results", type=Path, help="a JSON file to read and extend")
    options = parser.parse_args()
    path = options.peer_results
    peer_results = json.loads(path.read_text()) if path and path.exists() else {}

    def get_peer_result(measure, library, name, *arguments):
        key = f"{measure.__name__} {library} {name}"
        if key not in peer_results:
            peer_results[key] = measure(library, name, *arguments)
            if path:
                path.write_text(json.dumps(peer_results, indent=1))
        return peer_results[key]

    compare = compare_processes if options.start else compare_efficiencies
    compare(options.models, get_peer_result)


if __name__ == "__main__":
    main()
