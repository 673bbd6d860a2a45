"""Reads a sampler's `initial`, `chains` and `support`, and disperses the chains from one point."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fastmc._inference.mcmc.chains import Chains, Tuning
from fastmc._inference.mcmc.parameters import ParameterSpace, Point, Support, flatten_initial
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import validate_integer
from fastmc.random._subkeys import Subkey

Initial: TypeAlias = Point | Sequence[Point] | Chains

_MAX_CHAIN_COUNT = 2**16
_TEST_POINT_COUNT = 32

# A chain starts within this distance of the point, in each free coordinate. The distance shrinks
# while the log density falls by more than the limit, as it does where the scales are small.
_DISPERSAL_RADIUS = 1.0
_SHRINK_FACTOR = 0.25
_MAX_SHRINK_COUNT = 80
_MAX_LOG_DENSITY_DROP = 100.0
_MAX_LOG_DENSITY_DROP_PER_DIMENSION = 5.0


class Start(NamedTuple):
    space: ParameterSpace
    points: FloatArray  # free; one row to disperse from, or one for each chain
    chain_count: int
    is_single_point: bool
    tuning: Tuning | None = None  # of a run to resume; its "positions" are free points


def _read_earlier_run(earlier: Chains, support: Support, method: str) -> Start:
    """Continue from the last draws. The tuning applies only to the same method and support."""
    space, tuning, last_draws = earlier._space, earlier._tuning, earlier._flat_samples[:, -1]
    if support is not None:
        space = ParameterSpace.from_shapes(space.shapes, support)
    if tuning is None or not space.is_equivalent(earlier._space):
        return Start(space, space.unconstrain(last_draws), len(last_draws), False)
    points = tuning["positions"][: len(last_draws)]
    return Start(space, points, len(points), False, tuning if tuning["method"] == method else None)


def read_initial(
    initial: Initial, chains: int | None, support: Support, method: str, default_chain_count: int
) -> Start:
    """Validate the three parameters of the sampler called `method`."""
    if chains is not None:
        chains = validate_integer(chains, "chains", 1, _MAX_CHAIN_COUNT)
    if isinstance(initial, Chains):
        start = _read_earlier_run(initial, support, method)
    else:
        shapes, flat, is_per_chain = flatten_initial(initial)
        space = ParameterSpace.from_shapes(shapes, support)
        chain_count = len(flat) if is_per_chain else chains or default_chain_count
        start = Start(space, space.unconstrain(flat), chain_count, not is_per_chain)
    if chains not in (None, start.chain_count):
        raise ValueError(
            f"chains={chains}, but initial has {start.chain_count} chains: omit chains, or pass "
            "one point as initial"
        )
    return start


def make_test_points(initial: FloatArray) -> FloatArray:
    """Perturb the initial points: they are often equal, and the compiler needs distinct ones."""
    points = np.resize(initial, (_TEST_POINT_COUNT, *initial.shape[1:]))
    relative_offsets = np.linspace(0, 1e-4, points.size).reshape(points.shape)
    offsets = relative_offsets * np.where(points == 0, -1, points)
    return np.concatenate([points[:1], points[1:] - offsets[1:]])


def disperse_points(
    evaluate: Callable[[FloatArray], FloatArray], point: FloatArray, count: int, key: Subkey
) -> FloatArray:
    """Return `count` random points around `point`, at which every output of `evaluate` is finite.

    `evaluate` returns a row for each point, and the log density is its first element.
    """
    words = np.random.Philox(key=np.array(key)).random_raw((count, len(point)))
    offsets = words.view(np.int64).astype(np.float64) * (_DISPERSAL_RADIUS / 2**63)
    points = _apply_offsets(evaluate, point, offsets.copy())
    if (points == point).all(axis=0).any():
        # An offset was lost to rounding: the units differ too much for one radius to suit them.
        points = _apply_offsets(evaluate, point, offsets * np.where(point == 0, 1, abs(point) / 2))
    return points


def _apply_offsets(
    evaluate: Callable[[FloatArray], FloatArray], point: FloatArray, offsets: FloatArray
) -> FloatArray:
    """Add each row of `offsets` to `point`, shrinking it in place until the result is usable."""
    count = len(offsets)
    max_drop = _MAX_LOG_DENSITY_DROP + _MAX_LOG_DENSITY_DROP_PER_DIMENSION * len(point)
    min_log_density = evaluate(point[None])[0, 0] - max_drop
    points, pending = np.tile(point, (count, 1)), np.arange(count)
    for _ in range(_MAX_SHRINK_COUNT):
        candidates = point + offsets[pending]
        outputs = evaluate(candidates)
        is_accepted = np.isfinite(outputs).all(axis=1) & (outputs[:, 0] >= min_log_density)
        points[pending[is_accepted]] = candidates[is_accepted]
        if not len(pending := pending[~is_accepted]):
            break
        offsets *= _SHRINK_FACTOR
    return points
