"""`metropolis`: adaptive Metropolis-Hastings chains that run in parallel."""

import functools
import math
from collections.abc import Callable

import numpy as np

from fastmc._adaptation.coverage_search import CoverageSearchResult
from fastmc._adaptation.known_modes import cover_modes
from fastmc._inference.mcmc.bridge_sampling import estimate_log_integral
from fastmc._inference.mcmc.chains import Chains, Tuning
from fastmc._inference.mcmc.diagnostics import compute_diagnostics
from fastmc._inference.mcmc.gradient_warmup import MIN_GRADIENT_DIMENSION, fit_with_gradients
from fastmc._inference.mcmc.initial_points import Initial, Start, disperse_points
from fastmc._inference.mcmc.metropolis_target import METHOD, Target, read_start
from fastmc._inference.mcmc.parameters import Support
from fastmc._inference.mcmc.proposals import ProposalCycle
from fastmc._inference.mcmc.state import ChainState, Field, make_infinite_density_error
from fastmc._inference.mcmc.warmup import run_warmup, tune_cycle
from fastmc._runtime.progress import ProgressBar
from fastmc._runtime.type_aliases import DistributionLike, FloatArray, PointFunction, Seed
from fastmc._runtime.validation import validate_integer, warn_unreliable
from fastmc._search.density_modes import find_modes
from fastmc.random import Generator
from fastmc.random._private_key import derive_subkey, make_subkey_generator
from fastmc.random._subkeys import Subkey

_MAX_STEP_COUNT = 2**50  # so that the kernel's step arithmetic cannot overflow
_TUNING_STEP_COUNT = 500
_MAX_NAN_FRACTION, _MAX_NAN_COUNT = 0.05, 10  # of the proposals; exceeding both is an error
_SEARCH_START_COUNT = 64
_SEARCH_SCALES = 1.0, 4.0, 16.0, 64.0  # of the starts around the fit, in its standard deviations


def _require_finite_target(state: ChainState, target: Target) -> None:
    """Raise ValueError if a chain has reached +inf. It never leaves, so one late check suffices."""
    log_targets = state.get_row(Field.LOG_TARGET)
    if log_targets.max() == math.inf:
        point = target.to_flat(state.points[:, [np.argmax(log_targets)]].T)[0]
        raise make_infinite_density_error("target", np.squeeze(point))


def _require_rare_nans(target: Target, proposal_count: int) -> None:
    if len(target.nan_points) > max(_MAX_NAN_COUNT, _MAX_NAN_FRACTION * proposal_count):
        point = np.array(min(target.nan_points, key=lambda point: (math.hypot(*point), point)))
        raise ValueError(
            f"target is NaN or overflows at {len(target.nan_points)} of {proposal_count} "
            f"proposals, such as x = {target.format_point(point)}. Declare its bounds in "
            "support, or return a density of zero outside them"
        )


def _make_state(target: Target, start: Start, key: Subkey) -> ChainState:
    points = target.initial_points
    if start.is_single_point:
        points = disperse_points(
            lambda x: target.evaluate(x)[:, None], points[0], start.chain_count, key
        )
    return ChainState.from_points(points, target.evaluate(points))


