"""`WeightedSample`: points with importance weights."""

import functools
import math
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmc import _plotting
from fastmc._estimators import moments
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator, EstimatorSpec
from fastmc._estimators.diagnostics.pareto_tail import ParetoTail, get_tail_length
from fastmc._estimators.estimate import Estimate
from fastmc._estimators.mean import estimate_mean, make_estimator_spec
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._runtime.type_aliases import FloatArray, PointFunction, Seed
from fastmc._runtime.validation import validate_real_array, warn_unreliable
from fastmc._samplers.resampling import resample, validate_weights
from fastmc._samplers.resampling_kernels import BLOCK_SIZE, BLOCKS_PER_THREAD, rescale_weights
from fastmc._tiles.runner import make_array_source
from fastmc.random._private_key import derive_subkey, make_subkey_generator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TEST_POINT_COUNT = 32
_NO_KEY = np.uint64(0), np.uint64(0)  # stored points need no random numbers


def _make_read_only[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    array.flags.writeable = False
    return array


class WeightedSample:
    """Points with importance weights, which together represent a target distribution.

    Parameters
    ----------
    samples : array_like, shape (n,) or (n, d)
    log_weights : array_like, shape (n,)
        Logarithms of the ratio of target to proposal, of any magnitude; -inf is a weight of zero.

    Attributes
    ----------
    samples, log_weights : ndarray
        Read-only copies. Integer samples stay integers.

    Warns
    -----
    ReliabilityWarning
        If the weights are too uneven for reliable estimates.

    Examples
    --------
    >>> import numpy as np, fastmc
    >>> sample = fastmc.WeightedSample([10, 20, 30], np.log([1, 2, 5]) - 2000)
    >>> sample.weights.round(3)
    array([0.125, 0.25 , 0.625])
    >>> print(f"{sample.ess:.3f} {sample.expectation(lambda x: x).value:.1f}")
    2.133 25.0
    """

    samples: np.ndarray  # of float64 or of integers
    log_weights: FloatArray
    _advice = (
        "Use a proposal that is closer to the target and has heavier tails; adapt=True fits one."
    )

    def __init__(self, samples: ArrayLike, log_weights: ArrayLike) -> None:
        points = validate_real_array(samples, "samples")
        logs = validate_real_array(log_weights, "log_weights")
        if points.ndim not in (1, 2) or logs.shape != points.shape[:1] or 0 in points.shape[1:]:
            raise ValueError(
                "samples must have shape (n,) or (n, d) and log_weights shape (n,); "
                f"got {points.shape} and {logs.shape}"
            )
        validate_weights(logs, "log_weights", log=True)
        original = np.asarray(samples)
        is_integer = original.dtype.kind in "iu"  # indices must stay exact
        self.samples = _make_read_only((original if is_integer else points).copy())
        self.log_weights = _make_read_only(logs.copy())
        self._warn_if_uneven()

    @classmethod
    def _from_validated(cls, samples: FloatArray, log_weights: FloatArray) -> Self:
        """Return a sample that owns these arrays, without validating or copying them."""
        sample = cls.__new__(cls)
        sample.samples = _make_read_only(samples)
        sample.log_weights = _make_read_only(log_weights)
        return sample

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {"samples": self.samples, "log_weights": self.log_weights}

    def _warn_if_uneven(self) -> None:
        if reason := self._pareto_tail.get_warning_reason():
            warn_unreliable(f"the weights are too uneven: {reason}. {self._advice}")

    @functools.cached_property
    def _accumulator(self) -> Accumulator:
        """The moments of the weights, and the largest weights."""
        source = make_array_source(np.empty((len(self), 0)), self.log_weights)
        spec = EstimatorSpec(source, Weighting.NORMALISED, 0)
        accumulator = Accumulator(spec, _NO_KEY, len(self), get_tail_length(len(self)))
        accumulator.advance(len(self))
        return accumulator

    @functools.cached_property
    def _pareto_tail(self) -> ParetoTail:
        return ParetoTail(self._accumulator.get_top_logs(-1), len(self), get_tail_length(len(self)))

    def __len__(self) -> int:
        return len(self.samples)

    @functools.cached_property
    def weights(self) -> FloatArray:
        """The weights, normalized to sum to 1."""
        sums = self._accumulator.get_moments()
        weights = np.empty(len(self))
        arguments = self.log_weights, sums[moments.LOG_SCALE], True, weights
        rescale_weights.run(-(-len(self) // BLOCK_SIZE), BLOCKS_PER_THREAD, *arguments)
        weights /= sums[moments.WEIGHT_SUM]
        return _make_read_only(weights)

    @property
    def ess(self) -> float:
        """Kish's effective sample size, ``1 / sum(weights**2)``."""
        sums = self._accumulator.get_moments()
        ess = sums[moments.WEIGHT_SUM] ** 2 / sums[moments.SQUARED_WEIGHT_SUM]
        return float(min(ess, len(self)))

    @property
    def pareto_k(self) -> float:
        """The Pareto shape of the largest weights, or -inf if they are equal.

        Above 0.5, the weights have infinite variance.
        """
        return self._pareto_tail.k

    @property
    def log_evidence(self) -> Estimate:
        """The logarithm of the mean weight, which estimates the log of the target's integral."""
        sums = self._accumulator.get_moments()
        n = len(self)
        value = float(sums[moments.LOG_SCALE]) + math.log(sums[moments.WEIGHT_SUM] / n)
        stderr = math.sqrt((n / self.ess - 1) / (n - 1)) if n > 1 else math.inf
        return Estimate(value, stderr, n, self.pareto_k)

    def smoothed(self) -> "WeightedSample":
        """Replace the largest weights by quantiles of a Pareto fit (Vehtari et al., 2024).

        This trades a little bias for less variance. It is reliable for `pareto_k` up to 0.7.

        Returns
        -------
        WeightedSample
            The same points, with the same `pareto_k`.

        Examples
        --------
        >>> import numpy as np, fastmc
        >>> u = fastmc.random.default_rng(1).random(10**4)
        >>> sample = fastmc.WeightedSample(u, -0.3 * np.log(u))
        >>> bool(sample.smoothed().log_weights.max() <= sample.log_weights.max())
        True
        """
        logs = self.log_weights.copy()
        tail = self._pareto_tail
        if tail.k > -math.inf:
            rounding_error = 1e-9 * (1 + abs(tail.log_largest))
            candidates = np.flatnonzero(logs >= tail.log_smallest_exceedance - rounding_error)
            order = np.argsort(logs[candidates], kind="stable")
            logs[candidates[order[-tail.excesses.size :]]] = tail.get_smoothed_logs()
        sample = self._from_validated(self.samples, logs)
        sample._pareto_tail = tail
        return sample

    def expectation(
        self, f: PointFunction, *, args: tuple[object, ...] = (), vectorized: bool = False
    ) -> Estimate:
        """Estimate the mean of `f` under the target.

        Parameters
        ----------
        f : callable
            ``f(x, *args)``: a number or a vector. It is not called at points of zero weight.
        args : tuple, optional
            Further arguments for `f`.
        vectorized : bool, optional
            Whether `f` takes a batch of points, in which case it is not compiled.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> import fastmc
        >>> fastmc.WeightedSample([1, 3], [0, 0]).expectation(lambda x: x * x).value
        5.0
        """
        return self._estimate_mean(self._make_estimator_spec(f, args, vectorized))

    def _estimate_mean(self, spec: EstimatorSpec) -> Estimate:
        return estimate_mean(spec, StoppingRule(len(self)), _NO_KEY, advice=self._advice)

    def _make_estimator_spec(
        self, f: PointFunction, args: tuple[object, ...], vectorized: bool
    ) -> EstimatorSpec:
        points = self.samples.astype(np.float64, copy=False)

        def get_test_points() -> FloatArray:
            indices = np.flatnonzero(self.weights)
            return points[indices[:: len(indices) // _TEST_POINT_COUNT + 1]]

        source = make_array_source(points, self.log_weights)
        shape = points.shape[1:]
        return make_estimator_spec(
            f,
            source,
            Weighting.NORMALISED,
            shape,
            get_test_points,
            args=args,
            vectorized=vectorized,
        )

    def resample(
        self, size: int | None = None, *, method: str = "multinomial", rng: Seed = None
    ) -> np.ndarray:
        """Draw points in proportion to their weights.

        Parameters
        ----------
        size : int, optional
            The number of draws. By default, the number of points.
        method : {"multinomial", "systematic", "stratified", "residual"}, optional
            See `fastmc.resample`.
        rng : seed or generator, optional

        Returns
        -------
        ndarray, shape (size,) or (size, d)
            In random order.

        Examples
        --------
        >>> import math, fastmc
        >>> fastmc.WeightedSample([1, 3], [-math.inf, 0]).resample(4, rng=1)
        array([3, 3, 3, 3])
        """
        with derive_subkey(rng) as key:
            generator = make_subkey_generator(key)
            indices = resample(self.weights, size, method=method, rng=generator)
        points = self.samples.take(indices, axis=0)
        generator.shuffle(points)
        return points

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the weighted density of up to six coordinates, and the largest weights.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import fastmc
        >>> ax = fastmc.WeightedSample([0.5, 1.5, 2.0], [0, 1, 2]).plot()
        """
        return _plotting.plot_weighted_sample(
            ax, self.samples, self.weights, self.ess, self.pareto_k
        )

    def __repr__(self) -> str:
        return (
            f"<WeightedSample of shape {self.samples.shape}: ess={self.ess:.6g}, "
            f"pareto_k={self.pareto_k:.2f}, log_evidence={self.log_evidence!r}>"
        )
