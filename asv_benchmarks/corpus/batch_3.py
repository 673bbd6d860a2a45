import abc
import functools
import math
import operator
import statistics
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import constants, integrate, interpolate, linalg, special, stats
from scipy.spatial import distance

from asv_benchmarks.corpus.registry import case

rng = np.random.default_rng(3)

# Astrophysics


class BrokenPowerLaw:
    def __init__(self, breaks, slopes):
        self.breaks, self.slopes = np.asarray(breaks), np.asarray(slopes)
        self.norms = np.cumprod(np.r_[1, self.breaks ** -np.diff(self.slopes)])

    def __call__(self, m):
        i = np.digitize(m, self.breaks)
        return self.norms[i] * np.power(m, self.slopes[i])


@case([0.05, -3], [20, -2])
def initial_mass_function(p):
    return BrokenPowerLaw([0.08, 0.5], [-0.3, -1.3, p[1]])(p[0])


@functools.cache
def growth_table(Om):
    a = np.linspace(1e-3, 1, 300)
    E = np.sqrt(Om / a**3 + 1 - Om)
    return interpolate.PchipInterpolator(
        a, E * integrate.cumulative_trapezoid((a * E) ** -3, a, initial=0)
    )


@case([10, 0], [15, 3])
def sheth_tormen(p, A=0.322, a=0.707, q=0.3):
    log_mass, z = p
    D = growth_table(0.3)
    sigma = np.polyval([-0.002, -0.03, 1.2], log_mass) * D(1 / (1 + z)) / D(1)
    nu = 1.686 / sigma
    return A * np.sqrt(2 * a / np.pi) * (1 + (a * nu**2) ** -q) * nu * np.exp(-a * nu**2 / 2)


STARS = pd.DataFrame({"parallax": rng.uniform(1, 3, 30), "error": rng.uniform(0.05, 0.3, 30)})


@case([300, 0.01], [900, 0.5])
def cluster_parallax(theta):
    d, spread = theta
    variance = STARS["error"].values ** 2 + spread**2
    return -0.5 * np.sum((STARS.parallax - 1000 / d) ** 2 / variance + np.log(2 * np.pi * variance))


TIMES = np.sort(rng.uniform(0, 30, 40))
FLUX = np.sin(TIMES) + 0.2 * rng.normal(size=40)


@case(0.1, 3.0)
def lomb_scargle_power(omega):
    A = np.column_stack([np.ones_like(TIMES), np.sin(omega * TIMES), np.cos(omega * TIMES)])
    coefficients, *_ = np.linalg.lstsq(A, FLUX, rcond=None)
    return 1 - np.var(FLUX - A @ coefficients) / np.var(FLUX)


@case(2.0, 9.0)
def string_length(period):
    phase = (TIMES / period) % 1
    order = np.argsort(phase)
    return np.sum(np.hypot(np.diff(phase[order]), np.diff(FLUX[order])))


@case(0.5, 3.0)
def lane_emden_radius(n, h=0.01):
    xi, theta, slope = h, 1.0, 0.0
    while True:
        slope -= h * (theta**n + 2 * slope / xi)
        if theta + h * slope <= 0:
            return xi - theta / slope
        theta, xi = theta + h * slope, xi + h


@case([3.5, 18], [4.5, 22])
def saha_fraction(p):
    T, n = 10.0 ** np.asarray(p)
    chi = constants.physical_constants["Rydberg constant times hc in eV"][0] * constants.eV
    S = (2 * np.pi * constants.m_e * constants.k * T / constants.h**2) ** 1.5 / n
    S *= np.exp(-chi / (constants.Boltzmann * T))
    return max(np.roots([1, S, -S]).real)


# Particle physics


def crystal_ball(x, mu, sigma, alpha, n):
    t = (x - mu) / sigma
    A, B = (n / abs(alpha)) ** n * np.exp(-(alpha**2) / 2), n / abs(alpha) - abs(alpha)
    return np.piecewise(
        t, [t > -alpha, t <= -alpha], [lambda t: np.exp(-t * t / 2), lambda t: A * (B - t) ** -n]
    )


MASSES = rng.normal(3.1, 0.05, 80)