def _warm_up(
    target: Target,
    state: ChainState,
    length: int | None,
    step_count: int,
    rng: Generator,
    report: Callable[[], object],
) -> tuple[ProposalCycle, CoverageSearchResult]:
    """Fit the proposals, and extend them to the modes that the chains have not reached."""
    dimension, chain_count = state.points.shape
    density, shape = target.tile_function, target.point_shape
    adapt = functools.partial(run_warmup, density, state, shape, length, step_count, rng, report)
    fitted = None
    if (
        length is None
        and dimension >= MIN_GRADIENT_DIMENSION
        and (gradient := target.compile_gradient())
    ):
        best_point = state.points[:, np.argmax(state.get_row(Field.LOG_TARGET))].copy()
        fitted = fit_with_gradients(
            gradient, best_point, tuple(rng.bit_generator.random_raw(2)), report
        )
    starts = state.points.T.copy()
    if fitted is None:
        cycle, coverage = adapt()
    else:
        points = fitted[1][rng.integers(len(fitted[1]), size=chain_count)]
        state.rows[...] = ChainState.from_points(points, target.evaluate(points)).rows
        cycle = tune_cycle(ProposalCycle(fitted[0], shape), density, state, _TUNING_STEP_COUNT, rng)
        coverage = CoverageSearchResult(cycle.fit)
    if length == 0 or target.evaluator is None or state.get_row(Field.LOG_TARGET).max() == math.inf:
        return cycle, coverage
    center = state.points.mean(axis=1)
    scales = np.hypot.reduce(cycle.fit.heaviest_component.cholesky, axis=1)
    scales = scales * np.resize(_SEARCH_SCALES, _SEARCH_START_COUNT)[:, None]
    dispersed = center + scales * rng.standard_normal(scales.shape)
    starts = np.vstack([starts[:_SEARCH_START_COUNT], dispersed])
    modes = find_modes(target.evaluator, starts.reshape(-1, *shape))
    if (fit := cover_modes(cycle.fit, modes, target.evaluate, rng)) is cycle.fit:
        return cycle, coverage
    if fitted is None:
        cycle, coverage = adapt(fit)
        fit = cover_modes(cycle.fit, modes, target.evaluate, rng)  # a refit drops light modes
    return tune_cycle(ProposalCycle(fit, shape), density, state, _TUNING_STEP_COUNT, rng), coverage


def _build_chains(
    target: Target, steps: FloatArray, acceptance_rate: float, tuning: Tuning, key: Subkey
) -> Chains:
    """`steps` has shape (chain, draw, d + 1): free coordinates, then the log density."""
    free, log_densities = steps[..., :-1].copy(), steps[..., -1].copy()
    samples, log_jacobians = target.to_flat(free)
    diagnostics = r_hat, ess, tail_ess = compute_diagnostics(samples)
    if target.chart:  # a singular target can have a constant coordinate, which is not a failure
        is_constant = np.ravel(np.ptp(target.chart.get_test_points(), axis=0) == 0)
        r_hat[is_constant] = 1.0
        ess[is_constant] = tail_ess[is_constant] = log_densities.size
    estimate = functools.partial(estimate_log_integral, target.evaluate, free, log_densities, key)
    return Chains._from_flat(
        target.space,
        samples,
        acceptance_rate,
        diagnostics=diagnostics,
        sample_stats={"lp": log_densities - log_jacobians},
        tuning=tuning,
        estimate_evidence=estimate,
    )


