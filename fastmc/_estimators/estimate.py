"""`Estimate`: a value with its standard error."""

__lazy_modules__ = ["scipy.special"]

import dataclasses
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from scipy.special import stdtrit

from fastmc import _plotting
from fastmc._estimators.correlation import MAX_CORRELATED_OUTPUTS
from fastmc._output_structure import REAL_SCALAR, Leaf, OutputStructure
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import validate_real_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# At each checkpoint: the number of points, and the values and standard errors of the components.
History: TypeAlias = tuple[tuple[int, float | FloatArray, float | FloatArray], ...]


def _format_with_error(value: float, stderr: float) -> str:
    """Format `stderr` to two significant digits, and `value` to the same decimal position."""
    if not (0 < stderr < math.inf and math.isfinite(value)):
        return f"{value:.15g} +- {stderr:.2g}"
    # Decimal exponents of digits. A float64 has about 15 digits after its first.
    leading = math.floor(math.log10(max(abs(value), stderr)))
    last = max(int(f"{stderr:.1e}".partition("e")[2]) - 1, leading - 15)
    if leading >= -3 and last <= 0:
        return f"{value:.{-last}f} +- {stderr:{f'.{-last}f' if last > -8 else '.1e'}}"
    first = math.floor(math.log10(abs(value))) if value else last
    return f"{value:.{max(first - last, 0)}e} +- {stderr:.1e}"


def _format_leaf(value: Leaf, stderr: Leaf) -> str:
    """Format an array as nested lists. A complex `stderr` holds the errors of both parts."""
    if isinstance(value, np.ndarray) and isinstance(stderr, np.ndarray):
        return f"[{', '.join(map(_format_leaf, value, stderr))}]"
    real = _format_with_error(float(value.real), float(stderr.real))
    if not isinstance(value, complex):
        return real
    return f"({real}) + ({_format_with_error(value.imag, float(stderr.imag))})j"


def format_estimate(estimate: "Estimate") -> str:
    """Return ``value +- stderr`` for each component, in the structure of the estimate."""
    structure, *components = estimate._flatten()
    values, stderrs = map(structure.unflatten, components)
    if isinstance(values, dict) and isinstance(stderrs, dict):
        items = (f"{key!r}: {_format_leaf(values[key], stderrs[key])}" for key in values)
        return f"{{{', '.join(items)}}}"
    return _format_leaf(cast(Leaf, values), cast(Leaf, stderrs))


