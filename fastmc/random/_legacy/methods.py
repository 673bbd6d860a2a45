"""The methods of `RandomState` that wrap `Generator` methods, with legacy names and checks."""

import warnings
from collections.abc import MutableSequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._runtime.validation import validate_elements
from fastmc._variates.discrete.integers import INTEGERS
from fastmc.random._legacy.elementwise import Integers, LegacyElementwise
from fastmc.random._legacy.numpy_backend import MIN_SHUFFLE_LENGTH, convert_integer_bounds
from fastmc.random._methods.conversions import Size

_LONG_MIN = np.iinfo(np.long).min
_LONG_MAX = np.iinfo(np.long).max


class LegacyMethods(LegacyElementwise):
    """Each method calls `_generator`, or NumPy's legacy sampler if `_generator` is None.

    `random_integers` is inherited: it warns, and calls `randint`.
    """

    __slots__ = ()

    def randint(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Size = None,
        dtype: DTypeLike = int,
    ) -> Integers:
        start: Any
        stop: Any
        start, stop = (0, low) if high is None else (low, high)
        has_int_bounds = type(start) is type(stop) is int
        if has_int_bounds and dtype is int and _LONG_MIN <= start < stop <= _LONG_MAX:
            return self._draw(INTEGERS, (start, stop, 0), size)
        if self._generator is None:
            if size is not None and (bounds := convert_integer_bounds(start, stop, dtype)):
                return self._draw(INTEGERS, bounds, size, dtype)
            return self._numpy.randint(low, high, size, dtype)
        if dtype is not int and not np.dtype(dtype).isnative:
            message = f"non-native byteorder is not supported (got {dtype}): byteswap the result"
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            dtype = np.dtype(dtype).newbyteorder()
        return self._generator.integers(low, high, size, dtype)

    def tomaxint(self, size: Size = None) -> Integers:
        if self._generator is None:
            return self._numpy.tomaxint(size)
        return self._generator.integers(0, _LONG_MAX, size, int, endpoint=True)

    def bytes(self, length: int) -> bytes:
        return (self._generator or self._numpy).bytes(length)

    def choice(
        self, a: ArrayLike, size: Size = None, replace: bool = True, p: ArrayLike | None = None
    ) -> np.ndarray | np.generic | int:
        if self._generator is None:
            # NumPy's method draws with this object's `randint`, `permutation` and `random_sample`.
            return np.random.RandomState.choice(self, a, size, replace, p)  # type: ignore[arg-type]
        if type(a) is not int:
            a = np.asarray(a)
            if a.ndim > 1:
                raise ValueError(f"a must be 1-dimensional, got shape {a.shape}: draw row indices")
        return self._generator.choice(a, size, replace, p)

    def shuffle[T](self, x: np.ndarray | MutableSequence[T]) -> None:
        if self._generator is not None:
            self._generator.shuffle(x)
        elif not (
            type(x) is np.ndarray and x.size >= MIN_SHUFFLE_LENGTH and self._backend.try_shuffle(x)
        ):
            self._numpy.shuffle(x)

    def permutation(self, x: ArrayLike) -> np.ndarray:
        if self._generator is None:
            if type(x) is int and x < MIN_SHUFFLE_LENGTH:
                return self._numpy.permutation(x)
            return np.random.RandomState.permutation(self, x)  # calls `self.shuffle`
        if not isinstance(x, (int, np.integer)) and (x := np.asarray(x)).ndim == 0:
            raise IndexError(f"x must be an integer or at least 1-dimensional, got {x!r}")
        return self._generator.permutation(x)

    def dirichlet(self, alpha: ArrayLike, size: Size = None) -> FloatArray:
        if self._generator is None:
            return self._numpy.dirichlet(alpha, size)
        if (array := np.asarray(alpha)).dtype.kind in "biuf":
            if np.count_nonzero(is_invalid := array <= 0):
                validate_elements(~is_invalid, array, "alpha <= 0: it", "must be positive")
            alpha = array
        return self._generator.dirichlet(alpha, size)

    def multinomial(self, n: int, pvals: ArrayLike, size: Size = None) -> IntArray:
        if self._generator is None:
            return self._numpy.multinomial(n, pvals, size)
        if type(n) is not int and (isinstance(n, str) or np.ndim(n)):
            raise TypeError(f"n must be an integer, got {n!r:.80}: use Generator for an array")
        pvals = np.asarray(pvals)
        if pvals.ndim != 1:
            error_type = ValueError if pvals.ndim else TypeError
            raise error_type(f"pvals must be a 1-d sequence, got shape {pvals.shape}")
        if not pvals.size:  # NumPy allows zero categories
            return self._generator.multinomial(int(n), [1.0], size)[..., :0]
        return self._generator.multinomial(int(n), pvals, size)

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Size = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
    ) -> FloatArray:
        if self._generator is None:
            return self._numpy.multivariate_normal(mean, cov, size, check_valid, tol)
        return self._generator.multivariate_normal(mean, cov, size, check_valid, tol)
