"""`nuts`: Hamiltonian Monte Carlo with compiled gradients."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from fastmc._compiler import Evaluator, NotCompiledError, make_gradient_evaluator
from fastmc._inference.mcmc.array_math import LANE_COUNT, round_up_to_lanes
from fastmc._inference.mcmc.ascent import leave_far_tails
from fastmc._inference.mcmc.bridge_sampling import estimate_log_integral
from fastmc._inference.mcmc.chains import Chains, Tuning
from fastmc._inference.mcmc.initial_points import (
    Initial,
    Start,
    disperse_points,
    make_test_points,
    read_initial,
)
from fastmc._inference.mcmc.metric import Metric
from fastmc._inference.mcmc.missed_modes import describe_missed_modes
from fastmc._inference.mcmc.nuts_kernel import (
    MAX_DIMENSION,
    MAX_ITERATION_COUNT,
    Outcome,
    Statistic,
)
from fastmc._inference.mcmc.nuts_runner import Runner, SamplerState, Window
from fastmc._inference.mcmc.nuts_warmup import (
    DEFAULT_TARGET_ACCEPT,
    DEFAULT_WARMUP_LENGTH,
    make_initial_state,
    run_warmup,
    tune_step_size,
)
from fastmc._inference.mcmc.parameters import Support
from fastmc._runtime.progress import ProgressBar
from fastmc._runtime.type_aliases import FloatArray, PointFunction, Seed
from fastmc._runtime.validation import (
    to_argument_tuple,
    validate_integer,
    validate_real_number,
    warn_unreliable,
)
from fastmc.random._private_key import derive_subkey

_METHOD = "nuts"
_DEFAULT_CHAIN_COUNT = LANE_COUNT
_MAX_LENGTH = MAX_ITERATION_COUNT >> 10  # leaves room in the stream for retries and resumed runs

# By default, a divergence restarts the draws with the step size multiplied by the next of these.
_RETRY_FACTORS = 0.65, 0.65


def _require_scalar_result(log_density: PointFunction, start: Start, args: object) -> None:
    """Call the function in Python, to explain a failure in terms of the user's own point."""
    flat = start.space.constrain(start.points[:1])[0][0].copy()
    try:
        result = log_density(start.space.to_point(flat), *to_argument_tuple(args))
    except Exception as error:
        error.add_note(f"raised by log_density at initial: {start.space.format_point(flat)}")
        raise error from None
    if np.asarray(result).dtype.kind not in "biuf":
        raise ValueError(
            f"log_density must return one real number, but returned {result!r:.80} at initial"
        ) from None
    if np.size(result) != 1:
        raise ValueError(
            f"log_density must return one number, but returned shape {np.shape(result)} at "
            "initial. Sum the terms of the log density"
        ) from None


def _compile_gradient(log_density: PointFunction, start: Start, args: object) -> Evaluator:
    if not callable(log_density):
        raise TypeError(f"log_density must be a function, got {log_density!r:.80}")
    try:
        return make_gradient_evaluator(
            start.space.wrap(log_density),
            lambda: make_test_points(start.points),
            args=args,
            name="log_density",
            point_shape=(start.space.dimension,),
            lane_count=LANE_COUNT,
        )
    except Exception as error:
        _require_scalar_result(log_density, start, args)
        if isinstance(error, NotCompiledError):
            raise ValueError(
                f"log_density does not compile, so nuts has no gradient: {error.reason}. Rewrite "
                "that step, or use fastmc.metropolis(..., log=True), which needs no gradient"
            ) from None
        raise


def _require_finite_start(target: Evaluator, start: Start) -> None:
    outputs = target(start.points)
    if np.isfinite(outputs).all():
        return
    chain, column = np.argwhere(~np.isfinite(outputs))[0]
    location = "initial" if start.is_single_point else f"initial[{chain}]"
    point = start.space.format_point(start.space.constrain(start.points[chain])[0])
    if column == 0:
        raise ValueError(
            f"log_density is {outputs[chain, 0]} at {location} ({point}): start where it is "
            "finite, and declare the bounds of each parameter in support"
        )
    label = list(start.space.iterate_labels(is_free=True))[column - 1]
    raise ValueError(
        f"the gradient of log_density with respect to {label} is {outputs[chain, column]} at "
        f"{location} ({point}): start where it is finite"
    )


def _make_state(runner: Runner, start: Start, has_warmup: bool) -> SamplerState:
    """Return whole groups of chains. Surplus ones cost nothing, and help the warm-up."""
    if (tuning := start.tuning) is not None:
        metric = Metric(*(tuning[name] for name in Metric._fields))
        return SamplerState(tuning["positions"], tuning["step_sizes"], metric, tuning["iteration"])
    count = round_up_to_lanes(start.chain_count)
    if start.is_single_point:
        positions = disperse_points(runner.target, start.points[0], count, runner.key)
    else:
        positions = start.points[np.arange(count) % start.chain_count]
    if has_warmup:
        scales = make_initial_state(positions, runner.target(positions)[:, 1:]).metric.scales
        positions = leave_far_tails(runner.target, positions, scales)
    return make_initial_state(positions, runner.target(positions)[:, 1:])


