"""Chooses the proxy that traced code receives in place of each external object.

Proxies are read-only, and call only the library code that `purity` lists. So a stateful function is
never compiled as a pure one, and a tracer is never stored in one of the user's objects.
"""

import functools
import inspect
import numbers
import os
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import ArrayTracer, flag_every_element, map_elements
from fastmc._compiler.frontend.context import (
    ABSENT,
    FRONTEND_PACKAGE,
    FROZENDICT,
    TRACED_GLOBALS,
    NeedsInlining,
    abort_trace,
    get_context,
)
from fastmc._compiler.frontend.guards.symbolic_constants import SymbolicConstant
from fastmc._compiler.frontend.iterators import IndexedIterator
from fastmc._compiler.frontend.list_tracer import ListTracer
from fastmc._compiler.frontend.proxies.introspection import get_type
from fastmc._compiler.frontend.proxies.library_functions import (
    IMMUTABLE_TYPES,
    LibraryFunctionProxy,
    export_callback,
    make_cached_call,
    make_library_proxy,
)
from fastmc._compiler.frontend.proxies.objects import (
    FrozenDict,
    FrozenList,
    FrozenSet,
    LocalRecord,
    ObjectProxy,
    contains_tracer,
    get_target,
    make_super_proxy,
)
from fastmc._compiler.frontend.proxies.pandas_objects import PandasProxy, is_pandas
from fastmc._compiler.frontend.proxies.user_functions import UserFunctionProxy
from fastmc._compiler.frontend.purity import (
    is_generic,
    is_library_object,
    is_pure_function,
    is_pure_method,
)
from fastmc._compiler.frontend.rules import (
    callbacks,
    complex_numbers,
    linear_algebra,
    linear_maps,
    polynomials,
    products,
    rearranging,
    scans,
    searching,
    selections,
    statistics,
)
from fastmc._compiler.frontend.rules.python import CONVERSIONS, EAGER_RULES
from fastmc._compiler.frontend.rules.random import trace_call_with_generator
from fastmc._compiler.frontend.rules.registry import (
    DISTRIBUTION_METHOD,
    RULES,
    get_library_name,
    run_rule,
)
from fastmc._compiler.frontend.rules.scipy import host_rules
from fastmc._compiler.frontend.rules.scipy.methods import (
    get_method_rule,
    get_orthogonal_polynomial_rule,
)
from fastmc._compiler.frontend.rules.scipy.stats import DeferredFrozenDistribution
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, cast, to_scalar
from fastmc._compiler.frontend.selection_tracer import SelectionTracer
from fastmc._scipy_compat.introspection import get_family_name

# Importing these registers their rules. Naming them does so under `-X lazy_imports=all` too.
_RULE_MODULES = (
    *(callbacks, complex_numbers, linear_algebra, linear_maps, products, rearranging),
    *(scans, searching, selections, statistics, host_rules),
)
_FRONTEND_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ERRSTATE_WRAPPER_CODE = np.errstate()(abs).__code__
_PLAIN_TYPES = IMMUTABLE_TYPES | {ScalarTracer, SymbolicConstant}
_CONTAINER_TYPES = (tuple, list, dict, set, frozenset, FROZENDICT)
_FROZEN_TYPES: dict[type, type] = {list: FrozenList, set: FrozenSet}
_METHOD_TYPES = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


