"""Loads, stores, stack allocation and constant tables."""

import functools
import hashlib
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike

from fastmc._runtime.arrays import CACHE_LINE_BYTES
from fastmc._simd.linking import LinkedModule, share_table
from fastmc._simd.operations import as_int
from fastmc._simd.vector import FLOAT, INT, UINT, Vector, VectorLike, get_builder, to_vector

_MIN_SHARED_TABLE_BYTES = 1024  # a smaller table stays visible to LLVM's constant folding


@functools.cache
def _get_pointer_type(dtype: np.dtype, width: int = 1) -> ir.PointerType:
    """Return the type of a pointer to `width` elements. Each type object caches its text."""
    if dtype.kind == "f":
        element = ir.DoubleType() if dtype.itemsize == 8 else ir.FloatType()
    else:
        element = ir.IntType(8 * dtype.itemsize)
    return (element if width == 1 else ir.VectorType(element, width)).as_pointer()


class Pointer:
    """A pointer to elements of `dtype`, which a load widens to 64 bits and a store narrows.

    Indexing with a vector gathers or scatters.
    """

    def __init__(self, llvm: ir.Value, dtype: DTypeLike, size: Vector | None = None) -> None:
        self.dtype = np.dtype(dtype)
        self.element_type = {"f": FLOAT, "i": INT}.get(self.dtype.kind, UINT)
        self._size = size
        self.llvm = get_builder().bitcast(llvm, _get_pointer_type(self.dtype))

    @staticmethod
    def from_address(address: Vector, dtype: DTypeLike) -> "Pointer":
        return Pointer(get_builder().inttoptr(address.llvm, cgutils.voidptr_t), dtype)

    @property
    def address(self) -> Vector:
        return Vector(get_builder().ptrtoint(self.llvm, INT.llvm()), INT)

    @property
    def size(self) -> Vector:
        """The number of elements of the array argument that this pointer was made from."""
        if self._size is None:
            raise TypeError("this Pointer has no size: only an array argument has one")
        return self._size

    @property
    def shape(self) -> tuple[Vector, ...]:
        return (self.size,)

    def with_size(self, size: VectorLike) -> "Pointer":
        return Pointer(self.llvm, self.dtype, to_vector(size, INT))

    def view(self, dtype: DTypeLike) -> "Pointer":
        return Pointer(self.llvm, dtype)

    def __add__(self, offset: VectorLike) -> "Pointer":
        return Pointer(self._offset_address(offset), self.dtype)

    def _offset_address(self, offset: VectorLike) -> ir.Value:
        address = get_builder().gep(self.llvm, [as_int(offset).llvm])
        address.type = self.llvm.type  # an equal type, whose text is cached
        return address

    def _get_vector_pointer(self, index: VectorLike, width: int) -> tuple[ir.Value, ir.Type]:
        """Return a pointer to `width` elements at `index`, and the type that it points to."""
        pointer_type = _get_pointer_type(self.dtype, width)
        pointer = get_builder().bitcast(self._offset_address(index), pointer_type)
        return pointer, pointer_type.pointee

    def _load_narrow(self, index: VectorLike, width: int) -> Vector:
        pointer, _ = self._get_vector_pointer(index, width)
        return Vector(get_builder().load(pointer, align=self.dtype.itemsize), self.element_type)

    def _widen_elements(self, narrow: Vector) -> Vector:
        builder, element_type = get_builder(), self.element_type
        extend = {FLOAT: builder.fpext, INT: builder.sext, UINT: builder.zext}[element_type]
        return Vector(extend(narrow.llvm, element_type.llvm(narrow.width)), element_type)

    def load(self, index: VectorLike, width: int = 1) -> Vector:
        """Load `width` consecutive elements, starting at `index`."""
        return self._widen_elements(self._load_narrow(index, width))

    def store(self, index: VectorLike, value: VectorLike) -> None:
        """Store the lanes of `value` in consecutive elements, starting at `index`."""
        builder, value = get_builder(), to_vector(value, self.element_type)
        pointer, pointee = self._get_vector_pointer(index, value.width)
        truncate = builder.fptrunc if self.element_type is FLOAT else builder.trunc
        builder.store(truncate(value.llvm, pointee), pointer, align=self.dtype.itemsize)

    def __getitem__(self, index: VectorLike) -> Vector:
        index = to_vector(index)
        narrow = [self._load_narrow(index[lane], 1) for lane in range(index.width)]
        # Narrow elements need fewer instructions to join, and a dependent gather needs scalars.
        joined = self._widen_elements(Vector.join(narrow))
        return MemoryBackedVector(joined, lambda lane: self._widen_elements(narrow[lane]))

    def __setitem__(self, index: VectorLike, value: VectorLike) -> None:
        index = to_vector(index)
        value = to_vector(value, self.element_type).broadcast(index.width)
        for lane in range(index.width):
            self.store(index[lane], value[lane])

    def gather_pairs(self, index: Vector) -> tuple[Vector, Vector]:
        """Gather the elements at `index` and ``index + 1``, for the cost of one gather."""
        if index.width == 1:
            return self.load(index), self.load(index + 1)
        pairs = [self.load(index[lane], 2) for lane in range(index.width)]
        # This order needs one unpack instruction for each result.
        even, odd = Vector.join(pairs[::2]), Vector.join(pairs[1::2])
        order = [lane - lane % 2 + lane % 2 * index.width for lane in range(index.width)]
        return even.shuffle(order, odd), even.shuffle([lane + 1 for lane in order], odd)

    def load_atomic(self, index: VectorLike) -> Vector:
        """Load one 64-bit integer. Like the next two methods, this is sequentially consistent."""
        word = get_builder().load_atomic((self + index).llvm, "seq_cst", self.dtype.itemsize)
        return Vector(word, self.element_type)

    def exchange_atomic(self, index: VectorLike, value: VectorLike) -> Vector:
        """Store `value`, and return the previous one."""
        return self._update_atomic("xchg", index, value)

    def add_atomic(self, index: VectorLike, value: VectorLike) -> Vector:
        """Add `value`, and return the previous one."""
        return self._update_atomic("add", index, value)

    def _update_atomic(self, operation: str, index: VectorLike, value: VectorLike) -> Vector:
        operands = (self + index).llvm, to_vector(value, self.element_type).llvm
        return Vector(get_builder().atomic_rmw(operation, *operands, "seq_cst"), self.element_type)

    def optimization_barrier(self) -> "Pointer":
        """Return an equal pointer that LLVM cannot relate to this one."""
        signature = ir.FunctionType(self.llvm.type, [self.llvm.type])
        return Pointer(get_builder().asm(signature, "", "=r,0", [self.llvm], False), self.dtype)


