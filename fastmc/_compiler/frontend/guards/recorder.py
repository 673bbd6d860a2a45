"""Records a guard for each external value that a trace reads, to detect changes in later calls.

The guard function reaches each value again from the user function and its arguments, so it keeps
none of the user's objects alive. A value of an unlisted type makes the trace uncacheable.
"""

import functools
import marshal
import types
import weakref
from collections.abc import Callable, Set
from typing import Any

import numpy as np

from fastmc._compiler.frontend.context import FROZENDICT, TRACED_GLOBALS
from fastmc._compiler.frontend.guards.codegen import GuardFunctionBuilder
from fastmc._compiler.frontend.guards.symbolic_constants import (
    NUMBER_TYPES,
    SymbolicConstant,
    specialize,
)
from fastmc._compiler.frontend.purity import (
    bypasses_guards,
    is_guardable_function,
    is_library_object,
)
from fastmc._compiler.frontend.rules.scipy.methods import get_method_rule
from fastmc._scipy_compat.introspection import (
    describe_parameters,
    get_family_name,
    is_scipy_distribution,
)
from fastmc._scipy_compat.state import describe_state, is_function_object, measure_state

MAX_GUARDED_BYTES = 2**17  # the total size of the copies that one guard function compares
_MAX_ITEMWISE_LENGTH = 16  # a longer list of numbers is compared as a whole
_MARSHAL_VERSION = 2  # the last version whose output does not depend on shared references
_POINTER_BYTES = 8


def _get_array_state(array: np.ndarray | np.number) -> tuple[object, ...]:
    """Return what identifies an array's value. The strides determine the order of summation."""
    return array.dtype, array.shape, array.strides, array.tobytes()


