"""Kernel variants that call NumPy's own samplers, through its C API for extensions.

Their first argument holds the address of a ``bitgen_t``. They bypass NumPy's argument checks, so a
sampler's constraints must reject everything that NumPy rejects. A rejected call is passed to
NumPy's Python method, which draws or raises.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import binding

from fastmc._runtime.kernel import BaseKernel
from fastmc._simd import Pointer, Vector, allocate_stack, for_range, if_uniform
from fastmc._simd.cpython_api import call_c_function
from fastmc._variates.kernels import make_kernel_variant
from fastmc._variates.parameter_sources import ArrayParameters, load_scalar_parameters
from fastmc._variates.sampler_spec import SamplerSpec

# The samplers for which NumPy has a function that fills a whole array.
_FILL_FUNCTIONS = {
    "random": "standard_uniform_fill",
    "standard_normal": "standard_normal_fill",
    "standard_exponential": "standard_exponential_fill",
    "exponential_by_inversion": "standard_exponential_inv_fill",
    "integers": "bounded_uint64_fill",
}
_USE_MASKED = 0  # selects Lemire's method, as `Generator` does
_BINOMIAL_STATE_WORDS = 32  # larger than NumPy's `binomial_t`


def _register_symbol(name: str) -> str:
    """Make NumPy's C function ``random_<name>`` known to the linker, and return its symbol."""
    function = ctypes.CDLL(np.random._generator.__file__)[f"random_{name}"]
    symbol = f"numpy.random.{name}"
    binding.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
    return symbol


def _has_scalar_function(spec: SamplerSpec, dtype: np.dtype) -> bool:
    """Return whether `spec` is drawn by a NumPy function that returns one value of `dtype`."""
    is_in_numpy = hasattr(np.random.Generator, spec.name)
    return is_in_numpy and spec.name not in _FILL_FUNCTIONS and dtype == spec.result_type.value


def _emit_scalar_calls(
    spec: SamplerSpec,
    symbol: str,
    bitgen: Vector,
    get_parameters: Callable[[Vector], Sequence[Vector]],
    out: Pointer,
    count: Vector,
) -> None:
    """Emit a loop that calls `symbol` for each index, with ``get_parameters(index)``."""
    binomial_state = allocate_stack(_BINOMIAL_STATE_WORDS, np.int64)
    binomial_state[0] = 0  # has_binomial: nothing is cached yet
    to_c_arguments = {
        "uniform": lambda low, high: (low, high - low),
        "binomial": lambda n, p: (p, n, binomial_state),
    }.get(spec.name, lambda *values: values)
    for i in for_range(0, count):
        arguments = to_c_arguments(*get_parameters(i))
        out[i] = call_c_function(symbol, bitgen, *arguments, returns=spec.result_type)


@functools.cache
def get_scalar_fill_kernel(spec: SamplerSpec, dtype: np.dtype) -> BaseKernel | None:
    """Return NumPy's counterpart of `kernels.get_scalar_fill_kernel`, if any. `start` must be 0."""
    if spec.name in _FILL_FUNCTIONS and dtype in (spec.result_type.value, np.float32):
        symbol = _register_symbol(_FILL_FUNCTIONS[spec.name] + "_f" * (dtype == np.float32))
    elif _has_scalar_function(spec, dtype):
        symbol = _register_symbol(spec.name)
    else:
        return None

    def emit_body(
        state: Pointer, packed: Pointer, out: Pointer, start: Vector, stop: Vector
    ) -> Vector:
        values = load_scalar_parameters(spec, packed)
        status = spec.find_violated_constraint(values)
        with if_uniform(status == 0):
            if spec.name == "integers":
                low, high, endpoint = values
                span = high - low + endpoint - 1
                call_c_function(symbol, state[0], low, span, stop, _USE_MASKED, out)
            elif spec.name in _FILL_FUNCTIONS:
                call_c_function(symbol, state[0], stop, out)
            else:
                _emit_scalar_calls(spec, symbol, state[0], lambda _: values, out.view(dtype), stop)
        return status

    return make_kernel_variant(f"numpy_{spec.name}_{dtype}", emit_body)


@functools.cache
def get_array_fill_kernel(spec: SamplerSpec, dtype: np.dtype) -> BaseKernel | None:
    """Return NumPy's counterpart of `kernels.get_array_fill_kernel`, if any. `start` must be 0."""
    if not _has_scalar_function(spec, dtype):
        return None
    symbol = _register_symbol(spec.name)

    def emit_body(
        state: Pointer, packed: Pointer, out: Pointer, start: Vector, stop: Vector
    ) -> int:
        parameters = ArrayParameters(spec, packed)
        _emit_scalar_calls(
            spec, symbol, state[0], lambda i: parameters.load_range(i, 1), out.view(dtype), stop
        )
        return 0

    return make_kernel_variant(f"numpy_{spec.name}_{dtype}_of_arrays", emit_body)
