"""The allow-list of library code that a trace may run.

A pure call gives equal results for equal arguments and has no other effect, so its result can be
compiled in as a constant. Any call that is not listed here aborts the trace.
"""

import collections
import functools
import types

import numpy as np

from fastmc._compiler.frontend.interpreter import bytecode
from fastmc._compiler.frontend.rules.registry import RULES, get_library_name, is_member
from fastmc._scipy_compat.introspection import is_deterministic

# Listed functions of these packages run unmodified. Python code from other packages is traced.
_LIBRARY_NAMES = """
    builtins math cmath numpy scipy pandas operator _operator functools _functools itertools
    collections _collections fractions decimal statistics bisect _bisect numbers enum fastmc
    _statistics
"""
_LIBRARIES = frozenset(_LIBRARY_NAMES.split())


def _split_names(table: dict[str, str]) -> dict[str, frozenset[str]]:
    return {key: frozenset(names.split()) for key, names in table.items()}


# These use their arguments only through Python's operators and protocols, which tracers and
# proxies implement, and keep them no longer than their result lives.
_GENERIC_FUNCTIONS = _split_names(
    {
        "builtins": """
            abs bytes dict divmod enumerate filter format frozendict frozenset iter
            list map next object pow range repr reversed round set slice str tuple zip
            chr ord
        """,
        "math": "sumprod",
        "operator": """
            abs add and_ contains eq floordiv ge getitem gt index inv invert itemgetter le lt
            matmul mod mul ne neg not_ or_ pos pow sub truediv truth xor attrgetter call iadd imul
            isub itruediv methodcaller
        """,
        "itertools": """
            accumulate batched chain combinations combinations_with_replacement compress count
            cycle dropwhile filterfalse groupby islice pairwise permutations product repeat
            starmap takewhile tee zip_longest
        """,
        "functools": "partial reduce",
        "collections": "Counter OrderedDict defaultdict deque",
    }
)

# Every public name of these modules is a mathematical function, except for `_STATEFUL_NAMES`.
PURE_MODULES = (
    *("math", "cmath", "numpy.linalg", "numpy.fft", "numpy.lib.scimath", "numpy.polynomial"),
    *(f"numpy.polynomial.{name}" for name in ("polynomial", "chebyshev", "legendre", "laguerre")),
    *("numpy.polynomial.hermite", "numpy.polynomial.hermite_e"),
    *("scipy.special", "scipy.interpolate", "scipy.constants"),
)
_STATEFUL_NAMES = frozenset(
    {"test", "seterr", "geterr", "errstate", "set_default_printstyle", "find"}
    | {"Rbf", "BarycentricInterpolator", "barycentric_interpolate"}  # a callback; random orders
)
PURE_FUNCTIONS = _split_names(
    {
        "numpy": """
            arange array asanyarray asarray asarray_chkfinite ascontiguousarray bartlett blackman
            diag_indices empty eye full hamming hanning identity indices
            isscalar iterable issubdtype kaiser ones poly1d promote_types tri tril_indices
            triu_indices zeros asfortranarray require
        """,
        "scipy.integrate": """
            cumulative_simpson cumulative_trapezoid dblquad fixed_quad nquad odeint quad quad_vec
            romb simpson solve_ivp tplquad trapezoid
        """,
        "scipy.optimize": """
            bisect brenth brentq fsolve minimize_scalar newton ridder root_scalar toms748
        """,
        "scipy.linalg": """
            block_diag cho_factor cho_solve cholesky circulant det eig eigh eigvals eigvalsh expm
            inv lstsq lu lu_factor lu_solve norm pinv qr solve solve_triangular sqrtm svd toeplitz
        """,
        "scipy.signal": """
            convolve convolve2d correlate correlate2d fftconvolve filtfilt hilbert lfilter
            savgol_filter sosfilt
        """,
        "scipy.ndimage": "convolve convolve1d gaussian_filter gaussian_filter1d map_coordinates",
        "scipy.fft": "dct fft fftfreq idct ifft irfft rfft rfftfreq",
        "scipy.spatial.distance": "cdist pdist squareform",
        "scipy.stats": """
            Binomial Logistic Mixture Normal Uniform gaussian_kde gmean hmean kurtosis rankdata
            skew truncate zscore
        """,
        "pandas": "DataFrame Index Series concat isna notna",
        "fractions": "Fraction",
        "_statistics": "_normal_dist_inv_cdf",
        "statistics": "fmean mean median pstdev pvariance stdev variance",
    }
)
_SPECIAL_UFUNCS = "scipy.special._ufuncs"
_DISPATCHER_TYPE = type(np.sum)
_DISPATCHERS_WITH_EFFECTS = frozenset({"save", "savetxt", "savez", "savez_compressed"})

