"""The Python that a compiled model may use."""

import collections
import heapq
import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastmc

LIST_CAPACITY = 1024
LOCATION = 0.0


def exit_in_several_ways(rng):
    total = 0.0
    for step in range(30):
        total += rng.normal()
        if total > 3:
            return -step
        if total < -3:
            break
        if rng.random() < 0.3:
            continue
        total += rng.exponential(0.1)
    else:
        total += 100 * rng.random()
    return total + rng.random()


def run_consecutive_loops(rng):
    scale, first, second = rng.uniform(0.5, 1.0), 0, 0.0
    while rng.random() < 0.9 * scale:
        first += 1
    offset = rng.normal()
    while second < first:
        second += rng.gamma(scale)
    return {"first": first, "second": second + offset, "both": (scale, offset)}


def run_nested_loops(rng):
    total = 0.0
    while rng.random() < 0.8:
        for _ in range(rng.poisson(2.0)):
            position = 0.0
            while abs(position) < 1:
                position += rng.normal()
            total += position
    return total


def loop_in_one_branch(rng):
    value = rng.normal()
    if value > 0.5:
        while value > 0:
            value -= rng.exponential(0.1)
    elif value < -0.5:
        for _ in range(10):
            value += rng.random()
    return value + rng.random()


def take_many_branches(rng):
    x = y = 0.0
    for _ in range(8):
        if rng.random() < 0.5:
            x += rng.normal()
        if x > 1:
            y += 1
        if rng.random() < 0.2:
            y -= rng.exponential()
        else:
            x -= 0.1
        if y < 0 and x < 0:
            x = -x
        if rng.random() < 0.5 or y > 2:
            y *= 0.5
        x += 1 if rng.random() < 0.5 else -1
        if x < -2:
            x = 0.0
        if y > x:
            y += 0.25
    return x, y


def draw_step(rng, scale):
    return rng.normal(0, scale) if rng.random() < 0.5 else -rng.exponential(scale)


def draw_until_positive(rng):
    while (value := draw_step(rng, 1.0)) <= 0:
        pass
    return value


def call_helpers(rng):
    def draw_twice():
        return draw_until_positive(rng) + draw_step(rng, 2.0)

    return sum(draw_twice() for _ in range(6))


@numba.njit
def draw_with_numba(rng):
    return rng.gamma(2.0) + rng.normal()


def call_numba_helper(rng):
    return draw_with_numba(rng) + rng.random()


def use_array_draws(rng):
    walk = np.cumsum(rng.normal(0.1, 2.0, size=100))
    grid = rng.uniform([0, 1, 2], 5, size=(2, 3))
    return {"maximum": walk.max(), "grid": grid, "counts": rng.poisson(grid[0])}


def sum_random_count(rng):
    claims = rng.lognormal(0, 1, size=rng.poisson(3.0))
    return np.minimum(claims, 2.0).sum() + len(claims)


def fill_histogram(rng):
    counts = np.zeros(50)
    while rng.random() < 0.95:
        counts[rng.binomial(49, 0.3)] += 1
    return counts


def record_trajectory(rng):
    prices = [100.0]
    for _ in range(60):
        prices.append(prices[-1] * math.exp(0.02 * rng.normal()))
    return {"prices": np.array(prices), "list": prices, "maximum": max(prices)}


def summarize_arrivals(rng):
    arrivals, time = [], rng.exponential()
    while time < 10:
        arrivals.append(time)
        time += rng.exponential()
    if not arrivals:
        return [0.0] * 5
    return [len(arrivals), sum(arrivals), np.mean(arrivals), arrivals[-1], min(arrivals)]


def process_stack(rng):
    energies, count = [8.0], 0
    while energies:
        energy = energies.pop()
        count += 1
        if energy > 1:
            fraction = rng.random()
            energies.append(energy * fraction)
            energies.append(energy * (1 - fraction))
    return count


