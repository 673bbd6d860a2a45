"""`Vector`: a scalar or SIMD value in the LLVM code that is being emitted."""

import contextlib
import contextvars
import dataclasses
import enum
import functools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils


class ElementType(enum.Enum):
    """The type of each lane. The value is the name of the NumPy dtype."""

    FLOAT = "float64"
    INT = "int64"
    UINT = "uint64"
    BOOL = "bool"

    __hash__ = object.__hash__  # Enum's is a Python function

    def llvm(self, width: int = 1) -> ir.Type:
        """Return the LLVM type of `width` lanes: a scalar type if `width` is 1."""
        return _get_llvm_type(self._name_, width)


FLOAT, INT, UINT, BOOL = ElementType


# llvmlite builds and formats types and constants slowly, but each object caches its text.
@functools.cache
def _get_llvm_type(name: str, width: int) -> ir.Type:
    scalar = ir.DoubleType() if name == "FLOAT" else ir.IntType(1 if name == "BOOL" else 64)
    return scalar if width == 1 else ir.VectorType(scalar, width)


@functools.lru_cache(maxsize=1024)
def _get_shuffle_mask(order: tuple[int, ...]) -> ir.Constant:
    return ir.VectorType(ir.IntType(32), len(order))(list(order))


class _SplatConstant(ir.FormattedConstant):
    """A vector of equal constants, whose text does not grow with the width."""

    def __init__(self, vector_type: ir.Type, element: ir.Constant) -> None:
        self.type, self.constant = vector_type, f"splat ({element})"

    def _to_string(self) -> str:
        return f"{self.type} {self.constant}"


@dataclasses.dataclass
class BuilderContext:
    """The builder that receives instructions, and the mask of active lanes (None: all)."""

    builder: ir.IRBuilder
    mask: "Vector | None" = None


_context: contextvars.ContextVar[BuilderContext] = contextvars.ContextVar("builder_context")


def get_builder_context() -> BuilderContext:
    return _context.get()


def get_builder() -> ir.IRBuilder:
    return _context.get().builder


@contextlib.contextmanager
def use_builder(builder: ir.IRBuilder, mask: "Vector | None" = None) -> Iterator[None]:
    """Emit the instructions of a ``with`` block to `builder`, with `mask` as the active lanes."""
    token = _context.set(BuilderContext(builder, mask))
    try:
        yield
    finally:
        _context.reset(token)


