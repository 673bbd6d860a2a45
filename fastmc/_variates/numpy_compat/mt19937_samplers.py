"""Kernel variants that reproduce the values and final state of NumPy's `RandomState` on MT19937.

A rejection sampler generates only as many words as it is certain to consume, and repeats until it
has enough values. So the generator never runs ahead. Logarithms and exponentials are calls of the
C library, as in NumPy, because no other implementation rounds in the same way.
"""

import enum
import functools
from collections.abc import Callable, Iterator

import numpy as np

from fastmc._bitgen.draw_bits import to_uniform
from fastmc._bitgen.mt19937 import generate_words, has_valid_index
from fastmc._simd import (
    FLOAT,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_int,
    as_uint,
    for_range,
    for_range_unrolled,
    for_range_vectorized,
    if_uniform,
    interleave,
    rotate_left,
    select_min,
    sqrt,
    where,
    while_uniform,
)
from fastmc._simd.compilation import NativeFunction
from fastmc._simd.cpython_api import call_c_function
from fastmc._variates.kernels import make_kernel_variant
from fastmc._variates.parameter_sources import ArrayParameters, load_scalar_parameters
from fastmc._variates.sampler_spec import SamplerSpec

_TILE_SIZE = 512  # values
_STATUS_UNSUPPORTED = -1


class StateField(enum.IntEnum):
    """The addresses in the array that is the first argument of the kernels."""

    BITGEN = 0  # the `RandomState`'s own ``bitgen_t``, whose first field is a state's address
    KEY = 1  # the MT19937 state that the caller has locked
    CACHED_NORMAL = 2  # ``has_gauss``, a C int; ``gauss`` is the next 64-bit word


def _compute_mask(maximum: Vector) -> Vector:
    """Return the smallest ``2^k - 1`` that is at least `maximum`."""
    for shift in 1, 2, 4, 8, 16, 32:
        maximum |= maximum >> shift
    return maximum


