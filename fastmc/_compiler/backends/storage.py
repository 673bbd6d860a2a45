"""The memory of buffers: rows of one element for each lane, or of one element for all lanes."""

from typing import NamedTuple

from fastmc._simd import (
    INT,
    Pointer,
    Vector,
    allocate_stack,
    as_int,
    as_uint,
    for_range,
    make_lane_indices,
    noinline_function,
    select_min,
    to_vector,
    where,
)


class ConsecutiveIndices(Vector):
    """The integers from `start`, one in each lane. Memory at them needs no gather."""

    def __init__(self, start: Vector, width: int) -> None:
        super().__init__((make_lane_indices(width) + start).llvm, INT)
        self.start = start


_gather = noinline_function(lambda pointer, index: pointer[index])
_scatter = noinline_function(Pointer.__setitem__)


def load_shared(pointer: Pointer, index: Vector) -> Vector:
    """Return ``pointer[index]``, for lanes that share the iterations of a loop."""
    if isinstance(index, ConsecutiveIndices):
        return pointer.load(index.start, index.width)
    return _gather(pointer, index)


class Fill(NamedTuple):
    """A buffer that nothing has written to. It has no memory. `value` is None if undefined."""

    size: Vector
    capacity: int | None
    value: Vector | None

    def read(self, index: Vector) -> Vector:
        return to_vector(0.0) if self.value is None else self.value


class Storage:
    """`size` rows of `width` floats, `stride` floats apart. `capacity` bounds `size`, if known."""

    def __init__(
        self,
        pointer: Pointer,
        size: Vector | None,
        capacity: int | None,
        width: int,
        stride: Vector | None = None,
    ) -> None:
        self.pointer, self.size, self.capacity, self.width = pointer, size, capacity, width
        self._stride = width if stride is None else stride
        self.loop_mask: Vector | None = None  # the lanes still in a divergent loop that carries it

    def _get_offsets(self, index: Vector) -> Vector:
        """Clamp an index that differs between lanes, since an inactive lane's is arbitrary."""
        if isinstance(index, ConsecutiveIndices) and type(self._stride) is int and self.width == 1:
            return index
        if self.size is not None:
            index = as_int(select_min(as_uint(index), as_uint(self.size - 1)))
        return index * self._stride + make_lane_indices(self.width)

    def read(self, index: Vector) -> Vector:
        if index.width == 1:
            return self.pointer.load(index * self._stride, self.width)
        if self.width == 1:
            return load_shared(self.pointer, self._get_offsets(index))
        return self.pointer[self._get_offsets(index)]

    def write(self, index: Vector, value: Vector, mask: Vector | None = None) -> None:
        """Write the lanes of `mask` that are also in `loop_mask`."""
        if index.width == 1 and value.width > self.width:  # lanes share a loop; the last one counts
            index = index.broadcast(value.width)
        if self.loop_mask is not None:
            mask = self.loop_mask if mask is None else mask & self.loop_mask
        if mask is not None and index.width > 1 and self.width > 1:
            # Sending the other lanes to an unused slot saves a gather.
            unused_offset = allocate_stack(1, "float64").address - self.pointer.address >> 3
            self.pointer[where(mask, self._get_offsets(index), unused_offset)] = value
            return
        if mask is not None:
            value = where(mask, value, self.read(index))
        if index.width == 1:
            self.pointer.store(index * self._stride, value.broadcast(self.width))
        elif self.width > 1:
            self.pointer[self._get_offsets(index)] = value
        elif isinstance(offsets := self._get_offsets(index), ConsecutiveIndices):
            self.pointer.store(offsets.start, value.broadcast(index.width))
        else:
            _scatter(self.pointer, offsets, value.broadcast(index.width))

    def copy_from(self, source: "Storage | Fill", mask: Vector | None = None) -> None:
        assert source.size is not None
        if isinstance(source, Storage) or source.value is not None:
            for row in for_range(0, source.size):
                self.write(row, source.read(row), mask)