# By the package that defines the object's class.
_PURE_METHODS = _split_names(
    {
        "scipy.stats.": """
            __call__ pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf ccdf logccdf icdf iccdf
            ilogcdf ilogccdf
            mean median mode var variance std standard_deviation entropy moment stats interval
            support evaluate integrate_box_1d
        """,
        "scipy.interpolate.": "__call__ antiderivative derivative ev integral integrate roots",
        "scipy.special.": "__call__",
        "numpy.": "__call__ deriv integ roots __getitem__",
        "pandas.": """
            __array__ __call__ __contains__ __getitem__ __iter__ __len__ abs all any astype clip
            copy corr count cov cumprod cumsum diff dot dropna fillna get groupby head idxmax idxmin
            isin isna items iterrows itertuples keys max mean median min notna nunique pct_change
            prod quantile reset_index round shift size sort_index sort_values std sum tail to_dict
            to_list to_numpy tolist unique value_counts var where add div mul pow sub truediv
        """,
    }
)
_CONTAINER_TYPES = (
    *(list, tuple, dict, set, frozenset, collections.deque, collections.OrderedDict),
    types.MappingProxyType,
)
_READ_ONLY_METHODS = frozenset(
    {"__contains__", "__getitem__", "__iter__", "__len__", "__reversed__"}
    | {"count", "get", "index", "items", "keys", "values"}
)
_UFUNC_METHODS = frozenset({"accumulate", "outer", "reduce", "reduceat"})

# These, like the functions with rules, read no file or setting, so a guard on identity suffices.
_GUARDABLE_NAMES_TEXT = """
    builtins.abs builtins.all builtins.any builtins.bool builtins.dict builtins.divmod
    builtins.enumerate builtins.filter builtins.float builtins.frozendict builtins.getattr
    builtins.int builtins.isinstance builtins.iter builtins.len builtins.list builtins.map
    builtins.max builtins.min builtins.next builtins.pow builtins.range builtins.reversed
    builtins.round builtins.set builtins.sorted builtins.sum builtins.tuple builtins.type
    builtins.zip _functools:reduce
    arange linspace logspace geomspace zeros ones eye identity diag median sort errstate ndarray
    comb factorial2
"""
_GUARDABLE_NAMES = frozenset(_GUARDABLE_NAMES_TEXT.split())
# Through these, traced code would reach the objects behind its proxies.
_REFLECTION_NAMES = frozenset(
    {"__globals__", "__closure__", "__self__", "__subclasses__", "f_globals", "gi_frame"}
)
_UNGUARDED_NAMES = frozenset({"__class__", "base"})


def _get_module_name(value: object) -> str:
    """Return the name of the module that defines a function or a class, or an object's class."""
    if isinstance(value, types.FunctionType):  # `functools.wraps` forges `__module__`
        return value.__globals__.get("__name__", "")
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        owner = value.__self__
        if owner is not None:
            return _get_module_name(owner)
    has_own_module = isinstance(value, type | types.BuiltinFunctionType)
    return (value if has_own_module else type(value)).__module__ or ""


def is_library_object(value: object) -> bool:
    """Return whether a package in `_LIBRARIES` defines `value`, so that it is not traced into."""
    package = _get_module_name(value).partition(".")[0]
    if package == "fastmc" and isinstance(value, types.FunctionType):
        return "<locals>" not in value.__qualname__  # fastmc composes densities in closures
    if package == "statistics":  # its `NormalDist` is written with `math`, so it can be traced
        owner = value if isinstance(value, type | types.FunctionType) else type(value)
        return not owner.__qualname__.startswith("NormalDist")
    return package in _LIBRARIES


def _is_listed(function: object, table: dict[str, frozenset[str]]) -> bool:
    name = getattr(function, "__name__", None)
    return any(name in names and is_member(function, key, name) for key, names in table.items())


