"""`Simulation`: the result of `simulate`."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fastmc import _plotting
from fastmc._cuda.device import copy_to_host
from fastmc._estimators.block_runner import MAX_POINT_COUNT
from fastmc._estimators.estimate import Estimate, format_estimate
from fastmc._estimators.finalize import warn_of_unreliable_estimate
from fastmc._output_structure import OutputStructure
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import validate_elements, validate_integer, validate_real_array
from fastmc._simulation import tails
from fastmc._simulation.replay import Replayer, StoredModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PRINTED_COMPONENTS = 8
_MEAN_ADVICE = "Increase n, or report a quantile if the variance is infinite."


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """The outputs of the paths that `simulate` ran, and statistics of them.

    If the model returns a dict, ``simulation[key]`` is the `Simulation` of one item.

    Examples
    --------
    >>> import fastmc
    >>> def roll_dice(rng):
    ...     first, second = rng.integers(1, 7), rng.integers(1, 7)
    ...     return {"sum": first + second, "double": first == second}
    >>> result = fastmc.simulate(roll_dice, 10**5, rng=1)
    >>> print(f"{result['sum'].mean.value:.1f} {result['double'].mean.value:.2f}")
    7.0 0.17
    """

    _mean: Estimate
    _warning_reasons: Mapping[int, str]  # by component
    _columns: FloatArray | None  # one row for each real component
    _sds: FloatArray  # of the components; unlike the mean's errors, they are not inflated
    _replayer: Replayer
    _item: tuple[Hashable, int] | None = None  # the key and the first component of a dict's item

    @property
    def n(self) -> int:
        """The number of paths."""
        return self._mean.n

    @property
    def _structure(self) -> OutputStructure:
        return OutputStructure.from_value(self._mean.value)

    @functools.cached_property
    def _host_columns(self) -> Any:
        return copy_to_host(self._columns)

    @property
    def samples(self) -> Any:
        """An array with one row for each path, or a dict of them. None if ``store=False``."""
        return None if self._columns is None else self._structure.unflatten(self._columns.T)

    @property
    def mean(self) -> Estimate:
        """The mean of the output. This warns if its standard error is unreliable."""
        if self._warning_reasons:
            warn_of_unreliable_estimate(next(iter(self._warning_reasons.values())), _MEAN_ADVICE)
        return self._mean

    @property
    def covariance(self) -> FloatArray:
        """The covariance matrix of one path's outputs, in dict order and then in C order.

        That of their means is ``mean.covariance``.
        """
        if self._columns is not None and self.n > 1:
            return np.atleast_2d(np.cov(self._host_columns))
        correlation = self._mean._correlation if self._sds.size > 1 else np.ones((1, 1))
        if correlation is None:
            raise ValueError(f"the covariance of {self._sds.size} outputs needs store=True")
        return self._sds[:, None] * self._sds * correlation

    def _get_real_columns(self, method: str) -> FloatArray:
        if self._columns is None:
            raise ValueError(f"{method} needs the samples: call simulate with store=True")
        if any(field.is_complex for field in self._structure.fields):
            raise TypeError(f"{method} needs real outputs, got {self._structure.describe()}")
        return self._host_columns

    def quantile(self, q: ArrayLike) -> Estimate:
        """Estimate the value below which a fraction `q` of the output's distribution lies.

        Parameters
        ----------
        q : float or array_like
            Between 0 and 1. Its axes precede those of the output.

        Returns
        -------
        Estimate
            Its value is that of `numpy.quantile`.

        Examples
        --------
        >>> import fastmc
        >>> result = fastmc.simulate(lambda rng: rng.normal(), 10**6, rng=1)
        >>> print(f"{result.quantile(0.975).value:.1f}")
        2.0
        """
        columns = self._get_real_columns("quantile")
        return tails.estimate_quantiles(columns, self._structure, _validate_levels(q))

    def expected_shortfall(self, q: ArrayLike) -> Estimate:
        """Estimate the mean of the largest fraction ``1 - q`` of the output's distribution.

        Parameters
        ----------
        q : float or array_like
            Between 0 and 1. Its axes precede those of the output.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> import fastmc
        >>> result = fastmc.simulate(lambda rng: rng.exponential(), 10**6, rng=1)
        >>> print(f"{result.expected_shortfall(0.99).value:.1f}")
        5.6
        """
        columns = self._get_real_columns("expected_shortfall")
        return tails.estimate_shortfalls(columns, self._structure, _validate_levels(q))

    def replay(self, index: int) -> Any:
        """Run one path again in plain Python, with the same draws, to debug or to print it.

        Parameters
        ----------
        index : int
            The path's row in `samples`. It may exceed `n`, since a path does not depend on that.

        Returns
        -------
        object
            What the model returns.

        Warns
        -----
        ReliabilityWarning
            If the output differs from the simulation's by more than rounding. Compiled code rounds
            functions such as ``exp`` differently, and that can send a path down another branch.

        Examples
        --------
        >>> import fastmc
        >>> result = fastmc.simulate(lambda rng: rng.poisson(4.0), 1000, rng=1)
        >>> print(result.replay(result.samples.argmax()) == result.samples.max())
        True
        """
        index = validate_integer(index, "index", 0, MAX_POINT_COUNT)
        stored = (
            None
            if self._columns is None or index >= self.n
            else copy_to_host(self._columns[:, index])
        )
        start = self._item[1] if self._item else 0
        output = self._replayer.replay_path(index, slice(start, start + self._sds.size), stored)
        return cast(Mapping[Hashable, object], output)[self._item[0]] if self._item else output

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot histograms of the outputs, or the median and spread of a trajectory.

        Without samples, plot the convergence of the mean.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import fastmc
        >>> ax = fastmc.simulate(lambda rng: rng.gamma(3.0), 10**4, rng=1).plot()
        """
        if self._columns is None:
            return self._mean.plot(ax)
        structure = self._structure
        names = structure.keys or [self._item[0] if self._item else "output"]
        pairs = zip(names, structure.iterate_slices(), strict=True)
        return _plotting.plot_simulation(
            ax, {str(name): self._host_columns[rows].T for name, (_, rows) in pairs}
        )

    def __getitem__(self, key: Hashable) -> "Simulation":
        structure = self._structure
        if structure.keys is None:
            raise TypeError("the model does not return a dict: index the simulation's .samples")
        mean = self._mean[key]
        _, rows = list(structure.iterate_slices())[structure.keys.index(key)]
        reasons = self._warning_reasons.items()
        return Simulation(
            mean,
            {row - rows.start: reason for row, reason in reasons if rows.start <= row < rows.stop},
            None if self._columns is None else self._columns[rows],
            self._sds[rows],
            self._replayer,
            (key, rows.start),
        )

    __iter__ = None  # or `__getitem__` would make NumPy and pandas treat it as a sequence

    def __repr__(self) -> str:
        if self._sds.size > _MAX_PRINTED_COMPONENTS:
            return f"<Simulation of {self.n} paths, each {self._structure.describe()}>"
        return f"Simulation(mean={format_estimate(self.mean)}, n={self.n})"

    def __reduce__(self) -> tuple[object, ...]:
        statistics = self._mean, dict(self._warning_reasons), self._host_columns, self._sds
        return _restore_simulation_v1, (statistics, self._replayer.store_model(), self._item)


def _validate_levels(q: ArrayLike) -> FloatArray:
    levels = validate_real_array(q, "q")
    validate_elements((levels > 0) & (levels < 1), levels, "q", "must lie strictly between 0 and 1")
    if not levels.size:
        raise ValueError(f"q must hold at least one level, got {q!r}")
    return levels


@restore_function
def _restore_simulation_v1(
    statistics: tuple[Estimate, dict[int, str], FloatArray | None, FloatArray],
    model: StoredModel,
    item: tuple[Hashable, int] | None,
) -> Simulation:
    return Simulation(*statistics, Replayer(model), item)