class MatrixPointer(Pointer):
    """A pointer to a two-dimensional array in C order."""

    def __init__(
        self, llvm: ir.Value, dtype: DTypeLike, row_count: Vector, column_count: Vector
    ) -> None:
        super().__init__(llvm, dtype, row_count * column_count)
        self.row_count, self.column_count = row_count, column_count

    @property
    def shape(self) -> tuple[Vector, ...]:
        return self.row_count, self.column_count

    def row(self, index: VectorLike) -> Pointer:
        return (self + self.column_count * index).with_size(self.column_count)


class MemoryBackedVector(Vector):
    """A vector whose lanes can also be loaded as scalars, even after ``&`` or ``>>``.

    As a table index, this is faster than both lane extraction and the gather instructions.
    """

    def __init__(self, vector: Vector, load_lane: Callable[[int], Vector]) -> None:
        super().__init__(vector.llvm, vector.element_type)
        self._load_lane = load_lane

    def __getitem__(self, lane: int) -> Vector:
        return self._load_lane(lane)

    def _apply_operator(
        self, operator: Callable[[Vector, VectorLike], Vector], other: VectorLike
    ) -> Vector:
        result = operator(self, other)
        if isinstance(other, Vector) and other.width > 1:
            return result
        return MemoryBackedVector(result, lambda lane: operator(self[lane], other))

    def __and__(self, other: VectorLike) -> Vector:
        return self._apply_operator(Vector.__and__, other)

    def __rshift__(self, other: VectorLike) -> Vector:
        return self._apply_operator(Vector.__rshift__, other)


def allocate_stack(count: int, dtype: DTypeLike) -> Pointer:
    """Allocate `count` uninitialized elements, which live until the enclosing function returns."""
    slot = cgutils.alloca_once(
        get_builder(), _get_pointer_type(np.dtype(dtype)).pointee, size=count
    )
    slot.align = CACHE_LINE_BYTES
    return Pointer(slot, dtype)


def get_symbol_pointer(symbol: str, dtype: DTypeLike) -> Pointer:
    """Return a pointer to a global variable of this process, which the loader resolves."""
    module = get_builder().module
    if symbol not in module.globals:  # an array of length 0 has an unknown size
        ir.GlobalVariable(module, ir.ArrayType(ir.IntType(64), 0), symbol)
    return Pointer(module.globals[symbol], dtype)


class ConstantTable:
    """Decorates a function whose array is computed at compile time and stored with the code."""

    def __init__(self, compute: Callable[[], np.ndarray]) -> None:
        self._compute = compute

    @functools.cached_property
    def values(self) -> np.ndarray:
        return self._compute()

    @functools.cached_property
    def _name(self) -> str:
        return f"table.{hashlib.sha256(self.values.tobytes()).hexdigest()[:32]}"

    @property
    def pointer(self) -> Pointer:
        module = get_builder().module
        if isinstance(module, LinkedModule) and self.values.nbytes >= _MIN_SHARED_TABLE_BYTES:
            symbol, owner = share_table(self.values.tobytes())
            module.dependencies.append(owner)
            pointer = get_symbol_pointer(symbol, self.values.dtype)
            module.globals[symbol].global_constant = True
            module.globals[symbol].align = CACHE_LINE_BYTES
            return pointer
        if self._name not in module.globals:
            contents = cgutils.make_bytearray(self.values.tobytes())
            cgutils.global_constant(module, self._name, contents).align = CACHE_LINE_BYTES
        return Pointer(module.globals[self._name], self.values.dtype)
