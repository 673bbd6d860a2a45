"""Read-only proxies of the user's objects. Each value read from one is guarded and proxied."""

import abc
import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import gc
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from fastmc._compiler.frontend.context import (
    TRACED_GLOBALS,
    NeedsInlining,
    abort_trace,
    deoptimize,
    get_context,
)
from fastmc._compiler.frontend.guards.symbolic_constants import (
    ARITHMETIC_UFUNCS,
    COMPARISON_UFUNCS,
    specialize,
)
from fastmc._compiler.frontend.purity import is_library_object
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.scalar_tracer import Tracer, UserObject

MUTATION_MESSAGE = "the function changes an object that outlives the call"
_MISSING = object()
# Reading one of these from an instance only binds it.
_BINDING_TYPES = (
    *(types.FunctionType, staticmethod, classmethod, functools._lru_cache_wrapper),
    *(types.MemberDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, functools.partial),
)
_LOAD_ATTR = dis.opmap["LOAD_ATTR"]


def reject_mutation(*_: object, **__: object) -> NoReturn:
    abort_trace(MUTATION_MESSAGE, NeedsInlining)


def _reject_list_mutation(items: object, *_: object, **__: object) -> NoReturn:
    get_context().changed_lists.append(items)
    reject_mutation()


def _make_read_only(base: type, mutators: str, reject: object = reject_mutation) -> type:
    """Return a subclass of the container `base` whose mutating methods abort the trace."""
    methods = dict.fromkeys(f"pop clear {mutators}".split(), reject)
    return type(base.__name__, (base,), {**methods, "__module__": __name__, "__class__": base})


# Its `original` attribute is the list that it is a copy of.
FrozenList = _make_read_only(
    list,
    "__setitem__ __delitem__ append extend insert remove reverse sort __iadd__ __imul__",
    _reject_list_mutation,
)
FrozenDict = _make_read_only(dict, "__setitem__ __delitem__ update setdefault popitem __ior__")
FrozenSet = _make_read_only(
    set,
    "add discard remove update difference_update intersection_update "
    "symmetric_difference_update __ior__ __iand__ __isub__ __ixor__",
)


def read_guarded(reader: Callable[..., object], owner: object, *keys: object) -> Any:
    """Return a proxy of ``reader(owner, *keys)``. Other uses of `owner` need `get_unguarded`."""
    context = get_context()
    return context.make_proxy(context.guards.read(reader, owner, *keys))


def get_target(value: object) -> Any:
    """Return the object behind a proxy, or `value` if it is not one."""
    return (
        object.__getattribute__(value, "_target") if issubclass(type(value), ObjectProxy) else value
    )


def get_unguarded(value: object) -> Any:
    """Return the object behind a proxy, and mark the trace as uncacheable."""
    get_context().guards.mark_uncacheable()
    return get_target(value)


def _find_in_mro(cls: type, name: str) -> Any:
    """Return a class attribute as it is stored, without calling a descriptor."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), _MISSING)


def _get_class_attribute(target: object, name: str) -> object:
    return _find_in_mro(type(target), name)


def _get_property_getter(target: object, name: str) -> object:
    return _find_in_mro(type(target), name).fget


def _is_user_function(value: object) -> bool:
    return type(value) is types.FunctionType and not is_library_object(value)


def _is_missing(target: object, name: str) -> bool:
    return inspect.getattr_static(target, name, _MISSING) is _MISSING


def _has_plain_attribute_access(cls: type) -> bool:
    owner = getattr(_find_in_mro(cls, "__getattribute__"), "__objclass__", None)
    return owner is types.SimpleNamespace or (owner is not None and is_library_object(owner))


def _is_pure_descriptor(descriptor: Any, target: object) -> bool:
    """Return whether reading a class attribute runs none of the user's code, or runs it once."""
    cls = type(descriptor)
    if not hasattr(cls, "__get__") or cls in _BINDING_TYPES:
        return True
    if cls is functools.cached_property:  # every later read gives the same object
        if id(target) in get_context().local_ids:
            reject_mutation()
        return True
    if cls is types.GetSetDescriptorType:
        return descriptor.__name__ == "__dict__" or is_library_object(descriptor.__objclass__)
    if isinstance(descriptor, enum.property):
        return descriptor.fget is None or is_library_object(descriptor.fget)
    if issubclass(type(target), tuple) and is_library_object(cls) and cls is not property:
        return True  # a field of a named tuple
    # A library's descriptor could call a method that a subclass overrides, or a pandas accessor.
    is_users_accessor = not is_library_object(getattr(descriptor, "_accessor", cls))
    return cls.__module__.startswith("numba.") or (
        is_library_object(type(target)) and not is_users_accessor
    )