def process_events(rng):
    events, waiting = [(rng.exponential(), 0)], collections.deque()
    total_wait, is_busy = 0.0, False
    while True:
        time, kind = heapq.heappop(events)
        if time > 20:
            return total_wait
        if kind == 0:
            heapq.heappush(events, (time + rng.exponential(), 0))
            waiting.append(time)
        else:
            is_busy = False
        if waiting and not is_busy:
            total_wait += time - waiting.popleft()
            heapq.heappush(events, (time + rng.exponential(0.8), 1))
            is_busy = True


def serve_in_order(rng):
    queue, total = [], 0.0
    for time in range(40):
        if rng.random() < 0.6:
            queue.append(time)
        if len(queue) > 0 and rng.random() < 0.5:
            total += time - queue.pop(0)
    return total + sum(time * 0.5 for time in queue)


def use_comprehensions(rng):
    times = [rng.exponential() for _ in range(3000)]
    sizes = [rng.gamma(2.0) for _ in range(rng.poisson(3.0))]
    total = sum(rng.random() < 0.5 for _ in range(100))
    return np.mean(times), sum(sizes), total, sum(rng.normal() for _ in sizes)


def process_named_events(rng):
    events, load = [], 0
    heapq.heappush(events, (rng.exponential(), "arrival"))
    while events[0][0] < 10:
        time, kind = heapq.heappop(events)
        if kind == "arrival":
            load += 1
            heapq.heappush(events, (time + rng.exponential(), "arrival"))
            heapq.heappush(events, (time + rng.exponential(3.0), "departure"))
        else:
            load -= 1
    return load, sum(i * time for i, (time, _) in enumerate(events))


def remove_random_items(rng):
    weights = [1.0, 2.0, 3.0]
    while 0 < len(weights) < 12:
        if rng.random() < 0.5:
            weights += [weights.pop(rng.integers(len(weights))) / 2] * 2
        else:
            del weights[rng.integers(len(weights))]
    return sum(weights)


def grow_while_iterating(rng):
    sizes = [3.0]
    for size in sizes:
        if size > 0.5:
            sizes.append(size * rng.random())
    return len(sizes)


def update_list_items(rng):
    counts = [0] * 6
    for _ in range(20):
        counts[rng.integers(6)] += 1
    return counts


@pytest.mark.parametrize(
    "model",
    [
        exit_in_several_ways,
        run_consecutive_loops,
        run_nested_loops,
        loop_in_one_branch,
        take_many_branches,
        call_helpers,
        call_numba_helper,
        use_array_draws,
        fill_histogram,
        sum_random_count,
        record_trajectory,
        summarize_arrivals,
        process_stack,
        process_events,
        serve_in_order,
        use_comprehensions,
        process_named_events,
        remove_random_items,
        update_list_items,
    ],
)
def test_model_compiles_and_agrees_with_python(model, compare_with_python):
    compare_with_python(model, n=200)


def test_path_that_exceeds_the_list_capacity_runs_in_python():
    def model(rng):
        values = []
        while rng.random() > 1 / LIST_CAPACITY:
            values.append(rng.random())
        return len(values), sum(values)

    assert f"{LIST_CAPACITY} items" in fastmc.explain(model).reason
    result = fastmc.simulate(model, 50, rng=1)
    assert 0 < np.count_nonzero(result.samples[:, 0] > LIST_CAPACITY) < 50
    assert_allclose(result.samples, [result.replay(i) for i in range(50)], rtol=1e-12)


def test_list_that_grows_during_a_loop_over_it_has_pythons_items():
    result = fastmc.simulate(grow_while_iterating, 200, rng=1)
    assert result.samples.max() > 4
    assert_allclose(result.samples, [result.replay(i) for i in range(200)])


def test_chaotic_model_compiles_although_rounding_changes_its_paths():
    def model(rng):
        population = rng.uniform(0.5, 1.5)
        for _ in range(500):
            population *= math.exp(3.5 * (1 - population))
        return population

    assert fastmc.explain(model).path == "compiled"


def test_changed_global_is_seen(monkeypatch):
    def model(rng):
        return rng.normal(LOCATION)

    for location in 0.0, 5.0, 7.0, 9.0:
        monkeypatch.setitem(globals(), "LOCATION", location)
        assert abs(fastmc.simulate(model, 1000, rng=1).mean.value - location) < 0.2
