"""Features of the running interpreter: the GIL, garbage collection and lazy imports."""

import contextlib
import gc
import sys
from collections.abc import Iterator

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()  # Python 3.12 lacks the function

_resolved_modules: set[str] = set()


def _resolve_numba_imports() -> None:
    """Complete the modules of Numba that the program loaded while all imports were lazy.

    Call this while they still are: Numba's import cycles allow only one order of eager imports.
    """
    while names := [
        name
        for name in list(sys.modules)
        if name.partition(".")[0] == "numba" and name not in _resolved_modules
    ]:
        _resolved_modules.update(names)
        for module in map(sys.modules.__getitem__, names):
            for attribute in list(vars(module)):
                getattr(module, attribute, None)


@contextlib.contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Run a block that creates many long-lived objects, which each collection would scan again."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def skip_young_generations() -> Iterator[None]:
    """Run a block of imports, and move its objects to the oldest generation without a scan."""
    with pause_garbage_collection():
        yield
        if not gc.get_freeze_count():  # else `unfreeze` would undo the program's own `freeze`
            gc.freeze()
            gc.unfreeze()


@contextlib.contextmanager
def import_eagerly() -> Iterator[None]:
    """Suspend ``-X lazy_imports=all``. Imports that are declared lazy remain so.

    fastmc and Numba import modules for the overloads and rules that those register, and Numba reads
    a function's globals without resolving lazy imports.
    """
    if sys.version_info >= (3, 15) and sys.get_lazy_imports() == "all":
        _resolve_numba_imports()
        sys.set_lazy_imports("normal")
        try:
            yield
        finally:
            sys.set_lazy_imports("all")
    else:
        yield