def _read_attribute(proxy: "ObjectProxy", name: str) -> object:
    """Return ``getattr(target, name)``. Any of the user's code that this runs is traced."""
    target = get_target(proxy)
    cls = type(target)
    if not _has_plain_attribute_access(cls):
        abort_trace(f"{cls.__name__} defines __getattribute__")
    has_getattr = _is_user_function(_find_in_mro(cls, "__getattr__"))
    if has_getattr and get_context().guards.read(_is_missing, target, name):
        return read_guarded(_get_class_attribute, target, "__getattr__")(proxy, name)
    stored = inspect.getattr_static(target, name, _MISSING)
    is_class_attribute = stored is _find_in_mro(cls, name) or issubclass(cls, type)
    if (
        type(stored) is property
        and not issubclass(cls, type)
        and not is_library_object(stored.fget)
    ):
        return read_guarded(_get_property_getter, target, name)(proxy)
    if is_class_attribute and not _is_pure_descriptor(stored, target):
        abort_trace(f"{cls.__name__}.{name} is not known to be deterministic")
    if name in ("_asdict", "_replace") and issubclass(cls, tuple) and is_library_object(stored):
        fields = dict(zip(target._fields, proxy, strict=True))
        replace = functools.partial(get_context().make_proxy(cls), **fields)
        return fields.copy if name == "_asdict" else replace
    return read_guarded(getattr, target, name)


def _call_special_method(proxy: "ObjectProxy", name: str, *args: object) -> object:
    """Call a special method, such as ``__len__``. Return `_MISSING` if the class has none."""
    target = get_target(proxy)
    method = _find_in_mro(type(target), name)
    if method is _MISSING or method is None or method is _find_in_mro(object, name):
        get_context().guards.read(_has_special_method, target, name)
        return _MISSING
    if _is_user_function(method):
        return read_guarded(_get_class_attribute, target, name)(proxy, *args)
    return read_guarded(_bind_special_method, target, name)(*args)


def _has_special_method(target: object, name: str) -> bool:
    return _find_in_mro(type(target), name) is not _find_in_mro(object, name)


def _bind_special_method(target: object, name: str) -> object:
    return _find_in_mro(type(target), name).__get__(target, type(target))


def _has_user_method(proxy: "ObjectProxy", name: str) -> bool:
    return _is_user_function(_find_in_mro(type(get_target(proxy)), name))