def _make_vectorized_rule(
    function: object, is_numba: bool, has_float_output: bool
) -> Callable[..., object]:
    """Return the rule of `np.vectorize` or `numba.vectorize`, which pass Python scalars."""

    def rule(*args: object) -> object:
        proxy = make_proxy(function)
        if type(proxy) is UserFunctionProxy:  # its closure may change before elements are traced
            proxy = UserFunctionProxy(proxy.get_copy())
        call = functools.partial(_call_as_numba, proxy) if is_numba else proxy

        path_condition = dict(get_context().path_condition)

        def trace_element(*values: ScalarTracer) -> ScalarTracer:
            get_context().path_condition |= path_condition  # on other paths, a loop may not end
            result = to_scalar(call(*(value.with_python_scalar(True) for value in values)))
            if has_float_output:
                return cast(result, float)
            if result.kind is not float and len(result.kinds) > 1:
                abort_trace("a vectorized function returns booleans at only some points")
            return result

        result = flag_every_element(map_elements(trace_element, *args))
        if (
            type(result) is ArrayTracer
            and get_context().has_untyped_arrays
            and not has_float_output
        ):
            abort_trace(
                "np.vectorize takes its dtype from the first result, whose type depends on x"
            )
        return result

    return rule


def _make_vectorized_proxy(
    value: Callable[..., object], function: object, **options: Any
) -> LibraryFunctionProxy:
    """Return a proxy of `value`, which vectorizes `function` with `np.vectorize`'s `options`."""
    is_numba = type(value) is not np.vectorize
    is_plain = not (options.get("signature") or options.get("excluded"))
    otypes = options.get("otypes")
    has_float_output = otypes is not None and list(map(np.dtype, otypes)) == [float]
    call_in_python = make_library_proxy(
        np.vectorize(export_callback(make_proxy(function)), **options)
    )
    if not (is_plain and (otypes is None or has_float_output)):
        return make_library_proxy(value, None, "np.vectorize", call_in_python)
    rule = _make_vectorized_rule(function, is_numba, has_float_output)

    def untraced_call(*args: object, **kwargs: object) -> object:
        if contains_tracer(function):  # in its closure
            return run_rule(rule, "np.vectorize", *args, **kwargs)
        return call_in_python(*args, **kwargs)

    return make_library_proxy(value, rule, "np.vectorize", untraced_call)


