"""Maps an unconstrained vector to a user's named, constrained parameters, and back.

Each transform is plain NumPy code over the last axis. The compiler traces it for one point,
together with the user's function, and the samplers run it on arrays of draws. It is a closure over
tuples, numbers and arrays, because that is the only code of fastmc that the compiler traces into.
"""

__lazy_modules__ = ["scipy.special"]

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from fastmc._inference.mcmc import array_math
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc._runtime.validation import validate_elements, validate_real_array

Point: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
Constraint: TypeAlias = tuple[ArrayLike | None, ArrayLike | None] | str
Support: TypeAlias = Constraint | Mapping[str, Constraint] | None

_MAX_BOUND_RATIO = 1e12  # to an initial value, which then keeps about three digits
_SIMPLEX_TOLERANCE = 1e-6  # of the sum of an initial value, which may have been float32


_Elementwise: TypeAlias = Callable[[FloatArray], FloatArray]
# From free coordinates to flat values, and the logarithm of the Jacobian determinant.
_Map: TypeAlias = Callable[[FloatArray], tuple[FloatArray, FloatArray | float]]


def _require_resolution(values: FloatArray, origins: FloatArray, name: str) -> None:
    """Refuse a huge bound that stands for infinity: a value is computed as an offset from it."""
    is_lost = (values != 0) & (abs(origins) / _MAX_BOUND_RATIO > np.maximum(abs(values), 1))
    for row, column in np.argwhere(is_lost)[:1]:
        raise ValueError(
            f"{name} has the value {values[row, column]}, which float64 cannot resolve as an "
            f"offset from its bound {origins[column]:g}. For no bound, use inf or None in support"
        )


class _Box:
    """Elementwise bounds: the logistic function for two, the exponential for one."""

    def __init__(self, lower: FloatArray, upper: FloatArray) -> None:
        self.lower, self.upper, self.size = lower, upper, lower.size
        lower, upper = lower.ravel(), upper.ravel()
        has_lower, has_upper = lower > -np.inf, upper < np.inf
        bound_counts = has_lower.astype(int) + has_upper
        origins = np.where(has_lower, lower, upper)
        extents = np.where(bound_counts == 2, upper - lower, np.where(has_lower, 1.0, -1.0))
        # The elements with each number of bounds are mapped together, to `origin + extent * f(u)`.
        groups = [(n, np.flatnonzero(bound_counts == n)) for n in range(3) if n in bound_counts]
        self._groups = tuple(
            (n, indices, origins[indices], extents[indices]) for n, indices in groups
        )
        self._order = np.argsort(np.argsort(bound_counts, kind="stable"))
        widths = extents[bound_counts == 2]
        self._log_volume = float(array_math.log(widths).sum()) if len(widths) else 0.0

    def make_map(self, exp: _Elementwise, log_expit: _Elementwise) -> _Map:
        groups, order, log_volume = self._groups, self._order, self._log_volume

        def constrain_box(free: FloatArray) -> tuple[FloatArray, FloatArray | float]:
            parts = []
            log_jacobian: FloatArray | float = log_volume
            for bound_count, indices, origin, extent in groups:
                part = free if len(groups) == 1 else free[..., indices]
                if bound_count == 1:
                    log_jacobian = log_jacobian + part.sum(axis=-1)
                    part = origin + extent * exp(part)
                elif bound_count == 2:
                    log_fraction = log_expit(part)
                    log_jacobian = log_jacobian + (2 * log_fraction - part).sum(axis=-1)
                    part = origin + extent * exp(log_fraction)
                parts.append(part)
            if len(parts) == 1:
                return parts[0], log_jacobian
            return np.concatenate(parts, axis=-1)[..., order], log_jacobian

        return constrain_box

    def unconstrain(self, values: FloatArray, name: str) -> FloatArray:
        is_inside = (self.lower < values) & (values < self.upper)
        if not is_inside.all():
            index = np.argmin(is_inside) % self.size
            bounds = f"({self.lower.flat[index]}, {self.upper.flat[index]})"
            validate_elements(is_inside, values, name, f"must lie inside its support {bounds}")
        free = values.reshape(-1, self.size).copy()
        for bound_count, indices, origin, extent in self._groups:
            if bound_count:
                part = free[:, indices]
                _require_resolution(part, origin, name)
                unit = extent if bound_count == 1 else self.upper.ravel()[indices] - part
                free[:, indices] = array_math.log((part - origin) / unit)
        return free