def _to_tuning(state: SamplerState) -> Tuning:
    fields = state._asdict()
    return {"method": _METHOD, **fields.pop("metric")._asdict(), **fields}


def _iterate_divergence_reasons(outcomes: FloatArray) -> Iterator[str]:
    if count := np.count_nonzero(outcomes == Outcome.ENERGY_ERROR):
        yield (
            f"{count} of {outcomes.size} trajectories were divergent, so the draws may miss a "
            "region of high curvature. Reparameterize (for a hierarchical model, use the "
            "non-centered form), or raise target_accept toward 1"
        )
    if count := np.count_nonzero(outcomes == Outcome.NOT_FINITE):
        yield (
            f"{count} of {outcomes.size} trajectories were divergent because log_density or its "
            "gradient was not finite. Declare the bounds of each parameter in support, and check "
            "that the density is not improper"
        )


def _build_chains(runner: Runner, start: Start, window: Window, is_final: bool = True) -> Chains:
    """Collect the draws that every chain has completed. If `is_final`, look for missed modes."""
    draw_count, target = window.count_iterations(), runner.target
    state = window.get_state(draw_count)
    free = window.get_positions(start.chain_count, draw_count)
    samples, log_jacobians = start.space.constrain(free)
    statistics = np.moveaxis(window.statistics[: start.chain_count, :draw_count], 2, 0).copy()
    outcomes = statistics[Statistic.OUTCOME]
    sample_stats = {
        "lp": statistics[Statistic.LOG_DENSITY] - log_jacobians,
        "diverging": (outcomes == Outcome.ENERGY_ERROR) | (outcomes == Outcome.NOT_FINITE),
        "energy": statistics[Statistic.ENERGY],
        "n_steps": statistics[Statistic.STEP_COUNT].astype(np.int64),
        "tree_depth": np.frexp(statistics[Statistic.STEP_COUNT])[1].astype(np.int64),
        "reached_max_treedepth": outcomes == Outcome.MAX_DEPTH,
        "step_size": statistics[Statistic.STEP_SIZE],
        "acceptance_rate": statistics[Statistic.ACCEPTANCE_RATE],
    }
    estimate_evidence = functools.partial(
        estimate_log_integral,
        lambda points: target(points)[:, 0],
        free,
        statistics[Statistic.LOG_DENSITY],
        runner.key,
        state.metric,
    )
    reasons = list(_iterate_divergence_reasons(outcomes))
    if is_final and (
        missed := describe_missed_modes(
            target, start.space, start.points[0], free, estimate_evidence
        )
    ):
        reasons.insert(0, missed)
    return Chains._from_flat(
        start.space,
        samples,
        float(sample_stats["acceptance_rate"].mean()),
        sample_stats=sample_stats,
        tuning=_to_tuning(state),
        estimate_evidence=estimate_evidence,
        sampler_reasons=tuple(reasons),
    )


def _draw_chains(
    runner: Runner,
    start: Start,
    state: SamplerState,
    draws: int,
    retry_factors: tuple[float, ...],
    report: Callable[[int], object],
) -> Chains:
    """Sample after the warm-up. A KeyboardInterrupt gets the draws so far as an attribute."""
    factors = iter(retry_factors)
    while True:
        factor = next(factors, None)
        window = Window(runner, state, draws, stop_on_divergence=factor is not None)
        try:
            window.run(report)
            if factor is None or not window.has_diverged():
                return _build_chains(runner, start, window)
        except KeyboardInterrupt as error:
            if count := window.count_iterations():
                vars(error)["chains"] = _build_chains(runner, start, window, is_final=False)
                error.add_note(
                    f"The first {count} draws of each chain are this exception's `chains` "
                    "attribute. Pass that as `initial` to resume."
                )
            raise
        # The point at which the window stopped depends on timing, so nothing of it is kept.
        state = state._replace(
            step_sizes=state.step_sizes * factor, iteration=state.iteration + draws
        )