def metropolis(
    target: PointFunction | DistributionLike,
    initial: Initial,
    draws: int = 1000,
    *,
    chains: int | None = None,
    support: Support = None,
    warmup: int | None = None,
    thin: int = 1,
    log: bool = False,
    args: tuple[object, ...] = (),
    vectorized: bool = False,
    progress: bool | None = None,
    rng: Seed = None,
) -> Chains:
    """Sample a target with adaptive Metropolis-Hastings chains.

    The warm-up fits a mixture of Student's t distributions to all chains together, searches for
    regions and modes that the fit does not cover, and extends the fit to them. Then adaptation
    stops, and each chain alternates between random-walk proposals with the covariance of the fit
    and independence proposals drawn from it. The target needs no gradient.

    Parameters
    ----------
    target : callable or distribution
        A density ``target(x, *args)`` need not be normalized. It must be zero outside its support.
        A proposal at which it is NaN is rejected, and counted in `Chains.nan_count`.
    initial : float, vector, dict, matrix, list of dicts, or Chains
        As for `nuts`, but for a vector. That is one point if `chains` is given, or if `target`
        accepts only vectors. If `target` accepts only numbers, each entry starts a chain.
    draws : int, optional
        The number of draws to keep from each chain.
    chains : int, optional
        By default 8, or as many as `initial` has.
    support : tuple, str or dict, optional
        As for `nuts`.
    warmup : int, optional
        The number of adaptation steps for each chain. By default they continue until the chains
        converge. If it is 0, as it is when resuming, the searches are skipped too.
    thin : int, optional
        The number of steps per kept draw.
    log : bool, optional
        Whether a density returns its logarithm.
    args : tuple, optional
        Further arguments for a density.
    vectorized : bool, optional
        Whether a density takes a batch of points, in which case it is not compiled.
    progress : bool, optional
        Whether to show a progress bar. By default, slow calls show one in interactive sessions.
    rng : seed or generator, optional

    Returns
    -------
    Chains

    Raises
    ------
    ValueError
        If `target` is NaN at `initial`, or at over 5% of the proposals after the warm-up; or if
        `initial` is a vector that can be read both ways.

    Warns
    -----
    ReliabilityWarning
        If for any coordinate R-hat is above 1.01, the effective sample size is below 400 or that
        of the tails is below 200; or if the extended fit does not cover the target.

    Examples
    --------
    >>> import numpy as np, fastmc
    >>> def log_density(x):
    ...     return -((x[0] - 3) ** 2) - 100 * (x[1] - x[0]) ** 2
    >>> chains = fastmc.metropolis(log_density, np.zeros((4, 2)), 10**4, log=True, rng=1)
    >>> chains.samples.mean(axis=(0, 1)).round(1)
    array([3., 3.])
    """
    start = read_start(target, initial, chains, support, args, vectorized)
    draws = validate_integer(draws, "draws", 1, _MAX_STEP_COUNT)
    thin = validate_integer(thin, "thin", 1, _MAX_STEP_COUNT // draws)
    if warmup is not None:
        warmup = validate_integer(warmup, "warmup", maximum=_MAX_STEP_COUNT)
    density = Target(target, start, log=log, args=args, vectorized=vectorized)
    density.require_valid_start(start.is_single_point, log)
    step_count = draws * thin
    steps = np.empty((start.chain_count, draws, density.initial_points.shape[1] + 1))
    with derive_subkey(rng) as key:
        with np.errstate(all="ignore"), ProgressBar(progress, step_count, "steps") as bar:
            # A resumed run has another stream, even if it has the same seed.
            run_index = start.tuning["run_index"] + 1 if start.tuning else 0
            generator = make_subkey_generator(key)
            generator.bit_generator.random_raw(run_index * 2)
            state = _make_state(density, start, key)
            _require_finite_target(state, density)
            report = functools.partial(bar.update, 0, lambda: "warm-up")
            if start.tuning is not None and not warmup:
                cycle = ProposalCycle.from_plain_data(start.tuning["cycle"])
                coverage = CoverageSearchResult(cycle.fit, True, start.tuning["uncovered_mass"])
            else:
                report()
                total = start.chain_count * step_count
                cycle, coverage = _warm_up(density, state, warmup, total, generator, report)
            density.nan_points.clear()
            counts = cycle.advance_chains(
                density.tile_function, state, step_count, generator, steps, thin, bar.update
            )
            _require_finite_target(state, density)
            _require_rare_nans(density, start.chain_count * step_count)
            tuning = {
                "method": METHOD,
                "positions": state.points.T.copy()
                if density.chart is None
                else density.to_flat(state.points.T)[0],
                "cycle": cycle.to_plain_data(),
                "uncovered_mass": coverage.uncovered_mass,
                "run_index": run_index,
                "nan_count": len(density.nan_points),
            }
            result = _build_chains(density, steps, counts.acceptance_rate, tuning, key)
        least_ess = result._diagnostics.ess.min()
        if reason := result._get_warning_reason() or coverage.get_warning_reason(least_ess):
            warn_unreliable(f"these chains are unreliable: {reason}")
    return result
