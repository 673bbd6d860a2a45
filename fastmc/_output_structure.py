"""Converts between a function's output and the flat vector of real components that kernels use.

An output is a real or complex number, an array, or a dict of those. Its components are in dict
order and then in C order, with each real part followed by its imaginary part.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmc._runtime.type_aliases import FloatArray

Leaf: TypeAlias = float | complex | NDArray[np.float64] | NDArray[np.complex128]
Output: TypeAlias = Leaf | dict[Hashable, Leaf]


class StructureError(ValueError):
    """A value has other keys, shapes or types than its structure."""


def to_numeric_array(value: object) -> np.ndarray:
    """Convert `value` to float64 or complex128. Raise TypeError or ValueError if not numeric."""
    if np.ma.is_masked(value):
        raise TypeError("masked values are not numbers")
    array = np.asarray(value)
    if array.dtype.kind == "O":  # Fraction, mpmath, huge integers; None must not become NaN
        return np.array([_to_number(item) for item in array.flat]).reshape(array.shape)
    dtype = np.complex128 if array.dtype.kind == "c" else np.float64
    return array.astype(dtype, casting="same_kind", copy=False)


def _to_number(item: object) -> float | complex:
    try:
        return float(item)  # type: ignore[arg-type]
    except TypeError:
        return complex(item)  # type: ignore[call-overload]


class Field(NamedTuple):
    """One number or array of an output."""

    shape: tuple[int, ...] = ()
    is_complex: bool = False

    @property
    def size(self) -> int:
        """The number of real components."""
        return math.prod(self.shape) * (1 + self.is_complex)


class OutputStructure(NamedTuple):
    """The `fields` of an output, and their `keys` if it is a dict."""

    fields: tuple[Field, ...] = (Field(),)
    keys: tuple[Hashable, ...] | None = None

    @staticmethod
    def from_value(value: object, batch_ndim: int = 0) -> "OutputStructure":
        """Return the structure of `value`, whose arrays have `batch_ndim` leading batch axes."""
        keys = tuple(value) if isinstance(value, Mapping) else None
        arrays = map(to_numeric_array, value.values() if isinstance(value, Mapping) else [value])
        fields = (Field(array.shape[batch_ndim:], array.dtype.kind == "c") for array in arrays)
        return OutputStructure(tuple(fields), keys)

    @staticmethod
    def from_shape(shape: tuple[int, ...]) -> "OutputStructure":
        """Return the structure of a real array."""
        return OutputStructure((Field(shape),)) if shape else REAL_SCALAR

    @property
    def size(self) -> int:
        """The number of real components."""
        return sum(field.size for field in self.fields)

    @property
    def flat_shape(self) -> tuple[int, ...]:
        """The shape of the components: () for a real number, and otherwise ``(size,)``."""
        return () if self == REAL_SCALAR else (self.size,)

    def iterate_slices(self) -> Iterator[tuple[Field, slice]]:
        """Yield each field, with the range of its components."""
        start = 0
        for field in self.fields:
            yield field, slice(start, start + field.size)
            start += field.size

    def get_leaves(self, value: object) -> list[object]:
        """Return the item of `value` for each field. Its keys must be the same."""
        if self.keys is None and not isinstance(value, Mapping):
            return [value]
        if self.keys is None or not isinstance(value, Mapping) or set(value) != set(self.keys):
            raise StructureError(f"expected {self.describe()}")
        return [value[key] for key in self.keys]

    def promote(self, value: object) -> "OutputStructure":
        """Return this structure, with complex fields wherever `value` is complex."""
        fields = (
            field._replace(is_complex=field.is_complex or to_numeric_array(leaf).dtype.kind == "c")
            for field, leaf in zip(self.fields, self.get_leaves(value), strict=True)
        )
        return self._replace(fields=tuple(fields))

    def flatten(self, value: object, batch_shape: tuple[int, ...] = ()) -> FloatArray:
        """Return the components of `value`, in shape ``(*batch_shape, size)``.

        Raise TypeError if it is not numeric, and `StructureError` if it has another structure.
        """
        parts = []
        for field, leaf in zip(self.fields, self.get_leaves(value), strict=True):
            array = to_numeric_array(leaf)
            is_complex = array.dtype.kind == "c"
            if array.shape != batch_shape + field.shape or is_complex > field.is_complex:
                raise StructureError(f"expected {self.describe(batch_shape)}")
            if field.is_complex:
                array = np.stack([array.real, array.imag], axis=-1)
            parts.append(array.reshape(*batch_shape, field.size))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def unflatten(self, components: ArrayLike, reduce_parts: np.ufunc | None = None) -> Output:
        """Invert `flatten`. A leaf with no axes becomes a Python number.

        `reduce_parts` combines each real part with its imaginary part into a real number.
        """
        is_on_device = hasattr(components, "__cuda_array_interface__")
        flat = cast(FloatArray, components) if is_on_device else np.asarray(components, np.float64)
        leaves = []
        for field, indices in self.iterate_slices():
            leaf = flat[..., indices]
            if field.is_complex and reduce_parts:
                leaf = reduce_parts(leaf[..., ::2], leaf[..., 1::2])
            elif field.is_complex:
                leaf = (leaf if leaf.flags.c_contiguous else leaf.copy("C")).view(np.complex128)
            leaf = leaf.reshape(flat.shape[:-1] + field.shape)
            leaves.append(leaf if leaf.ndim else leaf.item())
        return leaves[0] if self.keys is None else dict(zip(self.keys, leaves, strict=True))

    def get_moduli(self, components: ArrayLike) -> FloatArray:
        """Return the modulus of the real or complex number that each component belongs to."""
        moduli = np.abs(components, dtype=np.float64)
        for field, indices in self.iterate_slices():
            if field.is_complex:
                moduli[indices] = np.hypot(*moduli[indices].reshape(-1, 2).T).repeat(2)
        return moduli

    def get_label(self, component: int) -> str:
        """Name a component in a message, as in ``'energy' (0, 1), real part``."""
        for number, (field, indices) in enumerate(self.iterate_slices()):
            if component < indices.stop:
                element, part = divmod(component - indices.start, 1 + field.is_complex)
                index = tuple(map(int, np.unravel_index(element, field.shape)))
                words = [] if self.keys is None else [repr(self.keys[number])]
                words += [str(index if len(index) > 1 else index[0])] if index else []
                parts = [("real part", "imaginary part")[part]] if field.is_complex else []
                return ", ".join(filter(None, [" ".join(words), *parts]))
        raise IndexError(f"component={component} is out of range for size={self.size}")

    def describe(self, batch_shape: tuple[int, ...] = ()) -> str:
        """Return a phrase for error messages, such as "real values of shape (2,)"."""
        phrases = [
            f"{'complex' if is_complex else 'real'} values of shape {batch_shape + shape}"
            for shape, is_complex in self.fields
        ]
        if self.keys is None:
            return phrases[0]
        return "a dict with " + ", ".join(map("{!r}: {}".format, self.keys, phrases))


REAL_SCALAR = OutputStructure()
