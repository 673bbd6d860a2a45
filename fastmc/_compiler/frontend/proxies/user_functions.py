"""Proxies of the user's functions: copies whose globals, closure and defaults are proxies."""

import builtins
import functools
import types
from typing import Any

from fastmc._compiler.frontend.branches import trace_isolated
from fastmc._compiler.frontend.context import (
    ABSENT,
    TRACED_GLOBALS,
    NeedsInlining,
    abort_trace,
    get_context,
)
from fastmc._compiler.frontend.handlers import (
    check_handler_entry,
    get_handler_globals,
    remove_unchecked_handlers,
)
from fastmc._compiler.frontend.interpreter import frame
from fastmc._compiler.frontend.interpreter.instructions import get_cell_contents
from fastmc._compiler.frontend.proxies.objects import (
    contains_tracer,
    get_unguarded,
    read_guarded,
    reject_mutation,
)
from fastmc._compiler.frontend.purity import assigns_nonlocal, uses_reflection
from fastmc._compiler.frontend.rules.random import GeneratorTracer
from fastmc._compiler.frontend.rules.registry import resolve_lazy_import


def _get_global(function: types.FunctionType, name: str) -> object:
    try:
        value = function.__globals__[name]
    except KeyError:
        if name not in vars(builtins):
            raise NameError(f"name {name!r} is not defined") from None
        return vars(builtins)[name]
    return resolve_lazy_import(value)


def _get_closure_value(function: types.FunctionType, index: int) -> object:
    return (function.__closure__ or ())[index].cell_contents


class Namespace(dict[str, object]):
    """The globals of a traced function. Each is guarded and proxied when it is first read."""

    def __init__(self, function: types.FunctionType) -> None:
        super().__init__({TRACED_GLOBALS: True, "__builtins__": _BUILTINS})
        self.function, self.originals = function, function.__globals__

    def __missing__(self, name: str) -> object:
        value = read_guarded(_get_global, self.function, name)
        if name in get_handler_globals(self.function.__code__):
            check_handler_entry()
        else:
            self[name] = value
        return value


def _import_module(name: str, namespace: object = None, *rest: Any) -> object:
    """The replacement for `__import__` in traced code."""
    module = __import__(name, getattr(namespace, "originals", None), *rest)
    return get_context().make_proxy(get_unguarded(module))


_BUILTINS = {"__import__": _import_module}


def _copy_cell(function: types.FunctionType, index: int) -> types.CellType:
    try:
        return types.CellType(read_guarded(_get_closure_value, function, index))
    except ValueError:  # it is empty
        return types.CellType()


def _copy_function(function: types.FunctionType) -> types.FunctionType:
    code, is_inner = function.__code__, TRACED_GLOBALS in function.__globals__
    if assigns_nonlocal(code, code.co_freevars):
        abort_trace(f"{code.co_name} assigns to a global or nonlocal variable", NeedsInlining)
    if not is_inner:  # an inner function was checked with the one that defines it
        frame.check_bytecode(code)
        if uses_reflection(code):
            abort_trace(f"{code.co_name} inspects functions or frames")
        get_context().codes.append(code)
    closure = tuple(_copy_cell(function, index) for index in range(len(code.co_freevars)))
    defaults = read_guarded(getattr, function, "__defaults__")
    namespace = function.__globals__ if is_inner else Namespace(function)
    copy = types.FunctionType(remove_unchecked_handlers(code), namespace, None, defaults, closure)
    if code.co_kwonlyargcount:
        copy.__kwdefaults__ = read_guarded(getattr, function, "__kwdefaults__")
    return copy


def _captures_generator(function: types.FunctionType) -> bool:
    cells = function.__closure__ or ()
    return any(type(get_cell_contents(cell)) is GeneratorTracer for cell in cells)


class UserFunctionProxy:
    """A user function. If it has no side effects, its paths are merged when it returns."""

    _function: Any  # a `FunctionType`, which mypy would bind as a method

    def __init__(self, function: types.FunctionType) -> None:
        vars(self)["_function"] = function

    @functools.cached_property
    def _copy(self) -> types.FunctionType:
        return _copy_function(self._function)

    def get_copy(self) -> types.FunctionType:
        """Return a copy of the function whose globals, closure and defaults are read-only."""
        if TRACED_GLOBALS in self._function.__globals__:  # its closure may have changed
            return _copy_function(self._function)
        return self._copy  # type: ignore[return-value]  # mypy binds it as a method

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.FunctionType

    def __getattr__(self, name: str) -> object:
        return read_guarded(getattr, self._function, name)

    def __eq__(self, other: object) -> bool:
        return get_unguarded(self) is other

    def __hash__(self) -> int:
        return id(get_unguarded(self))

    __setattr__ = reject_mutation

    def inline(self, /, *args: object, **kwargs: object) -> object:
        """Call the function as part of the caller's path, on the caller's own objects."""
        copy = self.get_copy()
        if get_context().is_interpreting and (
            contains_tracer((args, kwargs))
            or _captures_generator(copy)
            or frame.requires_interpreter(copy.__code__)
        ):
            return frame.interpret_function(copy, args, kwargs)
        return copy(*args, **kwargs)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        context = get_context()

        def call_isolated() -> object:
            return self.inline(*context.make_proxy(args), **context.make_proxy(kwargs))

        code = self._function.__code__
        if code not in context.inlined_codes and contains_tracer((args, kwargs)):
            result = trace_isolated(call_isolated)
            if result is not ABSENT:
                return result
            context.inlined_codes.add(code)
        return self.inline(*args, **kwargs)
