"""Prevents the user's ``except`` clauses from catching errors that occur only during a trace.

A path that raises is evaluated in Python, which is always correct. So a handler runs during a trace
only if its exception is known to be the one that Python would raise.
"""

import functools
import itertools
import sys
import types

from fastmc._compiler.frontend.context import FRONTEND_PACKAGE, deoptimize, get_context
from fastmc._compiler.frontend.interpreter import bytecode
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, Tracer

# What a tracer, a proxy or a read-only array raises where the real object would not.
_TRACING_ERRORS = (TypeError, AttributeError, ValueError, IndexError, NameError, RecursionError)
_SCALAR_ERROR_MESSAGES = (
    f"object of type '{ScalarTracer.__name__}' has no len()",
    f"'{ScalarTracer.__name__}' object is not iterable",
)


def _get_handler_entries(code: types.CodeType) -> list[bytecode.Instruction]:
    """Return the first instruction of each exception handler in `code`."""
    instructions = (i for i in bytecode.decode(code) if i.opname != "NOP")
    pairs = itertools.pairwise(instructions)
    return [first for marker, first in pairs if marker.opname == "PUSH_EXC_INFO"]


@functools.lru_cache(maxsize=1024)
def get_handler_globals(code: types.CodeType) -> frozenset[str]:
    """Return the globals that handlers load first. Loading one must call `check_handler_entry`."""
    own = frozenset(i.value for i in _get_handler_entries(code) if i.opname == "LOAD_GLOBAL")
    return own.union(*map(get_handler_globals, bytecode.get_nested_codes(code)))


@functools.lru_cache(maxsize=1024)
def remove_unchecked_handlers(code: types.CodeType) -> types.CodeType:
    """Return `code` without its handlers if one of them, such as ``except:``, loads no global."""
    constants = tuple(
        remove_unchecked_handlers(constant) if type(constant) is types.CodeType else constant
        for constant in code.co_consts
    )
    if any(entry.opname != "LOAD_GLOBAL" for entry in _get_handler_entries(code)):
        code = code.replace(co_exceptiontable=b"")
    is_unchanged = all(new is old for new, old in zip(constants, code.co_consts, strict=True))
    return code if is_unchanged else code.replace(co_consts=constants)


def _is_raised_by_python(error: BaseException) -> bool:
    """Return whether Python would raise `error` too, on the real objects."""
    if not isinstance(error, _TRACING_ERRORS):
        return True
    if isinstance(error, AttributeError) and error.name and not error.name.startswith("_"):
        owner = type(error.obj)
        return issubclass(owner, Tracer) or not owner.__module__.startswith(FRONTEND_PACKAGE)
    return str(error) in _SCALAR_ERROR_MESSAGES


def check_handler_entry() -> None:
    """Deoptimize the path if the exception being handled may be an artifact of tracing."""
    error = sys.exception()
    if (
        error is not None
        and error is not get_context().outer_exception
        and not _is_raised_by_python(error)
    ):
        deoptimize(f"the function catches {type(error).__name__}: {error}")
