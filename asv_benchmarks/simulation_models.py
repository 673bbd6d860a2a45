"""Simulation models from several fields, as functions of one path. Numba compiles each of them."""

import heapq
import math

import numpy as np


def asian_option(rng):
    """The discounted payoff of an arithmetic Asian call with 52 fixings."""
    price, total = 100.0, 0.0
    for _ in range(52):
        price *= math.exp(0.03 / 52 + 0.2 * math.sqrt(1 / 52) * rng.normal())
        total += price
    return math.exp(-0.05) * max(total / 52 - 100.0, 0.0)


def heston_barrier(rng):
    """The payoff of a down-and-out call under stochastic volatility, by Euler's method."""
    log_price, variance, dt = 0.0, 0.04, 0.01
    for _ in range(100):
        z = rng.normal()
        w = -0.6 * z + 0.8 * rng.normal()
        deviation = math.sqrt(variance * dt)
        log_price += -0.5 * variance * dt + deviation * z
        variance = max(variance + 2.0 * (0.04 - variance) * dt + 0.3 * deviation * w, 0.0)
        if log_price < -0.15:
            return 0.0
    return max(math.exp(log_price) - 1.0, 0.0)


def epidemic(rng):
    """The final size of an SIR epidemic in 200 people with R0 = 2, by Gillespie's algorithm."""
    susceptible, infected, time = 198, 2, 0.0
    while infected > 0:
        infection_rate = 2.0 * susceptible * infected / 200
        total_rate = infection_rate + infected
        time += rng.exponential(1 / total_rate)
        if rng.random() * total_rate < infection_rate:
            susceptible, infected = susceptible - 1, infected + 1
        else:
            infected -= 1
    return 200.0 - susceptible


def photon_transport(rng):
    """Whether a photon crosses a slab of optical depth 2, with Henyey-Greenstein scattering."""
    depth, direction, g = 0.0, 1.0, 0.75
    while True:
        depth += direction * rng.exponential()
        if depth > 2.0:
            return 1.0
        if depth < 0.0 or rng.random() > 0.9:
            return 0.0
        cosine = (1 + g * g - ((1 - g * g) / (1 - g + 2 * g * rng.random())) ** 2) / (2 * g)
        sines = math.sqrt(max((1 - direction * direction) * (1 - cosine * cosine), 0.0))
        direction = direction * cosine + sines * math.cos(2 * math.pi * rng.random())


def insurance_losses(rng):
    """Ten years of compound Poisson claims, with an annual deductible."""
    total = 0.0
    for _ in range(10):
        annual = 0.0
        for _ in range(rng.poisson(5.0)):
            annual += rng.lognormal(0.0, 0.8)
        total += max(annual - 2.0, 0.0)
    return total


def genetic_drift(rng):
    """The generations until an allele is fixed or lost, in a Wright-Fisher population of 50."""
    count, generations = 5, 0
    while 0 < count < 50:
        count = rng.binomial(50, count / 50)
        generations += 1
    return generations


def decision_time(rng):
    """The first passage time of a drift-diffusion model of a decision."""
    evidence, time = 0.0, 0.0
    while abs(evidence) < 1.0:
        evidence += 0.5 * 0.01 + 0.1 * rng.standard_normal()
        time += 0.01
    return time


def first_return(rng):
    """The steps until a random walk reaches 0, up to 10,000. Half of the paths take one step."""
    position, steps = 1, 0
    while position > 0 and steps < 10_000:
        position += 1 if rng.random() < 0.5 else -1
        steps += 1
    return steps


def machine_repair(rng):
    """The failures in 100 time units, for Weibull lifetimes and gamma repair times."""
    time, failures = 0.0, 0
    while True:
        time += 10.0 * rng.weibull(1.5)
        if time > 100.0:
            return failures
        failures += 1
        time += rng.gamma(2.0, 0.5)


def server_queue(rng):
    """The mean waiting time of 100 customers at three servers."""
    free_times = np.zeros(3)
    arrival, total_wait = 0.0, 0.0
    for _ in range(100):
        arrival += rng.exponential(0.4)
        server = np.argmin(free_times)
        start = max(arrival, free_times[server])
        total_wait += start - arrival
        free_times[server] = start + rng.exponential(1.0)
    return total_wait / 100


def voter_ring(rng):
    """The final fraction of one opinion, after 200 imitations on a ring of 64 voters."""
    opinions = np.zeros(64)
    for i in range(16):
        opinions[4 * i] = 1.0
    for _ in range(200):
        voter = rng.integers(0, 64)
        neighbour = (voter + (1 if rng.random() < 0.5 else 63)) % 64
        opinions[voter] = opinions[neighbour]
    return opinions.sum() / 64


def busy_lines(rng):
    """The calls in progress at time 20, from a discrete-event simulation with a heap."""
    departures = [1.0]
    time = rng.exponential(0.25)
    while time < 20.0:
        while len(departures) > 0 and departures[0] < time:
            heapq.heappop(departures)
        heapq.heappush(departures, time + rng.exponential(2.0))
        time += rng.exponential(0.25)
    count = 0
    for departure in departures:
        count += departure >= 20.0
    return count


# Each model's path count in a benchmark, for which Numba takes some tens of milliseconds.
PATH_COUNTS = {
    asian_option: 10**5,
    heston_barrier: 10**5,
    epidemic: 10**5,
    photon_transport: 10**6,
    insurance_losses: 10**5,
    genetic_drift: 10**5,
    decision_time: 10**5,
    first_return: 10**5,
    machine_repair: 10**5,
    server_queue: 10**5,
    voter_ring: 10**5,
    busy_lines: 10**5,
}
