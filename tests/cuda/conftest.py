"""A test that takes `device` runs on the emulated device, and on a GPU if there is one."""

import functools
import sys

import pytest

from fastmc._cuda import device as device_module
from tests.cuda.emulation import EmulatedDevice

_get_emulated_device = functools.cache(EmulatedDevice)


@pytest.fixture
def gpu():
    try:
        return device_module.open_device(0)
    except (ImportError, RuntimeError) as error:
        pytest.skip(str(error))


@pytest.fixture
def emulated_device(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("the emulation needs ptxas and pthread barriers")
    monkeypatch.setattr(device_module, "open_device", lambda _: _get_emulated_device())
    return _get_emulated_device()


@pytest.fixture(params=["emulated_device", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """The `Device` that ``device="cuda"`` selects."""
    return request.getfixturevalue(request.param)
