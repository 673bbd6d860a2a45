"""`Distribution`: the public class that the ``from_*`` functions return."""

from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from fastmc import _plotting
from fastmc._distributions.base import InvertibleDistribution
from fastmc._distributions.discrete import CategoricalDistribution
from fastmc._distributions.drawing import Size, draw_samples
from fastmc._runtime.type_aliases import Seed
from fastmc._runtime.validation import validate_real_array
from fastmc._tiles.elementwise import apply_elementwise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOT_POINT_COUNT = 500


class Distribution:
    """A univariate distribution, made by a ``from_*`` function.

    It can be pickled, used as a proposal or a target, and sampled in ``@njit`` code.

    Attributes
    ----------
    u_error : float
        The largest measured ``|u - cdf(ppf(u))|``, excluding the error of rounding the point to
        float64. It is 0 if nothing was approximated.

    Examples
    --------
    >>> import fastmc
    >>> ramp = fastmc.from_ppf(lambda u: u**0.5)
    >>> print(f"{ramp.ppf(0.25):.3f} {ramp.cdf(0.5):.3f} {ramp.pdf(0.5):.3f}")
    0.500 0.250 1.000
    """

    def __init__(self, implementation: InvertibleDistribution) -> None:
        self._implementation = implementation

    @property
    def u_error(self) -> float:
        return self._implementation.u_error

    def __repr__(self) -> str:
        if isinstance(self._implementation, CategoricalDistribution):
            return f"<Distribution on {self._implementation.weights.size} values>"
        quartiles = ", ".join(f"{x:.4g}" for x in self.ppf([0.25, 0.5, 0.75]))
        return f"<Distribution with quartiles {quartiles}>"

    def sample(self, size: Size = None, *, rng: Seed = None) -> Any:
        """Draw from the distribution.

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result.
        rng : seed or generator, optional
            With a fastmc generator, splitting the draws over several calls does not change them.

        Returns
        -------
        ndarray or scalar
            A scalar if `size` is None.

        Examples
        --------
        >>> import fastmc
        >>> fastmc.from_ppf(lambda u: u**0.5).sample((2, 3), rng=1).shape
        (2, 3)
        """
        return draw_samples(self._implementation, size, rng)

    def ppf(self, u: ArrayLike) -> Any:
        """Return the quantiles at the probabilities `u`, which must lie in [0, 1]."""
        quantile = self._implementation.build_quantile()
        return apply_elementwise(quantile, validate_real_array(u, "u"), "u")[()]

    def cdf(self, x: ArrayLike) -> Any:
        """Return the probability of a draw at or below `x`."""
        return apply_elementwise(self._implementation.build_cdf(), validate_real_array(x, "x"))[()]

    def logpdf(self, x: ArrayLike) -> Any:
        """Return the logarithm of `pdf`."""
        log_density = self._implementation.build_log_density()
        return apply_elementwise(log_density, validate_real_array(x, "x"))[()]

    def pdf(self, x: ArrayLike) -> Any:
        """Return the density of the draws at `x`, or the mass if the distribution is discrete."""
        return np.exp(self.logpdf(x))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the density and the CDF between the 0.001 and 0.999 quantiles.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import fastmc
        >>> ax = fastmc.from_histogram([1, 3, 2], [0, 1, 2, 4]).plot()
        """
        is_discrete = self._implementation.is_discrete
        x = np.unique(self.ppf(np.linspace(0.001, 0.999, _PLOT_POINT_COUNT)))
        if not is_discrete:
            x = np.union1d(x, np.linspace(x[0], x[-1], _PLOT_POINT_COUNT))
        return _plotting.plot_distribution(ax, x, self.pdf(x), self.cdf(x), is_discrete)

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self._implementation)  # `pickle` cannot serialize lambdas

    def __setstate__(self, state: bytes) -> None:
        self._implementation = cloudpickle.loads(state)