def nuts(
    log_density: PointFunction,
    initial: Initial,
    draws: int = 1000,
    *,
    chains: int | None = None,
    support: Support = None,
    warmup: int | None = None,
    target_accept: float | None = None,
    args: tuple[object, ...] = (),
    progress: bool | None = None,
    rng: Seed = None,
) -> Chains:
    """Sample a differentiable log density with the No-U-Turn sampler.

    The function is ordinary NumPy and SciPy code, which fastmc compiles together with its
    gradient. The warm-up pools all chains to fit the step size and a metric, which corrects the
    scales and the strongest correlations.

    Parameters
    ----------
    log_density : callable
        ``log_density(point, *args)`` returns one number, and need not be normalized. `point` has
        the form of `initial`.
    initial : float, vector, dict, matrix, list of dicts, or Chains
        One point, around which the chains are dispersed: a number, a vector, or a dict of named
        numbers and arrays. A matrix or a list of dicts gives each chain its own point. An earlier
        `Chains` resumes with its support and tuning, and the result has only the new draws.
    draws : int, optional
        The number of draws to keep from each chain.
    chains : int, optional
        By default 8, or as many as `initial` has. Each group of 8 runs in the vector lanes of one
        thread, so fewer take no less time.
    support : tuple, str or dict, optional
        ``(lower, upper)``, ``"simplex"`` or ``"ordered"``, or a dict from names to those. A bound
        may be an array, infinite or None, and the strings apply to the last axis. The function
        sees constrained values, and fastmc adds the Jacobian.
    warmup : int, optional
        The number of adaptation iterations for each chain. By default it is 150, and more while
        the chains have not converged; when resuming it is 0.
    target_accept : float, optional
        The mean acceptance probability at which the step size aims. By default it is 0.8, and a
        divergence restarts the draws with a smaller step size, at most twice.
    args : tuple, optional
        Further arguments for `log_density`.
    progress : bool, optional
        Whether to show a progress bar. By default, slow calls show one in interactive sessions.
    rng : seed or generator, optional

    Returns
    -------
    Chains

    Raises
    ------
    KeyboardInterrupt
        On Ctrl-C. Its attribute ``chains`` has the draws so far, or is None if there are none.

    Warns
    -----
    ReliabilityWarning
        If a trajectory diverged, over 1% reached the maximum tree depth of 10, or E-BFMI is below
        0.3; or if for any coordinate R-hat is above 1.01, the effective sample size is below 400
        or that of the tails is below 200; or if a search finds a mode that the chains missed.

    Examples
    --------
    >>> import numpy as np, fastmc
    >>> from scipy import stats
    >>> y = np.array([4.1, 5.3, 4.8, 5.9, 5.2, 4.7, 5.4, 4.6])
    >>> def log_density(p):
    ...     log_likelihood = stats.norm.logpdf(y, p["mu"], p["sigma"]).sum()
    ...     return log_likelihood + stats.halfnorm.logpdf(p["sigma"])
    >>> initial, support = {"mu": 0.0, "sigma": 1.0}, {"sigma": (0, np.inf)}
    >>> chains = fastmc.nuts(log_density, initial, support=support, rng=1)
    >>> chains.samples["mu"].shape, float(chains.samples["mu"].mean().round(1))
    ((8, 1000), 5.0)
    """
    start = read_initial(initial, chains, support, _METHOD, _DEFAULT_CHAIN_COUNT)
    validate_integer(start.space.dimension, "the size of initial", 1, MAX_DIMENSION)
    draws = validate_integer(draws, "draws", 1, _MAX_LENGTH)
    if warmup is not None:
        warmup = validate_integer(warmup, "warmup", 0, _MAX_LENGTH)
    elif start.tuning is not None:
        warmup = 0
    acceptance = DEFAULT_TARGET_ACCEPT
    if target_accept is not None:
        acceptance = validate_real_number(target_accept, "target_accept")
        if not 0 < acceptance < 1:
            raise ValueError(f"target_accept must lie between 0 and 1, got {target_accept}")
    warmup_length = DEFAULT_WARMUP_LENGTH if warmup is None else warmup
    with derive_subkey(rng) as key:
        with (
            np.errstate(all="ignore"),
            ProgressBar(progress, warmup_length + draws, "draws") as bar,
        ):
            runner = Runner(_compile_gradient(log_density, start, args), key)
            _require_finite_start(runner.target, start)

            def report_warmup(count: int) -> None:
                bar.update(min(count, warmup_length), lambda: "warm-up")

            try:
                report_warmup(0)
                state = _make_state(runner, start, warmup != 0)
                if warmup != 0:
                    state = run_warmup(runner, state, warmup, acceptance, report_warmup)
                elif target_accept is not None and start.tuning is not None:
                    state = tune_step_size(runner, state, acceptance, report_warmup)
                retry_factors = _RETRY_FACTORS if target_accept is None and warmup != 0 else ()
                result = _draw_chains(
                    runner,
                    start,
                    state,
                    draws,
                    retry_factors,
                    lambda n: bar.update(warmup_length + n),
                )
            except KeyboardInterrupt as error:
                vars(error).setdefault("chains", None)
                raise
        if reason := result._get_warning_reason():
            warn_unreliable(f"these chains are unreliable: {reason}")
    return result