class Vector:
    """An SSA value of `width` lanes. Operators follow NumPy, but never convert element types.

    A Python number takes the element type of the other operand, and one lane is broadcast.
    """

    __slots__ = ("element_type", "llvm")
    __array_ufunc__ = None  # NumPy scalars then defer to the reflected operators

    def __init__(self, llvm: ir.Value, element_type: ElementType) -> None:
        self.llvm = llvm
        self.element_type = element_type

    @property
    def width(self) -> int:
        return getattr(self.llvm.type, "count", 1)

    def broadcast(self, width: int) -> "Vector":
        """Repeat a single lane `width` times. A vector of that width is returned unchanged."""
        if self.width == width:
            return self
        if self.width != 1:
            raise TypeError(f"cannot broadcast {self.width} lanes to width={width}")
        vector_type = self.element_type.llvm(width)
        if isinstance(self.llvm, ir.Constant):
            return Vector(_SplatConstant(vector_type, self.llvm), self.element_type)
        first = get_builder().insert_element(vector_type(None), self.llvm, ir.IntType(32)(0))
        return Vector(first, self.element_type).shuffle([0] * width)

    def shuffle(self, order: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Select the lanes at the indices `order` of the concatenation of this and `other`."""
        second = self.llvm if other is None else other.llvm
        if len(order) == 1:
            source, lane = divmod(order[0], self.width)
            return Vector((self.llvm, second)[source], self.element_type)[lane]
        indices = _get_shuffle_mask(tuple(order))
        return Vector(get_builder().shuffle_vector(self.llvm, second, indices), self.element_type)

    def __getitem__(self, lane: int) -> "Vector":
        if not 0 <= lane < self.width:
            raise IndexError(f"lane {lane} is out of range for width {self.width}")
        if self.width == 1:
            return self
        element = get_builder().extract_element(self.llvm, ir.IntType(32)(lane))
        return Vector(element, self.element_type)

    @staticmethod
    def join(parts: Sequence["Vector"]) -> "Vector":
        """Concatenate vectors of equal width. Their number must be a power of two."""
        if len(parts) == 1:
            return parts[0]
        if parts[0].width == 1:
            joined = ir.VectorType(parts[0].llvm.type, len(parts))(None)
            for lane, part in enumerate(parts):
                joined = get_builder().insert_element(joined, part.llvm, ir.IntType(32)(lane))
            return Vector(joined, parts[0].element_type)
        low, high = Vector.join(parts[: len(parts) // 2]), Vector.join(parts[len(parts) // 2 :])
        return low.shuffle(range(2 * low.width), high)

    def __bool__(self) -> bool:
        raise TypeError(
            "a Vector has no truth value at compile time: use where, if_masked or if_uniform"
        )

    def __add__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, "fadd", "add", "add")

    def __sub__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, "fsub", "sub", "sub")

    def __rsub__(self, other: "VectorLike") -> "Vector":
        return to_vector(other, self.element_type) - self

    def __mul__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, "fmul", "mul", "mul")

    def __truediv__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, "fdiv", None, None)

    def __rtruediv__(self, other: "VectorLike") -> "Vector":
        return to_vector(other, self.element_type) / self

    def __floordiv__(self, other: "VectorLike") -> "Vector":
        """Divide non-negative integers."""
        return _emit_binary(self, other, None, "udiv", "udiv")

    def __mod__(self, other: "VectorLike") -> "Vector":
        """Return the remainder of non-negative integers."""
        return _emit_binary(self, other, None, "urem", "urem")

    def __and__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, None, "and_", "and_")

    def __or__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, None, "or_", "or_")

    def __xor__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, None, "xor", "xor")

    def __lshift__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, None, "shl", "shl")

    def __rshift__(self, other: "VectorLike") -> "Vector":
        return _emit_binary(self, other, None, "ashr", "lshr")

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __neg__(self) -> "Vector":
        is_float = self.element_type is FLOAT
        return Vector(get_builder().fneg(self.llvm), FLOAT) if is_float else 0 - self

    def __invert__(self) -> "Vector":
        return self ^ (True if self.element_type is BOOL else -1)

    def __abs__(self) -> "Vector":
        return call_llvm_intrinsic("fabs", FLOAT, self)

    def __lt__(self, other: "VectorLike") -> "Vector":
        return _emit_comparison("<", self, other)

    def __le__(self, other: "VectorLike") -> "Vector":
        return _emit_comparison("<=", self, other)

    def __gt__(self, other: "VectorLike") -> "Vector":
        return _emit_comparison(">", self, other)

    def __ge__(self, other: "VectorLike") -> "Vector":
        return _emit_comparison(">=", self, other)

    def __eq__(self, other: "VectorLike") -> "Vector":  # type: ignore[override]
        return _emit_comparison("==", self, other)

    def __ne__(self, other: "VectorLike") -> "Vector":  # type: ignore[override]
        return ~(self == other)


# An operand: a run-time value, or a number that becomes a compile-time constant.
VectorLike: TypeAlias = Vector | float | np.integer | np.floating


def to_vector(value: VectorLike, element_type: ElementType | None = None) -> Vector:
    """Convert a number to a constant of one lane, or check the element type of a `Vector`."""
    if isinstance(value, Vector):
        if element_type not in (None, value.element_type):
            raise TypeError(f"expected {element_type}, got {value.element_type}")
        return value
    if element_type is None:
        element_type = BOOL if isinstance(value, bool) else INT if isinstance(value, int) else FLOAT
    if element_type is FLOAT:
        return Vector(FLOAT.llvm()(float(value)), FLOAT)
    if isinstance(value, float):
        raise TypeError(f"expected {element_type}, got {value!r}")
    constant = bool(value) if element_type is BOOL else int(value)
    return Vector(element_type.llvm()(constant), element_type)


def unify_operands(*values: VectorLike, width: int = 1) -> list[Vector]:
    """Convert operands to one element type, and broadcast them to one width of at least `width`."""
    for reference in values:
        if isinstance(reference, Vector):
            break
    else:
        reference = to_vector(values[0])
    vectors = [to_vector(value, reference.element_type) for value in values]
    widths = [vector.width for vector in vectors]
    width = max(width, *widths)
    return vectors if min(widths) == width else [vector.broadcast(width) for vector in vectors]


def make_lane_indices(width: int) -> Vector:
    """Return the constant vector ``0, 1, ..., width - 1``."""
    return Vector(INT.llvm(width)(list(range(width))), INT) if width > 1 else to_vector(0)


def call_llvm_intrinsic(
    name: str, element_type: ElementType, *values: VectorLike, flags: Sequence[ir.Constant] = ()
) -> Vector:
    """Call ``llvm.<name>`` on operands of `element_type`, followed by the immediate `flags`."""
    operands = unify_operands(*(to_vector(value, element_type) for value in values))
    builder, width = get_builder(), operands[0].width
    suffix = (f"v{width}" if width > 1 else "") + ("f64" if element_type is FLOAT else "i64")
    arguments = [*(operand.llvm for operand in operands), *flags]
    signature = ir.FunctionType(element_type.llvm(width), [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return Vector(builder.call(function, arguments), element_type)


def _emit_binary(
    left: Vector, right: VectorLike, float_op: str | None, int_op: str | None, uint_op: str | None
) -> Vector:
    """Emit the instruction for the operands' element type; None means that there is none."""
    left, right = unify_operands(left, right)
    instruction = {FLOAT: float_op, INT: int_op, UINT: uint_op, BOOL: uint_op}[left.element_type]
    if instruction is None:
        raise TypeError(f"{float_op or uint_op} is not defined for {left.element_type}")
    return Vector(getattr(get_builder(), instruction)(left.llvm, right.llvm), left.element_type)


def _emit_comparison(relation: str, left: Vector, right: VectorLike) -> Vector:
    left, right = unify_operands(left, right)
    method = {FLOAT: "fcmp_ordered", INT: "icmp_signed"}.get(left.element_type, "icmp_unsigned")
    return Vector(getattr(get_builder(), method)(relation, left.llvm, right.llvm), BOOL)
