"""`resample`: indices drawn in proportion to weights."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastmc._execution.parallel_task import ParallelTask
from fastmc._runtime.kernel import Kernel
from fastmc._runtime.signatures import KernelInts, ReadOnlyFloats, UInt64Scalar, get_argument_types
from fastmc._runtime.type_aliases import FloatArray, IntArray, Seed
from fastmc._runtime.validation import (
    validate_choice,
    validate_elements,
    validate_integer,
    validate_real_array,
)
from fastmc._samplers import resampling_kernels
from fastmc._samplers.resampling_kernels import (
    BLOCK_SIZE,
    BLOCKS_PER_THREAD,
    LOOKAHEAD_COUNT,
    SORTED_SCHEMES,
)
from fastmc.random._private_key import derive_subkey

SCHEMES = ("systematic", "stratified", *SORTED_SCHEMES)
MOST_INDICES = 2**40
_MIN_PARALLEL_SIZE = 2 * BLOCKS_PER_THREAD * BLOCK_SIZE
_MIN_SAFE_WEIGHT, _MAX_SAFE_WEIGHT = 1e-200, 1e200  # no sum or scale factor can then overflow
_FIXED_POINT_BITS = 61  # for the total offspring count; the rest of an int64 is headroom


def _make_parallel_stage(stage: ParallelTask) -> Callable[..., None]:
    return lambda start, stop, *arguments: stage.run(stop, BLOCKS_PER_THREAD, *arguments)


def _build_resampler(scheme: str, is_compiled: bool) -> Callable[..., None]:
    """Return the resampling function, either for Numba to compile or with multithreaded stages."""
    is_systematic = scheme == "systematic"
    is_sorted = scheme in SORTED_SCHEMES
    to_stage = (lambda task: task.inline) if is_compiled else _make_parallel_stage
    summarize_blocks = to_stage(resampling_kernels.summarize_blocks)
    rescale_weights = to_stage(resampling_kernels.rescale_weights)
    sum_offspring = to_stage(resampling_kernels.make_offspring_sum_task(scheme == "residual"))
    draw_uniforms = to_stage(resampling_kernels.draw_uniforms)
    draw_exponential_sums = to_stage(resampling_kernels.draw_exponential_sums)
    add_block_offsets = to_stage(resampling_kernels.add_block_offsets)
    write_indices = to_stage(resampling_kernels.make_index_task(scheme))

    def fill_indices(
        weights: ReadOnlyFloats, log: bool, key: UInt64Scalar, nonce: UInt64Scalar, out: KernelInts
    ) -> None:
        size = out.size
        block_count = (weights.size + BLOCK_SIZE - 1) // BLOCK_SIZE
        sums, minima, maxima = np.empty(block_count), np.empty(block_count), np.empty(block_count)
        summarize_blocks(0, block_count, weights, sums, minima, maxima)
        max_weight = -math.inf
        for block in range(block_count):
            if not maxima[block] < math.inf or (minima[block] < 0 and not log):
                raise ValueError("weights must be finite and not negative")
            max_weight = max(max_weight, maxima[block])
        if max_weight == -math.inf or (max_weight == 0 and not log):
            raise ValueError("at least one weight must be positive")
        if log or not _MIN_SAFE_WEIGHT < max_weight < _MAX_SAFE_WEIGHT:
            rescaled = np.empty(weights.size)
            rescale_weights(0, block_count, weights, max_weight, log, rescaled)
            weights = rescaled
            summarize_blocks(0, block_count, weights, sums, minima, maxima)
        # Kahan summation, because an error in the total would fall entirely on the last weights.
        total = compensation = 0.0
        for block in range(block_count):
            term = sums[block] - compensation
            compensation = (total + term - total) - term
            total += term

        fraction_bits = _FIXED_POINT_BITS - math.frexp(float(size))[1]
        scale = size * 2.0**fraction_bits / total
        # The two parts of the offspring count before each block; see `_split_offspring`.
        deterministic = np.zeros(block_count + 1, np.int64)
        expected = np.zeros(block_count + 1, np.int64)
        if is_sorted or not is_compiled:  # on one thread, the other schemes do not need these
            sum_offspring(0, block_count, weights, scale, fraction_bits, deterministic, expected)
        for block in range(block_count):
            deterministic[block + 1] += deterministic[block]
            expected[block + 1] += expected[block]

        variate_scale = 0.0
        if is_sorted:
            # Cumulative sums of exponentials, divided by their total, are sorted uniforms.
            count = size - deterministic[block_count]
            variates = np.empty(count + LOOKAHEAD_COUNT)
            variate_blocks = count // BLOCK_SIZE + 1
            offsets = np.zeros(variate_blocks + 1)
            draw_exponential_sums(0, variate_blocks, key, nonce, variates[: count + 1], offsets)
            for block in range(variate_blocks):
                offsets[block + 1] += offsets[block]
            add_block_offsets(0, variate_blocks, variates[:count], offsets)
            variates[count:] = math.inf
            variate_scale = offsets[variate_blocks] / max(expected[block_count], 1)
        else:
            variates = np.empty(1 if is_systematic else max(size, 1))
            draw_uniforms(0, (variates.size + BLOCK_SIZE - 1) // BLOCK_SIZE, key, nonce, variates)
        write_indices(
            0,
            block_count,
            weights,
            scale,
            fraction_bits,
            deterministic,
            expected,
            variates,
            variate_scale,
            out,
        )

    return fill_indices


@functools.cache
def compiled_job(scheme: str) -> Kernel:
    """Return the single-threaded kernel ``fill_indices(weights, log, key, nonce, out)``."""
    function = _build_resampler(scheme, is_compiled=True)
    return Kernel(function, f"{__name__}.{scheme}", get_argument_types(function))


@functools.cache
def _get_resampler(scheme: str, is_parallel: bool) -> Callable[..., None]:
    return _build_resampler(scheme, is_compiled=False) if is_parallel else compiled_job(scheme).call


def validate_weights(weights: FloatArray, name: str, log: bool) -> None:
    """Raise ValueError for the first invalid weight, or if no weight is positive."""
    if log:
        validate_elements(weights < math.inf, weights, name, "must be finite or -inf")
    else:
        validate_elements(
            (weights >= 0) & (weights < math.inf), weights, name, "must be finite and >= 0"
        )
    if not np.any(weights > (-math.inf if log else 0)):
        raise ValueError(f"{name} has no positive weight among {weights.size}: pass at least one")


def resample(
    weights: ArrayLike,
    size: int | None = None,
    *,
    method: str = "systematic",
    log: bool = False,
    rng: Seed = None,
) -> IntArray:
    """Draw indices in proportion to weights.

    Every scheme is unbiased. Systematic resampling is the fastest and usually has the least
    variance; multinomial resampling makes independent draws. It also works inside ``@njit``.

    Parameters
    ----------
    weights : array_like, shape (n,)
        They need not sum to 1. A zero weight is never chosen.
    size : int, optional
        The number of indices. By default, `n`.
    method : {"systematic", "stratified", "multinomial", "residual"}, optional
        The resampling scheme.
    log : bool, optional
        Whether `weights` holds logarithms.
    rng : seed or generator, optional

    Returns
    -------
    ndarray of int64, shape (size,)
        In ascending order.

    Examples
    --------
    >>> import fastmc
    >>> fastmc.resample([1, 0, 3], 4, rng=1)
    array([0, 2, 2, 2])
    """
    method = validate_choice(method, "method", SCHEMES)
    values = validate_real_array(weights, "weights")
    if values.ndim != 1:
        raise ValueError(f"weights must have one dimension, got shape {values.shape}")
    size = values.size if size is None else validate_integer(size, "size", maximum=MOST_INDICES)
    fill_indices = _get_resampler(method, max(values.size, size) >= _MIN_PARALLEL_SIZE)
    out = np.empty(size, np.int64)
    with derive_subkey(rng) as (key, nonce):
        try:
            fill_indices(np.ascontiguousarray(values), bool(log), key, nonce, out)
        except ValueError:
            validate_weights(values, "weights", log)  # the kernel's error lacks the index
            raise
    return out