def build_estimate(
    structure: OutputStructure,
    values: Sequence[float] | FloatArray,
    stderrs: Sequence[float] | FloatArray,
    n: int,
    *,
    pareto_k: Sequence[float] | FloatArray | None = None,
    degrees_of_freedom: float | None = None,
    history: History = (),
    correlation: FloatArray | None = None,
) -> "Estimate":
    """Return an estimate of the given `structure`, from the statistics of its real components."""
    if structure == REAL_SCALAR:
        k = math.nan if pareto_k is None else pareto_k[0]
        return Estimate(float(values[0]), float(stderrs[0]), n, k, degrees_of_freedom, history)
    has_complex = any(field.is_complex for field in structure.fields)
    return Estimate(
        structure.unflatten(values),
        structure.unflatten(stderrs, np.hypot),
        n,
        math.nan if pareto_k is None else structure.unflatten(pareto_k, np.maximum),
        degrees_of_freedom,
        history,
        correlation,
        np.array(stderrs) if has_complex else None,
    )


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Estimate:
    """A Monte Carlo estimate. ``float(estimate)`` is its value.

    Attributes
    ----------
    value : float, complex, ndarray or dict
        In the form that the integrand returns. For a dict, ``estimate[key]`` is an `Estimate`.
    stderr : float, ndarray or dict
        Always real. For a complex value, it is the root mean square of the error's modulus.
    n : int
        The number of points used.
    pareto_k : float, ndarray or dict
        The generalized Pareto shape of the largest terms. Above 0.5 their variance is infinite.

    Examples
    --------
    >>> import fastmc
    >>> fastmc.Estimate(0.8556412, 0.000121, 10**6)
    Estimate(0.85564 +- 0.00012, n=1000000)
    """

    # The type depends on the integrand. A union would make every caller narrow it.
    value: Any
    stderr: Any
    n: int
    pareto_k: Any = math.nan
    _degrees_of_freedom: float | None = None  # of `stderr`; by default n - 1
    _history: History = ()
    _correlation: FloatArray | None = None  # between the real components
    _component_stderrs: FloatArray | None = None  # only if `value` has complex numbers

    def _flatten(self) -> tuple[OutputStructure, FloatArray, FloatArray]:
        """Return the structure, and the values and standard errors of the real components."""
        structure = OutputStructure.from_value(self.value)
        stderrs = self._component_stderrs
        if stderrs is None:
            leaves = zip(structure.fields, structure.get_leaves(self.stderr), strict=True)
            parts = [
                np.repeat(np.broadcast_to(leaf, shape), 1 + is_complex) / (1 + is_complex) ** 0.5
                for (shape, is_complex), leaf in cast(Iterable[tuple[Any, Any]], leaves)
            ]
            stderrs = np.concatenate(parts)
        return structure, structure.flatten(self.value), stderrs

    @property
    def covariance(self) -> FloatArray:
        """The covariance matrix of the estimate's real components, for propagating errors.

        The components are in dict order and then in C order, with each real part followed by its
        imaginary part. The diagonal holds their squared standard errors.
        """
        stderrs = self._flatten()[2]
        if stderrs.size > 1 and self._correlation is None:
            raise ValueError(
                f"this estimate of {stderrs.size} components has no covariance: fastmc computes "
                f"it while estimating, for at most {MAX_CORRELATED_OUTPUTS} components"
            )
        correlation = np.ones((1, 1)) if self._correlation is None else self._correlation
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(correlation == 0, 0.0, stderrs[:, None] * stderrs * correlation)

    def __getitem__(self, key: Hashable) -> "Estimate":
        structure, values, stderrs = self._flatten()
        if structure.keys is None:
            raise TypeError("only the estimate of a dict has items: index its .value and .stderr")
        if key not in structure.keys:
            raise KeyError(f"{key!r} is not among the estimate's keys, {list(structure.keys)}")
        field, rows = list(structure.iterate_slices())[structure.keys.index(key)]
        item = build_estimate(
            OutputStructure((field,)),
            values[rows],
            stderrs[rows],
            self.n,
            degrees_of_freedom=self._degrees_of_freedom,
            history=tuple((n, np.ravel(v)[rows], np.ravel(e)[rows]) for n, v, e in self._history),
            correlation=None if self._correlation is None else self._correlation[rows, rows],
        )
        pareto_k = self.pareto_k[key] if isinstance(self.pareto_k, dict) else self.pareto_k
        return dataclasses.replace(item, pareto_k=pareto_k)

    __iter__ = None  # or `__getitem__` would make NumPy and pandas treat it as a sequence

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Return a confidence interval, from Student's t distribution.

        Parameters
        ----------
        level : float, optional
            Between 0 and 1.

        Returns
        -------
        low, high : float, complex, ndarray or dict
            Complex bounds hold one interval for the real part and one for the imaginary part.

        Examples
        --------
        >>> import fastmc
        >>> low, high = fastmc.Estimate(1.0, 0.1, 10**6).interval()
        >>> print(f"{low:.3f} {high:.3f}")
        0.804 1.196
        """
        if not 0 < validate_real_number(level, "level") < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}")
        quantile = -float(stdtrit(self._get_degrees_of_freedom(), (1 - float(level)) / 2))
        structure, values, stderrs = self._flatten()
        half_widths = quantile * stderrs
        return structure.unflatten(values - half_widths), structure.unflatten(values + half_widths)

    @staticmethod
    def combine(estimates: Iterable["Estimate"]) -> "Estimate":
        """Pool independent estimates of one quantity.

        They are weighted by their numbers of points. Weighting by their errors would favour the
        runs that happened to miss a peak.

        Parameters
        ----------
        estimates : iterable of Estimate
            From different seeds.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> from fastmc import Estimate
        >>> Estimate.combine([Estimate(1.0, 0.2, 100), Estimate(1.2, 0.2, 100)])
        Estimate(1.10 +- 0.14, n=200)
        """
        parts = list(estimates)
        flattened = [part._flatten() for part in parts]
        if len({structure for structure, *_ in flattened}) != 1 or not all(p.n for p in parts):
            raise ValueError(f"estimates must be one or more, all of one shape; got {parts!r:.200}")
        structures, values, stderrs = zip(*flattened, strict=True)
        distinct_count = len({row.tobytes() for row in np.hstack([values, stderrs])})
        if distinct_count < len(parts) and np.any(stderrs):
            raise ValueError(
                "two of the estimates are identical, so they came from the same seed: "
                "use a different rng for each"
            )
        n = sum(part.n for part in parts)
        fractions = np.array([[part.n / n] for part in parts])
        terms = fractions * stderrs
        stderr = np.hypot.reduce(terms)
        correlation = None
        if all(part._correlation is not None for part in parts):
            is_defined = (stderr > 0) & (stderr < math.inf)
            rows = np.divide(terms, stderr, out=np.zeros_like(terms), where=is_defined)
            pairs = zip(rows, parts, strict=True)
            correlation = np.sum([row[:, None] * row * p._correlation for row, p in pairs], axis=0)
            np.fill_diagonal(correlation, 1.0)
        # The Welch-Satterthwaite equation, for parts with the same variance per point.
        df = 1 / sum((part.n / n) ** 2 / part._get_degrees_of_freedom() for part in parts)
        value = np.add.accumulate(fractions * values)[-1]
        return build_estimate(
            structures[0], value, stderr, n, degrees_of_freedom=df, correlation=correlation
        )

    def _get_degrees_of_freedom(self) -> float:
        return self._degrees_of_freedom or max(self.n - 1, 1)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the estimate against the number of points, with a band of two standard errors.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import fastmc
        >>> ax = fastmc.integrate(lambda x: x * x, 0, 1, method="plain", rng=1).plot()
        """
        history = [(n, np.ravel(values), np.ravel(errors)) for n, values, errors in self._history]
        last = self.n, *self._flatten()[1:]
        return _plotting.plot_convergence(ax, *zip(*history, last, strict=True))

    def __float__(self) -> float:
        return float(self._get_number(allow_complex=False))

    def __complex__(self) -> complex:
        return complex(self._get_number(allow_complex=True))

    def _get_number(self, *, allow_complex: bool) -> Any:
        structure = OutputStructure.from_value(self.value)
        if structure.keys or np.ndim(self.value) or np.iscomplexobj(self.value) > allow_complex:
            raise TypeError(f"this estimate has {structure.describe()}: use its .value")
        return self.value

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} +- {self.stderr:{spec}}" if spec else repr(self)

    def __repr__(self) -> str:
        return f"Estimate({format_estimate(self)}, n={self.n})"
