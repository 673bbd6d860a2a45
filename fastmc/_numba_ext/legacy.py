"""Compiles the module-level functions of `fastmc.random` as Numba's versions of NumPy's."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import overload, typeof_impl

from fastmc.random import mtrand


def _register_legacy_functions(owner: object, seed: Callable[..., None]) -> None:
    """Give `seed`, and the methods bound to `owner`, the types of their NumPy namesakes."""
    infer_default_type = typeof_impl.dispatch(MethodType)

    @typeof_impl.register(MethodType)
    def infer_method_type(method: MethodType, context: Any) -> types.Type | None:
        if method.__self__ is not owner or not hasattr(np.random, method.__name__):
            return infer_default_type(method, context)
        return cpu_target.typing_context.resolve_value_type(getattr(np.random, method.__name__))

    overload(seed, strict=False)(lambda seed: lambda seed: np.random.seed(seed))


_register_legacy_functions(mtrand._rand, mtrand.seed)