class _Simplex:
    """Stick-breaking along the last axis. The density is that of all but the last element."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._free_shape = (*shape[:-1], shape[-1] - 1)
        self.size = math.prod(self._free_shape)

    def make_map(self, exp: _Elementwise, log_expit: _Elementwise) -> _Map:
        shape = self._free_shape

        def constrain_simplex(free: FloatArray) -> tuple[FloatArray, FloatArray]:
            logits = free.reshape((*free.shape[:-1], *shape))
            log_remainders = np.cumsum(log_expit(-logits), axis=-1)
            parts = [log_remainders + logits, log_remainders[..., -1:]]
            log_values = np.concatenate(parts, axis=-1).reshape((*free.shape[:-1], -1))
            return exp(log_values), log_values.sum(axis=-1)

        return constrain_simplex

    def unconstrain(self, values: FloatArray, name: str) -> FloatArray:
        validate_elements(values > 0, values, name, "must be positive, as its support is 'simplex'")
        remainders = np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]
        sums = remainders[..., 0]
        requirement = "must sum to 1, as its support is 'simplex'"
        validate_elements(abs(sums - 1) < _SIMPLEX_TOLERANCE, sums, name, requirement)
        return array_math.log(values[..., :-1] / remainders[..., 1:]).reshape(-1, self.size)


class _Ordered:
    """The first element along the last axis, and the logarithms of the increments."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self.size = shape, math.prod(shape)

    def make_map(self, exp: _Elementwise, _: _Elementwise) -> _Map:
        shape = self._shape

        def constrain_ordered(free: FloatArray) -> tuple[FloatArray, FloatArray]:
            flat_shape = (*free.shape[:-1], -1)
            free = free.reshape((*free.shape[:-1], *shape))
            increments = np.concatenate([free[..., :1], exp(free[..., 1:])], axis=-1)
            log_jacobian = free[..., 1:].reshape(flat_shape).sum(axis=-1)
            return np.cumsum(increments, axis=-1).reshape(flat_shape), log_jacobian

        return constrain_ordered

    def unconstrain(self, values: FloatArray, name: str) -> FloatArray:
        increments = np.diff(values, prepend=-np.inf)
        requirement = "must be strictly increasing, as its support is 'ordered'"
        validate_elements(increments > 0, values, name, requirement)
        parts = [values[..., :1], array_math.log(increments[..., 1:])]
        return np.concatenate(parts, axis=-1).reshape(-1, self.size)


_Transform: TypeAlias = _Box | _Simplex | _Ordered


def _describe(parameter: str, name: str | None) -> str:
    return parameter if name is None else f"{parameter}[{name!r}]"


def _make_transform(constraint: object, shape: tuple[int, ...], name: str | None) -> _Transform:
    label = _describe("support", name)
    if isinstance(constraint, str) and constraint in ("simplex", "ordered"):
        if not shape or shape[-1] < 2:
            raise ValueError(
                f"{label} is {constraint!r}, so the last axis of {_describe('initial', name)} "
                f"needs at least 2 elements; got shape {shape}"
            )
        return _Simplex(shape) if constraint == "simplex" else _Ordered(shape)
    is_sequence = isinstance(constraint, (tuple, list)) or np.ndim(constraint) > 0  # type: ignore[arg-type]
    if not is_sequence or len(pair := list(constraint)) != 2:  # type: ignore[call-overload]
        raise ValueError(
            f"{label} must be (lower, upper), 'simplex' or 'ordered', got {constraint!r:.80}"
        )
    if isinstance(constraint, list) and all(isinstance(item, tuple) for item in pair):
        raise ValueError(
            f"{label} must be (lower, upper), not a pair for each element as in scipy.optimize; "
            f"got {constraint!r:.80}. Pass ([lower bounds], [upper bounds])"
        )
    bounds = []
    for bound, default in zip(pair, (-np.inf, np.inf), strict=True):
        array = validate_real_array(default if bound is None else bound, label)
        try:
            bounds.append(np.broadcast_to(array, shape).copy())
        except ValueError:
            raise ValueError(
                f"{label} has a bound of shape {array.shape}, which does not broadcast to the "
                f"shape {shape} of {_describe('initial', name)}"
            ) from None
    lower, upper = bounds
    if not (lower < upper).all():
        raise ValueError(f"{label} must have lower < upper, got {constraint!r:.80}")
    return _Box(lower, upper)


