"""Calls a sampler's device kernels, handling `size`, broadcasting, `dtype` and `out`.

Every argument is validated, and all memory is allocated, before the stream is advanced.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastmc._bitgen.stream import Stream
from fastmc._cuda.device import Device, DeviceArray, copy_to_host, is_device_array
from fastmc._cuda.fill import fill_array, violates_constraint
from fastmc._runtime.arrays import validate_out_shape
from fastmc._simd import FLOAT
from fastmc._variates.dispatch import SCALAR_TYPES, get_dispatcher
from fastmc._variates.sampler_spec import SamplerSpec


def _validate_out(
    device: Device, out: DeviceArray, dtype: np.dtype, size: Any, orders: str
) -> None:
    if not (isinstance(out, device.xp.ndarray) and device.is_local(out)):
        raise TypeError(
            f"out must be a CuPy array on device {device.name!r}, got a "
            f"{type(out).__module__}.{type(out).__name__} that is not: pass cupy.asarray(out)"
        )
    if not (out.flags.c_contiguous or ("F" in orders and out.flags.f_contiguous)):
        raise ValueError(f"out must be contiguous in order {' or '.join(orders)}")
    validate_out_shape(out, dtype, size)


def _allocate(device: Device, size: Any, dtype: np.dtype) -> DeviceArray:
    # NumPy validates `size`, so that the errors are those of the CPU.
    is_valid = type(size) is int and size >= 0
    return device.xp.empty(size if is_valid else np.empty(size, []).shape, dtype)


def _convert_parameters(device: Device, spec: SamplerSpec, parameters: Sequence[Any]) -> list[Any]:
    """Return arrays that cast safely. Those that are on the host remain there."""
    on_device = {
        i: device.xp.asarray(value) for i, value in enumerate(parameters) if is_device_array(value)
    }
    placeholders = [
        np.zeros(1, on_device[i].dtype) if i in on_device else value
        for i, value in enumerate(parameters)
    ]
    arrays = get_dispatcher(spec).convert_parameters(placeholders)
    return [on_device.get(i, array) for i, array in enumerate(arrays)]


def _make_columns(
    device: Device, spec: SamplerSpec, arrays: list[Any], out: DeviceArray
) -> list[float | DeviceArray]:
    """Return a valid scalar, or a contiguous device array of `out`'s shape, for each parameter."""
    xp, columns = device.xp, []
    for array, element_type in zip(arrays, spec.parameters.values(), strict=True):
        if array.size == 1:
            columns.append(array.astype(element_type.value).item())
            continue
        column = xp.broadcast_to(xp.asarray(array, element_type.value), out.shape)
        # The slow path reloads parameters after the fast path has written `out`.
        is_usable = column.flags.c_contiguous and not xp.may_share_memory(column, out)
        columns.append(column if is_usable else column.copy("C"))
    if not out.size or violates_constraint(device, spec, columns, out.size):
        get_dispatcher(spec).validate_parameters([*map(copy_to_host, arrays)])
    return columns


def draw_on_device(
    device: Device,
    stream: Stream,
    spec: SamplerSpec,
    parameters: tuple[Any, ...],
    size: Any = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
) -> Any:
    """Like `Dispatcher.draw`, but an array of draws is in the memory of `device`."""
    dispatcher, element_types = get_dispatcher(spec), spec.parameters.values()
    dtype, shape, arrays = dispatcher.resolve_dtype(dtype), (), []
    with device.activate():
        pairs = list(zip(parameters, element_types, strict=True))
        if all(type(value) in SCALAR_TYPES[element_type] for value, element_type in pairs):
            if spec.constraints:
                dispatcher.draw(stream, parameters, 0)  # validates the parameters
            columns = [(float if kind is FLOAT else int)(value) for value, kind in pairs]
        else:
            arrays = _convert_parameters(device, spec, parameters)
            shape = np.broadcast_shapes(*(array.shape for array in arrays))
        is_scalar = size is None and out is None and not shape
        if out is None:
            out = _allocate(device, shape if size is None else size, dtype)
        else:
            _validate_out(device, out, dtype, size, "C" if shape else "CF")
        if arrays:
            if np.broadcast_shapes(shape, out.shape) != out.shape:
                raise ValueError(
                    f"Output size {out.shape} is not compatible with parameters of shape {shape}"
                )
            columns = _make_columns(device, spec, arrays, out)
        with stream.lock:
            fill_array(device, spec, stream.stream_position, columns, out)
            stream.reserve_words(out.size * spec.words_per_draw)
        return out.item() if is_scalar else out
