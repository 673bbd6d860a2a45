"""Compiles all of fastmc's own kernels into the disk cache, for ``python -m fastmc warm``.

Importing a module registers most of its kernels. The others come from cached factories, which are
called here with every possible argument. A test fails if a factory is missing.
"""

import importlib
import itertools
import pkgutil

import numpy as np
from numba import types

import fastmc
from fastmc._bitgen import lcg_kernels
from fastmc._estimators.block_kernel import Weighting, make_block_kernel
from fastmc._runtime import object_cache
from fastmc._runtime.kernel import CACHED_KERNELS, BaseKernel, Kernel
from fastmc._runtime.numba_jobs import build_job_kernels
from fastmc._runtime.progress import ProgressBar
from fastmc._samplers.resampling import SCHEMES, compiled_job
from fastmc._simd import FLOAT
from fastmc._variates import kernels
from fastmc._variates.discrete.integers import INTEGERS
from fastmc._variates.numpy_compat import c_samplers, mt19937_samplers, pcg64_uniform
from fastmc._variates.sampler_spec import SAMPLER_SPECS, SamplerSpec

# Other kernels inline these samplers, which have no fill kernels of their own.
_INLINE_ONLY_SAMPLERS = ("below", "scaled_log_gamma", "weighted")


def _get_output_dtypes(spec: SamplerSpec) -> set[np.dtype]:
    """Return the dtypes that a call can request from the sampler."""
    default_dtype = np.dtype(spec.result_type.value)
    if spec is INTEGERS:
        return {default_dtype, *map(np.dtype, "?bBhHiI")}  # bool, and 8 to 32 bits
    if spec.result_type is FLOAT and not spec.name.startswith(("legacy_", "scipy_")):
        return {default_dtype, np.dtype(np.float32)}
    return {default_dtype}


def _register_sampler_kernels(spec: SamplerSpec) -> None:
    """Register a sampler's kernels, for fastmc's stream and for NumPy's bit generators."""
    parameter_types = tuple(spec.parameters.values())
    kernels.get_scalar_caller(parameter_types)
    variants = list(
        itertools.product((kernels, c_samplers, mt19937_samplers), _get_output_dtypes(spec))
    )
    for module, dtype in variants:
        module.get_scalar_fill_kernel(spec, dtype)
    if parameter_types and "table" not in spec.parameters:
        kernels.get_array_caller(len(parameter_types))
        kernels.get_validation_kernel(spec)
        for module, dtype in variants:
            module.get_array_fill_kernel(spec, dtype)


def _register_factory_kernels() -> None:
    """Call each of the other kernel factories with every possible argument."""
    for scaled in False, True:
        pcg64_uniform.get_uniform_task(scaled)
    for bit_count, dtype in (8, "uint8"), (16, "uint16"), (64, "uint64"):
        pcg64_uniform.get_bounded_task(bit_count, dtype)
    for dtype in "uint32", "uint64", "float32":
        pcg64_uniform.get_bounded_task(32, dtype)
    for modulus, as_fraction in itertools.product(("word", "mask", "any"), (False, True)):
        lcg_kernels.build_fill_task(modulus, as_fraction)
    for weighting in Weighting:
        make_block_kernel(weighting)
    for scheme in SCHEMES:
        compiled_job(scheme)


def collect_kernels() -> list[BaseKernel]:
    """Return all the kernels that any call can need, without compiling them."""
    for module in pkgutil.walk_packages(fastmc.__path__, "fastmc."):
        if module.name not in ("fastmc.__main__", "fastmc.dask"):
            importlib.import_module(module.name)
    for spec in SAMPLER_SPECS.values():
        if spec.name not in _INLINE_ONLY_SAMPLERS:
            _register_sampler_kernels(spec)
    _register_factory_kernels()
    for kernel in list(CACHED_KERNELS.values()):
        takes_index_range = kernel.argument_types[:2] == (types.int64, types.int64)
        is_numba_task = takes_index_range and isinstance(kernel, Kernel)
        if is_numba_task and not kernel.name.startswith("fastmc._runtime."):
            build_job_kernels(types.Tuple(kernel.argument_types[2:]))
    return list(CACHED_KERNELS.values())


def precompile_kernels() -> None:
    """Compile every kernel that is not yet in the disk cache."""
    if object_cache.find_directories()[1] is None:
        raise SystemExit("no cache directory is writable: set NUMBA_CACHE_DIR to one that is")
    all_kernels = collect_kernels()
    with ProgressBar(None, len(all_kernels), "kernels") as progress:
        for compiled_count, kernel in enumerate(all_kernels, 1):
            kernel.address  # noqa: B018  (compiles and stores)
            progress.update(compiled_count)
    print(f"{len(all_kernels)} kernels are in the cache")
