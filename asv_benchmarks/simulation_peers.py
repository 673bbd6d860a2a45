"""The models of `simulation_models`, vectorized for NumPy and for ``jax.jit(jax.vmap(...))``.

A model is an initial state, a step and an output, written for either array namespace `xp`. A step
takes its draws from `rng`, and returns whether each path continues, followed by the next state.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_NUMPY_CHUNK_SIZE = 2**14  # paths at a time, so that the temporary arrays stay in the cache
_JAX_CHUNK_SIZE = 2**12  # a vectorized loop runs until the longest path of its chunk has ended


class VectorizedModel(NamedTuple):
    initial: tuple[float, ...]
    step: Callable[..., tuple]
    output: Callable[..., object]
    step_count: int | None = None  # if it is the same for every path


def _step_asian(xp, rng, price, total):
    price = price * xp.exp(0.03 / 52 + 0.2 * math.sqrt(1 / 52) * rng.normal())
    return True, price, total + price


def _step_heston(xp, rng, log_price, variance, minimum):
    z = rng.normal()
    w = -0.6 * z + 0.8 * rng.normal()
    deviation = xp.sqrt(variance * 0.01)
    log_price = log_price - 0.005 * variance + deviation * z
    variance = xp.maximum(variance + 0.02 * (0.04 - variance) + 0.3 * deviation * w, 0.0)
    return True, log_price, variance, xp.minimum(minimum, log_price)


def _step_epidemic(xp, rng, susceptible, infected, time):
    infection_rate = 0.01 * susceptible * infected
    total_rate = infection_rate + infected
    time = time + rng.exponential() / total_rate
    is_infection = rng.uniform() * total_rate < infection_rate
    infected = infected + (2.0 * is_infection - 1.0)
    return infected > 0, susceptible - is_infection, infected, time


def _step_photon(xp, rng, depth, direction):
    g = 0.75
    depth = depth + direction * rng.exponential()
    continues = (depth <= 2.0) & (depth >= 0.0) & (rng.uniform() <= 0.9)
    cosine = (1 + g * g - ((1 - g * g) / (1 - g + 2 * g * rng.uniform())) ** 2) / (2 * g)
    sines = xp.sqrt(xp.maximum((1 - direction * direction) * (1 - cosine * cosine), 0.0))
    return continues, depth, direction * cosine + sines * xp.cos(2 * math.pi * rng.uniform())


def _step_insurance(xp, rng, total):
    return True, total + xp.maximum(rng.compound_lognormal(5.0, 0.8) - 2.0, 0.0)


def _step_drift(xp, rng, count, generations):
    count = 1.0 * rng.binomial(50, count / 50)
    return (count > 0) & (count < 50), count, generations + 1


def _step_decision(xp, rng, evidence, time):
    evidence = evidence + 0.005 + 0.1 * rng.normal()
    return abs(evidence) < 1.0, evidence, time + 0.01


def _step_return(xp, rng, position, steps):
    position, steps = position + (2.0 * (rng.uniform() < 0.5) - 1.0), steps + 1
    return (position > 0) & (steps < 10_000), position, steps


def _step_repair(xp, rng, time, failures):
    time = time + 10.0 * rng.exponential() ** (1 / 1.5)
    has_failed = time <= 100.0
    return has_failed, time + 0.5 * rng.gamma(2.0), failures + has_failed


def _step_queue(xp, rng, arrival, total_wait, first, second, third):
    """Keep the servers' free times sorted, which needs no indexing."""
    arrival = arrival + 0.4 * rng.exponential()
    start = xp.maximum(arrival, first)
    end = start + rng.exponential()
    middle = xp.maximum(end, second)
    free_times = xp.minimum(end, second), xp.minimum(middle, third), xp.maximum(middle, third)
    return True, arrival, total_wait + (start - arrival), *free_times