class _LegacySource:
    """Emits NumPy's standard variates, a tile at a time.

    Each ``generate_*`` method stores between 0 and `limit` values at `out`, and returns the count.
    """

    def __init__(self, state: Pointer) -> None:
        self._key = Pointer.from_address(state[StateField.KEY], np.uint32)
        self._bitgen = Pointer.from_address(state[StateField.BITGEN], np.int64)
        self._has_gauss = Pointer.from_address(state[StateField.CACHED_NORMAL], np.int32)
        self._gauss = self._has_gauss.view(np.float64) + 1

    @property
    def is_usable(self) -> Vector:
        """False also if `numpy.random.set_bit_generator` has replaced the bit generator."""
        return (self._bitgen[0] == self._key.address) & has_valid_index(self._key)

    def take_words(self, count: Vector) -> Pointer:
        """Return the next `count` 32-bit words, of which there are at most two per tile value."""
        words = allocate_stack(2 * _TILE_SIZE, np.uint32)
        generate_words(self._key, words, count)
        return words

    def generate_uniforms(self, out: Pointer, limit: Vector) -> Vector:
        pairs = self.take_words(limit * 2).view(np.uint64)
        for i, width in for_range_vectorized(0, limit, 1):
            pair = pairs.load(i, width)  # the first word gives 27 bits, and the second 26
            out.store(i, to_uniform(pair >> 5 << 37 | pair >> 38 << 11))
        return limit

    def generate_exponentials(self, out: Pointer, limit: Vector) -> Vector:
        self.generate_uniforms(out, limit)
        for i in for_range(0, limit):
            out[i] = -call_c_function("log", 1.0 - out[i], returns=FLOAT)
        return limit

    def _generate_normal_pairs(self, out: Pointer, attempt_count: Vector) -> Vector:
        """Run Marsaglia's polar method, and return the number of values."""
        points, squares, logs = (allocate_stack(_TILE_SIZE, np.float64) for _ in range(3))
        self.generate_uniforms(points, attempt_count * 2)

        def load_points(index: Vector, width: int) -> list[Vector]:
            coordinates = points.load(index * 2, 2 * width) * 2.0 - 1.0
            return [coordinates.shuffle(range(axis, 2 * width, 2)) for axis in range(2)]

        for i, width in for_range_vectorized(0, attempt_count, 1):
            x, y = load_points(i, width)
            squares.store(i, x * x + y * y)
        count = Variable(0)
        for i in for_range(0, attempt_count):  # compacts the accepted points, with no branch
            square = squares[i]
            squares[count.value] = square
            points.store(count.value * 2, points.load(i * 2, 2))
            count.value += as_int(as_uint(square) - 1 < as_uint(1.0) - 1)  # 0 < square < 1
        for i in for_range(0, count.value):
            logs[i] = call_c_function("log", squares[i], returns=FLOAT)
        for i, width in for_range_vectorized(0, count.value, 1):
            x, y = load_points(i, width)
            factor = sqrt(logs.load(i, width) * -2.0 / squares.load(i, width))
            out.store(i * 2, interleave(factor * y, factor * x))
        return count.value * 2

    def generate_normals(self, out: Pointer, limit: Vector) -> Vector:
        count = Variable(1)
        is_cached = self._has_gauss[0] != 0
        with if_uniform(is_cached):
            out[0] = self._gauss[0]
            self._has_gauss[0], self._gauss[0] = 0, 0.0
        with if_uniform(~is_cached):
            count.value = self._generate_normal_pairs(out, limit + 1 >> 1)
            with if_uniform(count.value > limit):
                self._has_gauss[0], self._gauss[0] = 1, out[limit]
                count.value = limit
        return count.value

    def generate_integers(self, out: Pointer, limit: Vector, low: Vector, span: Vector) -> Vector:
        """Draw from [low, low + span], by masking words and rejecting those above `span`."""
        mask = _compute_mask(span)
        count = Variable(0)

        def append_accepted(word: Vector) -> None:
            out[count.value] = low + as_int(word & mask)
            count.value += as_int(word & mask <= span)

        is_wide = span >= 2**32
        words = self.take_words(where(span == 0, 0, limit << as_int(is_wide)))
        with if_uniform(is_wide):
            for i in for_range(0, limit):
                append_accepted(rotate_left(words.view(np.uint64)[i], 32))
        with if_uniform(~is_wide & (span != mask)):
            for i in for_range_unrolled(limit):
                append_accepted(words[i])
        with if_uniform(~is_wide & (span == mask)):
            for i, width in for_range_vectorized(0, limit, 1):
                out.store(i, low + as_int(where(span == 0, 0, words.load(i, width) & mask)))
            count.value = limit
        return count.value


def _to_lognormal(normal: Vector, mean: Vector, sigma: Vector) -> Vector:
    return call_c_function("exp", mean + sigma * normal, returns=FLOAT)


# By sampler name: the standard variate, and its transform given the parameters.
_FLOAT_SAMPLERS: dict[str, tuple[Callable[..., Vector], Callable[..., Vector]]] = {
    "random": (_LegacySource.generate_uniforms, lambda u: u),
    "legacy_uniform": (
        _LegacySource.generate_uniforms,
        lambda u, low, high: low + (high - low) * u,
    ),
    "standard_normal": (_LegacySource.generate_normals, lambda z: z),
    "normal": (_LegacySource.generate_normals, lambda z, loc, scale: loc + scale * z),
    "lognormal": (_LegacySource.generate_normals, _to_lognormal),
    "standard_exponential": (_LegacySource.generate_exponentials, lambda e: e),
    "exponential": (_LegacySource.generate_exponentials, lambda e, scale: scale * e),
}
SAMPLER_NAMES = frozenset({*_FLOAT_SAMPLERS, "integers"})
INTEGER_DTYPES = np.int32, np.int64  # NumPy splits each word for the narrower ones