class GuardRecorder(GuardFunctionBuilder):
    """Chooses the guards for each value that a trace reads.

    `numbers` lists the numbers read, in order. Those whose indices are in `varying_indices` become
    a `SymbolicConstant`; the others are guarded by value. `is_proxied` returns whether traced code
    can reach an object's state only through `read`.
    """

    def __init__(
        self, is_proxied: Callable[[object], bool], varying_indices: Set[int] = frozenset()
    ) -> None:
        super().__init__()
        self.numbers: list[float] = []
        self._is_proxied = is_proxied
        self._varying_indices = varying_indices
        self._objects: dict[int, tuple[str, object]] = {}  # (variable name, object) by id
        self._values: dict[str, Any] = {}  # what traced code received, by variable name
        self._read_by_numba: set[int] = set()  # ids of objects whose numbers Numba freezes
        self._byte_count = 0

    def read(self, reader: Callable[..., object], owner: object, *keys: object) -> object:
        """Return ``reader(owner, *keys)``, and add guards that repeat the read and compare."""
        is_traced_function = (
            type(owner) is types.FunctionType and TRACED_GLOBALS in owner.__globals__
        )
        if not is_traced_function and id(owner) not in self._objects:
            self.mark_uncacheable()
        if is_traced_function or not self.is_cacheable:
            return reader(owner, *keys)
        arguments = ", ".join([self._objects[id(owner)][0], *map(self.add_constant, keys)])
        name = self.add_variable(f"{self.add_constant(reader)}({arguments})")
        if name in self._values:
            value = self._values[name]
        else:
            try:
                value = reader(owner, *keys)
            except BaseException:
                self.mark_uncacheable()
                raise
            value = self.add_guard(name, value)
        if id(owner) not in self._read_by_numba:
            return value
        self._read_by_numba.add(id(value))
        return specialize(value)

    def add_guard[T](self, name: str, value: T, is_fixed: bool = False) -> T:
        """Guard the variable `name`. Return `value`, with varying numbers made symbolic.

        If `is_fixed`, every number in `value` is guarded by value.
        """
        if self.is_cacheable and name not in self._values:
            self._values[name] = self._guard_value(name, value, is_fixed)
        return self._values.get(name, value)

    def _guard_expression[T](self, expression: str, value: T, is_fixed: bool = False) -> T:
        return self.add_guard(self.add_variable(expression), value, is_fixed)

    def _require_equal(self, expression: str, value: object, byte_count: int) -> None:
        self._byte_count += byte_count
        if self._byte_count > MAX_GUARDED_BYTES:
            self.mark_uncacheable()
        self.require(f"{expression} == {self.add_constant(value)}")

    def _require_identical(self, name: str, value: object) -> None:
        """Require the same object, through a weak reference."""
        self.require(f"{name} is {self.add_constant(weakref.ref(value))}() is not None")

    def _guard_value(self, name: str, value: Any, is_fixed: bool) -> object:
        cls = type(value)
        if value is None or cls in (bool, np.bool_):
            self.require(f"{name} is {self.add_constant(value)}")
        elif cls in NUMBER_TYPES:
            self.require_type(name, cls)
            self.numbers.append(value)
            if not is_fixed and len(self.numbers) - 1 in self._varying_indices:
                return SymbolicConstant(self, name, value)
            self.require_number(name, value)
        elif cls in (tuple, list, dict, FROZENDICT, functools.partial):
            self.require_type(name, cls)
            return self._guard_container(name, value, is_fixed)
        elif cls is str:
            self.require_type(name, cls)
            self._require_equal(name, value, len(value))
        elif cls in (range, complex):
            self.require_type(name, cls)
            self._require_equal(f"repr({name})", repr(value), 0)
        elif cls is np.ndarray or (issubclass(cls, np.number) and is_library_object(cls)):
            self._guard_array(name, value)
        elif id(value) in self._objects:
            self.require(f"{name} is {self._objects[id(value)][0]}")
        else:
            self._objects[id(value)] = name, value
            self._guard_object(name, value)
        return value

    def _guard_array(self, name: str, array: np.ndarray | np.number) -> None:
        if array.dtype.kind not in "biufc" or array.nbytes > MAX_GUARDED_BYTES:
            return self.mark_uncacheable()
        self.require_type(name, type(array))
        self.require(f"{name}.size == {array.size}")  # before anything large is copied
        self._require_equal(
            f"{self.add_constant(_get_array_state)}({name})", _get_array_state(array), array.nbytes
        )

    def _guard_container(self, name: str, value: Any, is_fixed: bool) -> object:
        if type(value) is functools.partial:
            function, args, keywords = (
                self._guard_expression(f"{name}.{part}", getattr(value, part), is_fixed)
                for part in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)
        if _POINTER_BYTES * len(value) > MAX_GUARDED_BYTES:
            self.mark_uncacheable()
            return value
        self.require(f"len({name}) == {len(value)}")
        if type(value) in (dict, FROZENDICT):
            keys = self._guard_expression(f"[*{name}]", [*value], is_fixed=True)
            items = self._guard_expression(f"[*{name}.values()]", [*value.values()], is_fixed)
            return type(value)(zip(keys, items, strict=True))
        if len(value) > _MAX_ITEMWISE_LENGTH and set(map(type, value)) <= {float, int, str}:
            dump = marshal.dumps(value, _MARSHAL_VERSION)
            expression = f"{self.add_constant(marshal.dumps)}({name}, {_MARSHAL_VERSION})"
            self._require_equal(expression, dump, len(dump))
            return value
        return type(value)(
            self._guard_expression(f"{name}[{i}]", v, is_fixed) for i, v in enumerate(value)
        )

    def _guard_object(self, name: str, value: Any) -> None:
        cls = type(value)
        if cls is types.ModuleType:
            self._require_identical(name, value)
        elif cls is types.FunctionType and not is_library_object(value):
            self.require_type(name, cls)
            self.require(f"{name}.__code__ is {self.add_constant(value.__code__)}")
            if bypasses_guards(value.__code__):
                self.mark_uncacheable()
        elif cls is types.MethodType:
            self._guard_method(name, value)
        elif is_guardable_function(value):
            self.require(f"{name} is {self.add_constant(value)}")
        elif is_scipy_distribution(value):
            self._guard_distribution(name, value)
        elif is_function_object(value):
            self._guard_state(name, value)
        elif cls.__module__.startswith("numba.") and hasattr(value, "py_func"):
            self._require_identical(name, value)
            self._read_by_numba.add(id(value.py_func))
            self._guard_expression(f"{name}.py_func", value.py_func)
        elif is_library_object(value) or not self._is_proxied(value):
            self.mark_uncacheable()
        elif isinstance(value, type):
            self._require_identical(name, value)
        else:
            self._require_identical(self.add_variable(f"type({name})"), cls)
            self._objects.setdefault(id(cls), (self.add_variable(f"type({name})"), cls))

    def _guard_method(self, name: str, method: types.MethodType) -> None:
        self.require_type(name, types.MethodType)
        self._guard_expression(f"{name}.__self__", method.__self__, is_fixed=True)
        if not is_library_object(method.__func__):
            self._guard_expression(f"{name}.__func__", method.__func__, is_fixed=True)
        elif get_method_rule(method) or get_family_name(method.__self__):
            self.require(f"{name}.__func__ is {self.add_constant(method.__func__)}")
        else:
            self.mark_uncacheable()

    def _guard_distribution(self, name: str, distribution: object) -> None:
        self._require_identical(name, distribution)
        if family := get_family_name(distribution):
            self._require_equal(f"{self.add_constant(get_family_name)}({name})", family, 0)
        elif parameters := describe_parameters(distribution):
            self._guard_expression(
                f"{self.add_constant(describe_parameters)}({name})", parameters, is_fixed=True
            )
        else:
            self._guard_state(name, distribution)

    def _guard_state(self, name: str, value: object) -> None:
        """Guard one of SciPy's objects by the values of its attributes."""
        state, byte_count = measure_state(value)
        if state is None:
            return self.mark_uncacheable()
        self.require_type(name, type(value))
        self._require_equal(f"{self.add_constant(describe_state)}({name})", state, byte_count)