def is_generic(function: object) -> bool:
    """Return whether a library function or class may be given tracers and proxies."""
    return _is_listed(function, _GENERIC_FUNCTIONS)


def is_pure_function(function: object) -> bool:
    """Return whether a library function or class is pure, given pure callbacks."""
    name = getattr(function, "__name__", None)
    if not isinstance(name, str) or name in _STATEFUL_NAMES:
        return False
    if isinstance(function, np.ufunc):  # one from `np.frompyfunc` belongs to no module
        return ":" not in get_library_name(function) or is_member(function, _SPECIAL_UFUNCS, name)
    if type(function) is _DISPATCHER_TYPE:  # NumPy's functions of arrays
        return name not in _DISPATCHERS_WITH_EFFECTS
    is_public = not name.startswith("_")
    if is_public and any(is_member(function, module, name) for module in PURE_MODULES):
        return True
    return _is_listed(function, PURE_FUNCTIONS)


def is_pure_method(owner: object, name: str) -> bool:
    """Return whether a method that a library defines is pure on this object."""
    cls = type(owner)
    if cls is np.ufunc:
        return name in _UFUNC_METHODS and is_pure_function(owner)
    if issubclass(cls, _CONTAINER_TYPES):
        return name in _READ_ONLY_METHODS
    module = cls.__module__ + "."  # a subclass could override what the method calls
    if module.startswith("scipy.stats.") and not is_deterministic(owner, name):
        return False
    is_index_trick = cls in (type(np.r_), type(np.c_), type(np.mgrid), type(np.ogrid), type(np.s_))
    if module.startswith("numpy.") and not (is_index_trick or _is_polynomial(owner)):
        return False
    if cls.__name__ in _STATEFUL_NAMES:
        return False
    return any(module.startswith(key) and name in names for key, names in _PURE_METHODS.items())


def _is_polynomial(value: object) -> bool:
    return type(value) is np.poly1d or type(value).__module__.startswith("numpy.polynomial.")


def is_guardable_function(function: object) -> bool:
    """Return whether `function` is a library callable whose results never change between calls."""
    if not (callable(function) and is_library_object(function)):
        return False
    name = get_library_name(function)
    if name in RULES or name in _GUARDABLE_NAMES or name.startswith(("math.", "linalg.")):
        return not isinstance(getattr(function, "__self__", None), np.ufunc)  # new at each access
    if isinstance(function, type):
        return issubclass(function, Exception) and function.__module__ == "builtins"
    return isinstance(function, np.ufunc) and ":" not in name


@functools.lru_cache(maxsize=1024)
def _get_attribute_names(code: types.CodeType) -> frozenset[str]:
    """Return the attribute names and string constants in `code` and in the code nested in it."""
    own_names = (i.value for i in bytecode.decode(code) if i.opname in ("LOAD_ATTR", "LOAD_CONST"))
    nested = map(_get_attribute_names, bytecode.get_nested_codes(code))
    return frozenset(name for name in own_names if type(name) is str).union(*nested)


def uses_reflection(code: types.CodeType) -> bool:
    """Return whether `code` names an attribute that exposes the objects behind proxies."""
    return not _REFLECTION_NAMES.isdisjoint(_get_attribute_names(code))


@functools.lru_cache(maxsize=1024)
def bypasses_guards(code: types.CodeType) -> bool:
    """Return whether `code` may depend on object identity, or read state that has no guard."""
    return (
        not _UNGUARDED_NAMES.isdisjoint(_get_attribute_names(code))
        or any(
            operand.opname != "LOAD_CONST" or type(operand.value) not in (bool, type(None))
            for operand in bytecode.get_identity_operands(code)
        )
        or any(map(bypasses_guards, bytecode.get_nested_codes(code)))
    )


@functools.lru_cache(maxsize=1024)
def assigns_nonlocal(code: types.CodeType, outer_names: tuple[str, ...]) -> bool:
    """Return whether `code` assigns to a global, or to a free variable in `outer_names`."""
    for instruction in bytecode.decode(code):
        action, _, scope = instruction.opname.partition("_")
        is_shared = scope == "GLOBAL" or (scope == "DEREF" and instruction.value in outer_names)
        if is_shared and action in ("STORE", "DELETE"):
            return True
    inner = bytecode.get_nested_codes(code)
    return any(assigns_nonlocal(c, tuple(set(outer_names) & set(c.co_freevars))) for c in inner)
