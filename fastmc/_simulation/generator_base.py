"""The methods that a path's generator has both in Python and while its model is traced."""

import functools
import math
from collections.abc import Callable, MutableSequence, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._runtime.validation import validate_shape
from fastmc._simulation import composite
from fastmc._variates.multivariate import multinomial
from fastmc._variates.multivariate.covariance import PANEL_WIDTH, factorize_covariance
from fastmc._variates.selection import choice
from fastmc.random._generator import Generator
from fastmc.random._methods.conversions import Out, Size

MAX_PERMUTATION_LENGTH = 1024
_FLOAT32_BYTES, _FLOAT64_BYTES = 4, 8


@functools.lru_cache(maxsize=32)
def _get_covariance_factor(cov: bytes, d: int, method: str, tol: float) -> FloatArray | None:
    """Return a matrix `U` for which ``U.T @ U`` is `cov`, or None if `cov` is not valid."""
    panels, _, _, is_valid = factorize_covariance(np.frombuffer(cov), d, method, tol)
    factor = np.hstack(list(panels.reshape(-1, d, PANEL_WIDTH)))[:, :d]
    return factor if is_valid else None


def _is_vector(values: np.ndarray) -> bool:
    return values.ndim == 1 and values.size > 0 and values.dtype.kind in "biuf"


def _get_itemsize(values: np.ndarray) -> int:
    return _FLOAT32_BYTES if values.dtype == np.float32 else _FLOAT64_BYTES


class PathGeneratorBase(Generator):
    """Implements the usual forms of the methods that are not elementwise by `composite`.

    The other forms, and the error messages, are those of `Generator`. They use `_stream`, which
    compiled code does not have. The choice depends only on shapes, so it is the same in a trace.
    """

    def _to_array(self, values: object) -> np.ndarray:
        return np.asarray(values)

    def _call_composite(self, function: Callable[..., Any], *args: object) -> Any:
        """Return ``function(self, *args)``, or None if an argument is invalid."""
        try:
            return function(self, *args)
        except ValueError:
            return None

    def _get_item(self, items: np.ndarray, index: Any) -> Any:
        return items[index]

    def _draw_indices(
        self, population_size: int, size: Size, replace: bool, p: ArrayLike | None
    ) -> Any:
        shape = None if size is None else validate_shape(size)
        count = math.prod(shape or ())
        if p is not None:
            p = self._to_array(p)
            if not (replace and _is_vector(p) and p.size == population_size):
                return None
            tolerance = choice.TOLERANCE_BY_ITEMSIZE[_get_itemsize(p)]
            return self._call_composite(composite.draw_weighted_indices, p, shape, tolerance)
        if replace or shape is None:
            return self.integers(population_size, size=shape)
        if not 0 < count <= population_size <= MAX_PERMUTATION_LENGTH:
            return None
        indices = self._call_composite(composite.draw_distinct_indices, population_size, count)
        return indices.reshape(shape)

    def choice(
        self,
        a: Any,
        size: Size = None,
        replace: bool = True,
        p: ArrayLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        items = None if isinstance(a, int | np.integer) else self._to_array(a)
        if items is None or (items.ndim and axis == 0):
            population_size = a if items is None else len(items)
            if population_size > 0:
                indices = self._draw_indices(population_size, size, replace, p)
                if indices is not None:
                    return indices if items is None else self._get_item(items, indices)
        return super().choice(a, size, replace, p, axis, shuffle)

    def categorical(self, weights: ArrayLike, size: Size = None, *, log: bool = False) -> Any:
        values = self._to_array(weights)
        if _is_vector(values):
            with np.errstate(invalid="ignore"):
                values = np.exp(values - np.max(values)) if log else values
            shape = None if size is None else validate_shape(size)
            indices = self._call_composite(composite.draw_weighted_indices, values, shape, math.inf)
            if indices is not None:
                return indices
        return super().categorical(weights, size, log=log)

    def dirichlet(self, alpha: ArrayLike, size: Size = None) -> FloatArray:
        values = self._to_array(alpha)
        is_simple = size is None and _is_vector(values)
        result = self._call_composite(composite.draw_dirichlet, values) if is_simple else None
        return super().dirichlet(alpha, size) if result is None else result

    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Size = None) -> IntArray:
        p, result = self._to_array(pvals), None
        if size is None and _is_vector(p) and isinstance(n, int | np.integer):
            tolerance = multinomial.TOLERANCE_BY_ITEMSIZE[_get_itemsize(p)]
            result = self._call_composite(composite.draw_multinomial, n, p, tolerance)
        return super().multinomial(n, pvals, size) if result is None else result

    def multivariate_hypergeometric(
        self, colors: ArrayLike, nsample: int, size: Size = None, method: str = "marginals"
    ) -> IntArray:
        counts, result = self._to_array(colors), None
        is_integer = counts.dtype.kind == "i" and isinstance(nsample, int | np.integer)
        if size is None and method == "marginals" and is_integer and _is_vector(counts):
            function = composite.draw_multivariate_hypergeometric
            result = self._call_composite(function, counts, nsample)
        if result is None:
            return super().multivariate_hypergeometric(colors, nsample, size, method)
        return result

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Size = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> FloatArray:
        means, matrix = self._to_array(mean), np.asarray(cov)
        d = means.size
        has_valid_options = check_valid in ("warn", "raise", "ignore") and method in (
            ("svd", "eigh", "cholesky")
        )
        is_real = _is_vector(means) and matrix.shape == (d, d) and _is_vector(matrix[0])
        if has_valid_options and is_real:
            factor = _get_covariance_factor(matrix.astype(np.float64).tobytes(), d, method, tol)
            if factor is not None:
                function = composite.draw_multivariate_normal
                return self._call_composite(function, means, factor, validate_shape(size))
        return super().multivariate_normal(mean, cov, size, check_valid, tol, method=method)

    def _draw_permutation(self, length: int) -> IntArray | None:
        return self._draw_indices(length, length, False, None)

    def permutation(self, x: Any, axis: int = 0) -> np.ndarray:
        if isinstance(x, int | np.integer):
            indices = self._draw_permutation(int(x)) if x > 0 else None
            return super().permutation(x, axis) if indices is None else indices
        items = self._to_array(x)
        indices = self._draw_permutation(len(items)) if items.ndim and axis == 0 else None
        return super().permutation(x, axis) if indices is None else self._get_item(items, indices)

    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: Out = None) -> np.ndarray:
        if out is None and axis in (None, 0) and self._to_array(x).ndim == 1:
            return self.permutation(x)
        return super().permuted(x, axis=axis, out=out)

    def shuffle[T](self, x: np.ndarray | MutableSequence[T], axis: int = 0) -> None:
        is_array = isinstance(x, np.ndarray) and x.__class__ is np.ndarray and x.ndim > 0
        is_simple = axis == 0 and (is_array or isinstance(x, list))
        if (indices := self._draw_permutation(len(x)) if is_simple else None) is None:
            super().shuffle(x, axis)
        else:
            x[:] = self._reorder_items(x, indices)

    def _reorder_items(self, items: Any, indices: IntArray) -> Sequence[Any]:
        if isinstance(items, list):
            return [self._get_item(items, index) for index in indices]  # type: ignore[arg-type]
        return self._get_item(items, indices)
