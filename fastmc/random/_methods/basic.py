"""`Generator` methods for the uniform, normal and exponential distributions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._variates.continuous import exponential, normal, uniform
from fastmc.random._methods.base import GeneratorBase
from fastmc.random._methods.conversions import Out, Size
from fastmc.random._methods.docstrings import expand_docstring
from fastmc.random._methods.normal_algorithms import draw_normals_by_method


class BasicMethods(GeneratorBase):
    @expand_docstring
    def random(self, size: Size = None, dtype: DTypeLike = np.float64, out: Out = None) -> Any:
        """Draw uniformly from [0, 1), with 53 random bits.

        Parameters
        ----------
        {size_dtype_out}

        Examples
        --------
        >>> fastmc.random.default_rng(1).random((2, 3)).shape
        (2, 3)
        """
        return self._draw(uniform.RANDOM, (), size, dtype, out)

    @expand_docstring
    def uniform(
        self,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw uniformly from [low, high). Rounding never produces `high`, unless it is `low`.

        Parameters
        ----------
        low, high : array_like, optional
            The bounds. ``high - low`` must be finite and non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> -1 <= fastmc.random.default_rng(1).uniform(-1, 1) < 1
        True
        """
        return self._draw(uniform.UNIFORM, (low, high), size, dtype, out)

    @expand_docstring
    def standard_normal(
        self,
        size: Size = None,
        dtype: DTypeLike = np.float64,
        out: Out = None,
        *,
        method: str = "ziggurat",
    ) -> Any:
        """Draw from the normal distribution with mean 0 and standard deviation 1.

        Parameters
        ----------
        method : {"ziggurat", "box_muller"}, optional
            Both are exact. They give different values, and the ziggurat is faster.
        {size_dtype_out}

        Examples
        --------
        >>> z = fastmc.random.default_rng(1).standard_normal(10**6, method="box_muller")
        >>> print(f"{z.std():.1f}")
        1.0
        """
        if method == "ziggurat":
            return self._draw(normal.STANDARD_NORMAL, (), size, dtype, out)
        with self._open_stream() as stream:
            return draw_normals_by_method(method, stream, size, dtype, out)

    @expand_docstring
    def normal(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a normal distribution.

        Parameters
        ----------
        loc : array_like, optional
            The mean.
        scale : array_like, optional
            The standard deviation, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).normal([0, 10], 2, size=(10**5, 2))
        >>> abs(x.mean(axis=0)).round()
        array([ 0., 10.])
        """
        return self._draw(normal.NORMAL, (loc, scale), size, dtype, out)

    @expand_docstring
    def standard_exponential(
        self,
        size: Size = None,
        dtype: DTypeLike = np.float64,
        method: str = "zig",
        out: Out = None,
    ) -> Any:
        """Draw from the exponential distribution with mean 1.

        Parameters
        ----------
        method : {"zig", "inv"}, optional
            The ziggurat, or inversion of the CDF, which is slower. As in NumPy, any other value
            selects "inv".
        {size_dtype_out}

        Examples
        --------
        >>> fastmc.random.default_rng(1).standard_exponential() > 0
        True
        """
        if method == "zig":
            return self._draw(exponential.STANDARD_EXPONENTIAL, (), size, dtype, out)
        return self._draw(exponential.EXPONENTIAL_BY_INVERSION, (), size, dtype, out)

    @expand_docstring
    def exponential(
        self,
        scale: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from an exponential distribution.

        Parameters
        ----------
        scale : array_like, optional
            The mean, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> print(f"{fastmc.random.default_rng(1).exponential(3, 10**6).mean():.1f}")
        3.0
        """
        return self._draw(exponential.EXPONENTIAL, (scale,), size, dtype, out)
