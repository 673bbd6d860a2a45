"""Fast, reproducible Monte Carlo sampling and integration."""

from fastmc._runtime.interpreter import import_eagerly, skip_young_generations

with import_eagerly(), skip_young_generations():
    from fastmc import _numba_ext, random  # noqa: F401
    from fastmc._bitgen.lcg import LCG
    from fastmc._distributions.from_data import from_histogram, from_weights
    from fastmc._distributions.inversion.api import from_cdf, from_pdf
    from fastmc._distributions.public import Distribution
    from fastmc._distributions.quantile.distribution import from_ppf
    from fastmc._distributions.sample import sample
    from fastmc._estimators.estimate import Estimate
    from fastmc._execution.parallel import get_num_threads, set_num_threads
    from fastmc._explain import explain
    from fastmc._inference.mcmc.chains import Chains
    from fastmc._inference.mcmc.metropolis import metropolis
    from fastmc._inference.mcmc.nuts import nuts
    from fastmc._inference.smc.tempered import smc
    from fastmc._integration.api import integrate
    from fastmc._integration.expectation import expectation
    from fastmc._pickle_aliases import install_aliases
    from fastmc._runtime.pickling import set_public_paths
    from fastmc._runtime.validation import ReliabilityWarning
    from fastmc._samplers.importance import importance_sample
    from fastmc._samplers.rejection import RejectionResult, rejection_sample
    from fastmc._samplers.resampling import resample
    from fastmc._samplers.weighted_sample import WeightedSample
    from fastmc._simulation.api import simulate
    from fastmc._simulation.result import Simulation
    from fastmc._variates.algorithms.box_muller import box_muller
    from fastmc.random._generator import stream

__all__ = [
    "LCG",
    "Chains",
    "Distribution",
    "Estimate",
    "RejectionResult",
    "ReliabilityWarning",
    "Simulation",
    "WeightedSample",
    "box_muller",
    "expectation",
    "explain",
    "from_cdf",
    "from_histogram",
    "from_pdf",
    "from_ppf",
    "from_weights",
    "get_num_threads",
    "importance_sample",
    "integrate",
    "metropolis",
    "nuts",
    "random",
    "rejection_sample",
    "resample",
    "sample",
    "set_num_threads",
    "simulate",
    "smc",
    "stream",
]

set_public_paths("fastmc.random")
set_public_paths("fastmc")
install_aliases()
del import_eagerly, install_aliases, skip_young_generations, set_public_paths
