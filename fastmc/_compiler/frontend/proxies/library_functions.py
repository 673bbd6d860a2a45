"""The boundary between traced code and library code: no proxy or tracer crosses it."""

import builtins
import collections
import fractions
import functools
import types
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import as_array, is_traced
from fastmc._compiler.frontend.context import NeedsInterpreter, TraceError, abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import (
    SymbolicConstant,
    record_call,
    specialize,
)
from fastmc._compiler.frontend.proxies.objects import ObjectProxy, get_target, get_unguarded
from fastmc._compiler.frontend.purity import is_library_object, is_pure_function, is_pure_method
from fastmc._compiler.frontend.rules.host_functions import trace_host_function
from fastmc._compiler.frontend.rules.python import get_converted_type
from fastmc._compiler.frontend.rules.registry import RULES, apply_rule, run_rule
from fastmc._compiler.frontend.scalar_tracer import PandasObject, ScalarTracer, Tracer

IMMUTABLE_TYPES = frozenset(
    {float, int, bool, str, bytes, complex, type(None), range, slice, type(...), object}
    | {fractions.Fraction}
    | {cls for cls in np.sctypeDict.values() if cls not in (np.void, np.object_)}
    | {getattr(builtins, "sentinel", object)}  # from Python 3.15
)
_ARRAY_RETURNING_RULES = frozenset({"where", "select"})  # a 0-d array, where a ufunc gives a scalar


def _is_plain_array(value: object) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject


def export_value(value: Any) -> Any:
    """Return what library code receives in place of a value of traced code."""
    cls = type(value)
    if cls in IMMUTABLE_TYPES or _is_plain_array(value) or issubclass(cls, np.dtype):
        return value
    if cls is SymbolicConstant:
        return specialize(value)
    if issubclass(cls, Tracer):
        abort_trace(f"{get_context().callee} needs the actual value of x", NeedsInterpreter)
    if issubclass(cls, ObjectProxy):
        return _export_target(value)
    if issubclass(cls, dict):
        return {export_value(key): export_value(item) for key, item in value.items()}
    for base in (list, tuple, set, frozenset):
        if issubclass(cls, base):
            return base(
                value if set(map(type, value)) <= IMMUTABLE_TYPES else map(export_value, value)
            )
    if issubclass(cls, type):
        return get_converted_type(value)
    if issubclass(cls, Iterator):
        return map(export_value, value)
    if callable(value):
        return export_callback(value)
    if issubclass(cls, KeysView | ValuesView | ItemsView):
        return export_value(list(value))
    abort_trace(f"a {cls.__name__} is passed to {get_context().callee}")


def _export_target(proxy: ObjectProxy) -> object:
    target = get_unguarded(proxy)
    if issubclass(type(proxy), PandasObject):
        return target  # a private copy
    if isinstance(target, tuple):
        return export_value(tuple(proxy))
    if isinstance(target, int | float) and not callable(target):
        return +proxy  # type: ignore[operator]
    if isinstance(target, type) and is_library_object(target):
        return target
    if not callable(target) and any(is_pure_method(target, name) for name in ("pdf", "__array__")):
        return target  # a distribution, or a pandas index
    if callable(target):
        return export_callback(proxy)
    abort_trace(f"a {type(target).__name__} is passed to {get_context().callee}")


def export_callback(function: Callable[..., object]) -> Callable[..., object]:
    """Return a plain function through which library code can call traced code."""

    def callback(*args: object, **kwargs: object) -> object:
        return export_value(function(*import_value(args), **import_value(kwargs)))

    return callback


def import_value(value: Any) -> Any:
    """Return what traced code receives in place of a new object that library code made."""
    cls = type(value)
    if cls in IMMUTABLE_TYPES or cls is SymbolicConstant or _is_plain_array(value):
        return value
    if cls in (list, tuple):
        return cls(map(import_value, value))
    if cls is dict:
        return {import_value(key): import_value(item) for key, item in value.items()}
    return get_context().make_proxy(value)


def _import_method_result(value: object) -> object:
    """Return a read-only version of a method's result, which may be part of its object."""
    make_proxy = get_context().make_proxy
    if isinstance(value, Iterator):
        return map(make_proxy, value)
    if isinstance(value, KeysView):
        return make_proxy(dict.fromkeys(value)).keys()
    if isinstance(value, ItemsView):
        return make_proxy(dict(value)).items()
    if isinstance(value, ValuesView):
        return make_proxy(tuple(value))
    return make_proxy(value)


