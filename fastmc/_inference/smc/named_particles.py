"""The result of `smc` for a prior that is a dict."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from fastmc._estimators.estimate import Estimate
from fastmc._inference.mcmc.parameters import ParameterSpace, Shapes
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import FloatArray, PointFunction, Seed
from fastmc._samplers.weighted_sample import WeightedSample

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def wrap_named_function(
    space: ParameterSpace, function: PointFunction, vectorized: bool
) -> PointFunction:
    """Return a function of a flat point, or of a batch of them, that passes `function` a dict."""
    if vectorized:
        return lambda flat, *args: function(space.split(flat), *args)
    fields = tuple((p.name, p.shape, p.columns.start, p.columns.stop) for p in space.parameters)

    def call_with_names(flat: FloatArray, *args: object) -> ArrayLike:
        point = {
            name: flat[start:stop] if shape else flat[start] for name, shape, start, stop in fields
        }
        return function(point, *args)

    return call_with_names


class NamedParticles(WeightedSample):
    """A sample whose points are dicts. `samples` has an array for each name."""

    samples: Any

    def __init__(self, flat: WeightedSample, space: ParameterSpace) -> None:
        self._flat, self._space = flat, space
        self.samples, self.log_weights = space.split(flat.samples), flat.log_weights

    def __reduce__(self) -> tuple[Callable[..., "NamedParticles"], tuple[object, ...]]:
        return _restore_named_particles_v1, (self._flat, self._space.shapes)

    def __len__(self) -> int:
        return len(self._flat)

    @property
    def log_evidence(self) -> Estimate:
        """The logarithm of the integral of the prior times the likelihood."""
        return self._flat.log_evidence

    def smoothed(self) -> WeightedSample:
        """Return this sample, because its weights are equal."""
        return self

    def expectation(
        self, f: PointFunction, *, args: tuple[object, ...] = (), vectorized: bool = False
    ) -> Estimate:
        """Estimate the posterior mean of `f`, which takes a dict."""
        function = wrap_named_function(self._space, f, vectorized) if callable(f) else f
        return self._flat.expectation(function, args=args, vectorized=vectorized)

    def resample(
        self, size: int | None = None, *, method: str = "multinomial", rng: Seed = None
    ) -> Any:
        """Return a dict of draws from the particles."""
        return self._space.split(self._flat.resample(size, method=method, rng=rng))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the particles as for a prior without names."""
        return self._flat.plot(ax)

    def __repr__(self) -> str:
        return repr(self._flat).replace(": ess", f" ({', '.join(self.samples)}): ess", 1)


@restore_function
def _restore_named_particles_v1(flat: WeightedSample, shapes: Shapes) -> NamedParticles:
    return NamedParticles(flat, ParameterSpace.from_shapes(shapes))
