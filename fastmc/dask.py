"""Lazy Dask arrays with the same values as `fastmc.random`, for any chunking."""

import functools
import inspect
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Protocol, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._bitgen.stream import Stream
from fastmc._runtime.type_aliases import Seed
from fastmc._variates.dispatch import get_dispatcher
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc._variates.strided_fill import fill_strided
from fastmc.random import Generator as _EagerGenerator
from fastmc.random import PhiloxXoshiro
from fastmc.random._bit_generator import StreamPosition
from fastmc.random._generator import to_bit_generator
from fastmc.random._methods.conversions import Size

try:
    import dask.array as da
except ImportError as error:
    error.add_note("fastmc.dask needs Dask: install fastmc's 'dask' extra")
    raise

__all__ = ["Generator", "default_rng"]

_Chunks: TypeAlias = str | int | tuple[str | int | tuple[int, ...], ...] | dict[int, str | int]
_ChunkParameter: TypeAlias = float | np.ndarray

# A chunk's rows are not adjacent in the stream. A gap of more draws than this is skipped by
# seeking; a shorter one is cheaper to draw and discard.
_MAX_DISCARDED_GAP = 64
_MAX_PADDED_SIZE = 2**18  # bounds the temporary array that includes discarded draws


def _fill_chunk(
    out: np.ndarray,
    spec: SamplerSpec,
    stream_position: StreamPosition,
    strides: list[int],
    parameters: Sequence[_ChunkParameter],
) -> None:
    """Fill a C-contiguous chunk whose first draw is at `stream_position`.

    `strides` are those of the full array, in elements.
    """
    key, nonce, offset = stream_position
    # The axes from `axis` on are contiguous in the stream, and form a row.
    gaps = {i: strides[i - 1] - out.shape[i] * strides[i] for i in range(1, out.ndim)}
    axis = max((i for i, gap in gaps.items() if gap), default=0)
    row_count = math.prod(out.shape[:axis])
    if row_count == 1:
        stream = Stream(key, nonce, threading.RLock())
        stream.stream_position = key, nonce, offset % 2**64
        get_dispatcher(spec).draw(stream, tuple(parameters), dtype=out.dtype, out=out)
        return
    if gaps[axis] > _MAX_DISCARDED_GAP:
        positions = np.array([offset % 2**64], np.uint64)
        for length, stride in zip(out.shape[:axis], strides, strict=False):
            steps = np.arange(length, dtype=np.uint64) * (stride * spec.words_per_draw % 2**64)
            positions = np.add.outer(positions, steps).ravel()
        fill_strided(spec, (key, nonce), positions, parameters, out)
        return
    broadcast = [
        np.broadcast_to(p, out.shape) if isinstance(p, np.ndarray) else p for p in parameters
    ]
    if row_count * strides[axis - 1] > _MAX_PADDED_SIZE:
        split_axis = next(i for i, length in enumerate(out.shape) if length > 1)
        middle = out.shape[split_axis] // 2
        for start, stop in (0, middle), (middle, None):
            index = (*[slice(None)] * split_axis, slice(start, stop))
            position = key, nonce, offset + start * strides[split_axis] * spec.words_per_draw
            sliced = [p[index] if isinstance(p, np.ndarray) else p for p in broadcast]
            _fill_chunk(out[index], spec, position, strides, sliced)
        return
    widths = [(0, gaps[axis] // strides[axis] if i == axis else 0) for i in range(out.ndim)]
    padded = [np.pad(p, widths, "edge") if isinstance(p, np.ndarray) else p for p in broadcast]
    padded_out = np.empty(np.add(out.shape, np.sum(widths, axis=1)), out.dtype)
    _fill_chunk(padded_out, spec, stream_position, strides, padded)
    out[...] = padded_out[tuple(map(slice, out.shape))]


def _compute_chunk_v1(
    spec: SamplerSpec,
    array_position: StreamPosition,
    *parameters: _ChunkParameter,
    block_info: Any = None,
) -> np.ndarray:
    """Draw one chunk of an array that starts at `array_position`. Stored graphs call this."""
    info = block_info[None]
    bounds = info["array-location"]
    strides = [math.prod(info["shape"][axis + 1 :]) for axis in range(len(info["shape"]))]
    flat_index = sum(start * stride for (start, _), stride in zip(bounds, strides, strict=True))
    key, nonce, offset = array_position
    chunk_position = key, nonce, offset + flat_index * spec.words_per_draw
    out = np.empty(info["chunk-shape"], info["dtype"])
    try:
        if out.size:
            _fill_chunk(out, spec, chunk_position, strides, parameters)
    except ValueError as error:
        error.add_note(f"An index in this message is relative to the chunk at {bounds}.")
        raise
    return out


_chunk = _compute_chunk_v1  # its name in pickles of format version 1


def _broadcast_block_v1(block: np.ndarray, template: np.ndarray) -> np.ndarray:
    return np.broadcast_to(block, template.shape)


def _broadcast_parameter(
    parameter: np.ndarray | da.Array, shape: tuple[int, ...], chunks: tuple[tuple[int, ...], ...]
) -> da.Array:
    """Compute ``da.broadcast_to(...).rechunk(...)``, which ``array.query-planning`` lacks."""
    if np.broadcast_shapes(parameter.shape, shape) != shape:
        raise ValueError(f"cannot broadcast a parameter of shape {parameter.shape} to size {shape}")
    aligned = da.asarray(parameter)[(None,) * (len(shape) - parameter.ndim)]
    axes = zip(aligned.shape, chunks, strict=True)
    aligned = aligned.rechunk(tuple((1,) if length == 1 else sizes for length, sizes in axes))
    template = da.empty(shape, chunks=chunks, dtype=bool)
    meta = np.empty((0,) * len(shape), aligned.dtype)
    return da.map_blocks(_broadcast_block_v1, aligned, template, chunks=chunks, meta=meta)


class _GeneratorProxy:
    """Passed as `self` to an eager elementwise method, to make it return a lazy array."""

    def __init__(self, stream: Stream, chunks: _Chunks) -> None:
        self._stream = stream
        self._chunks = chunks

    def _draw(
        self,
        spec: SamplerSpec,
        parameters: tuple[ArrayLike | da.Array, ...],
        size: Size,
        dtype: DTypeLike | None = None,
        out: None = None,
    ) -> da.Array:
        """Validate the arguments, reserve the stream's words and build the task graph."""
        dispatcher = get_dispatcher(spec)
        dtype = dispatcher.resolve_dtype(dtype)
        lazy_parameters = {i: p for i, p in enumerate(parameters) if isinstance(p, da.Array)}
        if any(math.isnan(p.size) for p in lazy_parameters.values()):
            raise ValueError(
                "a parameter's chunk sizes are unknown: call its compute_chunk_sizes()"
            )
        # A lazy parameter's dtype is checked through its `_meta`, and its values when computed.
        arrays = dispatcher.convert_parameters(
            [p._meta if isinstance(p, da.Array) else p for p in parameters]
        )
        if arrays and not lazy_parameters:
            dispatcher.validate_parameters([np.atleast_1d(array) for array in arrays])
        arrays = [lazy_parameters.get(i, array) for i, array in enumerate(arrays)]
        shapes = [array.shape for array in arrays] if size is None else [size]
        shape = np.broadcast_shapes(*shapes)
        chunks = da.core.normalize_chunks(self._chunks, shape, dtype=dtype)
        arguments = [
            _broadcast_parameter(array, shape, chunks)
            if i in lazy_parameters or array.ndim
            else array.item()
            for i, array in enumerate(arrays)
        ]
        position = self._stream.reserve_words(math.prod(shape) * spec.words_per_draw)
        meta = np.empty((0,) * len(shape), dtype)
        # As an argument of `map_blocks`, the dataclass `spec` would be searched for Dask arrays.
        compute_chunk = functools.partial(_compute_chunk_v1, spec, position)
        return da.map_blocks(compute_chunk, *arguments, chunks=chunks, dtype=dtype, meta=meta)


class _LazyMethod[**Parameters](Protocol):
    """The static type of a lazy method. It needs two overloads: a ParamSpec takes no keyword."""

    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> da.Array: ...
    @overload
    def __call__(self, *args: object, chunks: _Chunks, **kwargs: object) -> da.Array: ...


def _make_lazy[**Parameters](
    eager_method: Callable[Concatenate[_EagerGenerator, Parameters], object],
) -> _LazyMethod[Parameters]:
    """Return the lazy version of an elementwise method, with `chunks` instead of `out`."""
    method = inspect.unwrap(eager_method)
    signature = inspect.signature(eager_method)

    def draw(
        self: "Generator", *args: object, chunks: _Chunks = "auto", **kwargs: object
    ) -> da.Array:
        call = signature.bind(_GeneratorProxy(self.bit_generator._stream, chunks), *args, **kwargs)
        arguments = call.arguments
        if arguments.get("out") is not None or arguments.get("method") == "box_muller":
            raise ValueError("a lazy array takes neither out= nor method='box_muller'")
        has_arrays = any(np.ndim(arguments.get(bound, 0)) for bound in ("low", "high"))
        if method.__name__ == "integers" and arguments.get("size") is None and not has_arrays:
            arguments["size"] = ()  # otherwise the conversion to a scalar would compute the array
        return method(*call.args, **call.kwargs)

    parameters = [p for p in signature.parameters.values() if p.name != "out"]
    parameters.append(inspect.Parameter("chunks", inspect.Parameter.KEYWORD_ONLY, default="auto"))
    draw.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    draw.__name__ = method.__name__
    draw.__qualname__ = f"Generator.{method.__name__}"
    draw.__doc__ = f"The lazy version of `fastmc.random.Generator.{method.__name__}`."
    return draw  # type: ignore[return-value]  # the class binds `self`


class Generator:
    """The elementwise methods of `fastmc.random.Generator`, with `chunks` instead of `out`.

    A call advances the stream immediately, as the eager call would. Parameters may be Dask arrays.

    Parameters
    ----------
    bit_generator : fastmc.random.PhiloxXoshiro
        Other bit generators are not supported: each chunk seeks to its own stream position.

    Examples
    --------
    >>> import fastmc.dask
    >>> fastmc.dask.default_rng(1).poisson(3.0, size=(10**6, 10**6), chunks=10**4).numblocks
    (100, 100)
    """

    def __init__(self, bit_generator: PhiloxXoshiro) -> None:
        if not isinstance(bit_generator, PhiloxXoshiro):
            raise TypeError(
                "bit_generator must be a PhiloxXoshiro, which supports random access, got "
                f"{bit_generator!r}: pass an integer seed"
            )
        self.bit_generator = bit_generator

    # Listed explicitly, so that static analysis finds them.
    beta = _make_lazy(_EagerGenerator.beta)
    binomial = _make_lazy(_EagerGenerator.binomial)
    chisquare = _make_lazy(_EagerGenerator.chisquare)
    exponential = _make_lazy(_EagerGenerator.exponential)
    f = _make_lazy(_EagerGenerator.f)
    gamma = _make_lazy(_EagerGenerator.gamma)
    geometric = _make_lazy(_EagerGenerator.geometric)
    gumbel = _make_lazy(_EagerGenerator.gumbel)
    hypergeometric = _make_lazy(_EagerGenerator.hypergeometric)
    integers = _make_lazy(_EagerGenerator.integers)
    laplace = _make_lazy(_EagerGenerator.laplace)
    log_gamma = _make_lazy(_EagerGenerator.log_gamma)
    logistic = _make_lazy(_EagerGenerator.logistic)
    lognormal = _make_lazy(_EagerGenerator.lognormal)
    logseries = _make_lazy(_EagerGenerator.logseries)
    negative_binomial = _make_lazy(_EagerGenerator.negative_binomial)
    noncentral_chisquare = _make_lazy(_EagerGenerator.noncentral_chisquare)
    noncentral_f = _make_lazy(_EagerGenerator.noncentral_f)
    normal = _make_lazy(_EagerGenerator.normal)
    pareto = _make_lazy(_EagerGenerator.pareto)
    poisson = _make_lazy(_EagerGenerator.poisson)
    power = _make_lazy(_EagerGenerator.power)
    random = _make_lazy(_EagerGenerator.random)
    rayleigh = _make_lazy(_EagerGenerator.rayleigh)
    standard_cauchy = _make_lazy(_EagerGenerator.standard_cauchy)
    standard_exponential = _make_lazy(_EagerGenerator.standard_exponential)
    standard_gamma = _make_lazy(_EagerGenerator.standard_gamma)
    standard_normal = _make_lazy(_EagerGenerator.standard_normal)
    standard_t = _make_lazy(_EagerGenerator.standard_t)
    triangular = _make_lazy(_EagerGenerator.triangular)
    truncated_normal = _make_lazy(_EagerGenerator.truncated_normal)
    uniform = _make_lazy(_EagerGenerator.uniform)
    vonmises = _make_lazy(_EagerGenerator.vonmises)
    wald = _make_lazy(_EagerGenerator.wald)
    weibull = _make_lazy(_EagerGenerator.weibull)
    zipf = _make_lazy(_EagerGenerator.zipf)


def default_rng(seed: Seed | Generator = None) -> Generator:
    """Create a generator of lazy arrays.

    Parameters
    ----------
    seed : None, int, array_like of int, SeedSequence or a fastmc generator, optional
        None takes entropy from the operating system. A generator's stream is shared, not copied.

    Returns
    -------
    Generator

    Examples
    --------
    >>> import fastmc, fastmc.dask
    >>> lazy = fastmc.dask.default_rng(1).normal(size=(100, 100), chunks=(30, 7))
    >>> bool((lazy.compute() == fastmc.random.default_rng(1).normal(size=(100, 100))).all())
    True
    """
    if isinstance(seed, Generator):
        return seed
    return Generator(to_bit_generator(seed))  # type: ignore[arg-type]
