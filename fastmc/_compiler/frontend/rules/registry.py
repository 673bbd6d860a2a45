"""The table of tracing rules. A rule replaces a library function whose arguments are traced."""

import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.context import NeedsInterpreter, abort_trace, deoptimize

Rule = Callable[..., Any]

# By NumPy's or SciPy's name for the function. A leading dot marks a method that differs from it.
RULES: dict[str, Rule] = {}

# Pairs of a test and a function. If the test holds for a rule's operands, such as complex numbers,
# ``function(rule, name, *args, **kwargs)`` runs in place of the rule. The first match applies.
OVERRIDES: list[tuple[Callable[[tuple[object, ...]], bool], Rule]] = []

DISTRIBUTION_METHOD = "a method of a SciPy object"  # the name that all of their rules share
_LAZY_IMPORT_TYPE = getattr(types, "LazyImportType", None)  # from Python 3.15
_PREFIXES_BY_MODULE = {
    "numpy": "",
    "scipy.special": "",
    "scipy.interpolate": "interpolate.",
    "scipy.stats": "stats.",
    "numpy.linalg": "linalg.",
    "numpy.lib.scimath": "emath.",
    "numpy.fft": "fft.",
    "numpy.lib.stride_tricks": "",
    "scipy.linalg": "scipy.linalg.",
    "scipy.integrate": "integrate.",
    "scipy.spatial.distance": "distance.",
    "math": "math.",
    "cmath": "cmath.",
    "builtins": "builtins.",
}


def get_rule(name: str) -> Rule:
    """Return the rule called `name`, or abort the trace if there is none."""
    return RULES.get(name) or abort_trace(f"{name.replace(':', '.')} is not compiled")


def run_rule(rule: Rule, name: str, /, *args: object, **kwargs: object) -> Any:
    """Call a rule. Its errors may not be Python's, so the user's ``except`` must not see them."""
    operands = (*args, *kwargs.values())
    try:
        for applies, override in OVERRIDES:
            if applies(operands):
                return override(rule, name, *args, **kwargs)
        return rule(*args, **kwargs)
    except (TypeError, AttributeError):
        abort_trace(f"this use of {name} is not compiled")
    except RecursionError:  # an unrolled loop has chained many lazy arrays
        abort_trace(f"the operand of {name} is nested too deeply", NeedsInterpreter)
    except Exception as error:
        deoptimize(f"{name} raises {type(error).__name__}: {error}")


def apply_rule(name: str, /, *args: object, **kwargs: object) -> Any:
    """Run the rule called `name` on these arguments."""
    return run_rule(get_rule(name), name, *args, **kwargs)


def resolve_lazy_import(value: object) -> object:
    """Return the object that a ``lazy import`` stands for, or `value` if it is not one."""
    return value.resolve() if type(value) is _LAZY_IMPORT_TYPE else value  # type: ignore[attr-defined]


def is_member(value: object, module_name: str, name: str) -> bool:
    """Return whether `value` is the attribute `name` of a module that is already imported."""
    module = sys.modules.get(module_name)
    return module is not None and resolve_lazy_import(vars(module).get(name)) is value


def get_library_name(function: object) -> str:
    """Return a library function's key in `RULES`, or ``module:name`` for any other function."""
    name = getattr(function, "__name__", type(function).__name__)
    for module, prefix in _PREFIXES_BY_MODULE.items():
        if is_member(function, module, name):
            return prefix + name
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{get_library_name(owner)}.{name}"
    return f"{getattr(function, '__module__', None) or type(function).__name__}:{name}"