class ObjectProxy(UserObject):
    """A read-only proxy of a module, a class or an instance. Its methods are traced."""

    __slots__ = ("_target",)
    __setattr__ = __delattr__ = __setitem__ = __delitem__ = reject_mutation

    def __init__(self, target: object) -> None:
        object.__setattr__(self, "_target", target)

    def __getattribute__(self, name: str) -> object:
        target = object.__getattribute__(self, "_target")
        if name == "__class__":  # `isinstance` needs the class itself, and traced code its proxy
            caller = sys._getframe(1)
            is_load = caller.f_code.co_code[caller.f_lasti] == _LOAD_ATTR
            if is_load and TRACED_GLOBALS in caller.f_globals:
                return get_context().make_proxy(type(target))
            return type(target)
        if type(target) is types.ModuleType:
            return read_guarded(getattr, target, name)
        is_local = type(self) is LocalRecord
        return _read_local_attribute(self, name) if is_local else _read_attribute(self, name)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        target = get_target(self)
        if isinstance(target, type):
            return _construct_record(get_unguarded(self), args, kwargs)
        if not callable(target):
            raise TypeError(f"{type(target).__name__!r} object is not callable")
        if type(self) is LocalRecord:
            return _read_local_attribute(self, "__call__")(*args, **kwargs)
        return read_guarded(_bind_special_method, target, "__call__")(*args, **kwargs)

    def __getitem__(self, key: Any) -> object:
        target = get_target(self)
        if isinstance(target, tuple) and not _has_user_method(self, "__getitem__"):
            return tuple(self)[key]
        # `__missing__` would run untraced, and may insert the key. A Counter's returns 0.
        calls_missing = (
            hasattr(type(target), "__missing__") and type(target) is not collections.Counter
        )
        if calls_missing and not _has_user_method(self, "__getitem__") and key not in self:
            abort_trace(f"{type(target).__name__} computes the value of a missing key")
        return _require_supported(
            _call_special_method(self, "__getitem__", key), self, "subscriptable"
        )

    def __iter__(self) -> Iterator[object]:
        target = get_target(self)
        if isinstance(target, tuple) and not _has_user_method(self, "__iter__"):
            return iter(read_guarded(tuple, target))
        if hasattr(type(target), "__next__"):
            reject_mutation()
        if isinstance(target, type) and is_library_object(type(target)):  # an enumeration
            return map(get_context().make_proxy, get_unguarded(self))
        iterator = _call_special_method(self, "__iter__")
        if iterator is _MISSING and hasattr(type(target), "__getitem__"):
            abort_trace(f"iterating over a {type(target).__name__} is not compiled")
        return _require_supported(iterator, self, "iterable")

    __next__ = __enter__ = __exit__ = reject_mutation

    def __len__(self) -> int:
        target = get_target(self)
        if isinstance(target, tuple | type) and not _has_user_method(self, "__len__"):
            return specialize(read_guarded(len, target))
        return specialize(_require_supported(_call_special_method(self, "__len__"), self, "sized"))

    def __bool__(self) -> bool:
        if _has_user_method(self, "__bool__"):
            return bool(_call_special_method(self, "__bool__"))
        if _has_user_method(self, "__len__"):
            return len(self) != 0
        return read_guarded(bool, get_target(self))

    def __contains__(self, item: object) -> bool:
        found = _call_special_method(self, "__contains__", item)
        return item in iter(self) if found is _MISSING else bool(found)

    def __eq__(self, other: object) -> Any:
        target = get_unguarded(self)
        if isinstance(target, tuple) and not _has_user_method(self, "__eq__"):
            return tuple(self) == (tuple(other) if isinstance(other, tuple) else other)
        if isinstance(target, int | float | str) and not _has_user_method(self, "__eq__"):
            return _get_base_value(target) == other
        equal = _call_special_method(self, "__eq__", other)
        return target is get_target(other) if equal is _MISSING else equal

    def __ne__(self, other: object) -> Any:
        if _has_user_method(self, "__ne__"):
            return _call_special_method(self, "__ne__", other)
        return not self == other

    def __hash__(self) -> int:
        if _has_user_method(self, "__hash__"):
            abort_trace(f"{self.__class__.__name__} defines __hash__")
        return hash(get_unguarded(self))

    def __instancecheck__(self, value: object) -> bool:
        return issubclass(value.__class__, get_unguarded(self))

    def __subclasscheck__(self, cls: type) -> bool:
        return issubclass(get_target(cls), get_unguarded(self))

    def __repr__(self, *_: object) -> str:
        deoptimize("the function formats an object")

    __str__ = __format__ = __repr__


def _defers_to_operators(proxy: ObjectProxy) -> bool:
    """Return whether NumPy's scalars treat the object as opaque, and call its operators."""
    protocols = "__len__ __array__ __array_priority__ __array_ufunc__ __array_interface__"
    target = get_target(proxy)
    return not isinstance(target, int | float) and not any(
        get_context().guards.read(_has_special_method, target, name) for name in protocols.split()
    )


def apply_reflected_operator(name: str, number: Any, proxy: ObjectProxy) -> object:
    """Return the result of an operator whose left operand is a traced number."""
    if not _has_user_method(proxy, name):
        abort_trace(f"an operand of type {proxy.__class__.__name__} is not compiled")
    if not number.is_python_scalar and not _defers_to_operators(proxy):
        abort_trace(f"NumPy may convert an operand of type {proxy.__class__.__name__} to an array")
    return _call_special_method(proxy, name, number.with_python_scalar(True))


RULES["reflected_operator"] = apply_reflected_operator


def _require_supported(result: object, proxy: ObjectProxy, adjective: str) -> Any:
    """Return a special method's `result`, or raise Python's error if the method is missing."""
    if result is _MISSING:
        raise TypeError(f"{type(get_target(proxy)).__name__!r} object is not {adjective}")
    return result


def _get_base_value(target: int | float | str) -> int | float | str:
    """Return the plain value of an instance of a subclass, such as a member of an `IntEnum`."""
    if isinstance(target, str):
        return str.__str__(target)
    return int.__int__(target) if isinstance(target, int) else float.__float__(target)


def _make_operator(name: str, is_binary: bool) -> Callable[..., object]:
    def method(self: ObjectProxy, *args: object) -> object:
        target = get_target(self)
        if isinstance(target, int | float) and not _has_user_method(self, name):
            value = _get_base_value(get_unguarded(self))
            return getattr(value, name, lambda *_: NotImplemented)(*args)
        result = _call_special_method(self, name, *args)
        if is_binary:
            return NotImplemented if result is _MISSING else result
        return specialize(_require_supported(result, self, "a number"))

    return method


