"""`Chains`: the result of `nuts` and `metropolis`."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastmc import _plotting
from fastmc._estimators.estimate import Estimate
from fastmc._inference.mcmc.bridge_sampling import EvidenceResult
from fastmc._inference.mcmc.diagnostics import Diagnostics, compute_diagnostics
from fastmc._inference.mcmc.parameters import ParameterSpace, Shapes, Support
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import validate_integer, warn_unreliable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

# The first two are the thresholds of Vehtari et al. (2021). A tail has fewer draws than the bulk.
_MAX_R_HAT = 1.01
_MIN_ESS = 400
_MIN_TAIL_ESS = 200
_MIN_E_BFMI = 0.3  # Betancourt (2016)
_MAX_SATURATED_FRACTION = 0.01

# What a sampler needs to resume, as numbers, strings and arrays. "method" names the sampler.
Tuning: TypeAlias = Mapping[str, Any]

_NO_EVIDENCE = EvidenceResult(None, "these chains were stored without it. Sample them again")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Chains:
    """The draws of `nuts` or `metropolis`. Pass it as `initial` to resume the run.

    If the point is a dict, then `samples`, `r_hat`, `ess` and `tail_ess` are dicts with the same
    names. ``numpy.asarray(chains)`` always has shape (chain, draw, d).

    Attributes
    ----------
    samples : ndarray of shape (chain, draw, d), or dict of (chain, draw, ...)
        The draws after the warm-up.
    acceptance_rate : float
        The mean acceptance probability after the warm-up.
    r_hat : ndarray of shape (d,), or dict
        The rank-normalized split R-hat, which is close to 1 if the chains agree.
    ess : ndarray of shape (d,), or dict
        The bulk effective sample size of all chains together.
    tail_ess : ndarray of shape (d,), or dict
        The effective sample size for the 5% or the 95% quantile, whichever is smaller.
    sample_stats : dict of ndarray of shape (chain, draw)
        Under ArviZ's names: ``lp``, and from `nuts` ``diverging``, ``energy``, ``n_steps``,
        ``tree_depth``, ``reached_max_treedepth``, ``step_size`` and ``acceptance_rate``.

    Examples
    --------
    >>> import fastmc
    >>> chains = fastmc.metropolis(lambda x: -x * x / 2, [0, 0, 0, 0], 5000, log=True, rng=1)
    >>> chains.samples.shape, bool(chains.r_hat[0] < 1.01)
    ((4, 5000, 1), True)
    """

    # An array or a dict, by the point. A union would make every caller narrow the type.
    samples: Any
    acceptance_rate: float
    r_hat: Any
    ess: Any
    tail_ess: Any
    sample_stats: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def _from_flat(
        cls,
        space: ParameterSpace,
        samples: FloatArray,
        acceptance_rate: float,
        *,
        diagnostics: Diagnostics | None = None,
        sample_stats: Mapping[str, np.ndarray] | None = None,
        tuning: Tuning | None = None,
        estimate_evidence: Callable[[], EvidenceResult] = lambda: _NO_EVIDENCE,
        sampler_reasons: tuple[str, ...] = (),
    ) -> Self:
        """`samples` has shape (chain, draw, ``space.size``), and holds constrained values.

        `sampler_reasons` are reasons for a warning that the draws themselves do not show.
        """
        diagnostics = diagnostics or compute_diagnostics(samples)
        r_hat, ess, tail_ess = map(space.split, diagnostics)
        chains = cls(
            space.split(samples), acceptance_rate, r_hat, ess, tail_ess, dict(sample_stats or {})
        )
        vars(chains).update(
            _space=space,
            _flat_samples=samples,
            _diagnostics=diagnostics,
            _tuning=tuning,
            _estimate_evidence=estimate_evidence,
            _sampler_reasons=sampler_reasons,
        )
        return chains

    # These defaults serve an instance that was constructed directly, or stored by version 0.2.0.
    _tuning = None  # type: Tuning | None
    _sampler_reasons = ()  # type: tuple[str, ...]

    @functools.cached_property
    def _space(self) -> ParameterSpace:
        return ParameterSpace.from_shapes(self.samples.shape[2:])

    @functools.cached_property
    def _flat_samples(self) -> FloatArray:
        return self.samples

    @functools.cached_property
    def _diagnostics(self) -> Diagnostics:
        return Diagnostics(self.r_hat, self.ess, self.tail_ess)

    @functools.cached_property
    def _evidence(self) -> EvidenceResult:
        result = vars(self).get("_estimate_evidence", lambda: _NO_EVIDENCE)()
        vars(self).pop("_estimate_evidence", None)  # releases the density and its data
        return result

    def __reduce__(self) -> tuple[object, ...]:
        try:  # the density is not stored, so this is the last chance to evaluate it
            evidence = self._evidence
        except Exception as error:
            evidence = EvidenceResult(None, f"the density raised {error!r}")
        arrays = self._flat_samples, tuple(self._diagnostics), self.sample_stats
        layout = self._space.shapes, self._space.support
        extras = self.acceptance_rate, self._tuning, tuple(evidence), self._sampler_reasons
        return _restore_chains_v1, (*arrays, *layout, *extras)

    def __setstate__(self, state: dict[str, FloatArray | float]) -> None:
        """Load the format of versions 0.1.0 and 0.2.0."""
        vars(self).update(state, sample_stats={})
        if "tail_ess" not in state:
            vars(self)["tail_ess"] = compute_diagnostics(self.samples).tail_ess

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[np.generic]:
        return np.array(self._flat_samples, dtype, copy=copy)

    @property
    def log_density(self) -> FloatArray | None:
        """The user's log density at each draw, without a Jacobian; None if stored by 0.2.0."""
        return self.sample_stats.get("lp")

    @property
    def divergences(self) -> np.int64:
        """The number of divergent trajectories. ``sample_stats["diverging"]`` marks their draws."""
        return np.sum(self.sample_stats.get("diverging", 0), dtype=np.int64)

    @property
    def nan_count(self) -> int:
        """The number of proposals that `metropolis` rejected because the density was NaN."""
        return (self._tuning or {}).get("nan_count", 0)

    @property
    def e_bfmi(self) -> FloatArray | None:
        """Each chain's energy Bayesian fraction of missing information; None for `metropolis`.

        Below 0.3, the chain moves too slowly between the levels of the density.
        """
        if (energy := self.sample_stats.get("energy")) is None:
            return None
        deviations = energy - energy.mean(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            return np.square(np.diff(energy)).sum(axis=1) / np.square(deviations).sum(axis=1)

    @property
    def log_evidence(self) -> Estimate:
        """An `Estimate` of the logarithm of the density's integral, by bridge sampling.

        It is the log marginal likelihood if the density is a likelihood times a prior, both with
        their normalizing constants. It is computed on first use, and warns if it is unreliable.
        """
        estimate, reason = self._evidence
        if estimate is None:
            raise ValueError(f"log_evidence is not available: {reason}")
        if reason := self._get_warning_reason() or reason:
            warn_unreliable(f"log_evidence is unreliable: {reason}")
        return estimate

    def _get_label(self, index: int | np.integer) -> str:
        return list(self._space.iterate_labels())[index]

    def _iterate_mixing_reasons(self) -> Iterator[str]:
        r_hat, ess, tail_ess = self._diagnostics
        is_hamiltonian = "energy" in self.sample_stats
        if np.isnan(ess).any():
            draw_count = self._flat_samples.shape[1]
            yield f"draws={draw_count} is too short for the diagnostics. Raise draws"
        if r_hat[j := np.argmax(r_hat)] > _MAX_R_HAT:
            yield (
                f"R-hat = {r_hat[j]:.3f} for {self._get_label(j)} is above {_MAX_R_HAT}, so they "
                f"have not converged. Raise draws{'' if is_hamiltonian else ', thin'} or warmup, "
                "and check that the density is not improper; for separate modes, use smc"
            )
        for name, sizes, minimum in ("", ess, _MIN_ESS), ("tail ", tail_ess, _MIN_TAIL_ESS):
            if sizes[j := np.argmin(sizes)] < minimum:
                yield (
                    f"the {name}effective sample size of {self._get_label(j)} is {sizes[j]:.0f}, "
                    f"which is below {minimum}. Raise draws{'' if is_hamiltonian else ' or thin'}"
                )

    def _get_warning_reason(self) -> str | None:
        """Return a message about the diagnostics that fail, if any does."""
        reasons = [*self._sampler_reasons, next(self._iterate_mixing_reasons(), "")]
        if (e_bfmi := self.e_bfmi) is not None:
            if e_bfmi.min() < _MIN_E_BFMI:
                reasons.append(
                    f"E-BFMI = {e_bfmi.min():.2f} for chain {e_bfmi.argmin()} is below "
                    f"{_MIN_E_BFMI}, which indicates a funnel or heavy tails. Reparameterize"
                )
            fraction = self.sample_stats["reached_max_treedepth"].mean()
            if fraction > _MAX_SATURATED_FRACTION:
                reasons.append(
                    f"{fraction:.0%} of the trajectories reached the maximum tree depth, so the "
                    "density is improper or far from normal. Add priors, or reparameterize"
                )
        return ". Also, ".join(filter(None, reasons)) or None

    def to_arviz(self) -> "DataTree":
        """Return the draws in the form that ArviZ's plots and summaries take.

        Returns
        -------
        xarray.DataTree
            It has the groups ``posterior`` and ``sample_stats``. A point without names is ``x``.

        Examples
        --------
        >>> import fastmc
        >>> chains = fastmc.metropolis(lambda x: -x * x, [0, 0, 0, 0], 5000, log=True, rng=1)
        >>> chains.to_arviz().posterior["x"].dims
        ('chain', 'draw', 'x_dim_0')
        """
        try:  # Python 3.12 and 3.14 ignore `__lazy_modules__`, and xarray is optional
            xarray = importlib.import_module("xarray")
        except ImportError as error:
            error.add_note("to_arviz needs xarray: install ArviZ, or fastmc's 'arviz' extra")
            raise

        def make_dataset(arrays: Mapping[str, np.ndarray]) -> object:
            variables = {
                name: (["chain", "draw", *(f"{name}_dim_{i}" for i in range(a.ndim - 2))], a)
                for name, a in arrays.items()
            }
            attributes = {"inference_library": "fastmc", "sample_dims": ["chain", "draw"]}
            dataset = xarray.Dataset(variables, attrs=attributes)
            return dataset.assign_coords({name: np.arange(n) for name, n in dataset.sizes.items()})

        posterior = self.samples if self._space.has_names else {"x": self.samples}
        groups = {"posterior": posterior, "sample_stats": self.sample_stats}
        return xarray.DataTree.from_dict({k: make_dataset(v) for k, v in groups.items() if v})

    def plot(self, ax: "Axes | None" = None, coordinate: int | str = 0) -> "Axes":
        """Plot the traces of up to six chains.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
        coordinate : int or str, optional
            The index of the coordinate to plot, or its name, such as ``"mu"`` or ``"theta[2]"``.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import fastmc
        >>> ax = fastmc.metropolis(lambda x: -x * x, [0, 0, 0, 0], 5000, log=True, rng=1).plot()
        """
        labels = list(self._space.iterate_labels())
        if not isinstance(coordinate, str):
            index = validate_integer(coordinate, "coordinate", -len(labels), len(labels) - 1)
        elif coordinate in labels:
            index = labels.index(coordinate)
        else:
            raise ValueError(f"coordinate must be one of {labels!s:.200}, got {coordinate!r}")
        ax = _plotting.plot_traces(ax, self._flat_samples, index, self._diagnostics.r_hat[index])
        if self._space.has_names:
            ax.set_ylabel(labels[index])
        return ax

    def __repr__(self) -> str:
        r_hat, ess, _ = self._diagnostics
        names = f" ({', '.join(self.samples)})" if self._space.has_names else ""
        divergences = f", divergences={self.divergences}" if "energy" in self.sample_stats else ""
        return (
            f"<Chains of shape {self._flat_samples.shape}{names}: "
            f"acceptance_rate={self.acceptance_rate:.3f}, "
            f"largest r_hat={r_hat.max():.3f}, least ess={ess.min():.0f}{divergences}>"
        )


@restore_function
def _restore_chains_v1(
    samples: FloatArray,
    diagnostics: tuple[FloatArray, FloatArray, FloatArray],
    sample_stats: dict[str, np.ndarray],
    shapes: Shapes,
    support: Support,
    acceptance_rate: float,
    tuning: Tuning | None,
    evidence: tuple[Estimate | None, str | None],
    sampler_reasons: tuple[str, ...],
) -> Chains:
    return Chains._from_flat(
        ParameterSpace.from_shapes(shapes, support),
        samples,
        acceptance_rate,
        diagnostics=Diagnostics(*diagnostics),
        sample_stats=sample_stats,
        tuning=tuning,
        estimate_evidence=lambda: EvidenceResult(*evidence),
        sampler_reasons=sampler_reasons,
    )
