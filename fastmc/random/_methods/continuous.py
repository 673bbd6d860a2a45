"""`Generator` methods for the continuous distributions that are not basic or gamma-based."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._variates.continuous import (
    cauchy,
    transformed,
    triangular,
    truncated_normal,
    vonmises,
    wald,
)
from fastmc.random._methods.base import GeneratorBase
from fastmc.random._methods.conversions import Out, Size
from fastmc.random._methods.docstrings import expand_docstring


class ContinuousMethods(GeneratorBase):
    @expand_docstring
    def standard_cauchy(
        self, size: Size = None, *, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        """Draw from the Cauchy distribution with location 0 and scale 1.

        Parameters
        ----------
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).standard_cauchy(size=10**6)
        >>> print(f"{(abs(x) < 1).mean():.1f}")
        0.5
        """
        return self._draw(cauchy.STANDARD_CAUCHY, (), size, dtype, out)

    @expand_docstring
    def lognormal(
        self,
        mean: ArrayLike = 0.0,
        sigma: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a log-normal distribution: the exponential of a normal variate.

        Parameters
        ----------
        mean : array_like, optional
            The mean of the logarithm.
        sigma : array_like, optional
            The standard deviation of the logarithm, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).lognormal(0, 0.6, size=10**6)
        >>> print(f"{x.mean():.1f}")
        1.2
        """
        return self._draw(transformed.LOGNORMAL, (mean, sigma), size, dtype, out)

    @expand_docstring
    def laplace(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a Laplace (double exponential) distribution.

        The density is proportional to ``exp(-abs(x - loc) / scale)``.

        Parameters
        ----------
        loc : array_like, optional
            The mean.
        scale : array_like, optional
            The scale, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).laplace(0, 2, size=10**6)
        >>> print(f"{abs(x).mean():.1f}")
        2.0
        """
        return self._draw(transformed.LAPLACE, (loc, scale), size, dtype, out)

    @expand_docstring
    def logistic(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a logistic distribution, whose CDF is ``1 / (1 + exp((loc - x) / scale))``.

        Parameters
        ----------
        loc : array_like, optional
            The mean.
        scale : array_like, optional
            The scale, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).logistic(3, 2, size=10**6)
        >>> print(f"{x.mean():.1f}")
        3.0
        """
        return self._draw(transformed.LOGISTIC, (loc, scale), size, dtype, out)

    @expand_docstring
    def gumbel(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a Gumbel distribution, whose CDF is ``exp(-exp((loc - x) / scale))``.

        Parameters
        ----------
        loc : array_like, optional
            The mode.
        scale : array_like, optional
            The scale, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).gumbel(size=10**6)
        >>> print(f"{x.mean():.1f}")
        0.6
        """
        return self._draw(transformed.GUMBEL, (loc, scale), size, dtype, out)

    @expand_docstring
    def pareto(
        self, a: ArrayLike, size: Size = None, *, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        """Draw from the Lomax distribution, for which ``P(X > x) = (1 + x)**-a``.

        Add 1 for the classical Pareto distribution, which starts at 1.

        Parameters
        ----------
        a : array_like
            The tail index, positive.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).pareto(6, size=10**6)
        >>> print(f"{x.mean():.1f}")
        0.2
        """
        return self._draw(transformed.PARETO, (a,), size, dtype, out)

    @expand_docstring
    def power(
        self, a: ArrayLike, size: Size = None, *, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        """Draw from a power distribution, whose CDF is ``x**a`` on [0, 1].

        Parameters
        ----------
        a : array_like
            The exponent, positive.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).power(4, size=10**6)
        >>> print(f"{x.mean():.1f}")
        0.8
        """
        return self._draw(transformed.POWER, (a,), size, dtype, out)

    @expand_docstring
    def rayleigh(
        self,
        scale: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a Rayleigh distribution: the norm of two independent zero-mean normals.

        Parameters
        ----------
        scale : array_like, optional
            The standard deviation of each normal, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).rayleigh(2, size=10**6)
        >>> print(f"{x.mean():.1f}")
        2.5
        """
        return self._draw(transformed.RAYLEIGH, (scale,), size, dtype, out)

    @expand_docstring
    def weibull(
        self, a: ArrayLike, size: Size = None, *, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        """Draw from the Weibull distribution, for which ``P(X > x) = exp(-x**a)``.

        Parameters
        ----------
        a : array_like
            The shape, non-negative. As in NumPy, zero gives 0.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).weibull(0.5, size=10**6)
        >>> print(f"{x.mean():.1f}")
        2.0
        """
        return self._draw(transformed.WEIBULL, (a,), size, dtype, out)

    @expand_docstring
    def triangular(
        self,
        left: ArrayLike,
        mode: ArrayLike,
        right: ArrayLike,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a triangular distribution on [left, right].

        Parameters
        ----------
        left, mode, right : array_like
            They must satisfy ``left <= mode <= right`` and ``left < right``.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).triangular(0, 1, 5, size=10**6)
        >>> print(f"{x.mean():.1f}")
        2.0
        """
        return self._draw(triangular.TRIANGULAR, (left, mode, right), size, dtype, out)

    @expand_docstring
    def vonmises(
        self,
        mu: ArrayLike,
        kappa: ArrayLike,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw angles in [-pi, pi] from a von Mises distribution.

        The density is proportional to ``exp(kappa * cos(x - mu))``.

        Parameters
        ----------
        mu : array_like
            The mode, in radians.
        kappa : array_like
            The concentration, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).vonmises(1, 100, size=10**6)
        >>> print(f"{x.std():.1f}")
        0.1
        """
        return self._draw(vonmises.VONMISES, (mu, kappa), size, dtype, out)

    @expand_docstring
    def wald(
        self,
        mean: ArrayLike,
        scale: ArrayLike,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from an inverse Gaussian distribution, whose variance is ``mean**3 / scale``.

        Parameters
        ----------
        mean, scale : array_like
            Both positive.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).wald(2, 8, size=10**6)
        >>> print(f"{x.var():.1f}")
        1.0
        """
        return self._draw(wald.WALD, (mean, scale), size, dtype, out)

    @expand_docstring
    def truncated_normal(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a normal distribution truncated to [low, high], even far in a tail.

        Parameters
        ----------
        loc : array_like, optional
            The mean before truncation.
        scale : array_like, optional
            The standard deviation before truncation, non-negative.
        low, high : array_like, optional
            The lower and upper bounds, in the units of the result, unlike SciPy's `a` and `b`.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).truncated_normal(low=40, size=10**6)
        >>> print(f"{x.mean():.3f}")
        40.025
        """
        return self._draw(
            truncated_normal.TRUNCATED_NORMAL, (loc, scale, low, high), size, dtype, out
        )