def _emit_fill(
    spec: SamplerSpec,
    source: _LegacySource,
    get_parameters: Callable[[Vector, int], list[Vector]],
    out: Pointer,
    start: Vector,
    stop: Vector,
) -> None:
    """Store draws `start` to `stop` in `out`. `get_parameters` takes an index and a width."""
    next_index = Variable(start)
    with while_uniform(lambda: next_index.value < stop):
        first = next_index.value
        limit = select_min(stop - first, _TILE_SIZE)
        if spec.name == "integers":
            low, high, endpoint = get_parameters(first, 1)
            span = as_uint(high - low + endpoint - 1)
            next_index.value += source.generate_integers(out + first, limit, low, span)
            return
        generate, transform = _FLOAT_SAMPLERS[spec.name]
        variates = allocate_stack(_TILE_SIZE, np.float64)
        count = generate(source, variates, limit)
        if transform is _to_lognormal:
            indices: Iterator[tuple[Vector, int]] = ((i, 1) for i in for_range(0, count))
        else:
            indices = for_range_vectorized(0, count, 1)
        for i, width in indices:
            parameters = get_parameters(first + i, width)
            out.store(first + i, transform(variates.load(i, width), *parameters))
        next_index.value += count


@functools.cache
def get_scalar_fill_kernel(spec: SamplerSpec, dtype: np.dtype) -> NativeFunction | None:
    """Return the counterpart of `kernels.get_scalar_fill_kernel` on MT19937, if there is one."""
    dtypes = INTEGER_DTYPES if spec.name == "integers" else (np.float64,)
    if spec.name not in SAMPLER_NAMES or dtype not in dtypes:
        return None

    def emit_body(
        state: Pointer, packed: Pointer, out: Pointer, start: Vector, stop: Vector
    ) -> Vector:
        source = _LegacySource(state)
        values = load_scalar_parameters(spec, packed)
        status = where(source.is_usable, spec.find_violated_constraint(values), _STATUS_UNSUPPORTED)
        with if_uniform(status == 0):
            _emit_fill(spec, source, lambda *_: values, out.view(dtype), start, stop)
        return status

    return make_kernel_variant(f"mt19937_{spec.name}_{dtype}", emit_body)


@functools.cache
def get_array_fill_kernel(spec: SamplerSpec, dtype: np.dtype) -> NativeFunction | None:
    """Return the counterpart of `kernels.get_array_fill_kernel` on MT19937, if there is one."""
    if spec.name not in _FLOAT_SAMPLERS or dtype != np.float64:
        return None

    def emit_body(
        state: Pointer, packed: Pointer, out: Pointer, start: Vector, stop: Vector
    ) -> Vector:
        source = _LegacySource(state)
        load_parameters = ArrayParameters(spec, packed).load_range
        status = where(source.is_usable, 0, _STATUS_UNSUPPORTED)
        with if_uniform(status == 0):
            _emit_fill(spec, source, load_parameters, out.view(dtype), start, stop)
        return status

    return make_kernel_variant(f"mt19937_{spec.name}_{dtype}_of_arrays", emit_body)


def _emit_shuffle(
    state: Pointer, packed: Pointer, items: Pointer, start: Vector, stop: Vector
) -> Vector:
    """Run steps `start` to `stop` of the Fisher-Yates shuffle of ``packed[0]`` 64-bit items.

    The steps go down from the last item, whose index must be below 2^32.
    """
    source = _LegacySource(state)
    is_usable = source.is_usable
    last = packed[0] - 1
    index, end = Variable(last - as_uint(start)), last - as_uint(stop)
    partners = allocate_stack(_TILE_SIZE, np.uint64)
    with if_uniform(is_usable), while_uniform(lambda: index.value > end):
        first = index.value
        mask = _compute_mask(first)
        word_count = as_int(select_min(select_min(first - end, first - (mask >> 1)), _TILE_SIZE))
        words = source.take_words(word_count)
        for i in for_range(0, word_count):
            partner = words[i] & mask
            partners[first - index.value] = partner
            index.value -= as_uint(partner <= index.value)
        for i in for_range(0, as_int(first - index.value)):
            partner, current = partners[i], first - as_uint(i)
            items[partner], items[current] = items[current], items[partner]
    return where(is_usable, 0, _STATUS_UNSUPPORTED)


SHUFFLE_KERNEL = make_kernel_variant("mt19937_shuffle", _emit_shuffle)