for _symbol in (*ARITHMETIC_UFUNCS, "matmul", "lshift", "rshift", "divmod"):
    for _name in (f"__{_symbol}__", f"__r{_symbol}__", f"__i{_symbol}__"):
        setattr(ObjectProxy, _name, _make_operator(_name, is_binary=True))
for _symbol in COMPARISON_UFUNCS.keys() - {"eq", "ne"}:
    setattr(ObjectProxy, f"__{_symbol}__", _make_operator(f"__{_symbol}__", is_binary=True))
for _symbol in ("neg", "pos", "abs", "invert", "index", "int", "float", "round"):
    setattr(ObjectProxy, f"__{_symbol}__", _make_operator(f"__{_symbol}__", is_binary=False))


class LocalRecord(ObjectProxy):
    """An instance that traced code made. Its attributes are the objects that it was given."""

    __slots__ = ()

    def __setattr__(self, name: str, value: object) -> None:  # type: ignore[override]
        set_field(self, name, value, setattr)

    def __setitem__(self, key: object, value: object) -> None:  # type: ignore[override]
        result = _call_special_method(self, "__setitem__", key, value)
        _require_supported(result, self, "subscriptable")

    def __iter__(self) -> Iterator[object]:
        if isinstance(get_target(self), tuple) and not _has_user_method(self, "__iter__"):
            return iter(get_target(self))
        return ObjectProxy.__iter__(self)


def set_field(
    record: LocalRecord, name: str, value: object, store: Callable[..., None] = object.__setattr__
) -> None:
    """Assign to an attribute. The default `store` also changes a frozen dataclass."""
    target = get_target(record)
    descriptor = _find_in_mro(type(target), name)
    if type(descriptor) is property and _is_user_function(descriptor.fset):
        get_context().make_proxy(descriptor.fset).inline(record, value)
    elif _is_custom_descriptor(descriptor) or name.startswith("__"):
        abort_trace(f"assigning to {type(target).__name__}.{name} is not compiled")
    else:
        store(target, name, value)


def get_fields(instance: Any) -> dict[str, object]:
    """Return the attributes that are stored in an instance, without running the user's code."""
    if issubclass(type(instance), tuple):
        return dict(zip(instance._fields, tuple.__iter__(instance), strict=True))
    fields = dict(getattr(instance, "__dict__", {})) if type(instance).__dictoffset__ else {}
    for base in type(instance).__mro__:
        for name, slot in vars(base).items():
            if type(slot) is types.MemberDescriptorType and not name.startswith("__"):
                with contextlib.suppress(AttributeError):  # the slot is empty
                    fields[name] = slot.__get__(instance)
    return fields


def contains_tracer(value: Any) -> bool:
    """Return whether a tracer can be reached through containers, closures and local instances."""
    pending, seen_ids = [value], set()
    while pending:
        item = get_target(pending.pop())
        if issubclass(type(item), Tracer):
            return True
        if id(item) not in seen_ids:
            seen_ids.add(id(item))
            if id(item) in get_context().local_ids:
                pending += get_fields(item).values()
            elif type(item) in (list, tuple, FrozenList):
                pending += item
            elif type(item) in (dict, FrozenDict):
                pending += item.values()
            elif type(item) is types.FunctionType and TRACED_GLOBALS in item.__globals__:
                pending += (item.__defaults__, *gc.get_referents(*item.__closure__ or ()))
    return False


def _read_local_attribute(record: ObjectProxy, name: str) -> Any:
    """Return an attribute of a `LocalRecord`. Its methods get the record, and may change it."""
    target, make_proxy = get_target(record), get_context().make_proxy
    member, fields = _find_in_mro(type(target), name), get_fields(target)
    if name in fields and (isinstance(target, tuple) or not _is_custom_descriptor(member)):
        return fields[name]
    if _is_user_function(member):
        return functools.partial(make_proxy(member), record)
    if type(member) is functools.cached_property:
        value = make_proxy(member.func).inline(record)
        return vars(target).setdefault(name, value)
    return _read_attribute(record, name)