MODELS = {
    "asian_option": VectorizedModel(
        (100.0, 0.0),
        _step_asian,
        lambda xp, _, total: math.exp(-0.05) * xp.maximum(total / 52 - 100.0, 0.0),
        52,
    ),
    "heston_barrier": VectorizedModel(
        (0.0, 0.04, 0.0),
        _step_heston,
        lambda xp, x, _, minimum: (minimum >= -0.15) * xp.maximum(xp.exp(x) - 1.0, 0.0),
        100,
    ),
    "epidemic": VectorizedModel((198.0, 2.0, 0.0), _step_epidemic, lambda xp, s, *_: 200.0 - s),
    "photon_transport": VectorizedModel((0.0, 1.0), _step_photon, lambda xp, z, _: 1.0 * (z > 2)),
    "insurance_losses": VectorizedModel((0.0,), _step_insurance, lambda xp, total: total, 10),
    "genetic_drift": VectorizedModel((5.0, 0.0), _step_drift, lambda xp, _, count: count),
    "decision_time": VectorizedModel((0.0, 0.0), _step_decision, lambda xp, _, time: time),
    "first_return": VectorizedModel((1.0, 0.0), _step_return, lambda xp, _, steps: steps),
    "machine_repair": VectorizedModel((0.0, 0.0), _step_repair, lambda xp, _, count: count),
    "server_queue": VectorizedModel(
        (0.0,) * 5, _step_queue, lambda xp, _, wait, *__: wait / 100, 100
    ),
}


class _NumPyDraws:
    """Draws one value for each of `count` paths."""

    def __init__(self, rng, count):
        self._rng, self._count = rng, count

    def normal(self):
        return self._rng.standard_normal(self._count)

    def uniform(self):
        return self._rng.random(self._count)

    def exponential(self):
        return self._rng.standard_exponential(self._count)

    def gamma(self, shape):
        return self._rng.standard_gamma(shape, self._count)

    def binomial(self, n, p):
        return self._rng.binomial(n, p)

    def compound_lognormal(self, rate, sigma):
        paths = np.repeat(np.arange(self._count), self._rng.poisson(rate, self._count))
        claims = np.exp(sigma * self._rng.standard_normal(paths.size))
        return np.bincount(paths, claims, self._count)


def _run_numpy_chunk(model, rng, out):
    """Step all running paths together, and drop those that have ended."""
    state = [np.full(out.size, value) for value in model.initial]
    if model.step_count:
        for _ in range(model.step_count):
            _, *state = model.step(np, _NumPyDraws(rng, out.size), *state)
        out[:] = model.output(np, *state)
        return
    indices = np.arange(out.size)
    while indices.size:
        continues, *state = model.step(np, _NumPyDraws(rng, indices.size), *state)
        if not continues.all():
            ended, running = np.flatnonzero(~continues), np.flatnonzero(continues)
            out[indices[ended]] = model.output(np, *(values[ended] for values in state))
            indices, state = indices[running], [values[running] for values in state]


def run_with_numpy(model, rng, path_count):
    out = np.empty(path_count)
    for start in range(0, path_count, _NUMPY_CHUNK_SIZE):
        _run_numpy_chunk(model, rng, out[start : start + _NUMPY_CHUNK_SIZE])
    return out


class _JaxDraws:
    """Draws one value, from a new key that is split from `key`."""

    def __init__(self, jax, key):
        self._jax, self.key = jax, key

    def _draw(self, name, *parameters):
        self.key, subkey = self._jax.random.split(self.key)
        return getattr(self._jax.random, name)(subkey, *parameters)

    def normal(self):
        return self._draw("normal")

    def uniform(self):
        return self._draw("uniform")

    def exponential(self):
        return self._draw("exponential")

    def gamma(self, shape):
        return self._draw("gamma", shape)

    def binomial(self, n, p):
        return self._draw("binomial", n, p)

    def compound_lognormal(self, rate, sigma):
        def add_claim(_, carry):
            rng = _JaxDraws(self._jax, carry[0])
            total = carry[1] + self._jax.numpy.exp(sigma * rng.normal())
            return rng.key, total

        count = self._draw("poisson", rate)
        self.key, total = self._jax.lax.fori_loop(0, count, add_claim, (self.key, 0.0))
        return total


def make_jax_call(model, path_count, chunk_size=_JAX_CHUNK_SIZE):
    """Return a call that runs about `path_count` paths in float64."""
    import jax

    jax.config.update("jax_enable_x64", True)

    def run_step(carry):
        rng = _JaxDraws(jax, carry[1])
        continues, *state = model.step(jax.numpy, rng, *carry[2:])
        return continues, rng.key, *state

    def run_path(key):
        carry = True, key, *model.initial
        if model.step_count:
            carry = jax.lax.fori_loop(0, model.step_count, lambda _, c: run_step(c), carry)
        else:
            carry = jax.lax.while_loop(lambda c: c[0], run_step, carry)
        return model.output(jax.numpy, *carry[2:])

    @jax.jit
    def run_paths(key):
        keys = jax.random.split(key, (max(path_count // chunk_size, 1), chunk_size))
        return jax.lax.map(jax.vmap(run_path), keys).ravel()

    return lambda: run_paths(jax.random.key(1)).block_until_ready()