class _Parameter(NamedTuple):
    name: str | None
    shape: tuple[int, ...]
    transform: _Transform
    free_columns: slice
    columns: slice  # among the constrained values


Shapes: TypeAlias = Mapping[str, tuple[int, ...]] | tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class ParameterSpace:
    """The layout and support of a point: a number, an array, or a dict of those.

    A point has three forms. The user's function sees the *named* form. The *flat* form has `size`
    constrained values along its last axis, and the *free* form has `dimension` unconstrained ones.
    """

    shapes: Shapes
    support: Support  # as plain data, for pickling
    parameters: tuple[_Parameter, ...]
    size: int
    dimension: int

    @classmethod
    def from_shapes(cls, shapes: Shapes, support: Support = None) -> Self:
        """Validate `support` for a point of one shape, or for a dict with these shapes."""
        named_shapes: Mapping[str | None, tuple[int, ...]]
        if isinstance(shapes, Mapping):
            named_shapes = {name: shapes[name] for name in shapes}
            constraints = _match_names(support, list(shapes))
        elif isinstance(support, Mapping):
            raise ValueError(f"support has the names {list(support)}, so initial must be a dict")
        else:
            named_shapes, constraints = {None: shapes}, {None: support}
        parameters, size, dimension = [], 0, 0
        plain_support: dict[str | None, Constraint] = {}
        for name, shape in named_shapes.items():
            constraint = constraints.get(name)
            transform = _make_transform(
                (None, None) if constraint is None else constraint, shape, name
            )
            if constraint is not None:
                plain_support[name] = (
                    (transform.lower, transform.upper)
                    if isinstance(transform, _Box)
                    else constraint
                )
            free_columns = slice(dimension, dimension := dimension + transform.size)
            columns = slice(size, size := size + math.prod(shape))
            parameters.append(_Parameter(name, shape, transform, free_columns, columns))
        stored = plain_support if isinstance(shapes, Mapping) else plain_support.get(None)
        return cls(shapes, stored or None, tuple(parameters), size, dimension)  # type: ignore[arg-type]

    @property
    def has_names(self) -> bool:
        return isinstance(self.shapes, Mapping)

    def is_equivalent(self, other: "ParameterSpace") -> bool:
        """Return whether `other`, which has the same shapes, has the same free coordinates."""
        return all(
            type(first := ours.transform) is type(second := theirs.transform)
            and (
                not (isinstance(first, _Box) and isinstance(second, _Box))
                or np.array_equal([first.lower, first.upper], [second.lower, second.upper])
            )
            for ours, theirs in zip(self.parameters, other.parameters, strict=True)
        )

    def constrain(self, free: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the flat form of the points in `free`, and their log Jacobian determinants."""
        log_jacobians = np.zeros(free.shape[:-1])
        if self.support is None:
            return free, log_jacobians
        flat = np.empty((*free.shape[:-1], self.size))
        for _, _, transform, free_columns, columns in self.parameters:
            constrain = transform.make_map(array_math.exp, array_math.log_expit)
            flat[..., columns], term = constrain(free[..., free_columns])
            log_jacobians += term
        return flat, log_jacobians

    def unconstrain(self, flat: FloatArray, label: str = "initial") -> FloatArray:
        """Return the free form of the rows of `flat`. Raise ValueError outside the support."""
        parts = []
        for name, shape, transform, _, columns in self.parameters:
            values = flat[:, columns].reshape(shape if len(flat) == 1 else (-1, *shape))
            validate_elements(np.isfinite(values), values, _describe(label, name), "must be finite")
            parts.append(transform.unconstrain(values, _describe(label, name)))
        return np.concatenate(parts, axis=1)

    def split(self, flat: FloatArray) -> FloatArray | dict[str, FloatArray]:
        """Return a dict of views of the last axis of `flat`, or without names `flat` itself."""
        if not self.has_names:
            return flat
        return {
            str(name): flat[..., columns].reshape((*flat.shape[:-1], *shape))[()]
            for name, shape, _, _, columns in self.parameters
        }

    def to_point(self, flat: FloatArray) -> Point:
        """Return one flat point in the form that the user's function takes."""
        return flat[0] if self.shapes == () else self.split(flat)

    def iterate_labels(self, is_free: bool = False) -> Iterator[str]:
        """Yield a name for each flat coordinate, or for each free one: ``theta[2]``, say."""
        for name, shape, transform, _, _ in self.parameters:
            if is_free and isinstance(transform, _Simplex):
                shape = (*shape[:-1], shape[-1] - 1)
            for index in np.ndindex(shape):
                suffix = ", ".join(map(str, index))
                if name is None:
                    yield f"coordinate {suffix or 0}"
                else:
                    yield f"{name}[{suffix}]" if shape else name

    def format_point(self, flat: FloatArray) -> str:
        """Return a short text for one flat point."""
        with np.printoptions(threshold=8, edgeitems=2, precision=4):
            point = self.split(flat)
            if isinstance(point, dict):
                return ", ".join(f"{name}={np.asarray(v)}" for name, v in point.items())[:300]
            return str(point)

    def wrap(self, log_density: PointFunction) -> PointFunction:
        """Return the log density, Jacobian included, as a function of one free vector."""
        has_names = self.has_names
        if not has_names and self.shapes and self.support is None:
            return log_density
        parameters = tuple(
            (
                name,
                shape,
                transform.make_map(np.exp, scipy.special.log_expit),
                free.start,
                free.stop,
            )
            for name, shape, transform, free, _ in self.parameters
        )

        def compute_free_log_density(free: FloatArray, *args: object) -> ArrayLike:
            values, total = {}, 0.0
            for name, shape, constrain, start, stop in parameters:
                flat, log_jacobian = constrain(free[start:stop])
                values[name] = flat.reshape(shape) if shape else flat[0]
                total = total + log_jacobian  # type: ignore[assignment]
            result = log_density(values if has_names else values[None], *args)
            return result if result is None else result + total  # type: ignore[operator]

        return compute_free_log_density


def _match_names(support: Support, names: list[str]) -> dict[str | None, Constraint | None]:
    """Return the constraint of each name that has one. A single constraint applies to all."""
    if not isinstance(support, Mapping):
        return dict.fromkeys(names, support)
    if unknown := [name for name in support if name not in names]:
        raise ValueError(f"support has the unknown name {unknown[0]!r}: initial has {names}")
    return {name: support[name] for name in support}


def _flatten_dict(point: Mapping[str, ArrayLike]) -> tuple[dict[str, tuple[int, ...]], FloatArray]:
    if not point or not all(isinstance(name, str) for name in point):
        raise ValueError(f"initial must have one or more string keys, got {list(point)}")
    arrays = {name: validate_real_array(point[name], _describe("initial", name)) for name in point}
    for name, array in arrays.items():
        if not array.size:
            raise ValueError(f"{_describe('initial', name)} is empty: it has shape {array.shape}")
    shapes = {name: array.shape for name, array in arrays.items()}
    return shapes, np.concatenate([array.ravel() for array in arrays.values()])


def flatten_initial(initial: Point | Sequence[Point]) -> tuple[Shapes, FloatArray, bool]:
    """Return the shapes, the flat points as rows, and whether there is a row for each chain.

    A number, a vector or a dict is one point. A matrix or a list of dicts has one for each chain.
    """
    if isinstance(initial, Mapping):
        shapes, flat = _flatten_dict(initial)
        return shapes, flat[None], False
    if isinstance(initial, (list, tuple)) and initial and isinstance(initial[0], Mapping):
        shapes, rows = _flatten_dict(initial[0])[0], []
        for index, point in enumerate(initial):
            if not isinstance(point, Mapping) or _flatten_dict(point)[0] != shapes:
                raise ValueError(
                    f"initial[{index}] must have the names and shapes of initial[0], {shapes}"
                )
            rows.append(_flatten_dict({name: point[name] for name in shapes})[1])
        return shapes, np.array(rows), True
    points = validate_real_array(initial, "initial")
    if points.ndim > 2 or not points.size:
        raise ValueError(
            "initial must be a number, a vector, a dict, or a matrix with a row for each chain; "
            f"got shape {points.shape}"
        )
    return points.shape[-1:], np.array(points, ndmin=2), points.ndim == 2