def _is_generated(function: object) -> bool:
    """Return whether `dataclasses` or `namedtuple` wrote this method."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_filename != "<string>":
        return False
    return code.co_qualname.startswith(("__create_fn__.", "<lambda>"))


def _is_plain_class(cls: type) -> bool:
    """Return whether making, changing and dropping an instance runs only code that is traced."""
    return cls is types.SimpleNamespace or (
        type(cls) in (type, abc.ABCMeta)
        and cls.__new__ is object.__new__
        and not any(is_library_object(base) for base in cls.__mro__[:-1])
        and not hasattr(cls, "__del__")
        and _has_plain_attribute_access(cls)
        and (cls.__setattr__ is object.__setattr__ or _is_generated(cls.__setattr__))
    )


def make_record(instance: object) -> LocalRecord:
    context = get_context()
    context.local_ids.add(id(instance))
    context.make_proxy(instance)  # the cache of proxies keeps it alive, so its id stays unique
    return LocalRecord(instance)


def _initialize_dataclass(
    record: LocalRecord, args: tuple[object, ...], kwargs: dict[str, object]
) -> None:
    """Do what the `__init__` that `dataclasses` generated does."""
    instance, make_proxy = get_target(record), get_context().make_proxy
    cls: Any = type(instance)
    signature, fields = inspect.signature(cls.__init__), dataclasses.fields(instance)
    names = {field.name for field in fields}
    if (
        "__init__" not in vars(next(c for c in cls.__mro__ if "__dataclass_fields__" in vars(c)))
        or not names.issuperset(list(signature.parameters)[1:])
        or any(_is_custom_descriptor(_find_in_mro(cls, name)) for name in names)
    ):
        abort_trace(f"the function instantiates {cls.__name__}")
    arguments = signature.bind(instance, *args, **kwargs).arguments
    for field in fields:
        if field.name in arguments:
            object.__setattr__(instance, field.name, arguments[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, make_proxy(field.default_factory)())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, make_proxy(field.default))
    if "__post_init__" in cls.__init__.__code__.co_names:
        _call_special_method(record, "__post_init__")


def _construct_record(cls: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> LocalRecord:
    """Make an instance of one of the user's classes, by tracing its constructor."""
    if issubclass(cls, BaseException):
        deoptimize(f"the function instantiates {cls.__name__}")
    make_proxy = get_context().make_proxy
    if issubclass(cls, tuple) and _is_generated(cls.__new__) and cls.__init__ is object.__init__:
        bound = inspect.signature(cls.__new__).bind(cls, *args, **kwargs)
        values = [
            bound.arguments[name]
            if name in bound.arguments
            else make_proxy(cls._field_defaults[name])
            for name in cls._fields
        ]
        return make_record(tuple.__new__(cls, values))
    if not _is_plain_class(cls):
        abort_trace(f"the function instantiates {cls.__name__}")
    if cls is types.SimpleNamespace or cls.__init__ is object.__init__:
        return make_record(cls(*args, **kwargs))
    record = make_record(object.__new__(cls))
    if hasattr(cls, "__dataclass_fields__") and _is_generated(cls.__init__):
        _initialize_dataclass(record, args, kwargs)
    elif not _is_user_function(cls.__init__) or _is_generated(cls.__init__):
        abort_trace(f"the function instantiates {cls.__name__}")
    elif make_proxy(cls.__init__).inline(record, *args, **kwargs) is not None:
        raise TypeError("__init__() should return None")
    return record


RULES["make_named_tuple"] = lambda cls, *fields: _construct_record(cls, fields, {})


def _is_custom_descriptor(value: object) -> bool:
    return hasattr(type(value), "__set__") and type(value) is not types.MemberDescriptorType


def make_super_proxy() -> "_SuperProxy":
    """The replacement for ``super()`` in traced code."""
    frame = sys._getframe(1)
    receiver = frame.f_locals[frame.f_code.co_varnames[0]]
    return _SuperProxy(get_target(frame.f_locals["__class__"]), receiver)


class _SuperProxy:
    """What ``super()`` gives while tracing. Only the user's own methods can be read from it."""

    def __init__(self, cls: type, receiver: object) -> None:
        self._cls, self._receiver = cls, receiver

    def __getattribute__(self, name: str) -> object:
        if name == "__class__":
            return super
        state = object.__getattribute__(self, "__dict__")
        receiver = state["_receiver"]
        bases = type(get_unguarded(receiver)).__mro__
        inherited = (vars(base) for base in bases[bases.index(state["_cls"]) + 1 :])
        member = next((members[name] for members in inherited if name in members), None)
        function = member.fget if isinstance(member, property) else member
        if member is object.__init__:
            return lambda: None
        if not _is_user_function(function):
            abort_trace(f"super().{name} is not compiled")
        method = functools.partial(get_context().make_proxy(function), receiver)
        return method() if isinstance(member, property) else method
