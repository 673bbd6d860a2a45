"""`Generator` methods for multivariate distributions."""

import math
import operator

import numpy as np
from numpy.typing import ArrayLike

from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._runtime.validation import FLOAT64, validate_choice, validate_elements
from fastmc._variates.multivariate.dirichlet import fill_dirichlet
from fastmc._variates.multivariate.multinomial import (
    TOLERANCE_BY_ITEMSIZE,
    fill_multinomial,
    fill_multinomial_rows,
    fill_multivariate_hypergeometric,
    try_fill_multinomial_row,
)
from fastmc._variates.multivariate.normal import fill_with_cached_factor
from fastmc.random._methods.base import GeneratorBase
from fastmc.random._methods.conversions import (
    INT64_MAX,
    Size,
    allocate_rows,
    get_float_itemsize,
    to_contiguous_array,
    to_float_vector,
    validate_broadcast,
)
from fastmc.random._methods.docstrings import expand_docstring

_INT64 = np.dtype(np.int64)
# NumPy's limits on ``sum(colors)`` in `multivariate_hypergeometric`.
_MAX_TOTAL_BY_METHOD = {"marginals": 10**9 - 1, "count": INT64_MAX // 8}


def _validate_multinomial(n: ArrayLike, pvals: FloatArray, tolerance: float) -> None:
    """Raise an error that includes the invalid value and its index, unlike a kernel's error."""
    if pvals.ndim == 0 or pvals.shape[-1] == 0:
        raise ValueError(
            f"pvals must have at least 1 dimension and 1 category, got shape {pvals.shape}"
        )
    validate_elements((pvals >= 0) & (pvals <= 1), pvals, "pvals", "must lie in [0, 1]")
    sums = np.asarray(pvals[..., :-1].sum(axis=-1))
    validate_elements(
        sums <= 1 + tolerance, sums, "sum(pvals[:-1]) > 1.0:", "divide pvals by their sum"
    )
    validate_elements(np.asarray(n) >= 0, np.asarray(n), "n < 0:", "it must be non-negative")


def _sum_colors(colors: np.ndarray) -> int:
    """Validate `colors`, and return its sum as a Python integer, which cannot overflow."""
    if colors.ndim == 1 and (colors.dtype.kind in "iu" or colors.size == 0):
        counts = colors.tolist()
        if min(counts, default=0) >= 0:
            return sum(counts)
    raise ValueError(f"colors must be a vector of non-negative integers, got {colors!r:.80}")


class MultivariateMethods(GeneratorBase):
    @expand_docstring
    def dirichlet(self, alpha: ArrayLike, size: Size = None) -> FloatArray:
        """Draw vectors that sum to 1 from a Dirichlet distribution.

        Parameters
        ----------
        alpha : array_like, shape (k,)
            The concentrations, non-negative. A zero gives a component of exactly 0.
        size : int or tuple of int, optional
            The shape of the batch of draws. By default, one draw.

        Returns
        -------
        ndarray, shape (*size, k)

        Examples
        --------
        >>> fastmc.random.default_rng(1).dirichlet([1, 3, 0], 10**6).mean(axis=0).round(2)
        array([0.25, 0.75, 0.  ])
        """
        if (stream := self._stream) is None:
            return self._numpy.generator.dirichlet(alpha, size)
        alpha = to_float_vector(alpha, "alpha")
        out = allocate_rows(size, alpha.size, np.float64)
        with stream.lock:
            fill_dirichlet(stream.buffer, alpha, out.ravel())
        return out

    @expand_docstring
    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Size = None) -> IntArray:
        """Draw from a multinomial distribution: the category counts of `n` independent trials.

        Parameters
        ----------
        n : int or array_like of int
            The number of trials.
        pvals : array_like, shape (..., k)
            The categories' probabilities. The last is replaced by 1 minus the sum of the others,
            unless the difference is only rounding error. Leading axes broadcast against `n`.
        size : int or tuple of int, optional
            The shape of the batch of draws. By default, the broadcast shape.

        Returns
        -------
        ndarray of int64, shape (*size, k)

        Examples
        --------
        >>> fastmc.random.default_rng(1).multinomial([5, 50], [0.2, 0.8]).sum(axis=1)
        array([ 5, 50])
        """
        if (stream := self._stream) is None:
            return self._numpy.generator.multinomial(n, pvals, size)
        p = np.asarray(pvals, order="C")
        is_one_row = size is None and type(n) is int and 0 <= n <= INT64_MAX and p.ndim == 1
        if is_one_row and p.dtype is FLOAT64:
            out = np.empty(p.size, _INT64)
            try:
                if try_fill_multinomial_row.call(stream.buffer, id(stream.lock), n, p, p.size, out):
                    return out
            except ValueError:
                pass  # the general path raises a more detailed error
        tolerance = TOLERANCE_BY_ITEMSIZE[get_float_itemsize(pvals)]
        p = to_contiguous_array(pvals, np.float64, "pvals")
        if type(n) is not int or n > INT64_MAX:
            n = to_contiguous_array(n, np.int64, "n")
            n = n if n.ndim else n.item()
        try:
            if type(n) is not int or p.ndim != 1:
                return self._draw_broadcast_multinomial(np.asarray(n), p, tolerance, size)
            out = allocate_rows(size, p.size, np.int64)
            with stream.lock:
                fill_multinomial(stream.buffer, n, p, tolerance, out.ravel())
            return out
        except ValueError:
            _validate_multinomial(n, p, tolerance)
            raise

    def _draw_broadcast_multinomial(
        self, n: IntArray, p: FloatArray, tolerance: float, size: Size
    ) -> IntArray:
        """Draw with `n` broadcast against the rows of `p`. Rows are indexed, not copied."""
        if p.ndim == 0 or p.size == 0:
            _validate_multinomial(n, p, tolerance)
        category_count = p.shape[-1]
        row_indices: IntArray = np.arange(math.prod(p.shape[:-1])).reshape(p.shape[:-1])
        shape = np.broadcast(n, row_indices).shape
        out = allocate_rows(shape if size is None else size, category_count, np.int64)
        validate_broadcast(shape, out.shape[:-1])
        if out.size == 0:
            _validate_multinomial(n, p, tolerance)
        draw_count = out.size // category_count
        n, row_indices = (
            (x if x.size in (1, draw_count) else np.broadcast_to(x, out.shape[:-1])).ravel()
            for x in (n, row_indices)
        )
        stream = self._stream
        with stream.lock:
            fill_multinomial_rows(
                stream.buffer, n, p.ravel(), row_indices, category_count, tolerance, out.ravel()
            )
        return out

    @expand_docstring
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
        """Draw from a multivariate normal distribution.

        With one seed, scaling a variance scales that coordinate's draws and changes no other.

        Parameters
        ----------
        mean : array_like, shape (d,)
            The mean vector.
        cov : array_like, shape (d, d)
            The covariance matrix: symmetric and positive semidefinite. It may be singular.
        size : int or tuple of int, optional
            The shape of the batch of draws. By default, one draw.
        check_valid : {"warn", "raise", "ignore"}, optional
            The action if `cov` is invalid. Unless it raises, the absolute eigenvalues are used.
        tol : float, optional
            The tolerance of that check.
        method : {"svd", "eigh", "cholesky"}, optional
            Only "svd" checks symmetry, and "cholesky" raises for a singular `cov`. Every
            method draws with the Cholesky factor.

        Returns
        -------
        ndarray, shape (*size, d)

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).multivariate_normal([0, 0], [[1, 2], [2, 4]], 5)
        >>> bool((x[:, 1] == 2 * x[:, 0]).all())
        True
        """
        if (stream := self._stream) is None:
            return self._numpy.generator.multivariate_normal(
                mean, cov, size, check_valid, tol, method=method
            )
        mean = np.asarray(mean, order="C")
        cov = np.asarray(cov, order="C")
        needs_cast = not (mean.dtype is cov.dtype is FLOAT64)
        if needs_cast and "c" in (mean.dtype.kind, cov.dtype.kind):
            raise TypeError("mean and cov must not be complex")
        if mean.ndim != 1 or cov.ndim != 2:
            raise ValueError(
                f"mean must be a vector and cov a matrix, got shapes {mean.shape} and {cov.shape}"
            )
        if needs_cast:
            mean, cov = mean.astype(np.float64), cov.astype(np.float64)
        out = allocate_rows(size, mean.size, np.float64)
        with stream.lock:
            fill_with_cached_factor(stream.buffer, mean, cov, check_valid, tol, method, out.ravel())
        return out

    @expand_docstring
    def multivariate_hypergeometric(
        self, colors: ArrayLike, nsample: int, size: Size = None, method: str = "marginals"
    ) -> IntArray:
        """Draw the number of items of each colour in a sample without replacement.

        Parameters
        ----------
        colors : array_like of int, shape (k,)
            The number of items of each colour in the population.
        nsample : int
            The sample size.
        size : int or tuple of int, optional
            The shape of the batch of draws. By default, one draw.
        method : {"marginals", "count"}, optional
            Both give the same draws. As in NumPy, "marginals" takes fewer than 10**9 items.

        Returns
        -------
        ndarray of int64, shape (*size, k)

        Examples
        --------
        >>> fastmc.random.default_rng(1).multivariate_hypergeometric([4, 0, 2], 6)
        array([4, 0, 2])
        """
        if (stream := self._stream) is None:
            return self._numpy.generator.multivariate_hypergeometric(colors, nsample, size, method)
        limit = _MAX_TOTAL_BY_METHOD[validate_choice(method, "method", _MAX_TOTAL_BY_METHOD)]
        try:
            nsample = operator.index(nsample)
        except TypeError:
            raise ValueError(f"nsample must be an integer, got {nsample!r}") from None
        colors = np.asarray(colors)
        if (total := _sum_colors(colors)) > limit:
            raise ValueError(f"sum(colors) is {total}, but method {method!r} takes at most {limit}")
        if not 0 <= nsample <= total:
            raise ValueError(f"nsample must lie between 0 and sum(colors) = {total}, got {nsample}")
        colors = np.asarray(colors, np.int64, "C")
        out = allocate_rows(size, colors.size, np.int64)
        with stream.lock:
            fill_multivariate_hypergeometric(stream.buffer, colors, nsample, out.ravel())
        return out