@case([3.05, 0.03, 1], [3.15, 0.08, 2])
def crystal_ball_fit(theta):
    grid = np.linspace(2.8, 3.4, 101)
    norm = np.trapezoid(crystal_ball(grid, *theta, 3), x=grid)
    return np.log(crystal_ball(MASSES, *theta, n=3) / norm).sum()


def kallen(a, b, c):
    return a**2 + b**2 + c**2 - 2 * (a * b + b * c + c * a)


@case(0.3, 1.5)
def flatte_line_shape(m):
    def rho(mass):
        return np.emath.sqrt(kallen(m**2, mass**2, mass**2)) / m**2

    return abs(1 / (0.98**2 - m**2 - 1j * (0.165 * rho(0.1396) + 0.695 * rho(0.4937)))) ** 2


@case([0, 0], [0.5, 0.5])
def triangle_feynman_parameters(x, s=6.0, eps=1e-3):
    if x.sum() > 1:
        return 0.0
    return (1 / complex(1 - x[0] * x[1] * s, -eps)).imag


METRIC = np.diag([1, -1, -1, -1])


def boost(beta):
    gamma = 1 / np.sqrt(1 - beta @ beta)
    L = np.identity(4)
    L[0, 0] = gamma
    L[0, 1:] = L[1:, 0] = -gamma * beta
    L[1:, 1:] += (gamma - 1) * np.outer(beta, beta) / np.dot(beta, beta)
    return L


@case([0.1] * 3, [0.5] * 3)
def boosted_field_invariant(beta):
    F = np.zeros((4, 4))
    F[0, 1], F[1, 2] = 1.0, 2.0
    F = F - F.T
    L = boost(beta)
    G = np.einsum("ma,nb,ab->mn", L, L, F)
    return np.einsum("mn,ma,nb,ab", G, METRIC, METRIC, G) + G[0] @ G[0]


@case([-1] * 15, [1] * 15)
def event_thrust(x):
    p = np.reshape(x, (5, 3))
    axes = p / np.linalg.norm(p, axis=1)[:, np.newaxis]
    best = max(range(5), key=lambda i: np.abs(p @ axes[i]).sum())
    return np.abs(p.dot(axes[best])).sum() / sum(map(np.linalg.norm, p))


@case([1, 10], [30, 200])
def dark_matter_recoil(p):
    recoil, mass = p
    reduced = mass * 122 / (mass + 122)
    x = 3e5 * math.sqrt(122 * recoil * 1e-6 / 2) / reduced / 220
    y, z = 232 / 220, 544 / 220
    conditions = [x < z - y, (x >= z - y) & (x < z + y)]
    tail = 2 / math.sqrt(math.pi) * math.exp(-(z**2))
    choices = [
        math.erf(x + y) - math.erf(x - y) - 2 * y * tail,
        math.erf(z) - math.erf(x - y) - (z + y - x) * tail,
    ]
    qr = 0.48 * math.sqrt(recoil)
    return float(np.select(conditions, choices)) * (3 * special.spherical_jn(1, qr) / qr) ** 2


# Finance


class Payoff(abc.ABC):
    @abc.abstractmethod
    def __call__(self, path): ...

    def discounted(self, path, r=0.03):
        return math.exp(-r) * self(path)


@dataclass(slots=True)
class Cliquet(Payoff):
    floor: float = -0.02
    cap: float = 0.04

    def __call__(self, path):
        returns = path[1:] / path[:-1] - 1
        return np.maximum(np.clip(returns, self.floor, self.cap).sum(), 0)


