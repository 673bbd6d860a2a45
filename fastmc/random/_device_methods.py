"""The methods in which a generator on a CUDA device differs from one on the CPU."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from fastmc._cuda.device import Device, UnsupportedOnDeviceError, copy_to_host
from fastmc._cuda.dispatch import draw_on_device
from fastmc.random._methods.integers import IntegerMethods

_REMEDY = "call it on default_rng(rng, device='cpu'), which shares the stream"


def _make_refusing_method(name: str) -> Callable[..., NoReturn]:
    def refuse_call(self: object, *_: object, **__: object) -> NoReturn:
        raise UnsupportedOnDeviceError(f"Generator.{name} has no GPU form", _REMEDY)

    refuse_call.__name__ = name
    return refuse_call


class DeviceMethods(IntegerMethods):
    """Every elementwise method is one call of `_draw`, which this class replaces."""

    _device: Device

    def _attach_device(self, device: Device) -> None:
        if self._stream is None:
            name = type(self.bit_generator).__name__
            raise UnsupportedOnDeviceError(
                f"the bit generator {name} has no GPU form", "seed with an integer"
            )
        self._device = device
        self._draw = functools.partial(draw_on_device, device, self._stream)

    @functools.wraps(IntegerMethods.integers)
    def integers(self, low: Any, high: Any = None, *args: Any, **kwargs: Any) -> Any:
        # The conversion of bounds to the range of a dtype is NumPy code.
        return super().integers(copy_to_host(low), copy_to_host(high), *args, **kwargs)

    _open_stream = _make_refusing_method("standard_normal(method='box_muller')")
    bytes = _make_refusing_method("bytes")
    categorical = _make_refusing_method("categorical")
    choice = _make_refusing_method("choice")
    dirichlet = _make_refusing_method("dirichlet")
    multinomial = _make_refusing_method("multinomial")
    multivariate_hypergeometric = _make_refusing_method("multivariate_hypergeometric")
    multivariate_normal = _make_refusing_method("multivariate_normal")
    permutation = _make_refusing_method("permutation")
    permuted = _make_refusing_method("permuted")
    shuffle = _make_refusing_method("shuffle")
