"""The parts of Numba's private modules that layers without access to those modules use."""

from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global

__all__ = ["AbstractTemplate", "cgutils", "infer_global"]
