"""`simulate`: runs a model's paths until a stopping rule is met."""

__lazy_modules__ = ["fastmc._simulation.device_accumulator"]

import math
from collections.abc import Callable

from fastmc._compiler.api import Explanation, describe_trace
from fastmc._compiler.frontend.context import TraceError
from fastmc._estimators.block_runner import MAX_POINT_COUNT
from fastmc._estimators.executor import Executor
from fastmc._estimators.finalize import diagnose_mean
from fastmc._estimators.mean import accumulate_points
from fastmc._estimators.moments import get_mean_and_stderr
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._runtime.type_aliases import Seed
from fastmc._runtime.validation import to_argument_tuple, validate_integer
from fastmc._simulation.accumulator import PathAccumulator
from fastmc._simulation.device_accumulator import DevicePathAccumulator
from fastmc._simulation.model import Model
from fastmc._simulation.replay import Replayer
from fastmc._simulation.result import Simulation
from fastmc._simulation.selection import get_path_trace, make_runner
from fastmc._simulation.verification import TEST_KEY
from fastmc.random._private_key import derive_subkey


def _accumulate_paths(model: Model, rule: StoppingRule, store: bool) -> PathAccumulator:
    if rule.device is None:
        accumulator = PathAccumulator(make_runner(model), rule.n, store=store)
        accumulate_points(accumulator, rule)
        return accumulator
    with rule.device.activate():
        accumulator = DevicePathAccumulator(rule.device, model, rule.n, store=store)
        accumulate_points(accumulator, rule._replace(device=None))  # it has its own batch source
        return accumulator


def _run_simulation(model: Model, rule: StoppingRule, store: bool) -> Simulation:
    accumulator = _accumulate_paths(model, rule, store)
    runner = accumulator.runner
    mean, warning_reasons = diagnose_mean(accumulator, "model")
    rule.warn_if_tolerance_unmet(accumulator.spec, *mean._flatten()[1:])
    sds = get_mean_and_stderr(accumulator.get_moments())[1] * math.sqrt(mean.n)
    return Simulation(
        mean, warning_reasons, accumulator.columns, sds, Replayer(runner.model, runner)
    )


def _attach_replay(error: Exception, model: Model) -> None:
    """Give an exception from a path a `replay` that runs that path, or any other, in Python."""
    if (path_index := vars(error).get("path_index")) is not None:
        vars(error)["replay"] = Replayer(model).run_path
        error.add_note(f"To run that path again, call this exception's replay({path_index}).")


def _validate_model(model: object) -> None:
    if not callable(model):
        raise TypeError(f"model must be a function, got {model!r}")


def explain_model(model: Callable[..., object], args: object) -> Explanation:
    """Say whether `simulate` compiles `model`, and why not."""
    _validate_model(model)
    try:
        trace = get_path_trace(Model(model, to_argument_tuple(args), TEST_KEY)).trace
    except TraceError as error:
        return Explanation("pointwise", str(error))
    return Explanation("compiled", describe_trace(trace))


def simulate(
    model: Callable[..., object],
    n: int | None = None,
    *,
    args: object = (),
    store: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    device: str | None = None,
    rng: Seed = None,
) -> Simulation:
    """Run `n` independent paths of a stochastic model that is written for one path.

    The model is compiled to vector code. If it cannot be, it runs in Python with the same draws,
    and ``explain(model, args=args)`` says why. Path `i` depends only on `rng`, `i` and `args`.

    Parameters
    ----------
    model : callable
        ``model(rng, *args)`` draws with the methods of `Generator`, and returns a number, an array
        or a dict of these. The values must be finite, and the shapes the same in every path.
    n : int, optional
        The number of paths: 10^6 by default. With a tolerance it is the maximum: 10^9 by default.
    args : tuple, optional
        Further arguments for `model`. Runs with the same seed use common random numbers.
    store : bool, optional
        Whether to keep every path's output. Without them, memory use does not depend on `n`.
    rtol, atol : float, optional
        Stop once every output's mean has ``stderr <= max(atol, rtol * abs(value))``.
    progress : bool, optional
        Whether to show a progress bar. By default a long interactive run shows one.
    executor : distributed.Client or concurrent.futures.Executor, optional
        Run the paths on its workers. The result does not change.
    device : str, optional
        "cuda" or "cuda:1" runs the paths on that GPU, where the samples then remain.
        The result does not change.
    rng : seed or generator, optional

    Returns
    -------
    Simulation

    Raises
    ------
    Exception
        The one that the first failing path raises in Python. Its `path_index` attribute is that
        path's index, and its ``replay(path_index)`` runs the path again.
    MemoryError
        Before the run, if the samples would not fit in memory.

    Examples
    --------
    >>> import fastmc
    >>> def count_steps(rng, barrier):
    ...     position, step_count = 0, 0
    ...     while abs(position) < barrier:
    ...         position += 1 if rng.random() < 0.5 else -1
    ...         step_count += 1
    ...     return step_count
    >>> result = fastmc.simulate(count_steps, 10**5, args=(5,), rng=1)
    >>> print(f"{result.mean.value:.0f} {result.quantile(0.5).value:.0f}")
    25 19
    """
    _validate_model(model)
    rule = StoppingRule.from_arguments(None, rtol, atol, progress, executor, device)
    if n is not None:
        rule = rule._replace(n=validate_integer(n, "n", 1, MAX_POINT_COUNT))
    with derive_subkey(rng) as key:
        bound_model = Model(model, to_argument_tuple(args), key)
        try:
            return _run_simulation(bound_model, rule, bool(store))
        except Exception as error:
            _attach_replay(error, bound_model)
            raise
