"""`Generator` methods for discrete distributions."""

from typing import Any

from numpy.typing import ArrayLike

from fastmc._variates.discrete.binomial import BINOMIAL
from fastmc._variates.discrete.geometric import GEOMETRIC
from fastmc._variates.discrete.hypergeometric import HYPERGEOMETRIC
from fastmc._variates.discrete.logseries import LOGSERIES
from fastmc._variates.discrete.negative_binomial import NEGATIVE_BINOMIAL
from fastmc._variates.discrete.poisson import POISSON
from fastmc._variates.discrete.zipf import ZIPF
from fastmc.random._methods.base import GeneratorBase
from fastmc.random._methods.conversions import Out, Size
from fastmc.random._methods.docstrings import expand_docstring


class DiscreteMethods(GeneratorBase):
    @expand_docstring
    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None, *, out: Out = None) -> Any:
        """Draw from a binomial distribution: the number of successes in `n` independent trials.

        Parameters
        ----------
        n : array_like of int
            The number of trials, non-negative.
        p : array_like
            Each trial's probability of success.
        {size_out}

        Examples
        --------
        >>> print(f"{fastmc.random.default_rng(1).binomial(10**17, 3e-17, 10**6).mean():.1f}")
        3.0
        """
        return self._draw(BINOMIAL, (n, p), size, None, out)

    @expand_docstring
    def negative_binomial(
        self, n: ArrayLike, p: ArrayLike, size: Size = None, *, out: Out = None
    ) -> Any:
        """Draw from a negative binomial distribution: the failures before the `n`-th success.

        Parameters
        ----------
        n : array_like
            The number of successes: positive, and not necessarily an integer.
        p : array_like
            Each trial's probability of success, in (0, 1]. A value so small that a draw could
            overflow int64 raises ValueError.
        {size_out}

        Examples
        --------
        >>> print(f"{fastmc.random.default_rng(1).negative_binomial(2, 0.25, 10**6).mean():.1f}")
        6.0
        """
        return self._draw(NEGATIVE_BINOMIAL, (n, p), size, None, out)

    @expand_docstring
    def poisson(self, lam: ArrayLike = 1.0, size: Size = None, *, out: Out = None) -> Any:
        """Draw from a Poisson distribution.

        Parameters
        ----------
        lam : array_like, optional
            The mean, from 0 to 9.2e18.
        {size_out}

        Examples
        --------
        >>> fastmc.random.default_rng(1).poisson([2, 50], (10**5, 2)).mean(axis=0).round()
        array([ 2., 50.])
        """
        return self._draw(POISSON, (lam,), size, None, out)

    @expand_docstring
    def geometric(self, p: ArrayLike, size: Size = None, *, out: Out = None) -> Any:
        """Draw from a geometric distribution: the trials up to and including the first success.

        Parameters
        ----------
        p : array_like
            Each trial's probability of success, from 5e-18 to 1. Below that, a draw could overflow
            int64.
        {size_out}

        Examples
        --------
        >>> print(f"{fastmc.random.default_rng(1).geometric(1e-17, 10**6).mean():.0e}")
        1e+17
        """
        return self._draw(GEOMETRIC, (p,), size, None, out)

    @expand_docstring
    def hypergeometric(
        self,
        ngood: ArrayLike,
        nbad: ArrayLike,
        nsample: ArrayLike,
        size: Size = None,
        *,
        out: Out = None,
    ) -> Any:
        """Draw from a hypergeometric distribution: the good items in a sample without replacement.

        Parameters
        ----------
        ngood, nbad : array_like of int
            The numbers of good and bad items, from 0 to ``10**9 - 1``.
        nsample : array_like of int
            The sample size, from 0 to ``ngood + nbad``.
        {size_out}

        Examples
        --------
        >>> print(f"{fastmc.random.default_rng(1).hypergeometric(6, 4, 5, 10**6).mean():.1f}")
        3.0
        """
        return self._draw(HYPERGEOMETRIC, (ngood, nbad, nsample), size, None, out)

    @expand_docstring
    def logseries(self, p: ArrayLike, size: Size = None, *, out: Out = None) -> Any:
        """Draw from a logarithmic series distribution.

        The probability of ``k = 1, 2, ...`` is proportional to ``p**k / k``.

        Parameters
        ----------
        p : array_like
            In [0, 1).
        {size_out}

        Examples
        --------
        >>> print(f"{fastmc.random.default_rng(1).logseries(0.5, 10**6).mean():.1f}")
        1.4
        """
        return self._draw(LOGSERIES, (p,), size, None, out)

    @expand_docstring
    def zipf(self, a: ArrayLike, size: Size = None, *, out: Out = None) -> Any:
        """Draw from a Zipf distribution, truncated at the maximum of int64.

        The probability of ``k = 1, 2, ...`` is proportional to ``k**-a``.

        Parameters
        ----------
        a : array_like
            The exponent, above 1.
        {size_out}

        Examples
        --------
        >>> print(f"{(fastmc.random.default_rng(1).zipf(2, 10**6) == 1).mean():.1f}")
        0.6
        """
        return self._draw(ZIPF, (a,), size, None, out)
