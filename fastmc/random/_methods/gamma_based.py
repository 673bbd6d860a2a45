"""`Generator` methods for the gamma distribution and those derived from it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._variates.continuous import beta, chisquare_t_f, gamma
from fastmc.random._methods.base import GeneratorBase
from fastmc.random._methods.conversions import Out, Size
from fastmc.random._methods.docstrings import expand_docstring


class GammaBasedMethods(GeneratorBase):
    @expand_docstring
    def standard_gamma(
        self, shape: ArrayLike, size: Size = None, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        """Draw from a gamma distribution with scale 1.

        Parameters
        ----------
        shape : array_like
            The shape, non-negative.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).standard_gamma(2.5, size=10**6)
        >>> print(f"{x.mean():.1f}")
        2.5
        """
        return self._draw(gamma.STANDARD_GAMMA, (shape,), size, dtype, out)

    @expand_docstring
    def gamma(
        self,
        shape: ArrayLike,
        scale: ArrayLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a gamma distribution, whose mean is ``shape * scale``.

        Below a shape of about 0.02, some draws underflow to 0. `log_gamma` avoids this.

        Parameters
        ----------
        shape : array_like
            The shape, non-negative.
        scale : array_like, optional
            The scale, non-negative: the inverse of the rate.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).gamma(2, 3, size=10**6)
        >>> print(f"{x.mean():.1f}")
        6.0
        """
        return self._draw(gamma.GAMMA, (shape, scale), size, dtype, out)

    @expand_docstring
    def log_gamma(
        self, shape: ArrayLike, size: Size = None, *, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        """Draw the logarithm of a standard gamma variate, even one that would underflow.

        For the same state, this is the logarithm of what `standard_gamma` draws.

        Parameters
        ----------
        shape : array_like
            The shape, non-negative. Zero gives ``-inf``.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).log_gamma(1e-3, size=10**6)
        >>> round(x.mean() / 100)
        -10
        """
        return self._draw(gamma.LOG_GAMMA, (shape,), size, dtype, out)

    @expand_docstring
    def beta(
        self,
        a: ArrayLike,
        b: ArrayLike,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a beta distribution.

        The density on [0, 1] is proportional to ``x**(a - 1) * (1 - x)**(b - 1)``.

        Parameters
        ----------
        a, b : array_like
            The shapes, both positive.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).beta(2, 3, size=10**6)
        >>> print(f"{x.mean():.1f}")
        0.4
        """
        return self._draw(beta.BETA, (a, b), size, dtype, out)

    @expand_docstring
    def chisquare(
        self, df: ArrayLike, size: Size = None, *, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        """Draw from a chi-square distribution.

        Parameters
        ----------
        df : array_like
            The degrees of freedom, positive and not necessarily an integer.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).chisquare(3, size=10**6)
        >>> print(f"{x.mean():.1f}")
        3.0
        """
        return self._draw(chisquare_t_f.CHISQUARE, (df,), size, dtype, out)

    @expand_docstring
    def noncentral_chisquare(
        self,
        df: ArrayLike,
        nonc: ArrayLike,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from a noncentral chi-square distribution, whose mean is ``df + nonc``.

        Parameters
        ----------
        df : array_like
            The degrees of freedom, positive and not necessarily an integer.
        nonc : array_like
            The noncentrality, non-negative: the sum of the normal terms' squared means.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).noncentral_chisquare(0.5, 2, size=10**6)
        >>> print(f"{x.mean():.1f}")
        2.5
        """
        return self._draw(chisquare_t_f.NONCENTRAL_CHISQUARE, (df, nonc), size, dtype, out)

    @expand_docstring
    def f(
        self,
        dfnum: ArrayLike,
        dfden: ArrayLike,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from an F distribution: the ratio of two independent reduced chi-square variates.

        Parameters
        ----------
        dfnum, dfden : array_like
            The degrees of freedom of the numerator and of the denominator, both positive.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).f(3, 12, size=10**6)
        >>> print(f"{x.mean():.1f}")
        1.2
        """
        return self._draw(chisquare_t_f.F, (dfnum, dfden), size, dtype, out)

    @expand_docstring
    def noncentral_f(
        self,
        dfnum: ArrayLike,
        dfden: ArrayLike,
        nonc: ArrayLike,
        size: Size = None,
        *,
        dtype: DTypeLike = np.float64,
        out: Out = None,
    ) -> Any:
        """Draw from an F distribution whose numerator is noncentral.

        Parameters
        ----------
        dfnum, dfden : array_like
            The degrees of freedom of the numerator and of the denominator, both positive.
        nonc : array_like
            The noncentrality, non-negative: the sum of the normal terms' squared means.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).noncentral_f(3, 12, 3, size=10**6)
        >>> print(f"{x.mean():.1f}")
        2.4
        """
        return self._draw(chisquare_t_f.NONCENTRAL_F, (dfnum, dfden, nonc), size, dtype, out)

    @expand_docstring
    def standard_t(
        self, df: ArrayLike, size: Size = None, *, dtype: DTypeLike = np.float64, out: Out = None
    ) -> Any:
        """Draw from Student's t distribution.

        Parameters
        ----------
        df : array_like
            The degrees of freedom, positive and not necessarily an integer.
        {size_dtype_out}

        Examples
        --------
        >>> x = fastmc.random.default_rng(1).standard_t(12, size=10**6)
        >>> print(f"{x.var():.1f}")
        1.2
        """
        return self._draw(chisquare_t_f.STANDARD_T, (df,), size, dtype, out)