@case([0.01] * 16, [0.99] * 16)
def brownian_bridge_cliquet(u):
    z, n = stats.norm.ppf(u), len(u)
    W = np.zeros(n + 1)
    W[n], k, step = z[0], 1, n
    while step > 1:
        for left in range(0, n, step):
            W[left + step // 2] = (W[left] + W[left + step]) / 2 + np.sqrt(step / n / 4) * z[k]
            k += 1
        step //= 2
    return Cliquet().discounted(np.exp(0.2 * W))


def sabr_volatility(F, K, T, alpha, beta, rho, nu):
    if np.isclose(F, K):
        return alpha / F ** (1 - beta) * (1 + (2 - 3 * rho**2) * nu**2 / 24 * T)
    z = nu / alpha * (F * K) ** ((1 - beta) / 2) * np.log(F / K)
    chi = np.log((np.sqrt(1 - 2 * rho * z + z * z) + z - rho) / (1 - rho))
    return alpha / (F * K) ** ((1 - beta) / 2) * z / chi


@case([0.1, -0.8, 0.1], [0.4, 0.2, 0.9])
def sabr_calibration(p):
    quotes = zip(np.arange(0.8, 1.21, 0.05), np.linspace(0.26, 0.2, 9), strict=False)
    smile = np.vectorize(sabr_volatility)
    return sum((smile(1.0, K, 1, p[0], 0.5, p[1], p[2]) - quote) ** 2 for K, quote in quotes)


@case([0.1, 0.01], [0.4, 0.05])
def crank_nicolson_call(p, n=20):
    sigma, r = p
    j = np.arange(1, n)
    a, b, c = (
        (sigma**2 * j**2 - r * j) / 40,
        -(sigma**2 * j**2 + r) / 20,
        (sigma**2 * j**2 + r * j) / 40,
    )
    M = np.diag(b) + np.diag(a[1:], -1) + np.diag(c[:-1], 1)
    V = np.maximum(10.0 - j, 0)
    lu = linalg.lu_factor(np.eye(n - 1) - M)
    for _ in range(10):
        V = linalg.lu_solve(lu, V + M @ V)
    return np.interp(9.5, j, V)


@case([0.01, 0.01], [0.99, 0.99])
def student_copula_density(u, nu=4, rho=0.6):
    x = stats.t.ppf(u, df=nu)
    joint = stats.multivariate_t(shape=[[1, rho], [rho, 1]], df=nu).pdf(x)
    return joint / stats.t(nu).pdf(x).prod()


@case([-3] * 30, [3] * 30)
def moving_average_strategy(z):
    prices = 100 + z.cumsum()
    position, profit = 0, 0.0
    for t in range(5, len(prices)):
        profit += position * (prices[t] - prices[t - 1])
        window = prices[t - 5 : t]
        if prices[t] > window.mean() + window.std():
            position = 1
        elif prices[t] < window.mean():
            position = 0
    return profit


@case(60.0, 140.0)
def delta_by_normal_dist(spot):
    d1 = (math.log(spot / 100) + 0.07) / 0.2
    return statistics.NormalDist().cdf(d1)


# Reliability and epidemiology


class Soil(NamedTuple):
    cohesion: float
    friction: float
    weight: float = 18.0


@case([5, 20], [20, 35])
def slope_safety_factor(x):
    soil = Soil(*x)
    alpha = np.radians(np.linspace(-10, 55, 12))
    W, tan_phi = soil.weight * 4 * np.cos(alpha), np.tan(np.deg2rad(soil.friction))
    factor, previous = 1.0, 0.0
    while not math.isclose(factor, previous, rel_tol=1e-12):
        previous = factor
        m = np.cos(alpha) + np.sin(alpha) * tan_phi / factor
        factor = np.sum((soil.cohesion + W * tan_phi) / m) / np.sum(W * np.sin(alpha))
    return factor


TREE = ("or", ("and", 0, 1), ("and", 2, ("or", 3, 4)))


def top_event(node, p):
    if isinstance(node, int):
        return p[node]
    gate, *children = node
    values = [top_event(child, p) for child in children]
    if gate == "and":
        return functools.reduce(operator.mul, values)
    return 1 - math.prod(1 - v for v in values)


@case([-5] * 5, [-1] * 5)
def fault_tree(log_p):
    return top_event(TREE, np.exp(log_p))


@case([-2] * 4, [2] * 4)
def random_field_beam(xi):
    s = np.linspace(0, 1, 30)
    values, vectors = np.linalg.eigh(np.exp(-distance.cdist(s[:, None], s[:, None]) / 0.3))
    stiffness = np.exp(0.2 * vectors[:, -4:] @ (np.sqrt(values[-4:]) * xi))
    slope = integrate.cumulative_simpson((1 - s) / stiffness, x=s, initial=0)
    return integrate.simpson(slope, x=s)


@case([1, 0.03], [8, 0.1])
def oscillator_peak(x):
    omega, zeta = x
    t = np.arange(0, 5, 0.1)
    omega_d = omega * np.sqrt(1 - zeta**2)
    h = np.exp(-zeta * omega * t) * np.sin(omega_d * t) / omega_d
    response = np.convolve(np.sin(3 * t), h)[: t.size] * 0.1
    return np.abs(response).max() + t[np.argmax(response)]


@case([0.5, 0.3], [2, 0.9])
def leslie_population(p):
    L = np.zeros((4, 4))
    L[0, 1:] = p[0]
    L[range(1, 4), range(3)] = p[1]
    return np.log(np.linalg.matrix_power(L, 20).dot(np.ones(4)).sum()) / 20


@case(1.1, 4.0)
def extinction_probability(R0, k=0.5):
    def generating_function(s):
        return (1 + R0 / k * (1 - s)) ** (-k)

    return functools.reduce(lambda q, _: generating_function(q), range(200), 0.0)


# Statistics

GROUP = rng.integers(0, 6, 90)
OUTCOME = rng.random(90) < 0.4


@case([-1, 0.2], [1, 2])
def random_intercept_marginal(theta):
    nodes, weights = np.polynomial.hermite.hermgauss(12)
    total = 0
    for g in np.unique(GROUP):
        y = OUTCOME[g == GROUP]
        p = special.expit(theta[0] + np.sqrt(2) * theta[1] * nodes)
        likelihood = np.prod(np.where(y[:, None], p, 1 - p), axis=0)
        total += np.log(weights @ likelihood / np.sqrt(np.pi))
    return total


MAXIMA = rng.gumbel(size=40)


@case([-0.5, 0.8, -0.1], [0.5, 2, 0.2])
def extreme_value_likelihood(theta):
    mu, sigma, xi = map(float, theta)
    z = (MAXIMA - mu) / sigma
    if abs(xi) < 1e-6:
        return -np.sum(z + np.exp(-z)) - z.size * math.log(sigma)
    t = 1 + xi * z
    if sigma <= 0 or np.any(t <= 0):
        return -1e10
    return -z.size * math.log(sigma) - (1 + 1 / xi) * np.log(t).sum() - (t ** (-1 / xi)).sum()


@case([-2] * 4, [2] * 4)
def stick_breaking_multinomial(y):
    v = special.expit(y - np.log(np.arange(4, 0, -1)))
    p = np.append(v, 1) * np.insert(np.cumprod(1 - v), 0, 1)
    return stats.dirichlet.logpdf(p, np.full(5, 2.0)) + stats.multinomial.logpmf(
        [3, 1, 4, 1, 5], 14, p
    )


CHOICES, FEATURES = rng.integers(0, 3, 40), rng.normal(size=(40, 2))


@case([-1] * 4, [1] * 4)
def multinomial_logit(theta):
    logits = np.hstack([np.zeros((40, 1)), FEATURES @ theta.reshape(2, 2)])
    logits -= logits.max(axis=1, keepdims=True)
    log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return log_p[np.arange(len(CHOICES)), CHOICES].sum()


@case([-0.5, 0.5], [0.5, 2])
def kolmogorov_distance(theta):
    simulated = np.sort(theta[0] + theta[1] * FEATURES[:, 0])
    pooled = np.concatenate([simulated, MAXIMA])
    first = np.searchsorted(simulated, pooled, side="right") / simulated.size
    second = np.sort(MAXIMA).searchsorted(pooled, side="right") / MAXIMA.size
    return np.max(np.absolute(first - second))


@case([0.1, 0.5], [0.9, 2])
def whittle_likelihood(theta):
    phi, sigma = theta
    omega = 2 * np.pi * np.fft.rfftfreq(len(FLUX))[1:]
    periodogram = np.abs(np.fft.rfft(FLUX)[1:]) ** 2 / len(FLUX)
    spectrum = sigma**2 / np.abs(np.polyval([-phi, 1], np.exp(-1j * omega))) ** 2
    return -np.sum(np.log(spectrum) + periodogram / spectrum)