def _call_as_numba(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    context = get_context()
    outer, context.is_in_numba = context.is_in_numba, True
    try:
        return function(*args, **kwargs)
    finally:
        context.is_in_numba = outer


def _make_numba_proxy(value: Any) -> object:
    """Trace a compiled function's source, unless a signature converts its floats."""
    get_context().may_be_outdated = True  # Numba keeps the globals that it first saw
    if hasattr(value, "py_func"):
        signatures = [] if value._can_compile else value.nopython_signatures
        names = {str(getattr(t, "dtype", t)) for s in signatures for t in (s.return_type, *s.args)}
        if names <= {"float64"}:
            return functools.partial(_call_as_numba, make_proxy(value.py_func))
    elif hasattr(value, "ufunc") and hasattr(value, "_dispatcher"):
        loops = value.types if value._frozen else []
        if all(set(loop) <= set("d->") for loop in loops):
            return _make_vectorized_proxy(value, value._dispatcher.py_func, otypes="d")
    return _make_aborting_proxy(value)


def _make_aborting_proxy(function: Callable[..., object]) -> LibraryFunctionProxy:
    """Return a proxy that allows introspection, and aborts the trace if it is called."""

    def reject_call(*args: object, **kwargs: object) -> object:
        if (draws := trace_call_with_generator(function, args, kwargs)) is not NotImplemented:
            return draws
        name = getattr(function, "__qualname__", None) or type(function).__name__
        abort_trace(
            f"{name} is not known to be deterministic and free of side effects", NeedsInlining
        )

    return make_library_proxy(function, untraced_call=reject_call)


def _make_library_function_proxy(function: Callable[..., object]) -> object:
    name = get_library_name(function)
    if name in EAGER_RULES:
        return EAGER_RULES[name]
    if is_generic(function):
        return function
    if name in RULES or is_pure_function(function):
        return make_library_proxy(function, RULES.get(name), name.replace(":", "."))
    return _make_aborting_proxy(function)


def _make_method_proxy(method: Any) -> object:
    owner, name = method.__self__, method.__name__
    if type(method) is types.MethodType:
        if is_pure_method(owner, name) and (rule := get_method_rule(method)):
            return make_library_proxy(method, rule, DISTRIBUTION_METHOD)
        if name == "__call__" and (rule := polynomials.get_call_rule(owner)):
            return make_library_proxy(method, rule, "polyval")
        if name == "__getitem__" and (owner is np.r_ or owner is np.c_):
            return make_library_proxy(method, functools.partial(RULES["index_trick"], owner))
        function = method.__func__
        if type(function) is not types.FunctionType or not is_library_object(function):
            return functools.partial(make_proxy(function), make_proxy(owner))
        if name == "__call__" and (family := get_family_name(owner)):
            return functools.partial(
                DeferredFrozenDistribution,
                family,
                make_proxy(owner),
                make_library_proxy(method),
            )
    if type(owner) in (*_CONTAINER_TYPES, np.ndarray) or type(owner) in IMMUTABLE_TYPES:
        return getattr(make_proxy(owner), name)
    if type(owner) is np.ufunc and (rule := RULES.get(get_library_name(method))):
        return make_library_proxy(method, rule, get_library_name(method))
    if is_pure_method(owner, name):
        return make_library_proxy(method, name=f"{type(owner).__name__}.{name}")
    return _make_aborting_proxy(method)


def _is_inert_class(cls: type) -> bool:
    """Return whether traced code can hold a class itself, because no call of it has an effect."""
    if issubclass(cls, BaseException):
        own_members = (
            v for base in cls.__mro__ if not is_library_object(base) for v in vars(base).values()
        )
        return not any(map(callable, own_members))
    is_numpy_type = cls in IMMUTABLE_TYPES or cls in (np.ndarray, np.dtype, np.finfo, np.iinfo)
    is_abstract = issubclass(cls, np.generic) or cls.__module__ == numbers.__name__
    return is_library_object(cls) and (is_numpy_type or is_abstract)


def _make_class_proxy(cls: type) -> object:
    if cls in _SUBSTITUTE_TYPES:
        return _SUBSTITUTE_TYPES[cls]
    if _is_inert_class(cls):
        return cls
    return _make_library_function_proxy(cls) if is_library_object(cls) else ObjectProxy(cls)


def _make_callable_proxy(value: Any) -> object:
    cls = type(value)
    if isinstance(value, type):
        return _make_class_proxy(value)
    if cls is types.FunctionType and value.__code__ is _ERRSTATE_WRAPPER_CODE:
        errstate = inspect.getclosurevars(value).nonlocals["self"]
        modes = {getattr(errstate, f"_{name}") for name in ("all", *np.geterr())}
        if modes <= {"ignore", "warn", None}:
            return make_proxy(value.__wrapped__)
    if cls is types.FunctionType:
        is_replaced = get_library_name(value) in EAGER_RULES
        if is_library_object(value) or (is_replaced and not hasattr(value, "__wrapped__")):
            return _make_library_function_proxy(value)
        return UserFunctionProxy(value)
    if cls in _METHOD_TYPES and not isinstance(value.__self__, types.ModuleType | None):
        return _make_method_proxy(value)
    if cls is functools.partial:
        return functools.partial(
            make_proxy(value.func), *make_proxy(value.args), **make_proxy(value.keywords)
        )
    if cls is np.vectorize:
        options = {name: getattr(value, name) for name in ("otypes", "excluded", "signature")}
        return _make_vectorized_proxy(value, value.pyfunc, **options)
    if rule := get_orthogonal_polynomial_rule(value):
        return make_library_proxy(value, rule, "an orthogonal polynomial")
    if cls is np.poly1d:
        return make_library_proxy(
            value, functools.partial(RULES["polyval"], value.coeffs), "polyval"
        )
    if cls.__module__.startswith("numba."):
        return _make_numba_proxy(value)
    if cls is functools._lru_cache_wrapper:
        return make_library_proxy(value, untraced_call=make_cached_call(value))
    is_cython_function = cls.__name__ == "cython_function_or_method"
    if cls is types.BuiltinFunctionType or is_cython_function or is_pure_function(value):
        return _make_library_function_proxy(value)
    return ObjectProxy(value)


def _call_vectorize(function: Callable[..., object], *args: Any, **kwargs: Any) -> object:
    return make_proxy(np.vectorize(function, *args, **kwargs))


_SUBSTITUTE_TYPES = CONVERSIONS | {
    super: make_super_proxy,
    type: get_type,
    np.vectorize: _call_vectorize,
    np.errstate: EAGER_RULES["errstate"],
}


def _make_container_proxy(value: Any) -> object:
    cls = type(value)
    if cls in (dict, FROZENDICT):
        items = {make_proxy(key): make_proxy(item) for key, item in value.items()}
        return FrozenDict(items) if cls is dict else cls(items)
    is_plain = set(map(type, value)) <= _PLAIN_TYPES
    if is_plain and cls in (tuple, frozenset):
        return value
    frozen_type = _FROZEN_TYPES.get(cls, cls)
    proxy = frozen_type(value if is_plain else map(make_proxy, value))
    if cls is list:
        proxy.original = value
    return proxy


def _make_array_proxy(array: np.ndarray) -> object:
    if array.dtype.hasobject:
        if array.dtype != object:
            return ObjectProxy(array)
        items = np.fromiter(map(make_proxy, array.flat), object, array.size)
        array = items.reshape(array.shape)
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


# (original, proxy) by id, for modules and for library functions with rules. All traces share it.
_SHARED_PROXIES: dict[int, tuple[object, object]] = {}


def make_proxy(value: Any) -> Any:
    """Return what traced code should see in place of `value`."""
    cls = type(value)
    if cls in _PLAIN_TYPES or value is ABSENT:
        return value
    if (
        cached := _SHARED_PROXIES.get(id(value)) or get_context().proxies.get(id(value))
    ) is not None:
        return cached[1]
    if cls in _CONTAINER_TYPES:
        return _make_container_proxy(value)
    if cls is SelectionTracer:
        return value.make_read_only_copy()
    if cls in _METHOD_TYPES and type(value.__self__) is ListTracer:
        return value
    if cls is IndexedIterator:
        return value.make_unusable_copy()
    if cls is LocalRecord:
        return ObjectProxy(get_target(value))
    if cls in (np.ndarray, np.memmap):
        return _make_array_proxy(value)
    if cls is types.ModuleType:
        return _SHARED_PROXIES.setdefault(id(value), (value, ObjectProxy(value)))[1]
    if cls is types.FunctionType and TRACED_GLOBALS in value.__globals__:
        return UserFunctionProxy(value)  # not cached: traced code made it, and may change its cells
    if _is_frontend_object(value) or issubclass(cls, np.dtype) or cls is types.CodeType:
        return value
    if is_pandas(value):
        result: object = PandasProxy(value.copy())
    else:
        result = _make_callable_proxy(value) if callable(value) else ObjectProxy(value)
    # A bound method, including a ufunc's, is a new object at each access.
    is_permanent = (
        type(result) is LibraryFunctionProxy
        and cls not in (types.MethodType, types.MethodWrapperType)
        and not isinstance(getattr(value, "__self__", None), np.ufunc)
        and get_library_name(value) in RULES
    )
    cache = _SHARED_PROXIES if is_permanent else get_context().proxies
    if cls is not functools.partial:  # its arguments may be local objects, which can change
        cache[id(value)] = value, result
    return result


def is_proxied(value: object) -> bool:
    """Return whether traced code can read the state of `value` only through guards."""
    return type(make_proxy(value)) is ObjectProxy


def _is_frontend_object(value: object) -> bool:
    """Return whether `value` is a tracer, a proxy or a rule, which needs no proxy."""
    if type(value) is types.FunctionType:
        return value.__code__.co_filename.startswith(_FRONTEND_DIRECTORY)
    return type(value).__module__.startswith(FRONTEND_PACKAGE)
