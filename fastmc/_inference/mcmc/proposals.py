"""The proposals of a set of Metropolis-Hastings chains, and their tuning."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fastmc._adaptation.components import Component
from fastmc._adaptation.mixture_em import FINE_MIN_GAIN, StudentTMixture
from fastmc._adaptation.triangular_map import CONDITIONAL_DTYPE, TriangularMap
from fastmc._execution import parallel
from fastmc._execution.tile_function import TileFunction, raise_failure
from fastmc._inference.mcmc.metropolis_kernel import (
    CYCLE_LENGTH,
    Layout,
    Schedule,
    TileFunctions,
    advance_groups,
    count_independence_steps,
)
from fastmc._inference.mcmc.state import ChainState, Field
from fastmc._runtime.type_aliases import FloatArray
from fastmc._tiles.combinators import make_builtin_sampler
from fastmc._tiles.runner import choose_tile_size
from fastmc._variates.continuous.exponential import STANDARD_EXPONENTIAL
from fastmc.random import Generator

_MIN_STEPS_PER_THREAD = 2**13  # summed over chains; fewer do not repay the cost of a thread
# Divided by sqrt(d), the best step for a normal target (Roberts, Gelman and Gilks, 1997).
_OPTIMAL_SCALE = 2.38
_MIN_STEP_SCALE, _MAX_STEP_SCALE = 1e-100, 1e3  # these keep the increments finite and nonzero
_MAX_SCALE_CHANGE = 10.0  # in one tuning, since an acceptance rate near 0 or 1 is imprecise
# Above this acceptance rate of independence proposals, more components would gain little.
_SUFFICIENT_RATE = 0.65
_NO_SAMPLES = np.empty(0)
_NO_MAP = TileFunction(0, [])  # a placeholder that is never called
_NORMAL = statistics.NormalDist()


class AcceptanceCounts(NamedTuple):
    """The proposals of each kind that were made and that were accepted, over all chains."""

    walk_proposed: int
    walk_accepted: float
    independence_proposed: int
    independence_accepted: float

    @property
    def acceptance_rate(self) -> float:
        accepted_count = self.walk_accepted + self.independence_accepted
        return accepted_count / (self.walk_proposed + self.independence_proposed)


@dataclasses.dataclass(frozen=True)
class ProposalCycle:
    """A cycle of random-walk proposals shaped like `fit`, and independence proposals from it."""

    fit: StudentTMixture
    point_shape: tuple[int, ...]
    step_scale: float = 1.0  # relative to the optimum for a normal target
    independence_per_cycle: int = CYCLE_LENGTH // 2
    walk_rate: float = 0.25  # the latest acceptance rate of each kind
    independence_rate: float = 0.0

    def to_plain_data(self) -> dict[str, object]:
        """Return the fields as arrays and numbers, which a pickle can hold in any release."""
        fit, fields = self.fit, {**vars(self)}
        conditionals = fit.triangular_map and fit.triangular_map.conditionals.view(np.float64)
        return fields | {"fit": (list(map(tuple, fit.components)), fit.df, conditionals)}

    @classmethod
    def from_plain_data(cls, data: Mapping[str, Any]) -> Self:
        components, df, conditionals = data["fit"]
        triangular_map = None
        if conditionals is not None:
            dimension = math.prod(data["point_shape"])
            triangular_map = TriangularMap(conditionals.view(CONDITIONAL_DTYPE), dimension)
        fit = StudentTMixture(tuple(map(Component._make, components)), df, triangular_map)
        return cls(**{**data, "fit": fit})

    def _build_functions(self, target: TileFunction) -> TileFunctions[TileFunction]:
        proposal = self.fit.to_distribution(self.point_shape)
        scale = self.step_scale * _OPTIMAL_SCALE / math.sqrt(math.prod(self.point_shape))
        triangular_map = self.fit.triangular_map
        return TileFunctions(
            target,
            self.fit.make_step_distribution(self.point_shape, scale).build_sampler(),
            proposal.build_sampler(),
            proposal.build_log_density(),
            make_builtin_sampler(STANDARD_EXPONENTIAL),
            triangular_map.inverse if triangular_map else _NO_MAP,
            triangular_map.forward if triangular_map else _NO_MAP,
        )

    def advance_chains(
        self,
        target: TileFunction,
        state: ChainState,
        step_count: int,
        rng: Generator,
        samples: FloatArray = _NO_SAMPLES,
        thin: int = 1,
        report_progress: Callable[[int], object] = lambda completed_count: None,
    ) -> AcceptanceCounts:
        """Advance `state` in place, and store every `thin`-th step in `samples`.

        Its shape is (chain, draw, d + 1): a point, then its log target.
        """
        dimension, chain_count = state.points.shape
        functions = self._build_functions(target)  # they own the memory that the closures refer to
        closures = tuple(function.closure for function in functions)
        stream_id = tuple(rng.bit_generator.random_raw(2))
        stride = choose_tile_size(dimension + 8, target)  # with room for the fields
        group_size = min(chain_count, stride)
        group_count = -(-chain_count // group_size)
        layout = Layout(dimension, chain_count, group_size, stride)
        walk_accepted = state.get_row(Field.WALK_ACCEPTED_COUNT)
        independence_accepted = state.get_row(Field.INDEPENDENCE_ACCEPTED_COUNT)
        walk_accepted[:] = independence_accepted[:] = 0.0

        # Each batch refills the buffers. A Python target is too slow for that and handles Ctrl-C
        # itself, so it runs in one batch.
        controller = parallel.BatchSizeController(
            step_count if target.holds_gil else CYCLE_LENGTH // group_count + 2
        )
        start = 0
        while start < step_count:
            stop = min(start + controller.batch_size * (stride // group_size), step_count)
            schedule = Schedule(start, stop, step_count, self.independence_per_cycle, thin)
            min_group_count = -(-_MIN_STEPS_PER_THREAD // (group_size * (stop - start)))
            grain_size = group_count if target.holds_gil else min_group_count
            arrays = state.rows.reshape(-1), samples.reshape(-1)
            arguments = closures, stream_id, tuple(schedule), tuple(layout), *arrays
            if not parallel.parallel_for(
                advance_groups, group_count, grain_size, *arguments, first_batch_size=2
            ):
                raise_failure(target)
            controller.record_batch(controller.batch_size)
            report_progress(stop)
            start = stop
        independence_count = count_independence_steps(step_count, self.independence_per_cycle)
        return AcceptanceCounts(
            (step_count - independence_count) * chain_count,
            float(walk_accepted.sum()),
            independence_count * chain_count,
            float(independence_accepted.sum()),
        )

    def tune_steps(self, counts: AcceptanceCounts, allow_independence: bool = True) -> Self:
        """Return a cycle with a new step scale, and a new proportion of the two kinds of step."""
        dimension = math.prod(self.point_shape)
        scale, walk_rate, rate = self.step_scale, self.walk_rate, self.independence_rate
        if counts.walk_proposed:
            # The acceptance rate of a normal target is 2 Phi(-c * scale). Its optimum falls from
            # 0.44 in one dimension to 0.234 in many (Roberts, Gelman and Gilks, 1997).
            walk_rate = (counts.walk_accepted + 0.5) / (counts.walk_proposed + 1)
            optimal_rate = 0.234 + 0.206 / dimension
            change = _NORMAL.inv_cdf(optimal_rate / 2) / _NORMAL.inv_cdf(walk_rate / 2)
            scale *= (
                min(change, _MAX_SCALE_CHANGE) if counts.walk_accepted else 1 / _MAX_SCALE_CHANGE
            )
            scale = min(max(scale, _MIN_STEP_SCALE), _MAX_STEP_SCALE)
        if counts.independence_proposed:
            rate = counts.independence_accepted / counts.independence_proposed

        # Divide the cycle by each kind's expected squared jump distance, relative to that of
        # independent draws.
        walk_distance = min(walk_rate * (_OPTIMAL_SCALE * scale) ** 2 / (2 * dimension), walk_rate)
        per_cycle = round(CYCLE_LENGTH * rate**2 / (rate**2 + walk_distance**2 + 1e-300))
        # Only the random walk reaches regions that the fit misses, so a poor fit keeps more of it.
        is_good_fit = rate > (0.4 if len(self.fit.components) == 1 else 0.75)
        per_cycle = min(max(per_cycle, 1), CYCLE_LENGTH - (1 if is_good_fit else 3))
        per_cycle = per_cycle if allow_independence else 0
        return type(self)(self.fit, self.point_shape, scale, per_cycle, walk_rate, rate)

    def refit_mixture(
        self,
        points: FloatArray,
        weights: FloatArray,
        ess_fraction: float = 1.0,
        allow_new_components: bool = True,
    ) -> Self:
        """Return a cycle whose mixture is fitted to `points`, of shape (d, n)."""
        may_grow = allow_new_components and self.independence_rate < _SUFFICIENT_RATE
        min_gain = FINE_MIN_GAIN if may_grow else math.inf
        fit = self.fit.refit(
            points, weights, ess_fraction=ess_fraction, min_gain=min_gain, allow_map=True
        )
        return dataclasses.replace(self, fit=fit)