def _run_rule_or_host_call(
    rule: Callable[..., object],
    name: str,
    function: object,
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> object:
    """Run `rule`. If it does not support these arguments, have the kernel call `function`."""
    context = get_context()
    first_condition = len(context.deopt_conditions)
    try:
        return run_rule(rule, name, *args, **kwargs)
    except TraceError as error:
        if type(error) is not TraceError or not is_pure_function(function):
            raise
        context.trace_error = None
        del context.deopt_conditions[first_condition:]
        if (result := trace_host_function(function, name, args, kwargs)) is None:
            context.trace_error = error
            raise
        return result


class LibraryFunctionProxy(ObjectProxy):
    """A library function. A call uses its rule if an argument is traced, else `_untraced_call`.

    The target is used only for introspection.
    """

    __slots__ = ("_name", "_rule", "_untraced_call")

    def __eq__(self, other: object) -> bool:
        return get_unguarded(self) is get_target(other)

    __hash__ = ObjectProxy.__hash__

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        rule, name = (object.__getattribute__(self, slot) for slot in ("_rule", "_name"))
        target = get_target(self)
        if args and type(args[0]) is collections.deque and is_pure_function(target):
            args = list(args[0]), *args[1:]
        operands = (*args, *kwargs.values())
        needs_host = rule is None and is_traced(operands) and is_pure_function(target)
        if needs_host and (result := trace_host_function(target, name, args, kwargs)) is not None:
            return result
        if rule is not None and is_traced(operands):
            if type(target) is np.ufunc and len(args) != target.nin:
                abort_trace(f"{name} with a positional output argument is not compiled")
            if any(issubclass(type(operand), PandasObject) for operand in operands):
                return run_rule(RULES["pandas"], name, name, *args, _rule=rule, **kwargs)
            if (type(target) is np.ufunc and kwargs) or (name == "clip" and "out" in kwargs):
                return apply_rule("ufunc_with_options", name, *args, **kwargs)
            result = _run_rule_or_host_call(rule, name, target, args, kwargs)
            is_array = name in _ARRAY_RETURNING_RULES and type(result) is ScalarTracer
            return as_array(result) if is_array else result
        context = get_context()
        outer, context.callee = context.callee, name
        try:
            return object.__getattribute__(self, "_untraced_call")(*args, **kwargs)
        finally:
            context.callee = outer


def call_library(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """Call a pure function on exported arguments, and return its result as it is."""

    def export(value: object) -> object:
        return value if type(value) is SymbolicConstant else export_value(value)

    return record_call(function, *map(export, args), **{k: export(v) for k, v in kwargs.items()})


def make_library_proxy(
    function: Callable[..., object],
    rule: Callable[..., object] | None = None,
    name: str = "this call",
    untraced_call: Callable[..., object] | None = None,
) -> LibraryFunctionProxy:
    """Return a proxy of a pure library function or method."""
    owner = getattr(function, "__self__", None)
    is_shared = owner is not None and not callable(owner) and type(owner) is not types.ModuleType
    import_result = _import_method_result if is_shared and not rule else import_value

    def call(*args: object, **kwargs: object) -> object:
        if kwargs.get("inplace"):
            abort_trace("the function changes a pandas object")
        return import_result(call_library(function, args, kwargs))

    proxy = LibraryFunctionProxy(function)
    object.__setattr__(proxy, "_rule", rule)
    object.__setattr__(proxy, "_name", name)
    object.__setattr__(proxy, "_untraced_call", untraced_call or call)
    return proxy


def get_rule_name(function: object) -> str | None:
    """Return the name of a `LibraryFunctionProxy`, or None for any other object."""
    if type(function) is not LibraryFunctionProxy:
        return None
    return object.__getattribute__(function, "_name")


def make_cached_call(wrapper: "functools._lru_cache_wrapper[object]") -> Callable[..., object]:
    """Return the untraced call of a function decorated with `functools.lru_cache`.

    While nothing is evicted, a cached result is the same at every point, whatever computed it.
    """

    def is_plain_key(value: object) -> bool:
        value = specialize(value)
        return (
            all(map(is_plain_key, value))
            if type(value) is tuple
            else type(value) in IMMUTABLE_TYPES
        )

    def has_capacity() -> bool:
        info = wrapper.cache_info()
        return info.maxsize is None or info.currsize < info.maxsize

    def call(*args: object, **kwargs: object) -> object:
        context = get_context()
        if is_plain_key((*args, *kwargs.values())) and has_capacity():
            result = wrapper(*export_value(args), **export_value(kwargs))
            if has_capacity():
                return context.make_proxy(result)
        context.may_be_outdated = True  # the cache may hold results from older globals
        return context.make_proxy(wrapper.__wrapped__)(*args, **kwargs)

    return call
